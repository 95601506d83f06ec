"""Unions and intersections in canonical form: flat, sorted, and without repeats.

Without that form, derivatives would not settle into finitely many states. The members are pushed
on the arena's stack, and a join pops them.
"""

from fastguide.automaton.arena import ANY_TEXT, EMPTY, MISSING, Arena, pop, push, spend
from fastguide.automaton.counts import merge_counts
from fastguide.automaton.nodes import concat, head_and_tail, intern, pair, split_off
from fastguide.ir import kinds
from fastguide.native import kernel, linked

_FEW_MEMBERS = 16  # Sorting so few is part of the work that their caller counts.


@kernel
def push_members(arena: Arena, index: int, kind: int) -> None:
    """Push each operand of a chain of `kind`, or the node itself if it is of another kind."""
    while index != MISSING and spend(arena, 1):
        member, index = split_off(arena, index, kind)
        push(arena, member)


@linked
def push_branches(arena: Arena, before: int, options: int, after: int) -> None:
    """Push `before . option . after` for each member of a union."""
    while options != MISSING and options != EMPTY and spend(arena, 1):
        option, options = split_off(arena, options, kinds.UNION)
        push_members(arena, pair(arena, before, concat(arena, option, after)), kinds.UNION)


@kernel
def _rank(arena: Arena, member: int, by_head: bool) -> int:
    """Return a member's sort key. It starts with the hash, so all arenas agree on the order."""
    key = head_and_tail(arena, member)[0] if by_head else member
    return arena.nodes[key].hash << 31 | key


@linked
def _sort_members(arena: Arena, base: int, by_head: bool) -> None:
    """Shell-sort the members above `base`: most lists have two or three, and a few thousands."""
    stack = arena.stack
    gap = stack.size - base
    while gap > 1:
        gap = gap // 3 + 1
        if stack.size - base > _FEW_MEMBERS and not spend(arena, (stack.size - base) >> 2):
            return
        for position in range(base + gap, stack.size):
            member = stack[position]
            hole = position
            rank = _rank(arena, member, by_head)
            while hole - gap >= base and _rank(arena, stack[hole - gap], by_head) > rank:
                stack[hole] = stack[hole - gap]
                hole -= gap
            stack[hole] = member


@linked
def _chain(arena: Arena, base: int, kind: int) -> int:
    """Pop the members above `base`, and join them into a sorted chain without duplicates.

    A UNION from here has 1 in `extra`, which marks it as a fork in a parse stack.
    """
    _sort_members(arena, base, False)
    result = previous = EMPTY
    while arena.stack.size > base:
        member = pop(arena)
        if previous == EMPTY:
            result = member
        elif member != previous:
            result = intern(arena, kind, member, result, 0, 0, int(kind == kinds.UNION))
        previous = member
    return result


@linked
def _join_union(arena: Arena, base: int) -> int:
    """Pop a union's members, and merge `H.A | H.B` to `H.(A|B)`, to keep ambiguity polynomial.

    The heads of `A` and `B` merge only once they are reached: tails share their parts, so
    following them all could take exponential time.
    """
    stack = arena.stack
    merge_counts(arena, base)
    _sort_members(arena, base, True)
    result = EMPTY
    end = stack.size
    while end > base and result != ANY_TEXT:
        member = stack[end - 1]
        head = head_and_tail(arena, member)[0]
        start = end - 1
        differ = False
        while start > base and head_and_tail(arena, stack[start - 1])[0] == head:
            start -= 1
            differ = differ or stack[start] != member
        if differ:
            tails = stack.size
            for position in range(start, end):
                push_members(arena, head_and_tail(arena, stack[position])[1], kinds.UNION)
            merge_counts(arena, tails)
            member = pair(arena, head, _chain(arena, tails, kinds.UNION))
        if result == EMPTY or member == ANY_TEXT:
            result = member
        elif member != EMPTY:
            result = intern(arena, kinds.UNION, member, result, 0, 0, 0)
        end = start
    stack.size = base
    return result


@kernel
def join_union(arena: Arena, base: int) -> int:
    """The union of the members pushed since the stack had the size `base`."""
    if arena.stack.size == base + 1:
        arena.stack.size = base
        return arena.stack[base]
    return _join_union(arena, base)


@kernel
def either(arena: Arena, first: int, second: int) -> int:
    """Return the union of two nodes."""
    base = arena.stack.size
    push_members(arena, first, kinds.UNION)
    push_members(arena, second, kinds.UNION)
    return join_union(arena, base)


@linked
def both(arena: Arena, first: int, second: int) -> int:
    """Return the intersection of two nodes."""
    if first == EMPTY or second == EMPTY:
        return EMPTY
    if first == ANY_TEXT or second == ANY_TEXT:
        return second if first == ANY_TEXT else first
    base = arena.stack.size
    push_members(arena, first, kinds.AND)
    push_members(arena, second, kinds.AND)
    return _chain(arena, base, kinds.AND)
