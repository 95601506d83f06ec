"""Turning a flat program into nodes.

Expressions are known by their `number`, and `header` is where one starts in `code`. `ir/program.py`
defines the five fields of a header.
"""

from fastguide.automaton.arena import ANY_CHAR, EMPTY, Arena, begin, push
from fastguide.automaton.emptiness import is_live
from fastguide.automaton.fields import other_names, spelled_name
from fastguide.automaton.nodes import (
    complement,
    frame,
    in_context,
    intern,
    intern_data,
    lookahead,
    one_less,
    pair,
    repeat,
    split_off,
    text,
    with_length,
    words,
)
from fastguide.automaton.residues import residue
from fastguide.automaton.set_operations import both
from fastguide.automaton.tries import add_word
from fastguide.automaton.unordered import add_member, next_members
from fastguide.ir import kinds
from fastguide.ir.expression import EXTRA_SHIFT
from fastguide.ir.program import HEADER_LENGTH
from fastguide.native import I32, I64, U8, Record, Table, entry, kernel, long_entry, record, span

_LOW_MASK = (1 << EXTRA_SHIFT) - 1
_BEFORE_VALUES = 3  # The first operands of a FIELDS.
_MANY_FIELDS = 24  # With more, a step would take longer to try each name than to go down a trie.


@record
class Source(Record):
    """A `Program`, as the loader sees it."""

    first: I64  # The expressions before it are the prelude's, and are loaded already.
    root: I64
    keeps_frames: I64
    code: Table[I64]
    data: Table[I32]
    changed: Table[U8]  # For each expression, whether its node has changed since it was last used.


@entry
def add_first_nodes(arena: Arena) -> None:
    """Fill a new arena with the nodes that have fixed numbers."""
    begin(arena)
    arena.nodes[EMPTY].hash = 0
    intern(arena, kinds.NOTHING, EMPTY, EMPTY, 0, 0, 0)
    intern(arena, kinds.BLANK, EMPTY, EMPTY, 0, 0, 0)
    for flip in (
        0,
        kinds.SURROGATES_START,
        kinds.SURROGATES_END,
        kinds.UNICODE_END,
    ):  # The ranges of ANY_CHAR.
        push(arena, flip)
    intern(arena, kinds.CHARS, intern_data(arena, span(arena.stack, 0), 4), EMPTY, 0, 0, 0)
    intern(arena, kinds.REPEAT, ANY_CHAR, EMPTY, 0, kinds.UNBOUNDED, 0)


@kernel
def _either(arena: Arena, first: int, second: int) -> int:
    """Return a plain union of two nodes, neither flattened nor sorted."""
    if first == EMPTY or second == EMPTY:
        return second if first == EMPTY else first
    return intern(arena, kinds.UNION, first, second, 0, 0, 0)


@kernel
def _combine(arena: Arena, kind: int, first: int, rest: int, low: int, high: int) -> int:
    """Build a node with two operands. They stay whole, to keep the sharing in the program."""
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
    if kind == kinds.UNION:
        return _either(arena, first, rest)
    return intern(arena, kind, first, rest, 0, 0, 0)


@kernel
def _wrap(arena: Arena, kind: int, body: int, low: int, high: int) -> int:
    """Build a node with one operand."""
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
    """Build a node with no operand."""
    if kind == kinds.NOTHING or arena.status:
        return EMPTY
    if kind == kinds.WORDS:
        return words(arena, data, low, high, 0)
    return intern(arena, kind, data, EMPTY, low, 0, 0)


@kernel
def _operand(arena: Arena, source: Source, number: int, position: int) -> int:
    """Return the node of the operand that `code[position]` names by how far back it is."""
    return arena.slots[number - source.code[position]]


