"""The schema of a Python type, from pydantic.

pydantic checks more than its schemas say. Such a check is translated, or marked to be refused.
"""

import re
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from fastguide.errors import UnsupportedError
from fastguide.grammar.json_schema.keywords import HIDDEN_CHECK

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

# pydantic's own functions that check nothing, or whose check is translated.
_KNOWN_FUNCTIONS = {
    *_LENGTH_FUNCTIONS,
    *("greater_than_validator", "greater_than_or_equal_validator", "multiple_of_validator"),
    *("less_than_validator", "less_than_or_equal_validator", "forbid_inf_nan_check"),
    *("defaultdict_validator", "deque_validator", "sequence_validator", "path_validator"),
    *("SecretStr", "SecretBytes"),
}
_OPAQUE_KINDS = {
    "complex": "that the text is a complex number",
    "json": "the JSON inside the string",
    "chain": "a constraint that follows a validator",
    "is-subclass": "that the value is a class",
}


class _Generator(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        described = dict(super().generate_inner(schema))
        if "keys_schema" in schema:
            keys = self.generate_inner(schema["keys_schema"])
            if keys not in ({}, {"type": "string"}):
                described.setdefault("propertyNames", keys)
        added = {
            new: described.pop(old) for old, new in _NUMBER_KEYWORDS.items() if old in described
        }
        check = self._hidden_check(schema)
        if _own_function(schema) in _LENGTH_FUNCTIONS:
            added |= {new: described[old] for old, new in _ITEM_COUNTS.items() if old in described}
            kinds = {branch.get("type") for branch in described.get("anyOf", [described])}
            check = None if kinds <= {"string", "array", "null"} else "the length of this value"
        if check:
            added[HIDDEN_CHECK] = check
        return {"anyOf": [described], **added} if added else described

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """Only its form as a number: its form as a string carries no bounds."""
        described = super().decimal_schema(schema)
        number: JsonSchemaValue = described.get("anyOf", [described])[0]
        return number

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        """Sorting would reorder the fields of a model that has one named `properties`."""
        return value

    def _hidden_check(self, schema: Any) -> str | None:
        kind, config = schema["type"], self._config
        if (function := _own_function(schema)) and function not in _KNOWN_FUNCTIONS:
            return "this value with a function"
        if kind == "str":
            return _hidden_string_check(schema, config.str_strip_whitespace)
        if kind == "bytes" and ("max_length" in schema or config.val_json_bytes != "utf8"):
            return "the length or the encoding of these bytes"
        if kind == "decimal" and ("max_digits" in schema or "decimal_places" in schema):
            return "the count of digits"
        alias = schema.get("validation_alias")
        if isinstance(alias, list) and not any(isinstance(p, list) and len(p) == 1 for p in alias):
            return "a nested key for this field"
        return _OPAQUE_KINDS.get(kind)


def _own_function(schema: Any) -> str | None:
    """The name of the validator, if it is one of pydantic's and not the user's."""
    function = schema["function"].get("function") if schema["type"].startswith("function") else None
    function = getattr(function, "func", function)
    is_own = str(getattr(function, "__module__", "")).startswith("pydantic")
    return getattr(function, "__name__", "unnamed") if is_own else None


def _hidden_string_check(schema: Any, strips_by_default: bool) -> str | None:
    pattern = schema.get("pattern")
    if isinstance(pattern, re.Pattern) and pattern.flags & ~re.UNICODE:
        return "the pattern with flags"
    if schema.get("strip_whitespace", strips_by_default) and (pattern or schema.get("min_length")):
        return "the string after stripping it"
    return "that the string is ASCII" if schema.get("ascii_only") else None


def describe(python_type: Any) -> Any:
    if isinstance(python_type, int | float | list | tuple | set | pydantic.BaseModel):
        raise TypeError(
            "a schema is a dict, a bool, JSON text, a Path or a type, "
            f"got an instance of {type(python_type).__name__}"
        )
    try:
        is_adapter = isinstance(python_type, pydantic.TypeAdapter)
        adapter = python_type if is_adapter else pydantic.TypeAdapter(python_type)
        return adapter.json_schema(schema_generator=_Generator)
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        cause = error.message.splitlines()[0]
        raise UnsupportedError(f"pydantic cannot describe {python_type!r}: {cause}") from error
