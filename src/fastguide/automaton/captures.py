"""Distinct members: a text's value is captured as it is read, and subtracted from later ones.

A CAPTURE's `left` is what remains of the text, and its `extra` is the UNORDERED node that follows
the member. Its `right` is the CAPTURE before the byte `low` was read or, at the start, that node
again. The values so far are the `left` of that node's SEEN: a LINK of a TRIE for each encoding,
EMPTY, FORGOTTEN or BARRED.
"""

from fastguide.automaton import encodings
from fastguide.automaton.arena import ANY_CHAR, ANY_TEXT, EMPTY, EPSILON, Arena, Node, push
from fastguide.automaton.nodes import (
    complement,
    concat,
    head_and_tail,
    intern,
    intern_data,
    pair,
    text,
    words,
)
from fastguide.automaton.set_operations import both
from fastguide.automaton.tries import add_word
from fastguide.ir import kinds
from fastguide.native import kernel, linked, span

FORGOTTEN = EPSILON
"""Erased values, while a mask is built. A text that must differ from them records nothing, and
ends in ANY_TEXT, which marks the tokens that need the real values."""

BARRED = ANY_CHAR
"""Erased values, while completions are compared. No text can differ from them."""


@kernel
def member_parts(arena: Arena, member: int) -> tuple[int, int, int]:
    """Split a distinct MEMBER into what precedes its first TEXT, that TEXT, and the rest."""
    first, rest = head_and_tail(arena, arena.nodes[member].left)
    if arena.nodes[first].kind == kinds.TEXT:
        return EPSILON, first, rest
    second, rest = head_and_tail(arena, rest)
    return first, second, rest


@kernel
def seen_values(arena: Arena, unordered: Node, encoding: int) -> int:
    """Return the values captured so far in one encoding."""
    values = arena.nodes[arena.nodes[unordered.right].left]
    return values.right if encoding == kinds.QUOTED else values.left


@kernel
def seen_count(arena: Arena, unordered: Node) -> int:
    """Return how many values have been captured. Of FORGOTTEN ones there are at most so many."""
    return arena.nodes[unordered.right].low


@kernel
def is_forgotten(arena: Arena, capture: Node) -> bool:
    return arena.nodes[arena.nodes[capture.extra].right].left == FORGOTTEN


@linked
def with_values(arena: Arena, index: int, values: int, count: int) -> int:
    """Return the UNORDERED node at `index`, with `values` as those seen."""
    node = arena.nodes[index]
    seen = intern(arena, kinds.SEEN, values, arena.nodes[node.right].right, count, 0, 0)
    return intern(arena, kinds.UNORDERED, node.left, seen, node.low, node.high, node.extra)


@linked
def new_capture(arena: Arena, index: int) -> int:
    """Return the CAPTURE at the start of a distinct text, which excludes the values seen.

    `index` is the UNORDERED node that follows the member.
    """
    node = arena.nodes[index]
    if index == EMPTY or arena.nodes[node.right].left == BARRED:
        return EMPTY
    _, whole, after = member_parts(arena, node.extra)
    inner = arena.nodes[whole].left
    encoding = arena.nodes[whole].low
    unseen = both(arena, inner, complement(arena, seen_values(arena, node, encoding)))
    length_after = min(arena.nodes[after].min_length + node.min_length, kinds.UNBOUNDED)
    return intern(
        arena, kinds.CAPTURE, text(arena, unseen, encoding), index, 0, length_after, index
    )


@kernel
def open_capture(arena: Arena, index: int) -> int:
    """Return the state at the start of the distinct member that the UNORDERED node follows."""
    before = member_parts(arena, arena.nodes[index].extra)[0]
    return pair(arena, before, new_capture(arena, index))


@kernel
def advance_capture(arena: Arena, index: int, rest: int, byte: int) -> int:
    """Return the CAPTURE after a byte, which has left `rest` of its text."""
    node = arena.nodes[index]
    if is_forgotten(arena, node):  # Its `low` says only that it has begun.
        index = node.extra
        byte = 1
    return intern(arena, kinds.CAPTURE, rest, index, byte, node.high, node.extra)


@kernel
def _push_trail(arena: Arena, node: Node) -> None:
    """Push the bytes that a CAPTURE has read, the last first."""
    while arena.nodes[node.right].kind == kinds.CAPTURE:
        push(arena, node.low)
        node = arena.nodes[node.right]


@kernel
def _decode_trail(arena: Arena, base: int, encoding: int) -> int:
    """Pop the bytes that `_push_trail` pushed, and return their value as a WORDS of one word."""
    stack = arena.stack
    start = arena.stack.size
    push(arena, 2)  # The offset of the word.
    push(arena, 0)  # The offset of its end, which is filled in below.
    phase = value = 0
    for position in range(start - 1, base - 1, -1):
        phase, value = encodings.read_byte(encoding, phase, value, stack[position])
        if phase == encodings.COMPLETE:
            push(arena, value)
    length = stack.size - start
    stack.size = base
    if arena.status:
        return EMPTY
    stack[start + 1] = length
    return words(arena, intern_data(arena, span(stack, start), length), 0, 1, 0)


@linked
def close_capture(arena: Arena, index: int) -> int:
    """Return the state after a CAPTURE's text ends here, with its value among those seen."""
    capture = arena.nodes[index]
    base = arena.stack.size
    if index == EMPTY or is_forgotten(arena, capture):
        return EMPTY if index == EMPTY else ANY_TEXT
    node = arena.nodes[capture.extra]
    _, whole, after = member_parts(arena, node.extra)
    encoding = arena.nodes[whole].low
    _push_trail(arena, capture)
    value = _decode_trail(arena, base, encoding)
    values = add_word(arena, seen_values(arena, node, encoding), value, EPSILON)
    plain = values if encoding == kinds.UTF8 else seen_values(arena, node, kinds.UTF8)
    quoted = values if encoding == kinds.QUOTED else seen_values(arena, node, kinds.QUOTED)
    values = intern(arena, kinds.LINK, plain, quoted, 0, 0, 0)
    count = seen_count(arena, node) + 1
    return concat(arena, after, with_values(arena, capture.extra, values, count))
