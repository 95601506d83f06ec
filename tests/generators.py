"""Seeded random regexes and schemas."""

PLAIN_ATOMS = ["a", "b", "é", "雪", " ", "ab", "[ab]", "[^a]", "[^é\n]", ".", "[a-z]", "[0-9]", '"']
SMALL_ATOMS = [
    "a",
    "b",
    " ",
    "\n",
    "é",
    "[ab]",
    "[^a]",
    ".",
    r"\w",
    r"\s",
    "(?i:A)",
    "a*+",
    "b{,2}+",
]
ASSERTIONS = ["^", "$", r"\A", r"\Z", r"\b", r"\B", "(?m:^)", "(?m:$)", "(?<=a)", "(?<!a)"]
_COUNTS = ["*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}"]


def random_regex(rng, atoms, *, assertions=False, depth=3):
    def part():
        return random_regex(rng, atoms, assertions=assertions, depth=depth - 1)

    roll = rng.random() if depth else 0
    if roll < 0.15:
        return rng.choice(ASSERTIONS if assertions and rng.random() < 0.25 else atoms)
    if roll < 0.45:
        return "".join(part() for _ in range(rng.randint(2, 3)))
    if roll < 0.6:
        return f"(?:{part()}|{part()})"
    if roll < 0.8 and assertions:
        return f"(?{rng.choice('=!')}{part()}){part()}"
    return f"(?:{part()}){rng.choice(_COUNTS)}{rng.choice(['', '?']) if assertions else ''}"


_KEYS = ["a", "b", "ab", "port", "é", 'q"']
_VALUES = [None, True, False, 0, 1, 2.5, -3, "", "a", "ab", "é雪", [], [1], ["a", 1], {}, {"a": 1}]
_PATTERNS = ["^[ab]+$", "a", "^(ab)*$", "b$", "^(?!a)", "^[^a]{2}", "^a|b$", "(?=.*a)(?=.*b)"]
_PATTERNS += ["^[ab]$"]
_NUMBERS = [-10, -2.5, -1, 0, 0.1, 1, 2, 2.5, 99, 1e-7, 1e21]
_STEPS = [1, 2, 3, 10, 0.5, 2.5, 0.01]
_TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_schema(rng, depth=3):
    """Keywords are mixed freely, so some schemas are unsatisfiable. Some are recursive."""
    root = _subschema(rng, depth)
    return root | {"$defs": {"a": _subschema(rng, depth - 1)}} if isinstance(root, dict) else root


def _subschema(rng, depth, kind=None):
    if rng.random() < 0.06:
        return rng.random() < 0.7

    def part(kind=None):
        return _subschema(rng, max(depth - 1, 0), kind)

    def peer():
        """Most often about the same type, so that branches overlap."""
        return part(kind if rng.random() < 0.75 else None)

    def count():
        return rng.randint(0, 3)

    def keys(most=2):
        return rng.sample(_KEYS, rng.randint(0, most))

    if kind is None or (not depth and kind in _TYPES[5:] and rng.random() < 0.7):
        kind = rng.choice(_TYPES if depth else _TYPES[:5])
        kind = rng.choice([kind, "object", "array"]) if depth > 1 else kind
    bounds = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
    numeric = {
        **dict.fromkeys(bounds, (0.3, lambda: rng.choice(_NUMBERS))),
        "multipleOf": (0.3, lambda: rng.choice(_STEPS)),
    }
    keywords = {
        "string": {
            **dict.fromkeys(("minLength", "maxLength"), (0.4, count)),
            "pattern": (0.45, lambda: rng.choice(_PATTERNS)),
        },
        "integer": numeric,
        "number": numeric,
        "array": {
            "items": (0.55, part),
            "prefixItems": (0.25, lambda: [part(), part()]),
            "contains": (0.25, part),
            **dict.fromkeys(("minItems", "maxItems", "minContains", "maxContains"), (0.25, count)),
            "uniqueItems": (0.1, lambda: True),
            "unevaluatedItems": (0.1, part),
        },
        "object": {
            "properties": (0.55, lambda: {key: part() for key in keys(3)}),
            "required": (0.4, keys),
            "additionalProperties": (0.3, part),
            "patternProperties": (0.2, lambda: {p: part() for p in rng.sample(_PATTERNS, 2)}),
            "propertyNames": (0.12, lambda: part("string")),
            **dict.fromkeys(("minProperties", "maxProperties"), (0.15, count)),
            "dependentRequired": (0.1, lambda: {key: keys() for key in keys()}),
            "dependentSchemas": (0.1 * bool(depth), lambda: {key: peer() for key in keys()}),
            "unevaluatedProperties": (0.1, part),
        },
    }.get(kind, {})
    if depth:
        keywords |= dict.fromkeys(("anyOf", "oneOf", "allOf"), (0.13, lambda: [peer(), peer()]))
        keywords |= dict.fromkeys(("not", "if"), (0.13, peer))
    schema = {name: make() for name, (chance, make) in keywords.items() if rng.random() < chance}
    if "if" in schema:
        schema |= {name: peer() for name in ("then", "else") if rng.random() < 0.7}
    if schema.get("uniqueItems") and rng.random() < 0.9:
        schema.pop("prefixItems", None)
        schema["items"] = {"type": rng.sample(_TYPES[:5], 2), "allOf": [part()]}
    if rng.random() < 0.8:
        schema["type"] = rng.choice([kind, kind, sorted({kind, rng.choice(_TYPES)})])
    if rng.random() < 0.1:
        schema["enum"] = rng.sample(_VALUES, 9)
    if rng.random() < 0.06:
        schema["$ref"] = "#/$defs/a"
    return schema


