"""The long way to lower a schema: through its shapes, which can express every keyword."""

from collections.abc import Callable

from fastguide.errors import LimitError
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.lower.arrays import lower_array
from fastguide.grammar.json_schema.lower.context import Context, inside, scalar_options
from fastguide.grammar.json_schema.lower.objects import Objects
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.algebra import Algebra
from fastguide.grammar.json_schema.normalise.normaliser import Normaliser
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape, place_of
from fastguide.grammar.json_schema.options import Options
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression


class Alternatives:
    def __init__(
        self, normaliser: Normaliser, options: Options, value: Callable[[Schema, int], Expression]
    ) -> None:
        self._normaliser, self._algebra = normaliser, Algebra(normaliser)
        self._context = Context(self._algebra, options, syntax.STYLES[options.whitespace], value)
        self._objects = Objects(self._context)

    def lower(self, schema: Schema, depth: int) -> Expression:
        try:
            alternatives = self._algebra.shapes(schema)
            if len(schema) > 1:
                self._normaliser.spend(4 * len(alternatives))
            options = [self._shape(shape, depth) for shape in alternatives if shape.values is None]
            if len(options) < len(alternatives):
                listed = map(self._algebra.validator.values_of, alternatives)
                values = [value for each in listed for value in each]
                options.append(self._context.constants(values, depth))
            return ex.union(*options)
        except LimitError as error:
            raise (place_of(schema) or self._normaliser.registry.root).locate(error) from None

    def _shape(self, shape: Shape, depth: int) -> Expression:
        if shape.choices:
            self._normaliser.spend(8 + 3 * len(shape.named_keys()))
        options = scalar_options(shape, self._context.allows_point())
        if shape.types & shapes.ARRAY and depth != 0:
            options.append(lower_array(self._context, shape, inside(depth)))
        if shape.types & shapes.OBJECT and depth != 0:
            options.append(self._objects.lower(shape, inside(depth)))
        return ex.union(*options)
