"""Valid schemas that constrain less than they seem to.

The standard ignores whatever it does not know, so a misspelt keyword is no error. An unknown name
is reported only if there is a likely reason to think that it was meant to constrain.
"""

import functools
import itertools
import reprlib
from collections.abc import Iterable, Iterator

from fastguide.caches import memoize
from fastguide.grammar.input.files import Json, JsonObject
from fastguide.grammar.input.hints import NearNames
from fastguide.grammar.json_schema.formats import FORMATS, INTEGER_FORMATS
from fastguide.grammar.json_schema.lint.dialects import standard_type
from fastguide.grammar.json_schema.lint.survey import Survey, root_place
from fastguide.grammar.json_schema.resolve import keyword_names as names
from fastguide.grammar.json_schema.resolve.places import Place
from fastguide.lazy import cached_property

_MAX_REPORTED = 5
_MAX_COMPARED = 2_000  # Properties, for the `required` names of one document.
_MAX_NAME = 60

_SHORTEST = ("minLength", "minItems")
_LONGEST = ("maxLength", "maxItems")
# The words of other schema languages. The first keyword that suits the type is the one meant.
_SYNONYMS = {
    **dict.fromkeys(("min", "minValue", "min_value"), ("minimum", *_SHORTEST)),
    **dict.fromkeys(("max", "maxValue", "max_value"), ("maximum", *_LONGEST)),
    **dict.fromkeys(_SHORTEST, _SHORTEST),
    **dict.fromkeys(_LONGEST, _LONGEST),
    **dict.fromkeys(("ge", "gte"), ("minimum",)),
    **dict.fromkeys(("le", "lte"), ("maximum",)),
    **dict.fromkeys(("gt", "minimumExclusive", "minExclusive"), ("exclusiveMinimum",)),
    **dict.fromkeys(("lt", "maximumExclusive", "maxExclusive"), ("exclusiveMaximum",)),
    **dict.fromkeys(("regex", "regexp"), ("pattern",)),
    **dict.fromkeys(("choices", "options", "values", "allowed", "allowedValues"), ("enum",)),
    **dict.fromkeys(("property", "props", "fields"), ("properties",)),
    **dict.fromkeys(("unique", "distinct"), ("uniqueItems",)),
    "elements": ("items",),
}
_FORMAT_SYNONYMS = {"url": "uri", "guid": "uuid", "timestamp": "date-time", "ip-address": "ipv4"}

VALUE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(names.CONSTRAINING, (dict, bool)),
    **dict.fromkeys(names.NAMING | {"dependentRequired"}, (dict,)),
    **dict.fromkeys(names.COUNTS | names.BY_TYPE["number"], (int, float)),
    **dict.fromkeys(("enum", "required", "allOf", "anyOf", "oneOf", "prefixItems"), (list, tuple)),
    **dict.fromkeys(("format", "pattern", "$ref", "$dynamicRef", "$recursiveRef"), (str,)),
    **dict.fromkeys(("uniqueItems", "nullable"), (bool,)),
    "type": (str, list),
    "items": (dict, list),
    "const": (str, int, float, bool),
}

_FIELD_ADVICE = 'write a field as {"type": "object", "properties": {"name": {"type": "string"}}}'

_quoted = reprlib.Repr()
_quoted.maxstring = _MAX_NAME
_quote = _quoted.repr


def describe_mistakes(root: JsonObject, found: Survey) -> str | None:
    """A line for each likely mistake, with its place."""
    reviewer = _Reviewer(found)
    unusual = {id(schema): schema for schema in found.unusual}.values()
    mistakes = ((schema, cause) for schema in unusual for cause in reviewer.review(schema))
    if not (reported := list(itertools.islice(mistakes, _MAX_REPORTED + 1))):
        return None
    pointers = _pointers(root, {id(schema) for schema, _ in reported})
    lines = [f"at {pointers[id(schema)]}: {cause}" for schema, cause in reported]
    lines[_MAX_REPORTED:] = ["and more"] if len(lines) > _MAX_REPORTED else []
    return "constrains less than it seems to:" + "".join(f"\n  {line}" for line in lines)


def why_anything_is_valid(root: JsonObject) -> str | None:
    """Explain a root that allows any value by mistake.

    None if the root constrains, or does not look as if it were meant to.
    """
    if not names.CONSTRAINING.isdisjoint(root) or names.UNLESS_NEGATED in root:
        return None
    if "openapi" in root or "swagger" in root or "asyncapi" in root:
        folder = "definitions" if "swagger" in root else "components/schemas"
        return (
            "it is a whole API document; choose one of its schemas with "
            f'document | {{"$ref": "#/{folder}/Name"}}'
        )
    unknown = [key for key in root if key not in names.KNOWN and not _is_private(key)]
    slips = {key for key in unknown if _meant_keyword(root, key)}
    if fields := [key for key in root if key not in slips and _is_field(key, root[key])]:
        return f"{_quote(fields[0])} is no keyword; {_FIELD_ADVICE}"
    if slips:
        return None
    if unknown:
        return (
            f"{_quote(unknown[0])} is no keyword; pass a schema, and not an example of the output"
        )
    if folders := sorted(names.DEFINITIONS.intersection(root)):
        return f'it only has definitions; choose one with "$ref": "#/{folders[0]}/Name"'
    return None


