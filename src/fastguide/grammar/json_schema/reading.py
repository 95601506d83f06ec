"""From what users pass as a schema to a private copy of its JSON."""

import json
import marshal
import os
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from fastguide.errors import GrammarError, warn
from fastguide.grammar.input import size
from fastguide.grammar.input.files import Json, JsonObject, is_yaml, parse_json
from fastguide.grammar.json_schema.lint.dialects import standardise
from fastguide.grammar.json_schema.lint.mistakes import describe_mistakes, why_anything_is_valid
from fastguide.grammar.json_schema.lint.respelling import respell
from fastguide.grammar.json_schema.lint.survey import survey

# What the APIs of model providers wrap a schema in, by the wrapper's `type`.
_WRAPPER_PATHS = {
    "json_schema": '["json_schema"]["schema"]',
    "function": '["function"]["parameters"]',
}
_WRAPPER_KEYS = ("schema", "parameters", "input_schema", "inputSchema")
_BESIDE_WRAPPER_KEY = {"name", "description", "strict", "title"}
_DATA_TYPES = (dict, bool, Mapping)  # Asking about `Mapping` is slow, so `dict` comes first.


def read_schema(schema: object, name: str = "the schema") -> tuple[Json, bool]:
    """The schema as standard JSON Schema, and whether it describes a Python type.

    It warns of likely mistakes, and calls the schema `name` there.
    """
    document, is_python_type = _read(schema)
    if not is_python_type and isinstance(document, dict):
        mistakes = _review(document)
        if cause := why_anything_is_valid(document):
            warn(f"{name} allows any JSON value: {cause}")
        elif mistakes:
            warn(f"{name} {mistakes}")
    return document, is_python_type


def _read(schema: object) -> tuple[Json, bool]:
    if schema is None:
        raise TypeError("the schema is None; pass True to allow any JSON value")
    try:
        if isinstance(schema, _DATA_TYPES):
            document = _copy(schema)
        elif isinstance(schema, os.PathLike):
            syntax = "YAML" if is_yaml(schema) else "JSON"
            document = parse_json(schema, "schema", f"{os.fspath(schema)} is not valid {syntax}")
        elif isinstance(schema, str | bytes):
            document = parse_json(schema, "schema", "the schema text is not valid JSON")
        else:
            from fastguide.grammar.json_schema.python_types.schemas import describe

            return _copy(describe(schema)), True
    except RecursionError:
        raise size.too_deep("schema") from None
    if isinstance(document, dict):
        _refuse_wrapper(document)
    return document, False


def read_documents(documents: object) -> dict[str, Json]:
    """Other schemas, by the address under which a `$ref` names them."""
    if not isinstance(documents, Mapping) or not all(isinstance(key, str) for key in documents):
        raise TypeError("documents must map addresses, such as 'common.json', to schemas")
    read = {}
    for address, document in documents.items():
        if not isinstance(document, bool | Mapping | str | bytes | os.PathLike):
            raise TypeError(f"documents[{address!r}] must be a dict, a bool, JSON text or a Path")
        if not (name := address.removesuffix("#")) or "#" in name:
            raise ValueError(f"documents has {address!r}, which is not the address of a document")
        read[name] = schema = _read(document)[0]
        if isinstance(schema, dict) and (mistakes := _review(schema)):
            warn(f"the document {name!r} {mistakes}")
    return read


def _review(document: JsonObject) -> str | None:
    """Put a private copy into the standard dialect, and describe its likely mistakes."""
    found = survey(document)
    if not found.unusual:
        return None
    while respell(found):  # What has been moved may hold more.
        found = survey(document)
    standardise(found)
    return describe_mistakes(document, found)


def _copy(schema: Any) -> Json:
    """A private copy as plain data. The caller's later changes must not reach a grammar."""
    try:
        packed = marshal.dumps(schema)  # Several times quicker than JSON text.
    except ValueError:
        packed = b""
    size.check_size(len(packed), "schema")
    size.check_json_data(schema, "schema")
    copy: Json = marshal.loads(packed) if packed else None
    if packed and copy == schema:  # marshal turns numpy's scalars to bytes.
        return copy
    try:
        text = json.dumps(schema, default=_as_json)
    except (TypeError, ValueError) as error:
        raise GrammarError(f"the schema is not JSON data: {error}") from None
    return parse_json(text, "schema", "the schema is not JSON data")


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Decimal):
        return json.loads(str(value))
    raise TypeError(f"it holds {value!r}")


def _refuse_wrapper(document: JsonObject) -> None:
    """Raise for an API's wrapper. As a schema it has no known keyword, and would allow any JSON."""
    kind = document.get("type")
    path = _WRAPPER_PATHS.get(kind) if isinstance(kind, str) else None
    for key in filter(document.__contains__, _WRAPPER_KEYS):
        others = document.keys() - {key, "type"} if path else document.keys() - {key}
        if isinstance(document.get(key), dict) and others <= _BESIDE_WRAPPER_KEY:
            path = f'["{key}"]'
    if path:
        raise GrammarError(
            "this is an API's wrapper around a schema", hint=f"pass its {path} instead"
        )