@kernel
def _fields(arena: Arena, source: Source, number: int, header: int, flags: int) -> int:
    """Expand a FIELDS: an object or array with named fields in order, and then other items.

    It is built from the last field to the first, so those that can come next share a separator.
    `following` matches all that can come from the current field on. `flags` is where the
    expression's data starts.
    """
    code = source.code
    first = header + HEADER_LENGTH
    low = code[header + 1]
    high = code[header + 2]
    count = code[header + 4] - _BEFORE_VALUES
    opening, links = split_off(arena, _operand(arena, source, number, first), kinds.LINK)
    empty_rest, links = split_off(arena, links, kinds.LINK)
    lead, links = split_off(arena, links, kinds.LINK)
    infix, links = split_off(arena, links, kinds.LINK)
    separator, closing = split_off(arena, links, kinds.LINK)  # EMPTY while a field is required.
    names = span(source.data, flags + count)
    item = _operand(arena, source, number, first + 1)
    unnamed = _operand(arena, source, number, first + 2)
    if unnamed != EMPTY:
        unnamed = pair(arena, other_names(arena, names, count), pair(arena, infix, unnamed))
        item = _either(arena, item, unnamed)
    more = repeat(arena, pair(arena, separator, item), one_less(low), one_less(high))
    following = others = pair(arena, item, pair(arena, more, closing))
    trie = EMPTY
    is_wide = count > _MANY_FIELDS and not source.keeps_frames
    for index in range(count - 1, -1, -1):
        value = _operand(arena, source, number, first + _BEFORE_VALUES + index)
        rest = pair(arena, value, _either(arena, closing, pair(arena, separator, following)))
        name = spelled_name(arena, names, index)
        rest = pair(arena, infix, rest)
        if source.data[flags + index]:  # The field is required.
            following = trie = pair(arena, name, rest)
            closing = others = EMPTY
        elif is_wide:
            trie = add_word(arena, trie, name, rest)
            following = _either(arena, trie, others)
        else:
            following = _either(arena, pair(arena, name, rest), following)
    empty_rest = EMPTY if low or closing == EMPTY else empty_rest
    whole = pair(arena, opening, _either(arena, empty_rest, pair(arena, lead, following)))
    return frame(arena, whole) if source.keeps_frames else whole


@kernel
def _compound(arena: Arena, source: Source, number: int, header: int, data_start: int) -> int:
    """Build an expression that has operands, folding them from the right."""
    code = source.code
    first = header + HEADER_LENGTH
    kind = code[header]
    low = code[header + 1]
    high = code[header + 2]
    count = code[header + 4]
    if kind == kinds.FIELDS:
        return EMPTY if arena.status else _fields(arena, source, number, header, data_start)
    node = _operand(arena, source, number, first + count - 1)
    if count == 1:
        return _wrap(arena, kind, node, low, high)
    for index in range(count - 2, -1, -1):
        operand = _operand(arena, source, number, first + index)
        node = _combine(arena, kind, operand, node, low, high)
    is_frame = kind == kinds.CONCAT and low == kinds.FRAME and source.keeps_frames != 0
    return frame(arena, node) if is_frame else node


@kernel
def _build(arena: Arena, source: Source, is_first_pass: bool) -> None:
    """Build every expression but the rules. Later passes redo only those with a changed operand."""
    code = source.code
    slots = arena.slots
    changed = source.changed
    header = data_start = 0
    for number in range(source.first, slots.size):
        kind = code[header]
        data_length = code[header + 3]
        count = code[header + 4]
        position = header + HEADER_LENGTH
        end = header + HEADER_LENGTH + count
        if kind != kinds.RULE:
            while position < end and not is_first_pass and not changed[number - code[position]]:
                position += 1
            node = slots[number]
            if position < end:
                node = _compound(arena, source, number, header, data_start)
            elif is_first_pass:
                data = EMPTY
                if data_length:
                    data = intern_data(arena, span(source.data, data_start), data_length)
                node = _leaf(arena, kind, data, code[header + 1], code[header + 2])
            changed[number] = int(node != slots[number])
            slots[number] = node
        header = end
        data_start = data_start + data_length


@kernel
def _same_attributes(arena: Arena, first: int, second: int) -> bool:
    a = arena.nodes[first]
    b = arena.nodes[second]
    differences = (a.first[0] ^ b.first[0]) | (a.first[1] ^ b.first[1])
    differences |= (a.first[2] ^ b.first[2]) | (a.first[3] ^ b.first[3])
    differences |= a.is_loose ^ b.is_loose
    return differences == 0 and a.min_length == b.min_length and a.traits == b.traits


@kernel
def _update_rules(arena: Arena, source: Source) -> bool:
    """Give each rule the attributes of its body, and return whether any changed."""
    code = source.code
    slots = arena.slots
    position = 0
    changed = False
    for number in range(source.first, slots.size):
        if code[position] == kinds.RULE:
            body = number - code[position + HEADER_LENGTH]
            source.changed[number] = int(not _same_attributes(arena, slots[number], slots[body]))
            if source.changed[number]:
                slots[number] = intern(arena, kinds.RULE, slots[body], EMPTY, body, 0, 0)
                changed = True
        position += HEADER_LENGTH + code[position + 4]
    return changed


@long_entry
def load(arena: Arena, source: Source) -> int:
    """Load a program, and return its start state or a negative status.

    Rules start out EMPTY and grow to a fixed point, so one with no finite text stays EMPTY.
    """
    begin(arena)
    arena.slots.size = source.changed.size
    for number in range(source.first, arena.slots.size):
        arena.slots[number] = EMPTY
    is_first_pass = True
    while not arena.status and (is_first_pass or _update_rules(arena, source)):
        _build(arena, source, is_first_pass)
        is_first_pass = False
    return arena.status if arena.status else arena.slots[source.root]
