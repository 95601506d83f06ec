"""An expression graph as flat arrays, which one kernel call loads."""

from array import array
from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from fastguide.ir import kinds
from fastguide.ir.expression import BLANK, NOTHING, Expression, NamedToken

HEADER_LENGTH = 5


class Program(NamedTuple):
    """Expressions in a row, operands first, numbered from 0.

    For each, `code` holds its kind, `low`, `high`, the length of its data, the count of its
    operands, and how far back each operand is. `data` holds the data of each in turn. Nothing
    depends on where a program starts, so programs can be joined end to end.
    """

    length: int
    root: int
    code: "array[int]"
    data: bytearray
    named: dict[NamedToken, int | None]


class _Flattened(Expression):
    __slots__ = ("program",)

    def __init__(self, program: Program) -> None:
        super().__init__(-1)
        self.program = program


def preflatten(expression: Expression) -> Expression:
    """The same expression, flattened once and for all. For parts that many grammars share."""
    return expression if expression in (NOTHING, BLANK) else _Flattened(flatten(expression))


def flatten(root: Expression, token_ids: Mapping[NamedToken, int | None] = {}) -> Program:
    """A token without an entry in `token_ids` is taken to exist, unless it is a marker."""
    reached = {root}
    ordered = [root]
    for expression in ordered:
        for operand in expression.operands:
            if operand not in reached:
                reached.add(operand)
                ordered.append(operand)
    ordered.sort(key=attrgetter("serial"))

    code, data, length = array("q"), bytearray(), 0
    numbers: dict[Expression, int] = {}
    others, named = [], {}
    for expression in ordered:
        if type(expression) is Expression:
            others.append(expression)
        elif type(expression) is _Flattened:
            part = expression.program
            numbers[expression] = length + part.root
            code += part.code
            data += part.data
            length += part.length
        elif type(expression) is NamedToken:
            found = token_ids.get(expression, None if expression.is_marker else 0)
            code.extend((kinds.NOTHING if found is None else kinds.TOKEN, found or 0, 0, 0, 0))
            named[expression], numbers[expression] = found, length
            length += 1
    numbers.update(zip(others, range(length, length + len(others)), strict=True))

    fields: list[int] = []
    for number, expression in enumerate(others, length):
        operands, own_data = expression.operands, expression.data
        data += own_data
        fields += (
            expression.kind,
            expression.low,
            expression.high,
            len(own_data) >> 2,
            len(operands),
        )
        for operand in operands:
            fields.append(number - numbers[operand])
    code.fromlist(fields)
    return Program(length + len(others), numbers[root], code, data, named)
