"""A whole grammar as the value of a string, as a custom tool's input is.

A grammar is over bytes, so no `TEXT` can hold it. Instead, each of its own texts is rewritten.
"""

import itertools
from array import array

from fastguide.errors import UnsupportedError
from fastguide.grammar.json_schema.syntax import spell
from fastguide.ir import charset, expression as ex, kinds
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression
from fastguide.ir.machine import Machine, partition

_ESCAPES = {each: spell(each)[1:-1] for each in (*map(chr, range(32)), '"', "\\")}
_ESCAPED = charset.of(_ESCAPES)
_TRANSLATION = str.maketrans(_ESCAPES)
_STRUCTURE = (kinds.CONCAT, kinds.UNION, kinds.REPEAT, kinds.AND, kinds.AHEAD)
_START_CONTEXTS = (kinds.EVERY_CONTEXT // 3, kinds.EVERY_CONTEXT // 3 * 2)  # They test bit 0 alone.


def embed(grammar: Expression, unbarred: Expression, has_escapes: bool) -> Expression:
    """Return the texts of a grammar that stands inside a value.

    With `has_escapes`, its texts are written as `json.dumps` writes them, less the quotes.
    Each terminal is also held to `unbarred`.
    """
    parts = [grammar]
    seen = {grammar}
    for part in parts:
        is_followed = has_escapes or part.kind in (*_STRUCTURE, kinds.RULE)
        if is_followed:
            for operand in part.operands:
                if operand not in seen:
                    seen.add(operand)
                    parts.append(operand)
    made = {part: ex.rule() for part in parts if part.kind == kinds.RULE}
    for part in sorted(seen.difference(made), key=lambda each: each.serial):
        operands = tuple(made.get(operand, operand) for operand in part.operands)
        if part.kind == kinds.TEXT and part.low == kinds.UTF8:
            made[part] = ex.text(ex.intersection(*operands, unbarred))
        elif part.kind in _STRUCTURE:
            made[part] = Expression(part.kind, operands, part.low, part.high)
        else:
            made[part] = _escaped(part, operands) if has_escapes else part
    for part in parts:
        if part.kind == kinds.RULE:
            ex.define(made[part], made[part.operands[0]])
    return made[grammar]


def _escaped(part: Expression, operands: tuple[Expression, ...]) -> Expression:
    """Escape the texts of one node.

    No escape is the start of another, so escaping commutes with every operator.
    """
    data = array("i", part.data)
    match part.kind:
        case kinds.BLANK | kinds.NOTHING:
            return part
        case kinds.CHARS:
            return _characters(tuple(data))
        case kinds.WORDS:
            spans = itertools.pairwise(data[: part.high + 1])
            return ex.words("".join(map(chr, data[a:b])).translate(_TRANSLATION) for a, b in spans)
        case kinds.TABLE:
            return _table(data)
        case kinds.NOT:
            return ex.intersection(ex.complement(*operands), ex.repeat(_ANY_CHARACTER))
        case kinds.LENGTH:
            length = Expression(kinds.REPEAT, (_ANY_CHARACTER,), part.low, part.high)
            return ex.intersection(*operands, length)
        case kinds.CONTEXT:
            return Expression(kinds.CONTEXT, (operands[0], part.operands[1]))
        case kinds.BEHIND if part.low in _START_CONTEXTS:
            return part
    raise UnsupportedError(
        "a grammar within a JSON string cannot hold a lookbehind, %json or a special token"
    )


def _characters(members: CharSet) -> Expression:
    return ex.union(ex.chars(charset.difference(members, _ESCAPED)), ex.words(_escapes_of(members)))


def _escapes_of(members: CharSet) -> list[str]:
    escaped = charset.difference(members, charset.complement(_ESCAPED))
    return [_ESCAPES[chr(point)] for span in charset.ranges(escaped) for point in range(*span)]


def _table(data: "array[int]") -> Expression:
    """Escape the texts of a TABLE.

    `kinds.TABLE` describes the data. Each start of an escape becomes a state of its own.
    """
    edges: dict[tuple[int, str], dict[CharSet, tuple[int, str]]] = {}
    accepting = set()
    row = 0
    while row < len(data):
        first = row + kinds.TABLE_HEADER
        runs = data[first : first + 2 * data[first - 1]]
        ways = edges.setdefault((row, ""), {})
        for start, end, target in zip(
            runs[::2], [*runs[2::2], kinds.UNICODE_END], runs[1::2], strict=True
        ):
            members = charset.from_ranges([(start, end)]) if target >= 0 else ()
            ways[charset.difference(members, _ESCAPED)] = target, ""
            for escape in _escapes_of(members):
                for length, character in enumerate(escape, 1):
                    after = (target, "") if length == len(escape) else (row, escape[:length])
                    edges.setdefault((row, escape[: length - 1]), {})[charset.of(character)] = after
        if data[row] == 0:
            accepting.add((row, ""))
        row = first + len(runs)
    numbers = {state: number for number, state in enumerate(edges)}
    sets = list({members: None for ways in edges.values() for members in ways})
    classes, holders = partition(sets)
    symbols = {
        members: [symbol for symbol, bits in enumerate(holders) if bits >> number & 1]
        for number, members in enumerate(sets)
    }
    moves = [
        {symbol: numbers[after] for members, after in ways.items() for symbol in symbols[members]}
        for ways in edges.values()
    ]
    return Machine(classes, moves, {numbers[state] for state in accepting}).expression()


_ANY_CHARACTER = _characters(charset.EVERYTHING)
