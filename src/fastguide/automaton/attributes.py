"""What a new node's structure implies: its first symbols, lengths, traits and nullability."""

from fastguide.automaton.arena import (
    COUNTED,
    EMPTY,
    HOLDS_VALUES,
    LOOKS_AHEAD,
    LOOKS_BEHIND,
    MISSING,
    OPAQUE,
    OPENINGS,
    OPENS_WITH_CAPTURE,
    OPENS_WITH_LEXEME,
    WIDE,
    Arena,
    Node,
    spend,
)
from fastguide.automaton.encodings import BACKSLASH, CONTINUATIONS, QUOTE, bytes_in_escape
from fastguide.automaton.tables import lengths_from, run_at
from fastguide.ir import kinds
from fastguide.ir.kinds import EVERY_CONTEXT, UNBOUNDED, UNICODE_END
from fastguide.native import kernel, lowest_bit

MAX_WEIGHT = (1 << 16) - 1
ZERO = 0x30
_PLAIN_LOW = -1 << 0x20 & ~(1 << QUOTE)  # The plain code points, as two words of a first set.
_PLAIN_HIGH = (1 << 0x3F) - 1 & ~(1 << BACKSLASH - 64)
_SHORT_WORD = 2  # WORDS up to this length count as punctuation, and are cached as a lexeme.

# Among bytes, `min_length` only steers searches. These add to it for each member still due.
_SEPARATOR_LENGTH = 2
_OWED_LENGTH = 64


@kernel
def may_start(node: Node, symbol: int) -> bool:
    """Return False only if no text of the node starts with this symbol."""
    bit = symbol if symbol < 255 else 255
    return (node.first[bit >> 6] >> (bit & 63)) & 1 != 0


@kernel
def is_first_exact(node: Node, byte: int) -> bool:
    """Whether `may_start` settles if a state can take a byte, so that it need not be derived."""
    return not node.is_loose and byte < 0x80 and byte != BACKSLASH


@kernel
def next_start(node: Node, byte: int) -> int:
    """Return the least byte, from `byte` on, that may start the node, or 256 if there is none."""
    while byte < 256:
        bits = node.first[byte >> 6] >> (byte & 63)
        if bits:
            return byte + lowest_bit(bits)
        byte = (byte | 63) + 1
    return 256


@kernel
def _add_first(node: Node, start: int, end: int) -> None:
    """Add the symbols from `start` up to `end` to the node's first set."""
    start = min(start, 255)
    end = min(end, 256)
    while start < end:
        stop = min(end, (start | 63) + 1)
        node.first[start >> 6] |= ((2 << (stop - start - 1)) - 1) << (start & 63)
        start = stop


@kernel
def _inherit_first(node: Node, operand: Node) -> None:
    """Record that the node can start in any way that the operand can."""
    node.traits |= operand.traits & OPENINGS
    node.is_loose |= operand.is_loose
    for word in range(4):
        node.first[word] |= operand.first[word]


@kernel
def _set_lengths(node: Node, shortest: int, longest: int) -> None:
    """Set the length bounds, saturating. Only a node with no text has an UNBOUNDED minimum."""
    node.min_length = min(shortest, UNBOUNDED - 1)
    node.max_length = min(longest, UNBOUNDED)


@kernel
def _compute_chars(arena: Arena, node: Node, flips: Node) -> None:
    """Handle CHARS. `flips` holds the start and the end of each range of code points."""
    node.min_length = node.max_length = 1
    position = flips.low
    while position < flips.low + flips.high and not may_start(node, 255):
        _add_first(node, arena.data[position], arena.data[position + 1])
        position += 2
    node.traits = 0 if node.first[0] & _PLAIN_LOW or node.first[1] & _PLAIN_HIGH else WIDE


@kernel
def _compute_table(arena: Arena, node: Node) -> None:
    node.min_length, node.max_length = lengths_from(arena, node.left, node.low)
    node.nullable = EVERY_CONTEXT if node.min_length == 0 else 0
    node.traits = WIDE
    start = 0
    while start < UNICODE_END and not may_start(node, 255):
        target, end = run_at(arena, node, start)
        if target >= 0:
            _add_first(node, start, end)
        start = end


