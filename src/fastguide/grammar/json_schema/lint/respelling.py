"""Keywords that are spelled in another case or with separators, as `max_length` is.

The standard ignores them. So they are enforced only where that narrows the output, and a document
stays valid in both readings.
"""

import re
from typing import Any

from fastguide.grammar.input.files import JsonObject
from fastguide.grammar.json_schema.lint.dialects import standard_type
from fastguide.grammar.json_schema.lint.mistakes import VALUE_TYPES, suits
from fastguide.grammar.json_schema.lint.survey import Survey
from fastguide.grammar.json_schema.resolve import keyword_names as names

# Each of these widens, or means something only beside another keyword.
_LEFT_ALONE = {
    *("nullable", "if", "then", "else", "minContains", "maxContains", "additionalItems"),
    *("unevaluatedItems", "unevaluatedProperties", "$ref", "$dynamicRef", "$recursiveRef"),
}
_BY_LETTERS = {name.lower(): name for name in names.CONSTRAINING - _LEFT_ALONE}
_SEPARATOR = re.compile(r"(?<=[a-zA-Z])[-_ ](?=[a-zA-Z])")
# These say what the keyword does not apply to.
_SIBLINGS = {"additionalProperties": ("properties", "patternProperties"), "items": ("prefixItems",)}


def respell(found: Survey) -> bool:
    """Move such keywords under `UNLESS_NEGATED`, in place. Return whether there were any."""
    referenced = {step for pointer in found.pointers for step in pointer.split("/")}
    has_any = False
    for schema in found.unusual:
        unknown = [key for key in schema if key not in names.KNOWN and key not in referenced]
        meant = {keyword: key for key in unknown if (keyword := _keyword_for(key, schema))}
        if meant and names.UNLESS_NEGATED not in schema:
            moved = {keyword: schema.pop(key) for keyword, key in meant.items()}
            schema[names.UNLESS_NEGATED] = _siblings_of(moved, schema) | moved
            has_any = True
    return has_any


def _keyword_for(key: object, schema: Any) -> str | None:
    keyword = _BY_LETTERS.get(_SEPARATOR.sub("", key).lower()) if isinstance(key, str) else None
    if keyword is None or keyword in schema or type(schema[key]) not in VALUE_TYPES[keyword]:
        return None
    if not suits(keyword, schema):  # As `max_length` on an array, which gets a warning.
        return None
    return None if keyword == "type" and not standard_type(schema[key]) else keyword


def _siblings_of(moved: JsonObject, schema: JsonObject) -> JsonObject:
    siblings: JsonObject = {}
    for name in (name for keyword in moved for name in _SIBLINGS.get(keyword, ())):
        if isinstance(given := schema.get(name), dict):
            siblings[name] = dict.fromkeys(given, True)
        elif isinstance(given, list):
            siblings[name] = [True] * len(given)
    return siblings
