"""Making nodes. Equal structure gives the same node, and trivial cases are simplified away."""

from fastguide.automaton.arena import (
    ANY_TEXT,
    EMPTY,
    EPSILON,
    LOOKS_AHEAD,
    LOOKS_BEHIND,
    MISSING,
    Arena,
    Node,
    mix,
    pop,
    push,
    spend,
)
from fastguide.automaton.attributes import compute_attributes, repeats_one_set
from fastguide.ir import kinds
from fastguide.ir.kinds import EVERY_CONTEXT, UNBOUNDED
from fastguide.native import Words, append, copy_words, kernel, linked, reserve, span


@linked
def _add_node(
    arena: Arena, code: int, kind: int, left: int, right: int, low: int, high: int, extra: int
) -> int:
    """Append a new node, whose hash is `code`. The caller sees to it that it can be found."""
    if not spend(arena, 1) or not reserve(arena, arena.nodes, 1):
        return EMPTY
    index = append(arena.nodes)
    node = arena.nodes[index]
    node.kind = kind
    node.left = left
    node.right = right
    node.hash = code
    node.low = low
    node.high = high
    node.extra = extra
    compute_attributes(arena, node)
    return index


@kernel
def _is_same(node: Node, kind: int, left: int, right: int, low: int, high: int, extra: int) -> bool:
    operands = node.kind ^ kind | node.left ^ left | node.right ^ right
    return operands | node.low ^ low | node.high ^ high | node.extra ^ extra == 0


@linked
def intern(arena: Arena, kind: int, left: int, right: int, low: int, high: int, extra: int) -> int:
    """Return the node with exactly this structure, adding it if it is new.

    Most nodes are the only user of their newer operand. That finds them without the hash table,
    whose slot would miss the CPU's caches.
    """
    if arena.status:
        return EMPTY
    newer = arena.nodes[max(left, right)]
    has_operand = left | right != EMPTY
    if has_operand and _is_same(arena.nodes[newer.user], kind, left, right, low, high, extra):
        return newer.user
    code = mix(mix(kind + (extra << 5), low + (high << 32)), arena.nodes[left].hash)
    code = mix(code, arena.nodes[right].hash)
    if has_operand and newer.user == EMPTY:
        newer.user = _add_node(arena, code, kind, left, right, low, high, extra)
        return newer.user
    slots = arena.node_slots
    slot = code & (slots.capacity - 1)
    while slots[slot] != MISSING:
        if _is_same(arena.nodes[slots[slot]], kind, left, right, low, high, extra):
            return slots[slot]
        slot = (slot + 1) & (slots.capacity - 1)
    index = _add_node(arena, code, kind, left, right, low, high, extra)
    if index != EMPTY:
        slots[slot] = index
    return index


@linked
def intern_data(arena: Arena, values: Words, length: int) -> int:
    """Return the DATA node for these integers. `low` is their offset, and `high` their count."""
    code = length
    for position in range(length):
        code = mix(code, values[position])
    slots = arena.node_slots
    slot = code & (slots.capacity - 1)
    while slots[slot] != MISSING:
        node = arena.nodes[slots[slot]]
        if node.kind == kinds.DATA and node.high == length:
            same = 0
            while same < length and arena.data[node.low + same] == values[same]:
                same += 1
            if same == length:
                return slots[slot]
        slot = (slot + 1) & (slots.capacity - 1)
    if not reserve(arena, arena.data, length):
        return EMPTY
    index = _add_node(arena, code, kinds.DATA, EMPTY, EMPTY, arena.data.size, length, 0)
    if index != EMPTY:
        slots[slot] = index
        copy_words(span(arena.data, arena.data.size), values, length)
        arena.data.size += length
    return index


@linked
def words(arena: Arena, data: int, start: int, end: int, consumed: int) -> int:
    """Return the words `start` to `end` of a sorted list, less their first `consumed` symbols."""
    if start == end:
        return EMPTY
    last = arena.nodes[data].low + end - 1
    remaining = arena.data[last + 1] - arena.data[last] - consumed
    if end - start == 1 and remaining == 0:
        return EPSILON
    if end - start == 1 and remaining == 1 and consumed > 0:  # All that end alike share a node.
        base = arena.stack.size
        push(arena, 2)  # The offset of the one word.
        push(arena, 3)  # The offset of its end.
        push(arena, arena.data[arena.nodes[data].low + arena.data[last + 1] - 1])
        data = EMPTY if arena.status else intern_data(arena, span(arena.stack, base), 3)
        arena.stack.size = base
        start = 0
        end = 1
        consumed = 0
    return intern(arena, kinds.WORDS, data, EMPTY, start, end, consumed)


@kernel
def is_optional(node: Node) -> bool:
    """Whether it matches the empty text, whatever stands around it."""
    return node.nullable == EVERY_CONTEXT and not node.traits & LOOKS_AHEAD


@kernel
def pair(arena: Arena, head: int, tail: int) -> int:
    """A concatenation that keeps `head` in one piece."""
    if head == EMPTY or tail == EMPTY:
        return EMPTY
    if head == EPSILON or tail == EPSILON:
        return tail if head == EPSILON else head
    beside_any_text = tail if head == ANY_TEXT else head if tail == ANY_TEXT else EMPTY
    if beside_any_text != EMPTY and is_optional(arena.nodes[beside_any_text]):
        return ANY_TEXT
    return intern(arena, kinds.CONCAT, head, tail, 0, 0, 0)