@kernel
def _compute_words(arena: Arena, node: Node, base: int) -> None:
    """Handle WORDS: the words `low` to `high`, whose first `extra` symbols are already read."""
    spend(arena, (node.high - node.low) >> 4)
    node.min_length = UNBOUNDED
    for word in range(base + node.low, base + node.high):
        start = arena.data[word] + node.extra
        length = arena.data[word + 1] - start
        _set_lengths(node, min(node.min_length, length), max(node.max_length, length))
        if length == 0:
            node.nullable = EVERY_CONTEXT
        else:
            _add_first(node, arena.data[base + start], arena.data[base + start] + 1)
    is_short = node.extra == 0 and node.max_length <= _SHORT_WORD
    node.traits = WIDE | (OPENS_WITH_LEXEME if is_short else 0)


@kernel
def _compute_trie(node: Node, below: Node, others: Node) -> None:
    node.traits = WIDE
    node.nullable = others.nullable
    shortest = min(below.min_length + 1, others.min_length)
    _set_lengths(node, shortest, max(below.max_length + 1, others.max_length))
    _inherit_first(node, others)
    _add_first(node, node.extra, node.extra + 1)


@kernel
def _compute_combination(node: Node, left: Node, right: Node) -> None:
    """Handle CONCAT, UNION, REPEAT and RULE."""
    node.traits = (left.traits | right.traits) & ~OPENINGS
    _inherit_first(node, left)
    if node.kind == kinds.CONCAT:
        node.nullable = left.nullable & right.nullable
        _set_lengths(node, left.min_length + right.min_length, left.max_length + right.max_length)
        if left.min_length == 0:
            _inherit_first(node, right)
    elif node.kind == kinds.UNION:
        node.nullable = left.nullable | right.nullable
        node.min_length = min(left.min_length, right.min_length)
        node.max_length = max(left.max_length, right.max_length)
        _inherit_first(node, right)
    elif node.kind == kinds.REPEAT:
        if node.extra != kinds.FRAME and (node.low > 0 or node.high != UNBOUNDED):
            node.traits |= COUNTED
        node.nullable = EVERY_CONTEXT if node.low == 0 else left.nullable
        _set_lengths(node, left.min_length * node.low, left.max_length * node.high)
    else:  # A RULE, whose `left` is an earlier body with the same attributes as the final one.
        node.nullable = left.nullable
        _set_lengths(node, left.min_length, UNBOUNDED)


@kernel
def repeats_one_set(arena: Arena, node: Node) -> bool:
    """Whether the node repeats a single character class, as `[a-z]{2,8}` does."""
    return node.kind == kinds.REPEAT and arena.nodes[node.left].kind == kinds.CHARS


@kernel
def _compute_filter(arena: Arena, node: Node, left: Node, right: Node) -> None:
    """Handle AND, NOT, CONTEXT and LENGTH, whose attributes are mostly only bounds."""
    node.traits = OPAQUE | ((left.traits | right.traits) & LOOKS_BEHIND)
    node.nullable = left.nullable
    _set_lengths(node, left.min_length, left.max_length)
    _inherit_first(node, left)
    if node.kind == kinds.AND:
        node.nullable &= right.nullable
        node.min_length = max(left.min_length, right.min_length)
        node.max_length = min(left.max_length, right.max_length)
        node.first[0] &= right.first[0]
        node.first[1] &= right.first[1]
    elif node.kind == kinds.NOT:
        node.nullable ^= EVERY_CONTEXT
        _set_lengths(node, 1 if node.nullable == 0 else 0, UNBOUNDED)
        _add_first(node, 0, 256)
    elif node.kind == kinds.CONTEXT:
        node.traits = OPAQUE
        node.nullable = EVERY_CONTEXT * ((left.nullable >> node.low) & 1)
    else:  # A LENGTH
        node.nullable = left.nullable if node.low == 0 else 0
        _set_lengths(node, max(left.min_length, node.low), min(left.max_length, node.high))
        node.traits = COUNTED | (
            left.traits & WIDE if repeats_one_set(arena, left) else node.traits
        )
        node.is_loose |= node.high == 0


@kernel
def excludes_few(arena: Arena, node: Node) -> bool:
    """Whether the node matches every text but for finitely many."""
    return node.kind == kinds.NOT and arena.nodes[node.left].max_length < UNBOUNDED


