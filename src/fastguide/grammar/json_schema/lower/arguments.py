"""The outermost object, in styles that write a call's arguments unlike the objects within them."""

from collections.abc import Callable

from fastguide.grammar.json_schema.lower.alternatives import Alternatives
from fastguide.grammar.json_schema.lower.conditions import ManyConditions
from fastguide.grammar.json_schema.lower.context import NO_DEPTH_LIMIT, Context
from fastguide.grammar.json_schema.lower.objects import Objects
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.algebra import Algebra
from fastguide.grammar.json_schema.normalise.complement import container_shape
from fastguide.grammar.json_schema.normalise.shapes import Schema, Shape
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.styles import Spelling
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression


def lower_arguments(
    algebra: Algebra,
    options: Options,
    spelling: Spelling,
    value: Callable[[Schema, int], Expression],
) -> Expression:
    """A schema that admits no object is written as one value, with no element around it."""
    assert spelling.arguments is not None
    root: Schema = (algebra.normaliser.registry.root,)
    if spelling.members:
        value = Alternatives(algebra, options, spelling.values, value, spelling.members).lower
    context = Context(algebra, options, spelling.arguments, value)
    lowering = Objects(context)
    alternatives, lowered = ManyConditions(context, lowering).split(root, NO_DEPTH_LIMIT)
    objects: list[Shape] = []
    for shape in alternatives:
        if shape.values is not None:
            listed = algebra.validator.values_of(shape)
            objects += [container_shape(each) for each in listed if isinstance(each, dict)]
        elif shape.types & shapes.OBJECT:
            objects.append(shape)
    if not objects and not lowered:
        return value(root, NO_DEPTH_LIMIT)
    return ex.union(*[lowering.lower(shape, NO_DEPTH_LIMIT) for shape in objects], *lowered)
