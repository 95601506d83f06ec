"""What shapes and values cost to handle, in the units of a `WorkMeter`."""

import marshal
from collections.abc import Collection

from fastguide.grammar.input.files import Json
from fastguide.grammar.input.work import WorkMeter
from fastguide.grammar.json_schema.normalise import shapes
from fastguide.grammar.json_schema.normalise.shapes import Shape

NEW_AUTOMATON = 400
COUNTING_TEXTS = 4_000
_INTEGER_RANGE = 150
_REAL_RANGE = 1_500
_MULTIPLES = 8_000
_UNSHARED_MARSHAL = 2
_CONTAINERS = (dict, list, tuple)


def of_merging(shape: Shape) -> int:
    constraints = vars(shape)
    size = sum([len(each) for each in constraints.values() if hasattr(each, "__len__")])
    if members := shape.properties:
        size += 2 * sum(map(len, members.values()))
    if shape.prefix_items:
        size += 4 * sum(map(len, shape.prefix_items))
    return 5 + ((size + 2 * len(shape.implied)) >> 3)


def of_values(values: Collection[Json]) -> int:
    """Each part of an array or an object becomes several expressions."""
    containers = [value for value in values if isinstance(value, _CONTAINERS)]
    text = sum([len(value) for value in values if type(value) is str])
    nested = len(marshal.dumps(containers, _UNSHARED_MARSHAL)) if containers else 0
    return 4 + len(values) + (text >> 4) + 2 * nested


def of_pattern(pattern: str) -> int:
    return 100 + 12 * len(pattern)


def charge_for_lowering(meter: WorkMeter, shape: Shape) -> None:
    work = 20 + len(shape.patterns) + len(shape.excluded) + 10 * len(shape.prefix_items)
    if shape.types & shapes.OBJECT:
        keys = shape.named_keys()
        work += 20 + 16 * len(keys) + (sum(map(len, keys)) >> 4) + 4 * len(shape.rules)
    meter.charge(work + len(shape.minimums) + len(shape.maximums))
    if shape.types & shapes.NUMBER:
        steps = len(shape.avoided_steps) + (shape.step is not None)
        ranges = 1 + sum(type(value) is not str for value in shape.excluded)
        if shape.minimums or shape.maximums or steps or ranges > 1:
            is_real = shape.types & shapes.FRACTION
            each = steps * _MULTIPLES or (_REAL_RANGE if is_real else _INTEGER_RANGE)
            key = shape.minimums, shape.maximums, shape.step, shape.avoided_steps, shape.excluded
            meter.charge_once((key, is_real), ranges * each)
