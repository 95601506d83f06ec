"""States without the values that they have captured, so that many stand for one."""

from fastguide.automaton.arena import EMPTY, EPSILON, MISSING, Arena, push, spend
from fastguide.automaton.captures import resume
from fastguide.automaton.derivatives import openings
from fastguide.automaton.nodes import head_and_tail, pair, split_off
from fastguide.automaton.set_operations import either, join_union, push_members
from fastguide.ir import kinds
from fastguide.masks.state.relaxation import relax
from fastguide.native import kernel, linked


@linked
def _forget_in_stack(arena: Arena, rest: int, values: int) -> int:
    base, result = arena.stack.size, EPSILON
    while rest != MISSING and spend(arena, 1):
        part, rest = split_off(arena, rest, kinds.CONCAT)
        node = arena.nodes[part]
        if node.kind == kinds.UNORDERED and arena.nodes[node.right].left != EMPTY:
            part = resume(arena, EPSILON, part, values)
        push(arena, part)
    while arena.stack.size > base:
        arena.stack.size -= 1
        result = pair(arena, arena.stack[arena.stack.size], result)
    return result


@kernel
def erase_captures(arena: Arena, state: int, values: int) -> tuple[int, int]:
    """The state with FORGOTTEN or BARRED for its values, and the part of it that repeats one."""
    base, repeats, rest = arena.stack.size, EMPTY, openings(arena, state)
    while rest != MISSING and spend(arena, 1):
        member, rest = split_off(arena, rest, kinds.UNION)
        head, tail = head_and_tail(arena, member)
        if arena.nodes[head].kind == kinds.CAPTURE:
            member, repeated = relax(arena, head, tail)
            repeats = either(arena, repeats, repeated)
        push_members(arena, _forget_in_stack(arena, member, values), kinds.UNION)
    return join_union(arena, base), repeats
