"""One quick pass over a document, to find the few subschemas that need a closer look.

It is on the way to every first mask, so it builds no places, and mostly compares sets of names.
"""

from typing import Any, NamedTuple

from fastguide.grammar.input.files import Json, JsonObject
from fastguide.grammar.json_schema.formats import FORMATS, INTEGER_FORMATS
from fastguide.grammar.json_schema.resolve import keyword_names as names
from fastguide.grammar.json_schema.resolve.places import UNDECLARED, Place, Scope
from fastguide.grammar.json_schema.resolve.references import follow

_SCALAR_TYPES = frozenset(("null", "boolean", "integer", "number", "string"))
_PASSIVE = names.ANNOTATIONS - {"contentSchema"} | {"type"}
_USUAL_FORMATS = frozenset((*FORMATS, *INTEGER_FORMATS))
_FITTING = {
    name: own | names.FOR_ANY_TYPE | names.DEFINITIONS for name, own in names.BY_TYPE.items()
}
_DEFINITION_POINTERS = ("#/$defs/", "#/definitions/")


class Survey(NamedTuple):
    unusual: list[JsonObject]
    """The subschemas that may be in another dialect, or may hold a mistake."""
    schemas: list[Any]
    """Every value that stands where a schema should."""
    pointers: set[str]
    """The references that lead somewhere other than the definitions."""


def survey(root: JsonObject) -> Survey:
    unusual: list[JsonObject] = []
    schemas: list[Any] = [root]
    pointers: set[str] = set()
    seen: set[int] = set()
    for schema in schemas:
        if type(schema) is not dict:
            continue
        if pointers:  # Their targets may lie within each other.
            if id(schema) in seen:
                continue
            seen.add(id(schema))
        kind = schema.get("type")
        if type(kind) is not str:
            fitting = _fitting_any_of(kind) if "type" in schema else names.KNOWN
        elif kind in _SCALAR_TYPES and _PASSIVE.issuperset(schema):
            continue
        else:
            fitting = _FITTING.get(kind, frozenset())
        is_usual = bool(fitting)
        for name, value in schema.items():
            if name in _PASSIVE:
                continue
            if name not in fitting or value is None:
                if type(name) is str and name.startswith(names.PRIVATE_PREFIXES):
                    continue
                is_usual = False
            if name in names.NAMING:
                if type(value) is dict and "additionalProperties" not in value:
                    schemas += value.values()
                else:
                    schemas += value.values() if type(value) is dict else ()
                    is_usual = False
            elif name in names.APPLYING:
                schemas += value if type(value) is list or type(value) is tuple else (value,)
            elif name == "required":
                is_usual = is_usual and _names_properties(value, schema.get("properties"))
            elif type(value) is not str:
                continue
            elif name == "$ref":
                if not value.startswith(_DEFINITION_POINTERS) and value not in pointers:
                    pointers.add(value)
                    schemas += _hidden_target(root, value)
            elif name in names.COUNTS or (name == "format" and value not in _USUAL_FORMATS):
                is_usual = False
        if not is_usual:
            unusual.append(schema)
    return Survey(unusual, schemas, pointers)


def root_place(root: Json) -> Place:
    return Place(root, None, "", Scope(UNDECLARED, {}, is_foreign=False))


def _fitting_any_of(kinds: Json) -> frozenset[str]:
    """The keywords that fit any of some types. Empty unless all their names are standard."""
    if type(kinds) is not list or not all(type(kind) is str and kind in _FITTING for kind in kinds):
        return frozenset()
    return frozenset[str]().union(*[_FITTING[str(kind)] for kind in kinds])


def _names_properties(required: Json, properties: Json) -> bool:
    if type(required) is not list:
        return False
    try:
        return type(properties) is not dict or all(map(properties.__contains__, required))
    except TypeError:  # A name is an array or an object.
        return False


def _hidden_target(root: JsonObject, reference: str) -> list[Json]:
    """What a pointer leads to under an unknown keyword, such as OpenAPI's `components`."""
    if not reference.startswith("#/") or reference[2:].partition("/")[0] in names.CONSTRAINING:
        return []
    target = follow(root_place(root), reference[1:])
    return [target.value] if target else []
