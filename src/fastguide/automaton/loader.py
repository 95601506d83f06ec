"""Turning a flat program into nodes."""

from fastguide.automaton.arena import ANY_CHAR, EMPTY, EPSILON, Arena, begin, push
from fastguide.automaton.joins import both
from fastguide.automaton.liveness import is_live
from fastguide.automaton.nodes import (
    complement,
    in_context,
    intern,
    intern_data,
    lookahead,
    pair,
    repeat,
    text,
    with_length,
    words,
)
from fastguide.automaton.residues import residue
from fastguide.automaton.unordered import add_member, next_members
from fastguide.ir import kinds
from fastguide.ir.expression import EXTRA_SHIFT
from fastguide.ir.kinds import SURROGATES_END, SURROGATES_START, UNBOUNDED, UNICODE_END
from fastguide.ir.program import HEADER_LENGTH
from fastguide.native import I32, I64, Record, Table, entry, kernel, record, span

_LOW_MASK = (1 << EXTRA_SHIFT) - 1


@record
class Source(Record):
    """A `Program`, as the loader sees it."""

    root: I64
    code: Table[I64]
    data: Table[I32]


@entry
def add_first_nodes(arena: Arena) -> None:
    """Fill a new arena with the nodes that have fixed numbers."""
    begin(arena)
    arena.nodes[EMPTY].hash = 0
    intern(arena, kinds.NOTHING, EMPTY, EMPTY, 0, 0, 0)
    intern(arena, kinds.BLANK, EMPTY, EMPTY, 0, 0, 0)
    push(arena, 0)
    push(arena, SURROGATES_START)
    push(arena, SURROGATES_END)
    push(arena, UNICODE_END)
    intern(arena, kinds.CHARS, intern_data(arena, span(arena.stack, 0), 4), EMPTY, 0, 0, 0)
    intern(arena, kinds.REPEAT, ANY_CHAR, EMPTY, 0, UNBOUNDED, 0)


@kernel
def _combine(arena: Arena, kind: int, first: int, rest: int, low: int, high: int) -> int:
    """Operands stay whole. Flattening them would undo the sharing in the program."""
    if kind == kinds.CONCAT:
        return pair(arena, first, rest)
    if kind == kinds.AND:
        return both(arena, first, rest)
    if kind == kinds.CONTEXT:
        return in_context(arena, first, rest, 0)
    if kind == kinds.MEMBER:
        return add_member(arena, first, rest, low & _LOW_MASK, high, low >> EXTRA_SHIFT)
    if kind == kinds.UNORDERED:
        return next_members(arena, first, rest, low, high)
    if kind == kinds.UNION and (first == EMPTY or rest == EMPTY):
        return rest if first == EMPTY else first
    return intern(arena, kind, first, rest, 0, 0, 0)


@kernel
def _wrap(arena: Arena, kind: int, body: int, low: int, high: int) -> int:
    if kind == kinds.TEXT:
        return text(arena, body, low) if is_live(arena, body) else EMPTY
    if kind == kinds.REPEAT:
        return repeat(arena, body, low, high)
    if kind == kinds.LENGTH:
        return with_length(arena, body, low, high)
    if kind == kinds.RESIDUE:
        return residue(arena, body, low & _LOW_MASK, high, low >> EXTRA_SHIFT)
    return complement(arena, body) if kind == kinds.NOT else lookahead(arena, body)


@kernel
def _leaf(arena: Arena, kind: int, data: int, low: int, high: int) -> int:
    if kind == kinds.NOTHING or kind == kinds.BLANK or arena.status:
        return EPSILON if kind == kinds.BLANK else EMPTY
    if kind == kinds.WORDS:
        return words(arena, data, low, high, 0)
    return intern(arena, kind, data, EMPTY, low, 0, 0)


@kernel
def _build(arena: Arena, source: Source, is_first_pass: bool) -> None:
    """Build every expression but the rules, from the rules as they stand."""
    code, slots = source.code, arena.slots
    position = data_start = 0
    for number in range(slots.size):
        kind, low, high = code[position], code[position + 1], code[position + 2]
        data_length, count = code[position + 3], code[position + 4]
        position += HEADER_LENGTH + count
        if count == 0 and is_first_pass:
            data = EMPTY
            if data_length:
                data = intern_data(arena, span(source.data, data_start), data_length)
            slots[number] = _leaf(arena, kind, data, low, high)
            data_start += data_length
        elif count > 0 and kind != kinds.RULE:
            operand = position - 1
            node = slots[number - code[operand]]
            if count == 1:
                node = _wrap(arena, kind, node, low, high)
            while operand > position - count:
                operand -= 1
                node = _combine(arena, kind, slots[number - code[operand]], node, low, high)
            slots[number] = node


@kernel
def _same_facts(arena: Arena, first: int, second: int) -> bool:
    a, b = arena.nodes[first], arena.nodes[second]
    differences = (a.first[0] ^ b.first[0]) | (a.first[1] ^ b.first[1])
    differences |= (a.first[2] ^ b.first[2]) | (a.first[3] ^ b.first[3])
    return differences == 0 and a.min_length == b.min_length and a.traits == b.traits


@kernel
def _update_rules(arena: Arena, source: Source) -> bool:
    """Give each rule the facts of its body, and say whether any changed."""
    code, slots = source.code, arena.slots
    position, changed = 0, False
    for number in range(slots.size):
        if code[position] == kinds.RULE:
            body = number - code[position + HEADER_LENGTH]
            if not _same_facts(arena, slots[number], slots[body]):
                slots[number] = intern(arena, kinds.RULE, slots[body], EMPTY, body, 0, 0)
                changed = True
        position += HEADER_LENGTH + code[position + 4]
    return changed


@entry
def load(arena: Arena, source: Source) -> int:
    """The start state, or a negative status.

    Rules start out EMPTY and grow to a fixed point, so one with no finite text stays EMPTY.
    """
    begin(arena)
    for number in range(arena.slots.size):
        arena.slots[number] = EMPTY
    is_first_pass = True
    while not arena.status and (is_first_pass or _update_rules(arena, source)):
        _build(arena, source, is_first_pass)
        is_first_pass = False
    return arena.status if arena.status else arena.slots[source.root]
