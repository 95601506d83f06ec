"""The schema of a Python type, from pydantic.

pydantic checks more than its schemas say. Such a check is translated, or marked to be refused.
"""

import re
from fractions import Fraction
from typing import Any

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from fastguide.errors import UnsupportedError
from fastguide.grammar.json_schema.numbers import as_written, common_step
from fastguide.grammar.json_schema.options import HIDDEN_CHECK, NUMBER_TEXT
from fastguide.grammar.json_schema.resolve.python_strings import BY_CORE_TYPE, BY_FORMAT, CoreSchema

# On a union, or after a validator, pydantic writes a constraint under its own name.
_NUMBER_KEYWORDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
_ITEM_COUNTS = {"minLength": "minItems", "maxLength": "maxItems"}
_LENGTH_FUNCTIONS = ("min_length_validator", "max_length_validator")
_NUMBER_FUNCTIONS = (
    *("greater_than_validator", "greater_than_or_equal_validator", "multiple_of_validator"),
    *("less_than_validator", "less_than_or_equal_validator"),
)

# pydantic's own functions that check nothing, or whose check is translated.
_KNOWN_FUNCTIONS = {
    *_LENGTH_FUNCTIONS,
    *_NUMBER_FUNCTIONS,
    *("defaultdict_validator", "deque_validator", "sequence_validator", "path_validator"),
    *("SecretStr", "SecretBytes", "forbid_inf_nan_check", "wrap_val"),
}
_MAX_PLACES = 15
_SCALAR_TYPES = {"string", "integer", "number", "boolean", "null"}
_FREE_FORMATS = (None, "password", "path", "binary")
_TIME_KINDS = ("date", "time", "datetime", "timedelta")
_TIME_CHECKS = ("ge", "gt", "le", "lt", "now_op")
# Where values of these kinds differ in JSON, they differ in Python too.
_LITERAL_KINDS = ("str", "int", "enum", "literal", "date")
_OPAQUE_KINDS = {
    "complex": "that the text is a complex number",
    "json": "the JSON inside the string",
    "chain": "a constraint that follows a validator",
    "is-subclass": "that the value is a class",
}


class _Generator(GenerateJsonSchema):
    def generate_inner(self, schema: CoreSchema) -> JsonSchemaValue:
        described = dict(super().generate_inner(schema))
        kind, function = schema["type"], _own_function(schema)
        check = self._hidden_check(schema)
        parsed = schema["schema"] if function == "wrap_val" else schema
        if parsed["type"] in BY_CORE_TYPE:
            described.pop("format", None)
            described = {"allOf": [described, BY_CORE_TYPE[parsed["type"]](parsed)]}
        elif kind == "float" and "multipleOf" in described:
            # pydantic divides doubles, and allows only a small error.
            described = _within(described, 1e15 if _is_exact(described["multipleOf"]) else 1e6)
        elif (function or kind == "lax-or-strict") and function not in _KNOWN_FUNCTIONS:
            if (name := described.get("format")) in BY_FORMAT:
                del described["format"]
                return {"allOf": [described, BY_FORMAT[name]]}
            check = check or (None if name in _FREE_FORMATS else f"the format {name!r}")
        added = {
            new: described.pop(old) for old, new in _NUMBER_KEYWORDS.items() if old in described
        }
        if added or function in _NUMBER_FUNCTIONS:
            added["type"] = ["number", "null"]
            if not self._types_of(described) & {"integer", "number"}:
                added, check = {}, "the bounds of this value"
            elif not _is_exact(added.get("multipleOf", 1)):
                check = "for a multiple by dividing doubles"
        if function in _LENGTH_FUNCTIONS:
            added |= {new: described[old] for old, new in _ITEM_COUNTS.items() if old in described}
            is_measured = self._types_of(described) <= {"string", "array", "null"}
            check = None if is_measured and not _is_url(schema) else "the length of this value"
        if "keys_schema" in schema:
            keys = self._keys(schema["keys_schema"])
            added |= {"propertyNames": keys} if keys not in ({}, {"type": "string"}) else {}
            described.pop("propertyNames", None)
        if check:
            added[HIDDEN_CHECK] = check
        return {"anyOf": [described], **added} if added else described

    def decimal_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        """A number, or a string that spells one. pydantic's schema puts no bounds on the string."""
        described = super().decimal_schema(schema)
        number = described.get("anyOf", [described])[0]
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if digits is None:
            options = [number if places is None else _with_places(number, places)]
        else:
            counts = range(min(digits, _MAX_PLACES) + 1) if places is None else [places]
            options = [_within(_with_places(number, n), 10 ** (digits - n)) for n in counts]
            if places == digits:  # pydantic counts the digit of a zero as one before the point.
                options = [_within(options[0], 1, 0), _within(options[0], 0, -1)]
        return {"anyOf": [*options, *({"type": "string", NUMBER_TEXT: each} for each in options)]}

    def tagged_union_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        """The tag picks the branch, so it must be there even if it has a default."""
        described = super().tagged_union_schema(schema)
        union: JsonSchemaValue = {"anyOf": described["oneOf"]}
        if callable(schema["discriminator"]):
            return union
        if "discriminator" not in described:
            return union | {HIDDEN_CHECK: "a tag that the branches name differently"}
        return union | {"required": [described["discriminator"]["propertyName"]]}

    def set_schema(self, schema: CoreSchema) -> JsonSchemaValue:
        """pydantic drops repeats, so they matter only to a minimum length."""
        described = super().set_schema(schema)
        if not self._types_of(described.get("items", {})) <= _SCALAR_TYPES:
            del described["uniqueItems"]
        return described

    frozenset_schema = set_schema

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        """Sorting would reorder the fields of a model that has one named `properties`."""
        return value

    def _keys(self, schema: CoreSchema) -> JsonSchemaValue:
        """A key is a string, from which pydantic parses a number or a boolean."""
        described = self.generate_inner(schema)
        if schema["type"] == "bool":
            return {"enum": ["true", "false"]}
        if schema["type"] == "enum" and schema.get("sub_type") == "int":
            return {"enum": [str(member.value) for member in schema["members"]]}
        if schema["type"] in ("int", "float"):
            return {NUMBER_TEXT: described}
        if not self._types_of(described) & {"string", None}:
            return {HIDDEN_CHECK: "keys that are not strings"}
        return described

    def _hidden_check(self, schema: CoreSchema) -> str | None:
        kind, config = schema["type"], self._config
        if (function := _own_function(schema)) and function not in _KNOWN_FUNCTIONS:
            return "this value with a function"
        if kind == "str":
            return _hidden_string_check(schema, config.str_strip_whitespace)
        if kind == "bytes" and ("max_length" in schema or config.val_json_bytes != "utf8"):
            return "the length or the encoding of these bytes"
        if kind in _TIME_KINDS and any(name in schema for name in _TIME_CHECKS):
            return "the bounds of this time"
        if kind in _TIME_KINDS and isinstance(schema.get("tz_constraint"), int):
            return "the offset of this time"
        if schema.get("min_length", 0) > 1 and (kind.endswith("set") or "keys_schema" in schema):
            compared = schema.get("keys_schema") or schema.get("items_schema") or {}
            is_number_key = "keys_schema" in schema and compared.get("type") == "int"
            if compared.get("type") not in _LITERAL_KINDS or is_number_key:
                return "the length after it has dropped equal values"
        alias = schema.get("validation_alias")
        if isinstance(alias, list) and not any(isinstance(p, list) and len(p) == 1 for p in alias):
            return "a nested key for this field"
        return _OPAQUE_KINDS.get(kind)

    def _types_of(self, described: JsonSchemaValue) -> set[str | None]:
        """With None for a branch that names no type, or is still being described."""
        if (name := self.json_to_defs_refs.get(described.get("$ref", ""))) is not None:
            return {self.definitions.get(name, {}).get("type")}
        branches = described.get("anyOf") or described.get("allOf", [])[:1]
        return set().union(*map(self._types_of, branches)) if branches else {described.get("type")}