@kernel
def _compute_text(arena: Arena, node: Node, inner: Node) -> None:
    """Handle TEXT and PARTIAL, which turn the code points of `inner` into bytes."""
    node.traits = OPENS_WITH_LEXEME
    _set_lengths(node, inner.min_length + 1, UNBOUNDED)
    if node.kind == kinds.PARTIAL:
        node.is_loose = True
        if node.extra <= CONTINUATIONS:
            _add_first(node, 0x80, 0xC0)  # UTF-8's continuation bytes.
        else:
            node.first[0], node.first[1] = bytes_in_escape(node.extra)
        return
    # ASCII spells itself.
    node.first[0] = inner.first[0]
    node.first[1] = inner.first[1]
    node.is_loose = not excludes_few(arena, inner) and inner.is_loose | inner.traits & OPAQUE != 0
    if inner.first[2] | inner.first[3]:
        _add_first(node, 0xC2, 0xF5)  # UTF-8's lead bytes.
    if node.low == kinds.QUOTED:
        node.first[0] = node.first[0] & _PLAIN_LOW | (inner.nullable != 0) << QUOTE
        _add_first(node, BACKSLASH, BACKSLASH + 1)
    elif inner.nullable:
        node.nullable = EVERY_CONTEXT
        node.min_length = 0


@kernel
def _compute_unordered(arena: Arena, node: Node, left: Node, right: Node) -> None:
    """Handle UNORDERED, MEMBER and CAPTURE. Their `min_length` is only an estimate."""
    if node.kind == kinds.MEMBER:
        length = node.low * (left.min_length + _SEPARATOR_LENGTH) + right.min_length
    elif node.kind == kinds.CAPTURE:
        length = left.min_length + node.high
        _inherit_first(node, left)
        is_fresh = right.kind == kinds.UNORDERED and not right.traits & HOLDS_VALUES
        node.traits |= OPENS_WITH_CAPTURE | (0 if is_fresh else HOLDS_VALUES)
        if left.nullable:  # The text may end here, and anything may follow it.
            _add_first(node, 0, 256)
    else:
        punctuation = arena.nodes[right.right]
        taken = arena.nodes[node.extra]
        _inherit_first(node, arena.nodes[punctuation.left])
        _inherit_first(node, arena.nodes[punctuation.right])
        node.traits |= 0 if right.left == EMPTY else HOLDS_VALUES
        length = left.min_length + node.low * _OWED_LENGTH + 1
        if taken.low > 0:
            length -= arena.nodes[taken.left].min_length + _SEPARATOR_LENGTH
    _set_lengths(node, max(length, 1), UNBOUNDED)
    node.is_loose = True


@kernel
def compute_attributes(arena: Arena, node: Node) -> None:
    """Fill in the attributes of a new node from its kind and its operands."""
    left = arena.nodes[node.left]
    right = arena.nodes[node.right]
    node.traits = node.verdicts = node.nullable = node.min_length = node.max_length = 0
    node.is_loose = node.stamp = node.copy = node.mask = node.weight = node.user = 0
    node.bound = MISSING
    node.first[0] = node.first[1] = node.first[2] = node.first[3] = 0
    node.weight = min(1 + left.weight + right.weight, MAX_WEIGHT)
    kind = node.kind
    if kind == kinds.WORDS:
        _compute_words(arena, node, left.low)
    elif kinds.CONCAT <= kind <= kinds.REPEAT or kind == kinds.RULE:
        _compute_combination(node, left, right)
    elif kind == kinds.TEXT or kind == kinds.PARTIAL:
        _compute_text(arena, node, left)
    elif kinds.AND <= kind <= kinds.LENGTH or kind == kinds.CONTEXT:
        _compute_filter(arena, node, left, right)
    elif kind == kinds.CHARS:
        _compute_chars(arena, node, left)
    elif kind == kinds.AHEAD:
        node.traits = OPAQUE | LOOKS_AHEAD | (left.traits & LOOKS_BEHIND)
        node.nullable = left.nullable
    elif kind == kinds.BEHIND:
        node.traits = OPAQUE | LOOKS_BEHIND
        node.nullable = node.low
    elif kind == kinds.UNORDERED or kind == kinds.MEMBER or kind == kinds.CAPTURE:
        _compute_unordered(arena, node, left, right)
    elif kind == kinds.TABLE:
        _compute_table(arena, node)
    elif kind == kinds.TRIE:
        _compute_trie(node, left, right)
    elif kind == kinds.TOKEN or kind == kinds.TOKEN_SET:
        node.traits = OPENS_WITH_LEXEME if kind == kinds.TOKEN_SET else 0
        node.min_length = node.max_length = 1
        _add_first(node, kinds.FIRST_TOKEN, kinds.FIRST_TOKEN + 1)
    elif kind == kinds.RESIDUE:
        node.traits = left.traits & WIDE
        node.min_length = node.max_length = (node.extra >> kinds.PLACES_BITS) + left.max_length
        _add_first(node, ZERO, ZERO + 10)
        node.is_loose = True
    elif kind == kinds.BLANK:
        node.nullable = EVERY_CONTEXT
    else:
        node.min_length = UNBOUNDED
