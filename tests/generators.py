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
_NUMBERS = [-10, -2.5, -1, 0, 0.1, 1, 2, 2.5, 99, 1e-7, 1e21]
_TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_schema(rng, depth=3):
    """Keywords are mixed freely, so some schemas are unsatisfiable. Some are recursive."""
    root = _subschema(rng, depth)
    return root | {"$defs": {"a": _subschema(rng, depth - 1)}} if isinstance(root, dict) else root


def _subschema(rng, depth):
    if rng.random() < 0.06:
        return rng.random() < 0.7

    def part():
        return _subschema(rng, depth - 1)

    def count():
        return rng.randint(0, 3)

    kind = rng.choice(_TYPES if depth else _TYPES[:5])
    kind = rng.choice([kind, "object", "array"]) if depth > 1 else kind
    bounds = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
    keywords = {
        "string": {
            "minLength": count,
            "maxLength": count,
            "pattern": lambda: rng.choice(_PATTERNS),
        },
        "integer": dict.fromkeys(bounds, lambda: rng.choice(_NUMBERS)),
        "number": dict.fromkeys(bounds, lambda: rng.choice(_NUMBERS)),
        "array": {
            "items": part,
            "prefixItems": lambda: [part(), part()],
            "minItems": count,
            "maxItems": count,
        },
        "object": {
            "properties": lambda: {key: part() for key in rng.sample(_KEYS, count())},
            "required": lambda: rng.sample(_KEYS, rng.randint(0, 2)),
            "additionalProperties": part,
        },
    }.get(kind, {})
    schema = {name: make() for name, make in keywords.items() if rng.random() < 0.45}
    if rng.random() < 0.8:
        schema["type"] = rng.choice([kind, kind, sorted({kind, rng.choice(_TYPES)})])
    if rng.random() < 0.1:
        schema["enum"] = rng.sample(_VALUES, 9)
    if depth and rng.random() < 0.2:
        schema["anyOf"] = [part(), part()]
    if rng.random() < 0.08:
        schema["$ref"] = "#/$defs/a"
    return schema


def random_value(rng, depth=2):
    """Objects have at most one key, so that its order cannot matter."""
    roll = rng.random() if depth else 0
    if roll < 0.5:
        return rng.choice(_VALUES + _NUMBERS[:-1] + ["abab", "ba", "bb", "cab"])
    if roll < 0.75:
        return [random_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return {rng.choice(_KEYS): random_value(rng, depth - 1)}