@kernel
def pop_sequence(arena: Arena, base: int, tail: int) -> int:
    """Pop the parts above `base`, and return them in the order pushed, followed by `tail`."""
    while arena.stack.size > base:
        tail = pair(arena, pop(arena), tail)
    return tail


@linked
def concat(arena: Arena, head: int, tail: int) -> int:
    """A concatenation that leans right, so that the tail of a state is its parse stack."""
    if tail == EPSILON:
        return head
    base = arena.stack.size
    while arena.nodes[head].kind == kinds.CONCAT:
        push(arena, arena.nodes[head].left)
        head = arena.nodes[head].right
    return pop_sequence(arena, base, pair(arena, head, tail))


@kernel
def split_off(arena: Arena, index: int, kind: int) -> tuple[int, int]:
    """The first operand of a chain of `kind`, and the rest, which is MISSING after the last."""
    node = arena.nodes[index]
    return (node.left, node.right) if node.kind == kind else (index, MISSING)


@kernel
def head_and_tail(arena: Arena, index: int) -> tuple[int, int]:
    """Split a state into the part that is read next and the rest, which may be EPSILON."""
    node = arena.nodes[index]
    return (node.left, node.right) if node.kind == kinds.CONCAT else (index, EPSILON)


@kernel
def one_less(count: int) -> int:
    """Return a repeat's bound after one round. 0 and UNBOUNDED stay as they are."""
    return count if count == UNBOUNDED else max(count - 1, 0)


@kernel
def _is_seamless(inner: Node, low: int, high: int) -> bool:
    """Whether `low` to `high` rounds of a REPEAT can make up every count between the extremes."""
    if inner.kind != kinds.REPEAT or inner.extra == kinds.FRAME or inner.low * low >= UNBOUNDED:
        return False
    return low == high or (low + 1) * inner.low <= low * inner.high + 1


@linked
def repeat(arena: Arena, body: int, low: int, high: int) -> int:
    if high == 0 or body == EPSILON or (body == EMPTY and low == 0):
        return EPSILON
    if body == EMPTY or (low == 1 and high == 1):
        return body
    node = arena.nodes[body]
    if is_optional(node):
        low = 0
    if _is_seamless(node, low, high):  # Nested counts would multiply the ways to read a text.
        is_open = high == UNBOUNDED or node.high == UNBOUNDED
        high = UNBOUNDED if is_open else min(high * node.high, UNBOUNDED - 1)
        body = node.left
        low = low * node.low
    return intern(arena, kinds.REPEAT, body, EMPTY, low, high, 0)


@kernel
def frame(arena: Arena, body: int) -> int:
    """Mark `body` as a part that an FSM can call; see `fsm/layout.py`."""
    return body if body <= EPSILON else intern(arena, kinds.REPEAT, body, EMPTY, 1, 1, kinds.FRAME)


@kernel
def with_length(arena: Arena, body: int, low: int, high: int) -> int:
    """Restrict `body` by length. Bounds that it implies are dropped, so a LENGTH always matters."""
    node = arena.nodes[body]
    if node.min_length > high or node.max_length < low or body == EMPTY:
        return EMPTY
    low = 0 if low <= node.min_length else low
    high = UNBOUNDED if high >= node.max_length else high
    if low == 0 and high == UNBOUNDED:
        return body
    return intern(arena, kinds.LENGTH, body, EMPTY, low, high, 0)


@kernel
def complement(arena: Arena, body: int) -> int:
    if body == EMPTY or body == ANY_TEXT:
        return ANY_TEXT if body == EMPTY else EMPTY
    return intern(arena, kinds.NOT, body, EMPTY, 0, 0, 0)


@kernel
def lookahead(arena: Arena, condition: int) -> int:
    if condition == EMPTY or condition == ANY_TEXT:
        return EMPTY if condition == EMPTY else EPSILON
    return intern(arena, kinds.AHEAD, condition, EMPTY, 0, 0, 0)


@kernel
def in_context(arena: Arena, body: int, sets: int, context: int) -> int:
    """Attach what `body` needs to know about the code point before it, if it looks behind."""
    if not arena.nodes[body].traits & LOOKS_BEHIND:
        return body
    return intern(arena, kinds.CONTEXT, body, sets, context, 0, 0)


@kernel
def text(arena: Arena, inner: int, encoding: int) -> int:
    """Return the bytes that spell `inner`, an expression over code points, in an encoding."""
    if inner == EMPTY or (inner == EPSILON and encoding == kinds.UTF8):
        return inner
    node = arena.nodes[inner]
    if repeats_one_set(arena, node) and (node.low > 0 or node.high != UNBOUNDED):
        # As a LENGTH, every count can share the mask of the open-ended repeat.
        inner = with_length(arena, repeat(arena, node.left, 0, UNBOUNDED), node.low, node.high)
    return intern(arena, kinds.TEXT, inner, EMPTY, encoding, 0, 0)