def random_value(rng, depth=2):
    """No number has an exponent, since some keywords rule that spelling out."""
    roll = rng.random() if depth else 0
    if roll < 0.4:
        return rng.choice([*_VALUES, *_NUMBERS[:-2], 6, 7.5, "b", "abab", "ba", "bb", "cab"])
    if roll < 0.7:
        return [random_value(rng, rng.randrange(depth)) for _ in range(rng.randint(0, 3))]
    keys = rng.sample([*_KEYS, "c"], rng.randint(0, 3))
    return {key: random_value(rng, rng.randrange(depth)) for key in keys}


_FEW_KEYS = ["a", "b", "c"]
_FEW_VALUES = [1, 2, "a", "b", None]
_FEW_SCHEMAS = [
    *(True, False, {"const": 1}, {"enum": [1, "a", None]}, {"type": "string"}, {"type": "integer"}),
    {"type": "integer", "minimum": 1, "maximum": 2},
    {"type": "string", "pattern": "^[ab]$"},
    {"type": ["string", "integer", "null"], "not": {"const": "a"}},
]


def tangled_schema(rng, kind, depth=2):
    """Arrays or objects, with so few keys and values that the keywords keep meeting."""

    def leaf():
        return rng.choice(_FEW_SCHEMAS)

    def peer():
        return tangled_schema(rng, kind, depth - 1)

    def count():
        return rng.randint(0, 3)

    def keys():
        return rng.sample(_FEW_KEYS, rng.randint(1, 2))

    keywords = {
        "array": {
            **dict.fromkeys(("items", "contains", "unevaluatedItems"), leaf),
            **dict.fromkeys(("minItems", "maxItems", "minContains", "maxContains"), count),
            "prefixItems": lambda: [leaf() for _ in keys()],
        },
        "object": {
            **dict.fromkeys(("additionalProperties", "unevaluatedProperties"), leaf),
            **dict.fromkeys(("minProperties", "maxProperties"), count),
            "properties": lambda: {key: leaf() for key in keys()},
            "required": keys,
            "patternProperties": lambda: {rng.choice(["^[ab]$", "^[bcd]$", "a"]): leaf()},
            "propertyNames": lambda: rng.choice([{"enum": keys()}, {"pattern": "^[a-d]$"}]),
            "dependentRequired": lambda: {key: keys() for key in keys()},
        },
    }[kind]
    schema = {name: make() for name, make in keywords.items() if rng.random() < 0.2}
    for name in rng.sample(["anyOf", "oneOf", "allOf", "not", "if"], rng.randint(0, depth)):
        schema[name] = peer() if name in ("not", "if") else [peer(), peer()]
        schema |= {"then": peer(), "else": peer()} if name == "if" else {}
    return schema


def few_values(rng, kind):
    items = rng.choices(_FEW_VALUES, k=rng.randint(0, 4))
    return items if kind == "array" else dict(zip(rng.sample("abcde", 4), items, strict=False))