def _with_places(number: JsonSchemaValue, places: int) -> JsonSchemaValue:
    step = Fraction(1, 10**places)
    if "multipleOf" in number:
        step = common_step(step, as_written(number["multipleOf"]))
    return number | {"multipleOf": float(step)}


def _within(number: JsonSchemaValue, high: float, low: float | None = None) -> JsonSchemaValue:
    low = -high if low is None else low
    return number | {
        "exclusiveMinimum": max(low, number.get("exclusiveMinimum", low)),
        "exclusiveMaximum": min(high, number.get("exclusiveMaximum", high)),
    }


def _is_exact(step: float) -> bool:
    return as_written(step) == step


def _is_url(schema: CoreSchema) -> bool:
    while "schema" in schema:
        schema = schema["schema"]
    return bool(schema["type"].endswith("url"))


def _own_function(schema: CoreSchema) -> str | None:
    """The name of the validator, if it is one of pydantic's and not the user's."""
    function = schema["function"].get("function") if schema["type"].startswith("function") else None
    function = getattr(function, "func", function)
    is_own = str(getattr(function, "__module__", "")).startswith("pydantic")
    return getattr(function, "__name__", "unnamed") if is_own else None


def _hidden_string_check(schema: CoreSchema, strips_by_default: bool) -> str | None:
    pattern = schema.get("pattern")
    if isinstance(pattern, re.Pattern) and pattern.flags & ~re.UNICODE:
        return "the pattern with flags"
    if schema.get("strip_whitespace", strips_by_default) and (pattern or schema.get("min_length")):
        return "the string after stripping it"
    return "that the string is ASCII" if schema.get("ascii_only") else None


def describe(python_type: Any) -> JsonSchemaValue:
    if isinstance(python_type, int | float | list | tuple | set | BaseModel):
        raise TypeError(
            "a schema is a dict, a bool, JSON text, a Path or a type, "
            f"got an instance of {type(python_type).__name__}"
        )
    try:
        adapter = python_type if isinstance(python_type, TypeAdapter) else TypeAdapter(python_type)
        return adapter.json_schema(schema_generator=_Generator)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        cause = error.message.splitlines()[0]
        raise UnsupportedError(f"pydantic cannot describe {python_type!r}: {cause}") from error
