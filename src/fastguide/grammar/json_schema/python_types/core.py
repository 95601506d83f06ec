"""What is known of pydantic's core schemas. Whatever is not listed here is refused."""

from collections.abc import Iterator
from typing import Any, TypeAlias

CoreSchema: TypeAlias = Any
"""One of pydantic's dozens of TypedDicts, whose keys depend on its `type`."""

BOUNDS = ("ge", "gt", "le", "lt")
LENGTHS = ("min_length", "max_length")
SETS = ("set", "frozenset")
MAPPINGS = ("dict", "frozendict", "ordered-dict", "counter")
FIELD_LISTS = ("model-fields", "typed-dict", "dataclass-args")

_COMMON = {"type", "ref", "metadata", "serialization", "strict"}
_NUMBER = (*BOUNDS, "multiple_of")
_CLOCK = (*BOUNDS, "tz_constraint", "microseconds_precision")
_NOW = ("now_op", "now_utc_offset")
_ITEMS = (*LENGTHS, "items_schema", "fail_fast")
_URL = (
    *("max_length", "allowed_schemes", "host_required", "preserve_empty_path"),
    *("default_host", "default_port", "default_path"),
)
OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("any", "none", "bool", "complex"), ()),
    **dict.fromkeys(("int", "fraction"), _NUMBER),
    "float": (*_NUMBER, "allow_inf_nan"),
    "decimal": (*_NUMBER, "allow_inf_nan", "max_digits", "decimal_places"),
    "str": (
        *(*LENGTHS, "pattern", "regex_engine", "ascii_only", "coerce_numbers_to_str"),
        *("strip_whitespace", "to_lower", "to_upper"),
    ),
    "bytes": LENGTHS,
    "date": (*BOUNDS, *_NOW),
    "time": _CLOCK,
    "datetime": (*_CLOCK, *_NOW),
    "timedelta": (*BOUNDS, "microseconds_precision"),
    "uuid": ("version",),
    **dict.fromkeys(("url", "multi-host-url"), _URL),
    **dict.fromkeys(("list", "deque", "generator", *SETS), _ITEMS),
    "tuple": (*_ITEMS, "variadic_item_index"),
    **dict.fromkeys(MAPPINGS, (*LENGTHS, "keys_schema", "values_schema", "fail_fast")),
}
"""The kinds that hold constraints, each with the options that are enforced or check nothing."""

STRUCTURES = {
    *("literal", "enum", "json", "missing-sentinel", "default", "nullable", "custom-error"),
    *("function-after", "function-before", "function-wrap", "function-plain"),
    *("union", "tagged-union", "chain", "lax-or-strict", "json-or-python"),
    *(*FIELD_LISTS, "model", "dataclass", "named-tuple", "arguments", "arguments-v3", "call"),
    *("model-field", "typed-dict-field", "dataclass-field", "named-tuple-field"),
    *("definitions", "definition-ref"),
}
"""The kinds that put other schemas together, or list their values."""

NEVER_JSON = {
    "is-instance": "that the value is an instance of a class",
    "is-subclass": "that the value is a class",
    "callable": "that the value is callable",
    "ellipsis": "that the value is the ellipsis",
    "invalid": "a type that is not yet defined",
}

LENGTH_FUNCTIONS = ("min_length_validator", "max_length_validator")
BOUND_FUNCTIONS = (
    *("greater_than_validator", "greater_than_or_equal_validator", "multiple_of_validator"),
    *("less_than_validator", "less_than_or_equal_validator"),
)
LATE_STRING_CHECK = "_apply_constraint_with_incompatibility_info"
TRANSPARENT_FUNCTIONS = {
    *(*LENGTH_FUNCTIONS, *BOUND_FUNCTIONS, LATE_STRING_CHECK, "forbid_inf_nan_check", "wrap_val"),
    *("defaultdict_validator", "deque_validator", "sequence_validator", "path_validator"),
    *("Secret", "SecretStr", "SecretBytes"),
}
"""pydantic's own functions that check nothing, or whose check is translated."""

