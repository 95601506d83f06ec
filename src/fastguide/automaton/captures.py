"""Distinct members: a text's value is captured as it is read, and subtracted from later ones.

A CAPTURE's `left` is what remains of the text. Its `right` is the CAPTURE before the byte `low`
was read or, at the start, the UNORDERED node that follows the member. The values so far are the
`left` of that node's SEEN: a LINK of those in each encoding, EMPTY, FORGOTTEN or BARRED.
"""

from fastguide.automaton import encodings
from fastguide.automaton.arena import ANY_CHAR, EMPTY, EPSILON, Arena, Node, push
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
from fastguide.ir import kinds
from fastguide.native import kernel, linked, span

FORGOTTEN = EPSILON
"""Erased values, while a mask is built. A text that must differ from them admits any bytes."""

BARRED = ANY_CHAR
"""Erased values, while completions are compared. No text can differ from them."""


@kernel
def member_parts(arena: Arena, unordered: Node) -> tuple[int, int, int]:
    """Split the member last taken into what precedes its first TEXT, that TEXT, and the rest."""
    entry = arena.nodes[unordered.extra].left
    first, rest = head_and_tail(arena, entry)
    if arena.nodes[first].kind == kinds.TEXT:
        return EPSILON, first, rest
    second, rest = head_and_tail(arena, rest)
    return first, second, rest


@kernel
def seen_values(arena: Arena, unordered: Node, encoding: int) -> int:
    """Return the union of the values captured so far in one encoding."""
    values = arena.nodes[arena.nodes[unordered.right].left]
    return values.right if encoding == kinds.QUOTED else values.left


@linked
def resume(arena: Arena, after: int, index: int, values: int) -> int:
    """Return `after`, followed by the UNORDERED node at `index` with `values` as those seen."""
    node = arena.nodes[index]
    seen = intern(arena, kinds.SEEN, values, arena.nodes[node.right].right, 0, 0, 0)
    rest = intern(arena, kinds.UNORDERED, node.left, seen, node.low, node.high, node.extra)
    return concat(arena, after, rest)


@kernel
def open_capture(arena: Arena, index: int) -> int:
    """Return the state at the start of a distinct member, whose text excludes the values seen.

    `index` is the UNORDERED node that follows the member.
    """
    node = arena.nodes[index]
    if index == EMPTY or arena.nodes[node.right].left == BARRED:
        return EMPTY
    before, whole, after = member_parts(arena, node)
    inner, encoding = arena.nodes[whole].left, arena.nodes[whole].low
    unseen = both(arena, inner, complement(arena, seen_values(arena, node, encoding)))
    length_after = min(arena.nodes[after].min_length + node.min_length, kinds.UNBOUNDED)
    is_forgotten = int(arena.nodes[node.right].left == FORGOTTEN)
    capture = intern(
        arena, kinds.CAPTURE, text(arena, unseen, encoding), index, 0, length_after, is_forgotten
    )
    return pair(arena, before, capture)


@kernel
def push_trail(arena: Arena, index: int) -> int:
    """Push the bytes that a CAPTURE has read, the last first, and return its UNORDERED node."""
    node = arena.nodes[index]
    while arena.nodes[node.right].kind == kinds.CAPTURE:
        push(arena, node.low)
        node = arena.nodes[node.right]
    return node.right


@kernel
def _decode_trail(arena: Arena, base: int, encoding: int) -> int:
    """Pop the bytes that `push_trail` pushed, and return their value as a WORDS of one word."""
    stack, start = arena.stack, arena.stack.size
    push(arena, 2)  # The offset of the word.
    push(arena, 0)  # The offset of its end, which is filled in below.
    phase = value = 0
    for position in range(start - 1, base - 1, -1):
        phase, value = encodings.read_byte(encoding, phase, value, stack[position])
        if phase == encodings.COMPLETE:
            push(arena, value)
    length, stack.size = stack.size - start, base
    if arena.status:
        return EMPTY
    stack[start + 1] = length
    return words(arena, intern_data(arena, span(stack, start), length), 0, 1, 0)


@linked
def close_capture(arena: Arena, index: int) -> int:
    """Return the state after a CAPTURE's text ends here, with its value among those seen."""
    if index == EMPTY:
        return EMPTY
    base = arena.stack.size
    unordered = push_trail(arena, index)
    node = arena.nodes[unordered]
    _, whole, after = member_parts(arena, node)
    encoding = arena.nodes[whole].low
    values, earlier = _decode_trail(arena, base, encoding), seen_values(arena, node, encoding)
    if earlier != EMPTY:  # A sorted union would copy them all.
        values = intern(arena, kinds.UNION, values, earlier, 0, 0, 0)
    plain = values if encoding == kinds.UTF8 else seen_values(arena, node, kinds.UTF8)
    quoted = values if encoding == kinds.QUOTED else seen_values(arena, node, kinds.QUOTED)
    return resume(arena, after, unordered, intern(arena, kinds.LINK, plain, quoted, 0, 0, 0))
