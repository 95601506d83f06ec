"""Rewriting what SDKs and hand-written tools send into standard JSON Schema.

Each of these spellings is invalid in the standard, and has one evident meaning.
"""

from typing import Any

from fastguide.grammar.input.files import Json, JsonObject
from fastguide.grammar.json_schema.lint.survey import Survey
from fastguide.grammar.json_schema.resolve import keyword_names as names

_TYPE_ALIASES = {
    **{name: name for name in names.TYPE_NAMES},
    **dict.fromkeys(("dict", "map"), "object"),
    **dict.fromkeys(("list", "tuple"), "array"),
    **dict.fromkeys(("float", "double"), "number"),
    **dict.fromkeys(("int", "long"), "integer"),
    "str": "string",
    "bool": "boolean",
    "none": "null",
}
_ANY_TYPE = ("any", "type_unspecified")
_MAX_COUNT_DIGITS = 19


def standard_type(name: Json) -> str | None:
    return _TYPE_ALIASES.get(name.lower()) if isinstance(name, str) else None


def standardise(found: Survey) -> None:
    """Rewrite an SDK's spellings as standard JSON Schema, in place."""
    has_flags = False
    for schema in found.unusual:
        if None in schema.values():
            _drop_nulls(schema)
        if "type" in schema and schema["type"] not in names.TYPE_NAMES:
            _rename_types(schema)
        for name in names.COUNTS.intersection(schema):  # Protobuf writes an int64 as a string.
            count = schema[name]
            if type(count) is str and count.isdecimal() and len(count) <= _MAX_COUNT_DIGITS:
                schema[name] = int(count)
        if schema.get("properties") == []:  # PHP and Lua write an empty object so.
            schema["properties"] = {}
        has_flags = has_flags or type(schema.get("required")) is bool
    if has_flags:
        _list_required([schema for schema in found.schemas if type(schema) is dict])


def _drop_nulls(schema: JsonObject) -> None:
    """Drop keywords that are null, as typed clients send for every field that was not set."""
    unset = [name for name, value in schema.items() if value is None and name != "const"]
    if unset == ["type"] and len(names.CONSTRAINING.intersection(schema)) == 1:
        return  # This may as well mean the type "null", so it stays an error.
    for name in unset:
        if name not in names.ANNOTATIONS:
            del schema[name]


def _rename_types(schema: JsonObject) -> None:
    given = schema["type"]
    if isinstance(given, list | tuple):
        schema["type"] = ["null" if each is None else standard_type(each) or each for each in given]
    elif isinstance(given, str) and given.lower() in _ANY_TYPE:
        del schema["type"]
    else:
        schema["type"] = standard_type(given) or given


def _list_required(schemas: list[dict[str, Any]]) -> None:
    """Move `"required": true` on a property, as in draft 3, to the list of its object."""
    lists = []
    flagged = []
    for schema in schemas:
        if type(properties := schema.get("properties")) is dict:
            keys = [key for key, each in properties.items() if _flag_of(each) is True]
            lists += [(schema, keys)] if keys else []
            flagged += [properties[key] for key in keys]
    # One dict may be a property of several objects, so no flag goes until all have been read.
    for schema in flagged + [schema for schema in schemas if _flag_of(schema) is False]:
        schema.pop("required", None)
    for schema, keys in lists:
        if isinstance(listed := schema.get("required", []), list | tuple):
            schema["required"] = [*listed, *keys]


def _flag_of(schema: Json) -> Json:
    return schema.get("required") if isinstance(schema, dict) else None
