"""Masks inside a distinct text. Captures belong to the state, so the cache must not see them.

The mask is built for a *relaxed* state, which ignores every captured value and so allows more. The
two differ only for tokens that spell part of a value seen before, or that reach into the next
distinct text. Those few get an exact check with the true state.
"""

from fastguide.automaton.arena import ANY_TEXT, MISSING, Arena, pop
from fastguide.automaton.captures import FORGOTTEN, member_parts, push_trail, resume, seen_values
from fastguide.automaton.derivatives import derive
from fastguide.automaton.nodes import concat, head_and_tail, pair, split_off, text
from fastguide.ir import kinds
from fastguide.native import kernel


@kernel
def relax(arena: Arena, capture: int, tail: int) -> tuple[int, int]:
    """Return the relaxed form of `capture . tail`, and the part of it that repeats a value."""
    base = arena.stack.size
    unordered = push_trail(arena, capture)
    _, whole, after = member_parts(arena, arena.nodes[unordered])
    encoding = arena.nodes[whole].low
    repeats = text(arena, seen_values(arena, arena.nodes[unordered], encoding), encoding)
    while arena.stack.size > base:
        byte = pop(arena)
        whole, repeats = derive(arena, whole, byte), derive(arena, repeats, byte)
    tail = concat(arena, resume(arena, after, unordered, FORGOTTEN), tail)
    return pair(arena, whole, tail), pair(arena, repeats, tail)


@kernel
def needs_exact_check(arena: Arena, state: int) -> bool:
    """Whether a relaxed state has gone on into a text that the ignored values would restrict."""
    while state != MISSING:
        member, state = split_off(arena, state, kinds.UNION)
        if head_and_tail(arena, member)[0] == ANY_TEXT:
            return True
    return False