_INNER = {"lax-or-strict": "lax_schema", "json-or-python": "json_schema"}
_WRAPPERS = ("default", "nullable", "custom-error", "definitions", "missing-sentinel")


def unknown_part(schema: CoreSchema) -> str | None:
    kind = schema["type"]
    if kind in STRUCTURES:
        return None
    if kind not in OPTIONS:
        return NEVER_JSON.get(kind, f"a kind of value that is unknown here, {kind!r}")
    unknown = schema.keys() - _COMMON - {*OPTIONS[kind]}
    return next((f"the {name!r} of this {kind}" for name in sorted(unknown) if schema[name]), None)


def own_function(schema: CoreSchema) -> str | None:
    """The name of the validator, if it is one of pydantic's and not the user's."""
    function = schema["function"].get("function") if schema["type"].startswith("function") else None
    function = getattr(function, "func", function)
    if not str(getattr(function, "__module__", "")).startswith("pydantic"):
        return None
    name = str(getattr(function, "__qualname__", "unnamed"))
    return name.partition(".")[0] if name.endswith("<lambda>") else name.rpartition("<locals>.")[2]


class Definitions:
    """The core schemas that others refer to, and the questions that have to look through them."""

    def __init__(self) -> None:
        self._by_reference: dict[str, CoreSchema] = {}

    def add(self, schemas: list[CoreSchema]) -> None:
        self._by_reference |= {schema["ref"]: schema for schema in schemas}

    def leaves(self, schema: CoreSchema, seen: set[str] | None = None) -> Iterator[CoreSchema]:
        """The alternatives of a value. A validator of the user's is taken to keep its type."""
        kind = schema["type"]
        seen = set() if seen is None else seen
        parts = [schema]
        if kind == "definition-ref":
            name = schema["schema_ref"]
            parts = [] if name in seen else [self._by_reference.get(name, {"type": "any"})]
            seen.add(name)
        elif kind == "union":
            parts = [each[0] if isinstance(each, tuple) else each for each in schema["choices"]]
        elif kind == "tagged-union":
            parts = list(schema["choices"].values())
        elif kind == "chain":
            parts = schema["steps"][:1]
        elif kind in _INNER:
            parts = [schema[_INNER[kind]]]
        elif kind in _WRAPPERS or kind.startswith("function"):
            is_transparent = own_function(schema) in (None, *TRANSPARENT_FUNCTIONS)
            parts = [schema.get("schema", schema)] if is_transparent else parts
        for part in parts:
            yield from (part,) if part is schema else self.leaves(part, seen)

    def kinds(self, schema: CoreSchema) -> set[str]:
        """Those of the leaves, with one of pydantic's functions under its name."""
        return {own_function(leaf) or leaf["type"] for leaf in self.leaves(schema)}

    def is_hashable(self, schema: CoreSchema, seen: set[str] | None = None) -> bool:
        seen = set() if seen is None else seen
        for leaf in self.leaves(schema, seen):
            kind = leaf["type"]
            if kind in ("any", "list", "deque", "set", "typed-dict", *MAPPINGS):
                return False
            if kind in ("model", "dataclass") and leaf["cls"].__hash__ is None:
                return False
            if not all(self.is_hashable(part, seen) for part in _hashed_parts(leaf)):
                return False
        return True


def _hashed_parts(schema: CoreSchema) -> list[CoreSchema]:
    kind = schema["type"]
    if kind in ("model", "dataclass"):  # A `__hash__` that the user wrote may leave fields out.
        is_frozen = schema.get("frozen") or schema.get("config", {}).get("frozen")
        method = getattr(schema["cls"].__hash__, "__code__", None)
        is_generated = method and (method.co_name != "__hash__" or method.co_filename == "<string>")
        return [schema["schema"]] if is_frozen or is_generated else []
    if kind == "tuple":
        return list(schema["items_schema"])
    fields = schema.get("fields", ())
    return [each["schema"] for each in (fields.values() if isinstance(fields, dict) else fields)]
