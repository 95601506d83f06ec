"""The long way to lower a schema: through its shapes, which can express every keyword."""

from collections.abc import Callable

from fastguide.errors import LimitError
from fastguide.grammar.input.files import Json
from fastguide.grammar.json_schema.lower.arrays import lower_array
from fastguide.grammar.json_schema.lower.conditions import ManyConditions
from fastguide.grammar.json_schema.lower.context import Context, inside, scalar_options
from fastguide.grammar.json_schema.lower.lookalikes import without_lookalikes
from fastguide.grammar.json_schema.lower.objects import Objects
from fastguide.grammar.json_schema.normalise import costs, shapes
from fastguide.grammar.json_schema.normalise.algebra import Algebra
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape, place_of
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.resolve.places import Place
from fastguide.grammar.json_schema.styles.markup import Elements
from fastguide.grammar.json_schema.syntax import Style
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression


class Alternatives:
    """With `element`, a value is the content of one, and `style` is only for its containers."""

    def __init__(
        self,
        algebra: Algebra,
        options: Options,
        style: Style,
        value: Callable[[Schema, int], Expression],
        element: Elements | None = None,
    ) -> None:
        self._normaliser = algebra.normaliser
        self._algebra = algebra
        self._context = Context(algebra, options, style, value)
        self._objects = Objects(self._context)
        self._conditions = ManyConditions(self._context, self._objects)
        self._element = element
        self._style = element or style

    def lower(self, schema: Schema, depth: int) -> Expression:
        try:
            alternatives, objects = self._conditions.split(schema, depth)
            if len(schema) > 1:
                self._normaliser.spend(4 * len(alternatives))
            if self._style.is_untyped:
                if any(not vars(shape) for shape in alternatives):  # Any text is then some value.
                    return self._style.string(ex.ANY_TEXT)
                alternatives = without_lookalikes(
                    alternatives, self._algebra.validator, bool(objects)
                )
            is_root = len(schema) == 1 and type(schema[0]) is Place and not schema[0].parent
            options = [
                self._shape(shape, depth, is_root) for shape in alternatives if shape.values is None
            ]
            if len(options) < len(alternatives):
                listed = map(self._algebra.validator.values_of, alternatives)
                values = [each for part in listed for each in part]
                is_bare = any(shape.is_machine_integer for shape in alternatives)
                options.append(self._constants(values, depth, not is_bare))
            return ex.union(*options, *[self._typed("object", each) for each in objects])
        except LimitError as error:
            raise (place_of(schema) or self._normaliser.registry.root).locate(error) from None

    def _shape(self, shape: Shape, depth: int, is_root: bool) -> Expression:
        costs.charge_for_lowering(self._normaliser.registry.meter, shape)
        if shape.choices:
            self._normaliser.spend(8 + 3 * len(shape.named_keys()))
        options = scalar_options(shape, self._context.allows_point(), self._style)
        if shape.types & shapes.ARRAY and depth != 0:
            options.append(self._typed("array", lower_array(self._context, shape, inside(depth))))
        if shape.types & shapes.OBJECT and depth != 0:
            options.append(
                self._typed("object", self._objects.lower(shape, inside(depth), is_root))
            )
        return ex.union(*options)

    def _constants(self, values: list[Json], depth: int, allows_point: bool) -> Expression:
        if self._element is None:
            return self._context.constants(values, depth, allows_point)
        arrays: list[Json] = [each for each in values if isinstance(each, list | tuple)]
        objects: list[Json] = [each for each in values if isinstance(each, dict)]
        scalars = [each for each in values if not isinstance(each, list | tuple | dict)]
        return ex.union(
            self._element.constants(scalars, is_ordered=True),
            self._typed("array", self._context.constants(arrays, depth)),
            self._typed("object", self._context.constants(objects, depth)),
        )

    def _typed(self, name: str, container: Expression) -> Expression:
        return self._element.typed(name, container) if self._element else container
