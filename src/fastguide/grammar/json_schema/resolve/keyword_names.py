"""The names that JSON Schema has: its keywords by role, and its types."""

TYPE_NAMES = ("null", "boolean", "integer", "number", "string", "array", "object")

DEFINITIONS = frozenset(("$defs", "definitions"))
NAMING = DEFINITIONS | {"properties", "patternProperties", "dependencies", "dependentSchemas"}
"""Each holds an object whose members are schemas."""

UNLESS_NEGATED = "fastguideUnlessNegated"
"""Holds a schema that applies only where it narrows the output."""

APPLYING = frozenset(
    (
        UNLESS_NEGATED,
        *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
        *("items", "prefixItems", "additionalItems", "contains", "unevaluatedItems"),
        *("additionalProperties", "propertyNames", "unevaluatedProperties"),
    )
)
"""Each holds a schema, or an array of schemas."""

COUNTS = frozenset(
    bound + counted
    for bound in ("min", "max")
    for counted in ("Length", "Items", "Properties", "Contains")
)

_NUMERIC = frozenset(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"))
BY_TYPE = {
    "null": frozenset[str](),
    "boolean": frozenset[str](),
    "integer": _NUMERIC,
    "number": _NUMERIC,
    "string": frozenset(("minLength", "maxLength", "pattern")),
    "array": frozenset(
        (
            *("items", "prefixItems", "additionalItems", "unevaluatedItems", "uniqueItems"),
            *("minItems", "maxItems", "contains", "minContains", "maxContains"),
        )
    ),
    "object": frozenset(
        (
            *("properties", "required", "additionalProperties", "patternProperties"),
            *("propertyNames", "unevaluatedProperties", "minProperties", "maxProperties"),
            *("dependencies", "dependentRequired", "dependentSchemas"),
        )
    ),
}
"""The keywords that say nothing about values of other types."""

FOR_ANY_TYPE = frozenset(
    (
        *("type", "enum", "const", "format", "nullable", "$ref", "$dynamicRef", "$recursiveRef"),
        *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    )
)
CONSTRAINING = FOR_ANY_TYPE.union(*BY_TYPE.values())

ANNOTATIONS = frozenset(
    (
        *("title", "description", "default", "examples", "example", "deprecated", "$comment"),
        *("readOnly", "writeOnly", "contentEncoding", "contentMediaType", "contentSchema"),
        *("$schema", "$vocabulary", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor"),
    )
)
KNOWN = CONSTRAINING | {UNLESS_NEGATED} | ANNOTATIONS | DEFINITIONS

PRIVATE_PREFIXES = ("_", "x-", "X-")
"""How authors mark a keyword of their own, or switch a standard one off."""
