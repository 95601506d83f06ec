"""Members in any order, with counts. The orders are never listed: one step is unfolded at a time.

An UNORDERED node stands right after a member, which `extra` names. It is `close`, or `separator`,
another member and another such node. Its `left` is the chain of MEMBERs as it was before that
member came, and its `right` is a SEEN. A member is offered only if the counts can still be met
after it, so no such node is a dead end.
"""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import (
    EMPTY,
    EPSILON,
    MISSING,
    Arena,
    memo_get,
    memo_put,
    pop,
    push,
    spend,
)
from fastguide.automaton.captures import open_capture
from fastguide.automaton.nodes import head_and_tail, intern, one_less, pair
from fastguide.automaton.set_operations import either, join_union
from fastguide.ir import kinds
from fastguide.native import kernel, linked


@kernel
def add_member(arena: Arena, entry: int, others: int, low: int, high: int, flags: int) -> int:
    """Put a member before a chain of others.

    A chain ends in EPSILON. It is EMPTY if a required member matches nothing.
    """
    if others == EMPTY or low > high or (entry == EMPTY and low > 0):
        return EMPTY
    if entry == EMPTY or high == 0:
        return others
    return intern(arena, kinds.MEMBER, entry, others, low, high, flags)


@kernel
def _after_taking(arena: Arena, members: int, taken: int) -> int:
    """Return the chain after one use of `taken`, less the ordered members that it skipped."""
    base = arena.stack.size
    while members != taken:
        if not arena.nodes[members].extra & kinds.IN_ORDER:
            push(arena, members)
        members = arena.nodes[members].right
    node = arena.nodes[taken]
    low = one_less(node.low)
    high = one_less(node.high)
    members = add_member(arena, node.left, node.right, low, high, node.extra)
    while arena.stack.size > base:
        node = arena.nodes[pop(arena)]
        members = add_member(arena, node.left, members, node.low, node.high, node.extra)
    return members


@kernel
def _totals(arena: Arena, members: int) -> tuple[int, int]:
    """How many more members must come, and how many can."""
    required = available = 0
    while members > EPSILON:
        node = arena.nodes[members]
        required += node.low
        available += node.high
        members = node.right
    return required, available


@linked
def next_members(arena: Arena, members: int, seen: int, low: int, high: int) -> int:
    """Each member that may come next, with all that follows it, when `low` to `high` remain."""
    required, available = _totals(arena, members)
    base = arena.stack.size
    index = members
    waiting = 0  # IN_TURN, once a member with that flag has been met that still has to come.
    while index > EPSILON and available >= low and spend(arena, 1):
        node = arena.nodes[index]
        if required - (node.low > 0) < high and not node.extra & waiting:
            rest = intern(
                arena, kinds.UNORDERED, members, seen, one_less(low), one_less(high), index
            )
            if node.extra & kinds.DISTINCT:
                push(arena, open_capture(arena, rest))
            else:
                name, value = head_and_tail(arena, node.left)
                push(arena, pair(arena, name, pair(arena, value, rest)))
        index = node.right
        if node.low > 0:
            waiting |= node.extra & kinds.IN_TURN
        if node.extra & kinds.IN_ORDER:  # A later member would rule this one out.
            available -= node.high
            index = EPSILON if node.low > 0 else index
    return join_union(arena, base)


@linked
def unfold(arena: Arena, index: int) -> int:
    """An UNORDERED node as an expression that starts with its punctuation."""
    result = memo_get(arena, index, memo_keys.UNFOLD)
    if result == MISSING:
        node = arena.nodes[index]
        punctuation = arena.nodes[arena.nodes[node.right].right]
        members = _after_taking(arena, node.left, node.extra)
        result = next_members(arena, members, node.right, node.low, node.high)
        result = pair(arena, punctuation.left, result)
        if node.low == 0 and _totals(arena, members)[0] == 0:
            result = either(arena, punctuation.right, result)
        memo_put(arena, index, memo_keys.UNFOLD, result)
    return result
