"""An expression graph as flat arrays, which one kernel call loads."""

from array import array
from operator import attrgetter
from typing import NamedTuple

from fastguide.ir.expression import Expression


class Program(NamedTuple):
    """`code` is the root's number, then for each expression, operands first: its kind, `low`,
    `high`, the length of its data, the count of its operands, and their numbers.
    `data` is the data of each in turn.
    """

    length: int
    code: "array[int]"
    data: bytearray


HEADER_LENGTH = 5


def flatten(root: Expression) -> Program:
    reached = {root}
    pending = [root]
    for expression in pending:
        for operand in expression.operands:
            if operand not in reached:
                reached.add(operand)
                pending.append(operand)
    pending.sort(key=attrgetter("serial"))

    number_of = {expression: number for number, expression in enumerate(pending)}.__getitem__
    code = [number_of(root)]
    data = bytearray()
    for expression in pending:
        operands = expression.operands
        length = len(expression.data) >> 2
        code += (expression.kind, expression.low, expression.high, length, len(operands))
        if length:
            data += expression.data
        else:
            code += map(number_of, operands)
    return Program(len(pending), array("q", code), data)
