"""What the parts of the lowering share: its settings, the depth limit, and scalars."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.algebra import Algebra
from fastguide.grammar.json_schema.normalise.scalars import number_spellings, string_values
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape
from fastguide.grammar.json_schema.numbers import short_decimals
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.resolve.references import Registry
from fastguide.grammar.json_schema.styles.embedding import embed
from fastguide.grammar.regex import ecma
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import preflatten

NO_DEPTH_LIMIT = -1


class Context(NamedTuple):
    algebra: Algebra
    options: Options
    style: syntax.Style
    value: Callable[[Schema, int], Expression]  # Takes how many more containers may open.

    def constants(self, values: list[Json], depth: int, allows_point: bool = False) -> Expression:
        """Lower some constant values.

        With `allows_point`, a whole number is `1` or `1.0` where an integer may be either.
        """
        if depth != NO_DEPTH_LIMIT:
            values = [value for value in values if _depth_of(value) <= depth]
        is_ordered = self.options.key_order != "any"
        return self.style.constants(values, is_ordered, allows_point and self.allows_point())

    def allows_point(self) -> bool:
        return allows_point(self.algebra.normaliser.registry, self.options)


def scalar_options(shape: Shape, allows_point: bool, style: syntax.Style) -> list[Expression]:
    """The texts of each scalar type that a shape has."""
    types = shape.types
    options = []
    if types & shapes.STRING:
        options.append(_strings(shape, style))
    if types & shapes.NUMBER:
        spellings = number_spellings(shape, allows_point)
        if style.is_xgrammar:
            spellings = _as_xgrammar_spells(shape, spellings)
        options.append(style.number(ex.text(spellings)))
    if types & shapes.BOOLEAN:
        options.append(style.boolean)
    if types & shapes.NULL:
        options.append(style.null)
    return options


def _strings(shape: Shape, style: syntax.Style) -> Expression:
    if shape.is_unescaped:
        return style.verbatim_string(string_values(shape))
    is_only_a_format = len(shape.patterns) == len(shape.escaped_formats) == 1 and not shape.excluded
    # An escape makes a text longer than its value, so only an upper bound carries over to it.
    if is_only_a_format and style.has_json_strings and shape.min_length <= 1:
        texts = _with_escapes(*shape.escaped_formats)
        return style.verbatim_string(string_values(shape.replace(patterns=(texts,))))
    return style.string(string_values(shape))


@functools.cache
def _with_escapes(pattern: str) -> Expression:
    """A format's strings as `json.dumps` writes them, less the quotes."""
    strings = ecma.unflattened(f"^(?:{pattern})$")
    return preflatten(embed(strings, ex.ANY_TEXT, has_escapes=True))


def _as_xgrammar_spells(shape: Shape, spellings: Expression) -> Expression:
    if shape.types & shapes.FRACTION and not (shape.minimums or shape.maximums):
        return spellings
    return short_decimals(spellings, may_be_finer=bool(shape.types & shapes.FRACTION))


def allows_point(registry: Registry, options: Options) -> bool:
    """Whether an integer may be written `1.0`."""
    is_bare = registry.uses_draft_4 or options.is_python_type or options.is_xgrammar
    return options.allows_point and not is_bare


def inside(depth: int) -> int:
    """How many more containers may open within one that has just opened."""
    return depth - 1 if depth > 0 else depth


def _depth_of(value: Json) -> int:
    if not isinstance(value, dict | list | tuple):
        return 0
    return 1 + max(map(_depth_of, value.values() if isinstance(value, dict) else value), default=0)
