"""Kinds of schema whose loading could take far longer than their size suggests, by a size `n`."""

from collections.abc import Callable

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
KINDS: dict[str, Callable[[int], object]] = {}


def kind(make):
    KINDS[make.__name__] = make
    return make


def object_of(properties, **keywords):
    return {"type": "object", "properties": properties, **keywords}


def ref(number):
    return {"$ref": f"#/$defs/{number}"}


def chain(link, depth, last=STRING):
    """Definitions, each of which is made from a reference to the next."""
    definitions = {str(number): link(ref(number + 1), number) for number in range(depth)}
    return ref(0) | {"$defs": definitions | {str(depth): last}}


@kind
def shared_dicts(n):
    schema = STRING
    for _ in range(60):
        schema = {"anyOf": [schema, schema]}
    return schema


@kind
def doubling_all_of(n):
    return chain(lambda each, i: {"allOf": [each, each | {"minLength": i}]}, 60, {"pattern": "a"})


@kind
def doubling_any_of(n):
    return chain(lambda each, i: {"anyOf": [each | {"maxLength": i}, each | {"minLength": i}]}, 60)


@kind
def doubling_one_of(n):
    return chain(lambda each, i: {"oneOf": [each, {"not": each}]}, 60)


@kind
def doubling_conditions(n):
    return chain(lambda each, i: {"if": each, "then": each, "else": {"not": each}}, 60)


@kind
def doubling_under_unevaluated(n):
    schema = chain(lambda each, i: {"anyOf": [each, object_of({f"k{i}": STRING})]}, 60, {})
    return schema | {"unevaluatedProperties": False}


@kind
def optional_properties(n):
    return object_of({f"field_{i}": STRING for i in range(n)})


@kind
def properties_with_their_own_bounds(n):
    return object_of({f"k{i}": {"type": "number", "minimum": i + 0.5} for i in range(n)})


@kind
def properties_with_their_own_steps(n):
    return object_of({f"k{i}": {"type": "number", "multipleOf": i + 1.5} for i in range(n)})


@kind
def properties_with_their_own_patterns(n):
    return object_of({f"k{i}": STRING | {"pattern": rf"^\p{{L}}{{2,9}}{i}$"} for i in range(n)})


@kind
def one_part_in_many_combinations(n):
    wide = object_of({f"k{i}": STRING for i in range(n)})
    uses = {f"u{i}": ref(0) | {"required": [f"k{i}"]} for i in range(n)}
    return object_of(uses) | {"$defs": {"0": wide}}


@kind
def all_of_many_objects(n):
    return {"allOf": [object_of({f"k{i}": STRING}) for i in range(n)]}


@kind
def one_of_patterns(n):
    return STRING | {"oneOf": [{"pattern": f"^p{i}-[a-z]+$"} for i in range(n)]}


@kind
def one_of_searches(n):
    return STRING | {"oneOf": [{"pattern": f"w{i}x"} for i in range(n)]}


@kind
def one_of_open_objects(n):
    return {"oneOf": [object_of({f"k{i}": STRING}, required=[f"k{i}"]) for i in range(n)]}


@kind
def one_of_ranges(n):
    return {"oneOf": [INTEGER | {"minimum": 10 * i, "maximum": 10 * i + 5} for i in range(n)]}


@kind
def key_patterns(n):
    return {"patternProperties": {f"a{i}b": {"minimum": i} for i in range(n)}}


@kind
def keys_against_patterns(n):
    patterns = {f"^x{i}": STRING for i in range(min(n, 300))}
    return object_of({f"k{i}": STRING for i in range(n)}, patternProperties=patterns)


@kind
def dependencies(n):
    return {"dependentRequired": {f"a{i}": [f"b{i}"] for i in range(n)}}


@kind
def tangled_dependencies(n):
    needs = {f"k{i}": [f"k{(7 * i + 3) % n}", f"k{(13 * i + 5) % n}"] for i in range(n // 2)}
    return object_of({f"k{i}": STRING for i in range(n)}, dependentRequired=needs)


@kind
def all_of_choices(n):
    return {"allOf": [{"anyOf": [{"required": [f"{c}{i}"]} for c in "ab"]} for i in range(n)]}


@kind
def excluded_numbers(n):
    return {"type": "number", "not": {"enum": [i + 0.5 for i in range(n)]}}


@kind
def excluded_objects(n):
    return {"type": "object", "not": {"enum": [{"a": i, "b": -i} for i in range(n)]}}


@kind
def enum_against_branches(n):
    return {"enum": [*range(n)], "anyOf": [{"minimum": i} for i in range(n)]}


@kind
def long_tuple(n):
    return {"prefixItems": [INTEGER] * n, "contains": {"const": 1}, "minContains": n // 2}


@kind
def unique_tuple(n):
    return {"prefixItems": [{"const": i} for i in range(n)], "items": False, "uniqueItems": True}


@kind
def many_contains(n):
    return {"allOf": [{"contains": {"const": i}} for i in range(n)]}


@kind
def many_unique_arrays(n):
    arrays = ({"items": STRING | {"maxLength": i + 1}, "uniqueItems": True} for i in range(n))
    return object_of({f"k{i}": each for i, each in enumerate(arrays)})


@kind
def unique_wide_objects(n):
    return {"items": optional_properties(n), "uniqueItems": True}


@kind
def unique_doubling_objects(n):
    schema = chain(lambda each, i: object_of({"a": each, "b": each | {"title": "b"}}), 60)
    return {"items": ref(0), "uniqueItems": True, "$defs": schema["$defs"]}


@kind
def large_counts(n):
    counts = {"minLength": 10**9, "minItems": 10**9, "minProperties": 10**9}
    return {"anyOf": [counts, counts | {"uniqueItems": True, "items": STRING}]}


@kind
def long_string_with_a_pattern(n):
    return STRING | {"minLength": 10**9, "pattern": "^(ab)+$"}


@kind
def large_contains(n):
    return {"type": "array", "contains": INTEGER, "minContains": 10**9, "items": {"minimum": 0}}


@kind
def long_chain_of_references(n):
    return chain(lambda each, i: object_of({"next": each}), n)
