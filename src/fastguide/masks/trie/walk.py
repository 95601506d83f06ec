"""Running the automaton over tokens: one at a time, or all at once down the trie.

In this package, a *place* is the number of a trie node, since "node" means an expression.
"""

from fastguide.automaton.arena import EMPTY, EPSILON, MISSING, Arena, charge
from fastguide.automaton.attributes import may_start, next_start
from fastguide.automaton.set_operations import either
from fastguide.automaton.transitions import step, try_step
from fastguide.ir import kinds
from fastguide.native import I32, Record, Table, kernel, linked, record
from fastguide.vocabulary.trie import Trie


@record
class Reached(Record):
    """A trie node whose bytes the automaton can read."""

    place: I32
    state: I32


@kernel
def _first_child_from(trie: Trie, start: int, end: int, byte: int) -> int:
    """Return the first of the siblings `start` to `end` whose label is at least `byte`."""
    while start < end:
        middle = (start + end) >> 1
        start, end = (middle + 1, end) if trie.label[middle] < byte else (start, middle)
    return start


@kernel
def child_of(trie: Trie, place: int, byte: int) -> int:
    """The trie node after a byte, or MISSING."""
    end = trie.first_child[place + 1]
    child = _first_child_from(trie, trie.first_child[place], end, byte)
    return child if child < end and trie.label[child] == byte else MISSING


@linked
def walk(arena: Arena, trie: Trie, reached: Table[Reached], place: int, state: int) -> None:
    """List a node, and every one below it that `state` can read from there.

    The list is also the queue of this breadth-first walk. It has room for the whole trie.
    """
    start = reached[0]
    start.place = place
    start.state = state
    count = 1
    done = 0
    while done < count:
        parent = reached[done]
        done += 1
        state = parent.state
        child = trie.first_child[parent.place]
        end = trie.first_child[parent.place + 1]
        if child == end or state == EPSILON:
            continue
        node = arena.nodes[state]
        while child < end:
            if may_start(node, trie.label[child]):
                successor = step(arena, state, trie.label[child])
                if successor != EMPTY:
                    item = reached[count]
                    item.place = child
                    item.state = successor
                    count += 1
                elif arena.status:
                    reached.size = 0
                    return
                child += 1
            else:
                child = _first_child_from(trie, child, end, next_start(node, trie.label[child]))
    reached.size = count
    charge(arena, count >> 2)


@kernel
def take_named(arena: Arena, state: int, token: int) -> int:
    """The state after a token, where the grammar asks for that very token."""
    return try_step(arena, state, kinds.FIRST_TOKEN + token)


@kernel
def read_bytes(arena: Arena, trie: Trie, state: int, position: int, end: int) -> int:
    """The state after a stretch of `trie.spelling`."""
    while position < end and state != EMPTY:
        state = try_step(arena, state, trie.spelling[position])
        position += 1
    return state


@linked
def read_token(arena: Arena, trie: Trie, state: int, token: int) -> int:
    """Return the state after a token, read as its bytes or, if the grammar names it, as itself."""
    named = take_named(arena, state, token) if arena.named_tokens.size else EMPTY
    if trie.token_start[token] == trie.token_start[token + 1]:
        return named
    state = read_bytes(arena, trie, state, trie.token_start[token], trie.token_start[token + 1])
    return state if named == EMPTY else either(arena, state, named)
