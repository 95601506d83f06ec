"""The numbers that pydantic parses from strings as well: decimals, fractions and complex ones."""

import math
from fractions import Fraction

from pydantic.json_schema import JsonSchemaValue

from fastguide.grammar.json_schema.numbers import as_written, common_step
from fastguide.grammar.json_schema.options import HIDDEN_CHECK, NUMBER_TEXT
from fastguide.grammar.json_schema.python_types import digit_patterns as digits
from fastguide.grammar.json_schema.python_types.core import BOUNDS, CoreSchema
from fastguide.grammar.json_schema.python_types.strings import matching

NUMBER_KEYWORDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
_MAX_PLACES = 15
_MAX_NUMERATOR = 10**9 - 1
_DENOMINATORS = range(1, 101)  # With bounds, each has numerators of its own.
_REAL = r"(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,15})?"
COMPLEX = matching(f"-?{_REAL}(?:j|[+-]{_REAL}j)?")


def number_keywords(schema: CoreSchema) -> JsonSchemaValue:
    """The bounds and the step. A bound that is no double, such as a third, moves inwards."""
    keywords: JsonSchemaValue = {}
    for name, keyword in NUMBER_KEYWORDS.items():
        if (value := schema.get(name)) is None or isinstance(value, int | float):
            keywords |= {} if value is None else {keyword: value}
        elif math.isinf(value) or as_written(float(value)) == Fraction(value):
            keywords[keyword] = float(value)
        elif name == "multiple_of":
            keywords[HIDDEN_CHECK] = "for a multiple of a step that has no short decimal form"
        else:
            inwards = math.inf if name.startswith("g") else -math.inf
            keywords[keyword] = math.nextafter(float(value), inwards)
    return keywords


def describe_decimal(schema: CoreSchema) -> JsonSchemaValue:
    """A number, or a string that spells one. pydantic's schema puts no bounds on the string."""
    number = {"type": "number", **number_keywords(schema)}
    length = schema.get("max_digits")
    places = schema.get("decimal_places")
    if length is None:
        options = [number if places is None else _with_places(number, places)]
    else:
        counts = range(min(length, _MAX_PLACES) + 1) if places is None else [min(places, length)]
        options = [within(_with_places(number, n), 10 ** (length - n)) for n in counts]
        if places is not None and places >= length:
            # pydantic counts the digit of a zero as one before the point.
            options = [within(options[0], 1, 0), within(options[0], 0, -1)]
    return {"anyOf": [*options, *({"type": "string", NUMBER_TEXT: each} for each in options)]}


def describe_fraction(schema: CoreSchema) -> JsonSchemaValue:
    """A number, or a string such as `"-2/3"`."""
    if schema.get("multiple_of") is not None:
        return {HIDDEN_CHECK: "that this fraction is a multiple"}
    bounds = {name: Fraction(schema[name]) for name in BOUNDS if schema.get(name) is not None}
    number = {"type": "number", **number_keywords(bounds)}
    if not bounds:
        return {"anyOf": [number, matching(f"-?{_REAL}|-?[0-9]{{1,15}}/[1-9][0-9]{{0,14}}")]}
    ratios = []
    for denominator in _DENOMINATORS:
        low = -_MAX_NUMERATOR
        high = _MAX_NUMERATOR
        for name, bound in bounds.items():
            edge = bound * denominator
            if name.startswith("g"):
                low = max(low, math.ceil(edge) if name == "ge" else math.floor(edge) + 1)
            else:
                high = min(high, math.floor(edge) if name == "le" else math.ceil(edge) - 1)
        below = "(?:/1)?" if denominator == 1 else f"/{denominator}"
        ratios += [digits.integers(low, high) + below] if low <= high else []
    return {"anyOf": [number, *([matching("|".join(ratios))] if ratios else [])]}


def within(number: JsonSchemaValue, high: float, low: float | None = None) -> JsonSchemaValue:
    low = -high if low is None else low
    return number | {
        "exclusiveMinimum": max(low, number.get("exclusiveMinimum", low)),
        "exclusiveMaximum": min(high, number.get("exclusiveMaximum", high)),
    }


def is_exact_step(step: float) -> bool:
    return as_written(step) == step


def _with_places(number: JsonSchemaValue, places: int) -> JsonSchemaValue:
    step = Fraction(1, 10**places)
    if "multipleOf" in number:
        step = common_step(step, as_written(number["multipleOf"]))
    return number | {"multipleOf": float(step)}