class _Reviewer:
    def __init__(self, found: Survey) -> None:
        self._found = found
        self._comparisons_left = _MAX_COMPARED

    def review(self, schema: JsonObject) -> Iterator[str]:
        for key, value in schema.items():
            if key in names.CONSTRAINING:
                yield from self._known_keyword(schema, key, value)
            elif key in names.KNOWN or _is_private(key):
                continue
            elif meant := _meant_keyword(schema, key):
                yield f"{_quote(key)} is no keyword, and is ignored; did you mean {meant!r}?"
            elif _lacks_fields(schema) and _is_field(key, value) and key not in self._referenced:
                yield f'{_quote(key)} is no keyword, and is ignored; move it into "properties"'

    @cached_property
    def _referenced(self) -> set[str]:
        """Return the root's keys that a reference names. Definitions may stand under any name."""
        return {step for pointer in self._found.pointers for step in pointer.split("/")}

    def _known_keyword(self, schema: JsonObject, key: str, value: Json) -> Iterator[str]:
        if not suits(key, schema):
            if meant := _meant_keyword(schema, key):
                kind = _quote(schema["type"])
                yield f"{key!r} does not apply to the type {kind}; did you mean {meant!r}?"
        elif key == "format" and isinstance(value, str):
            if suits("pattern", schema) and (meant := _meant_format(value[:_MAX_NAME])):
                yield f"the format {_quote(value)} is unknown; did you mean {meant!r}?"
        elif key == "required" and isinstance(value, list | tuple):
            yield from self._required_names(value, schema.get("properties"))
        elif key == "properties" and _holds_closing(value) and "additionalProperties" not in schema:
            yield "'additionalProperties' is read as a field; move it out of \"properties\""

    def _required_names(self, required: Iterable[Json], properties: Json) -> Iterator[str]:
        if not isinstance(properties, dict):
            return
        listed = dict.fromkeys(name for name in required if isinstance(name, str))
        undefined = [name for name in listed if name not in properties]
        optional = [name for name in properties if name not in listed and not _is_private(name)]
        if not undefined or not optional or len(undefined) + len(optional) > self._comparisons_left:
            return
        self._comparisons_left -= len(undefined) + len(optional)
        near = NearNames(optional)
        for name in undefined:
            if meant := near.find(name):
                yield f"{_quote(name)} is required but not defined; did you mean {_quote(meant)}?"


def _holds_closing(properties: Json) -> bool:
    return isinstance(properties, dict) and properties.get("additionalProperties") is False


def _is_private(key: object) -> bool:
    return not isinstance(key, str) or key.startswith(names.PRIVATE_PREFIXES)


def suits(keyword: str, schema: JsonObject) -> bool:
    """Whether the keyword says something about a type that the schema allows."""
    given = schema.get("type")
    if keyword in names.FOR_ANY_TYPE or given is None:
        return True
    kinds = given if isinstance(given, list | tuple) else (given,)
    return any(keyword in names.BY_TYPE.get(kind, ()) for kind in kinds if isinstance(kind, str))


def _meant_keyword(schema: JsonObject, key: str) -> str | None:
    """A keyword that the schema lacks, and that could take this value."""
    for keyword in _candidates(key[:_MAX_NAME]):
        if suits(keyword, schema) and keyword != key:
            is_possible = type(schema[key]) in VALUE_TYPES[keyword] and keyword not in schema
            return keyword if is_possible else None
    return None


@functools.cache
def _near_keywords() -> NearNames:
    return NearNames(sorted(names.CONSTRAINING))


@functools.cache
def _near_formats() -> NearNames:
    return NearNames(FORMATS)


@memoize(maxsize=1024)
def _candidates(key: str) -> tuple[str, ...]:
    if key in _SYNONYMS:
        return _SYNONYMS[key]
    near = None if key in names.KNOWN else _near_keywords().find(key)
    return _SYNONYMS.get(near, (near,)) if near else ()


@memoize(maxsize=256)
def _meant_format(name: str) -> str | None:
    if name in FORMATS or name in INTEGER_FORMATS:
        return None
    return _FORMAT_SYNONYMS.get(name.lower()) or _near_formats().find(name)


def _lacks_fields(schema: JsonObject) -> bool:
    said = names.CONSTRAINING.intersection(schema) - {"type", "required", "additionalProperties"}
    return not said and suits("properties", schema)


def _is_field(key: str, value: Json) -> bool:
    """Whether it reads as a field's name with its type, or with its schema."""
    if _is_private(key) or (key in names.KNOWN and key not in ("title", "description", "id")):
        return False
    if isinstance(value, dict):
        return standard_type(value.get("type")) is not None
    return isinstance(value, str) and value.islower() and standard_type(value) is not None


def _pointers(root: JsonObject, wanted: set[int]) -> dict[int, str]:
    """The first place of each of these objects, written so that it cannot break a line of a log."""
    pointers: dict[int, str] = {}
    places: list[Place] = [root_place(root)]
    for place in places:
        value = place.value
        if id(value) in wanted and id(value) not in pointers:
            pointers[id(value)] = repr(place.pointer)[1:-1][-8 * _MAX_NAME :]
            if len(pointers) == len(wanted):
                break
        members = value.items() if isinstance(value, dict) else enumerate(value)  # type: ignore[arg-type]
        places += [place[key] for key, each in members if isinstance(each, dict | list | tuple)]
    return pointers
