"""An expression graph as flat arrays, which one kernel call loads."""

from array import array
from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from fastguide.ir import kinds
from fastguide.ir.expression import (
    BLANK,
    NOTHING,
    Expression,
    Named,
    NamedToken,
    Resolved,
    TokenSet,
    links,
)

HEADER_LENGTH = 5

_serial = attrgetter("serial")


class Program(NamedTuple):
    """Expressions in a row, operands first. They are numbered on from those of the prelude.

    For each, `code` holds its kind, `low`, `high`, the length of its data, the count of its
    operands, and how far back each operand is. `data` holds the data of each in turn. Nothing
    depends on where a program without a prelude starts, so those can be joined end to end.
    """

    length: int
    root: int
    code: "array[int]"
    data: "array[int]"
    named: dict[Named, Resolved]
    prelude: "Prelude | None"


class Prelude:
    """Expressions that many programs use, and that are flattened and loaded only once."""

    def __init__(self, *parts: Expression) -> None:
        self.numbers: dict[Expression, int] = {}
        self.program = _flatten(links(*parts), {}, None, self.numbers)


class _Flattened(Expression):
    __slots__ = ("program",)

    def __init__(self, program: Program) -> None:
        super().__init__(-1)
        self.program = program


def preflatten(expression: Expression) -> Expression:
    """The same expression, flattened once and for all. For large parts that grammars share."""
    return expression if expression in (NOTHING, BLANK) else _Flattened(flatten(expression))


def flatten(
    root: Expression,
    token_ids: Mapping[Named, Resolved] = {},
    prelude: Prelude | None = None,
) -> Program:
    """A token without an entry in `token_ids` is taken to exist, unless it is a marker."""
    return _flatten(root, token_ids, prelude, {})


def _flatten(
    root: Expression,
    token_ids: Mapping[Named, Resolved],
    prelude: Prelude | None,
    numbers: dict[Expression, int],
) -> Program:
    known = prelude.numbers if prelude else {}
    numbers[root] = known.get(root, -1)
    ordered = [] if root in known else [root]
    for expression in ordered:
        for operand in expression.operands:
            if operand not in numbers:
                numbers[operand] = number = known.get(operand, -1)
                if number < 0:
                    ordered.append(operand)
    ordered.sort(key=_serial)

    code = array("q")
    data = array("i")
    length = prelude.program.length if prelude else 0
    others = []
    named: dict[Named, Resolved] = {}
    for expression in ordered:
        if type(expression) is Expression:
            others.append(expression)
        elif type(expression) is _Flattened:
            part = expression.program
            numbers[expression] = length + part.root
            code += part.code
            data += part.data
            length += part.length
        elif isinstance(expression, NamedToken | TokenSet):
            is_marker = isinstance(expression, NamedToken) and expression.is_marker
            found = token_ids.get(expression, None if is_marker else 0)
            if isinstance(found, tuple):
                code.extend((kinds.TOKEN_SET, 0, 0, len(found), 0))
                data.extend(found)
            else:
                code.extend((kinds.NOTHING if found is None else kinds.TOKEN, found or 0, 0, 0, 0))
            named[expression] = found
            numbers[expression] = length
            length += 1
    for number, expression in enumerate(others, length):
        numbers[expression] = number

    fields: list[int] = []
    for number, expression in enumerate(others, length):
        operands = expression.operands
        size = len(expression.data) >> 2
        fields += (expression.kind, expression.low, expression.high, size, len(operands))
        for operand in operands:
            fields.append(number - numbers[operand])
        if size:
            data.frombytes(expression.data)
    code.fromlist(fields)
    return Program(length + len(others), numbers[root], code, data, named, prelude)
