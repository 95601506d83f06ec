"""`jsonschema`, corrected where it departs from the standard. It shares no code with the engine."""

import functools
import json
import types
from fractions import Fraction

import jsonschema
import regex
from jsonschema import _keywords, _legacy_keywords, _utils

_ECMA_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_ECMA_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": _ECMA_SPACE}


@functools.cache
def _ecma(pattern):
    translated, in_class = [], False
    for piece in regex.findall(r"(?s)\\.|.", pattern):
        if members := _ECMA_CLASSES.get(piece[1:].lower()):
            piece = f"[{'^' * piece[1].isupper()}{members}]"
        elif in_class:
            in_class = piece != "]"
            piece = "\\" + piece if piece in "[&|~" else piece
        else:
            in_class = piece == "["
            piece = {"$": r"\Z", ".": r"[^\n\r\u2028\u2029]", r"\b": r"(?a:\b)"}.get(piece, piece)
        translated.append(piece)
    return regex.compile("".join(translated), regex.VERSION1)


# jsonschema searches with Python's `re`, in `pattern` and wherever it matches keys.
_ECMA_MODULE = types.SimpleNamespace(search=lambda pattern, text: _ecma(pattern).search(text))
for _module in (_keywords, _legacy_keywords, _utils):
    _module.re = _ECMA_MODULE


def _multiple_of(validator, step, instance, schema):
    """jsonschema's own check divides floats."""
    if validator.is_type(instance, "number") and Fraction(repr(instance)) % Fraction(repr(step)):
        yield jsonschema.ValidationError(f"{instance!r} is not a multiple of {step!r}")


def _unique_items(validator, is_unique, instance, schema):
    """jsonschema's own check sorts, and so misses `[1, true, 1]`."""
    if is_unique and isinstance(instance, list):
        for index, item in enumerate(instance):
            if jsonschema.Draft202012Validator({"enum": instance[:index]}).is_valid(item):
                yield jsonschema.ValidationError(f"{item!r} is repeated")


@functools.cache
def _corrected(draft):
    keywords = {"multipleOf": _multiple_of, "uniqueItems": _unique_items}
    return jsonschema.validators.extend(draft, keywords)


def validator_of(schema):
    """It checks the formats of 2020-12 under every draft."""
    draft = _corrected(jsonschema.validators.validator_for(schema))
    if isinstance(schema, dict):  # Or a `$ref` to the root would go back to the plain validator.
        schema = {key: value for key, value in schema.items() if key != "$schema"}
    return draft(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)


def has_repeated_keys(text):
    found = []
    json.loads(text, object_pairs_hook=lambda pairs: found.append(len(dict(pairs)) < len(pairs)))
    return any(found)
