"""Erasing the captured values from a state, so that states that differ only in them are equal.

Inside a distinct text, a mask is built for the *relaxed* state, whose values are FORGOTTEN, and
which so allows more. The two differ only for tokens that spell a value seen before, or that reach
into the next distinct text. Those few get an exact check with the true state.
"""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import (
    ANY_TEXT,
    EMPTY,
    HOLDS_VALUES,
    MISSING,
    OPENS_WITH_CAPTURE,
    Arena,
    descend,
    memo_get,
    memo_put,
    pop,
    push,
    spend,
)
from fastguide.automaton.captures import (
    FORGOTTEN,
    member_parts,
    new_capture,
    seen_count,
    seen_values,
    with_values,
)
from fastguide.automaton.derivatives import derive, linear_form
from fastguide.automaton.nodes import concat, head_and_tail, intern, pair, split_off, text
from fastguide.automaton.set_operations import either, join_union, push_members
from fastguide.ir import kinds
from fastguide.masks.budget_bounds.texts import is_cofinite
from fastguide.native import kernel, linked

_COUNT_STEP = 16  # A FORGOTTEN count is rounded up to a power of this, so that few differ.


@kernel
def has_captures(arena: Arena, state: int) -> bool:
    """Whether `erase_captures` would change a state."""
    return arena.nodes[state].traits & (HOLDS_VALUES | OPENS_WITH_CAPTURE) != 0


@kernel
def _erased(arena: Arena, unordered: int, values: int) -> int:
    count = _COUNT_STEP if values == FORGOTTEN else 0
    while 0 < count <= seen_count(arena, arena.nodes[unordered]):  # One more may be under way.
        count *= _COUNT_STEP
    return with_values(arena, unordered, values, count)


@linked
def _erase(arena: Arena, index: int, values: int) -> int:
    """Put `values` in place of those that a node holds. No CAPTURE in it may have begun."""
    if not arena.nodes[index].traits & HOLDS_VALUES or not descend(arena):
        return index
    key = memo_keys.WITH_FORGOTTEN if values == FORGOTTEN else memo_keys.WITH_BARRED
    base = arena.stack.size
    result = memo_get(arena, index, key)
    while result == MISSING and arena.nodes[index].kind == kinds.CONCAT and spend(arena, 1):
        push(arena, index)
        index = arena.nodes[index].right
        result = memo_get(arena, index, key) if arena.nodes[index].traits & HOLDS_VALUES else index
    if result == MISSING:
        node = arena.nodes[index]
        top = arena.stack.size
        rest = index
        if node.kind == kinds.UNION:
            while rest != MISSING and spend(arena, 1):
                member, rest = split_off(arena, rest, kinds.UNION)
                push_members(arena, _erase(arena, member, values), kinds.UNION)
            result = join_union(arena, top)
        elif node.kind == kinds.CAPTURE:
            result = new_capture(arena, _erased(arena, node.extra, values))
        else:
            result = EMPTY if arena.status else _erased(arena, index, values)
        memo_put(arena, index, key, result)
    while arena.stack.size > base:
        index = pop(arena)
        result = pair(arena, _erase(arena, arena.nodes[index].left, values), result)
        memo_put(arena, index, key, result)
    arena.depth_left += 1
    return result


@kernel
def _relaxed_texts(arena: Arena, capture: int) -> tuple[int, int]:
    """Return what remains of a CAPTURE's text without regard to the values, and of the values."""
    base = arena.stack.size
    index = capture
    known = memo_get(arena, index, memo_keys.RELAXED_TEXTS)
    while known == MISSING and arena.nodes[arena.nodes[index].right].kind == kinds.CAPTURE:
        push(arena, arena.nodes[index].low)
        index = arena.nodes[index].right
        known = memo_get(arena, index, memo_keys.RELAXED_TEXTS)
    if known == MISSING:
        unordered = arena.nodes[arena.nodes[capture].extra]
        whole = member_parts(arena, unordered.extra)[1]
        encoding = arena.nodes[whole].low
        repeats = text(arena, seen_values(arena, unordered, encoding), encoding)
    else:
        whole = arena.nodes[known].left
        repeats = arena.nodes[known].right
    while arena.stack.size > base:
        byte = pop(arena)
        whole = derive(arena, whole, byte)
        repeats = derive(arena, repeats, byte)
    if known == MISSING or index != capture:
        both = intern(arena, kinds.LINK, whole, repeats, 0, 0, 0)
        memo_put(arena, capture, memo_keys.RELAXED_TEXTS, both)
    return whole, repeats


@linked
def relax(arena: Arena, capture: int, tail: int, values: int) -> int:
    """Return a LINK of `capture . tail` with its values erased, and the part that repeats one."""
    unordered = arena.nodes[capture].extra
    whole, repeats = _relaxed_texts(arena, capture)
    after = member_parts(arena, arena.nodes[unordered].extra)[2]
    tail = pair(arena, _erased(arena, unordered, values), _erase(arena, tail, values))
    tail = concat(arena, after, tail)
    return intern(arena, kinds.LINK, pair(arena, whole, tail), pair(arena, repeats, tail), 0, 0, 0)


@kernel
def erase_captures(arena: Arena, state: int, values: int) -> tuple[int, int]:
    """Return the state with its values erased, and the part of it that repeats one.

    `values` is what takes their place: FORGOTTEN or BARRED. The empty text may get lost.
    """
    if not arena.nodes[state].traits & OPENS_WITH_CAPTURE:
        return _erase(arena, state, values), EMPTY
    base = arena.stack.size
    repeats = EMPTY
    rest = linear_form(arena, state)
    while rest != MISSING and spend(arena, 1):
        member, rest = split_off(arena, rest, kinds.UNION)
        head, tail = head_and_tail(arena, member)
        if arena.nodes[head].kind == kinds.CAPTURE:
            parts = arena.nodes[relax(arena, head, tail, values)]
            member = parts.left
            repeats = either(arena, repeats, parts.right)
        else:
            member = _erase(arena, member, values)
        push_members(arena, member, kinds.UNION)
    return join_union(arena, base), repeats


@kernel
def has_room(arena: Arena, capture: int) -> bool:
    """Whether a CAPTURE's values can bar only its closing quote, whatever they are."""
    whole = member_parts(arena, arena.nodes[arena.nodes[capture].extra].extra)[1]
    return arena.nodes[whole].low == kinds.QUOTED and is_cofinite(arena, arena.nodes[whole].left)


@kernel
def needs_exact_check(arena: Arena, state: int) -> bool:
    """Whether a relaxed state has gone so far into a distinct text that the values may matter."""
    while state != MISSING and spend(arena, 1):
        member, state = split_off(arena, state, kinds.UNION)
        head = head_and_tail(arena, member)[0]
        node = arena.nodes[head]
        has_begun = node.kind == kinds.CAPTURE and node.right == node.extra and node.low != 0
        if head == ANY_TEXT or (has_begun and not has_room(arena, head)):
            return True
    return False
