"""Keeping a union small when its members differ only in their counts.

In `(\\w{1,20} ?){1,100}`, a letter may go on with a word or start the next, so after some text
there are hundreds of ways to have counted. Most allow no more than another does, and are dropped.
Two whose counts adjoin become one.
"""

from fastguide.automaton.arena import (
    COUNTED,
    EMPTY,
    EPSILON,
    Arena,
    Node,
    push,
    spend,
)
from fastguide.automaton.nodes import head_and_tail, is_optional, pair, pop_sequence, repeat
from fastguide.ir import kinds
from fastguide.native import kernel, linked

_MAX_MEMBERS = 64  # Every two are compared. A union that grows beyond this is not of their kind.
_MAX_PARTS = 12  # Counts change near the front of a parse stack.


@kernel
def _is_same_count(first: Node, second: Node) -> bool:
    """Whether two nodes count the same thing."""
    is_count = first.kind == kinds.REPEAT or first.kind == kinds.LENGTH
    is_alike = first.kind == second.kind and first.left == second.left
    return is_count and is_alike and first.extra != kinds.FRAME and second.extra != kinds.FRAME


@kernel
def _part_covers(arena: Arena, wide: int, narrow: int) -> bool:
    if wide == narrow:
        return True
    outer = arena.nodes[wide]
    inner = arena.nodes[narrow]
    if outer.kind == inner.kind == kinds.TEXT and outer.low == inner.low:
        outer = arena.nodes[outer.left]
        inner = arena.nodes[inner.left]
    return _is_same_count(outer, inner) and outer.low <= inner.low and outer.high >= inner.high


@kernel
def _covers(arena: Arena, wide: int, narrow: int) -> bool:
    """Return True only if `wide` matches every text of `narrow`, as their parts show in turn.

    A head is never skipped: a derivative's unions stand only for texts that their heads start.
    """
    for part in range(_MAX_PARTS):
        if wide == narrow or wide == EPSILON:
            return wide == narrow
        head, wide = head_and_tail(arena, wide)
        narrow_head, narrow_tail = head_and_tail(arena, narrow)
        node = arena.nodes[head]
        if _part_covers(arena, head, narrow_head):
            narrow = narrow_tail
        elif part == 0 or not is_optional(node) or node.kind == kinds.BLANK:  # A reserve must stay.
            return False
    return False


@kernel
def _joined(arena: Arena, first: int, second: int) -> int:
    """Return the union of two members that differ in one repeat whose counts adjoin, or EMPTY."""
    base = arena.stack.size
    head, tail = head_and_tail(arena, first)
    other, other_tail = head_and_tail(arena, second)
    while head == other and tail != other_tail and arena.stack.size < base + _MAX_PARTS:
        push(arena, head)
        if arena.status:
            break
        head, tail = head_and_tail(arena, tail)
        other, other_tail = head_and_tail(arena, other_tail)
    ours = arena.nodes[head]
    theirs = arena.nodes[other]
    adjoin = ours.low <= theirs.high + 1 and theirs.low <= ours.high + 1
    if tail == other_tail and ours.kind == kinds.REPEAT and _is_same_count(ours, theirs) and adjoin:
        both = repeat(arena, ours.left, min(ours.low, theirs.low), max(ours.high, theirs.high))
        return pop_sequence(arena, base, pair(arena, both, tail))
    arena.stack.size = base
    return EMPTY


@linked
def _merge_members(arena: Arena, base: int) -> None:
    """Merge the members above `base` that differ only in a count.

    The members below `kept` cannot be merged with each other. Each of the rest is tried.
    """
    stack = arena.stack
    kept = base
    for position in range(base, stack.size):
        member = stack[position]
        other = base
        while other < kept and spend(arena, 1):
            if _covers(arena, stack[other], member):
                merged = stack[other]
            elif _covers(arena, member, stack[other]):
                merged = member
            else:
                merged = _joined(arena, member, stack[other])
            if merged == EMPTY:
                other += 1
            else:
                kept -= 1
                stack[other] = stack[kept]
                member = merged
        stack[kept] = member
        kept += 1
    stack.size = kept


@kernel
def merge_counts(arena: Arena, base: int) -> None:
    """Merge the members on the stack above `base`, as far as their counts allow."""
    counted = 0
    for position in range(base, arena.stack.size):
        counted |= arena.nodes[arena.stack[position]].traits & COUNTED
    if counted and arena.stack.size - base <= _MAX_MEMBERS:
        _merge_members(arena, base)
