"""Erasing the captured values from a state, so that states that differ only in them are equal."""

from fastguide.automaton.arena import EMPTY, EPSILON, MISSING, Arena, push, spend
from fastguide.automaton.captures import resume
from fastguide.automaton.derivatives import openings
from fastguide.automaton.nodes import head_and_tail, pop_sequence, split_off
from fastguide.automaton.set_operations import either, join_union, push_members
from fastguide.ir import kinds
from fastguide.masks.state.relaxation import relax
from fastguide.native import kernel, linked


@linked
def _erase_in_stack(arena: Arena, rest: int, values: int) -> int:
    """Put `values` in place of the captured values of each UNORDERED node in a parse stack."""
    base = arena.stack.size
    while rest != MISSING and spend(arena, 1):
        part, rest = split_off(arena, rest, kinds.CONCAT)
        node = arena.nodes[part]
        if node.kind == kinds.UNORDERED and arena.nodes[node.right].left != EMPTY:
            part = resume(arena, EPSILON, part, values)
        push(arena, part)
    return pop_sequence(arena, base, EPSILON)


@kernel
def erase_captures(arena: Arena, state: int, values: int) -> tuple[int, int]:
    """Return the state with its values erased, and the part of it that repeats one.

    `values` is what takes their place: FORGOTTEN or BARRED.
    """
    base, repeats, rest = arena.stack.size, EMPTY, openings(arena, state)
    while rest != MISSING and spend(arena, 1):
        member, rest = split_off(arena, rest, kinds.UNION)
        head, tail = head_and_tail(arena, member)
        if arena.nodes[head].kind == kinds.CAPTURE:
            member, repeated = relax(arena, head, tail)
            repeats = either(arena, repeats, repeated)
        push_members(arena, _erase_in_stack(arena, member, values), kinds.UNION)
    return join_union(arena, base), repeats
