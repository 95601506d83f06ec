"""Moving between states. Every state but EMPTY leads on to a complete text."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, Arena, memo_get, memo_put, push
from fastguide.automaton.attributes import may_start
from fastguide.automaton.derivatives import derive
from fastguide.automaton.emptiness import is_live, length_after
from fastguide.automaton.nodes import head_and_tail, split_off
from fastguide.automaton.set_operations import join_union
from fastguide.ir import kinds
from fastguide.native import kernel, linked


@kernel
def _is_dead_end(arena: Arena, member: int) -> bool:
    """Whether a member of a state matches nothing. Its tail was checked when it was loaded."""
    head = arena.nodes[head_and_tail(arena, member)[0]]
    if head.kind == kinds.CAPTURE:
        head = arena.nodes[head.left]
    if head.kind == kinds.PARTIAL:
        return length_after(arena, head, kinds.UNBOUNDED - 1) == kinds.UNBOUNDED
    return head.kind == kinds.TEXT and not is_live(arena, head.left)


@linked
def _new_step(arena: Arena, state: int, byte: int) -> int:
    """Derive a state, drop the members that are dead ends, and store the transition."""
    successor = rest = derive(arena, state, byte)
    base = arena.stack.size
    pruned = False
    while rest != MISSING:
        member, rest = split_off(arena, rest, kinds.UNION)
        if _is_dead_end(arena, member):
            pruned = True
        else:
            push(arena, member)
    if pruned:
        successor = join_union(arena, base)
    arena.stack.size = base
    memo_put(arena, state, memo_keys.STEP | byte, successor)
    return EMPTY if arena.status else successor


@kernel
def step(arena: Arena, state: int, byte: int) -> int:
    """Return the state after one byte. `state` must not be EMPTY, which cannot have a memo."""
    successor = memo_get(arena, state, memo_keys.STEP | byte)
    return _new_step(arena, state, byte) if successor == MISSING else successor


@kernel
def try_step(arena: Arena, state: int, byte: int) -> int:
    """Like `step`, but for any state. A byte outside the first set takes up no memo."""
    return step(arena, state, byte) if may_start(arena.nodes[state], byte) else EMPTY
