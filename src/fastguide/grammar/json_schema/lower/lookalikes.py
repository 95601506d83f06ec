"""Strings that read as values of another type, in the styles that write a value bare."""

import functools

from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.instances import Validator
from fastguide.grammar.json_schema.normalise.shapes import Shape
from fastguide.grammar.regex import python
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

_NUMBER = r"\s*[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d[\d_]*)?\s*"
_BOOLEAN = r"\s*((?i:true|false)|[01])\s*"
_LOOKALIKES = {
    shapes.NULL: r"\s*(null|None)\s*",
    shapes.NUMBER: _NUMBER,
    shapes.BOOLEAN: _BOOLEAN,
    shapes.ARRAY | shapes.OBJECT: rf'(?s:\s*[\[{{"].*)|{_NUMBER}|\s*(true|false|null)\s*|',
}


def without_lookalikes(
    alternatives: list[Shape], validator: Validator, has_objects: bool, are_compared: bool = False
) -> list[Shape]:
    """Take out the strings that look like values of another type.

    No string then reads as a value of another type that the alternatives would refuse.
    This is for styles that do not name a value's type. A reader that knows the schema tries its
    other types first. So under `["string", "integer"]` with a minimum of 5, the string `3` would
    come back as an integer that is too small.

    Among unique items, which `are_compared`, no string may read as another value at all.
    """
    if len(alternatives) == 1 and alternatives[0].types == shapes.STRING and not has_objects:
        return alternatives
    possible = shapes.OBJECT if has_objects else 0
    whole = 0
    for shape in alternatives:
        if shape.values is not None:
            for value in validator.values_of(shape):
                possible |= validator.type_of(value)
            continue
        possible |= shape.types
        is_bounded = shape.minimums or shape.maximums or shape.excluded
        if not (is_bounded or shape.step or shape.avoided_steps):
            whole |= shape.types & shapes.NUMBER
        whole |= shape.types & shapes.BOOLEAN
    risky = possible if are_compared else possible & ~whole & ~shapes.NULL
    if not possible & shapes.STRING or not (patterns := _unlike(risky)):
        return alternatives
    return [shape.replace(patterns=shape.patterns + patterns) for shape in alternatives]


@functools.cache
def _unlike(types: int) -> tuple[Expression, ...]:
    patterns = (pattern for kind, pattern in _LOOKALIKES.items() if types & kind)
    return tuple(ex.complement(python.lower(pattern, 0)) for pattern in patterns)
