"""Running the automaton over tokens: one at a time, or all at once down the trie."""

from fastguide.automaton.arena import EMPTY, EPSILON, Arena
from fastguide.automaton.facts import may_start
from fastguide.automaton.joins import either
from fastguide.automaton.transitions import step
from fastguide.ir import kinds
from fastguide.native import I32, Record, Table, kernel, linked, record
from fastguide.vocabulary.trie import Trie


@record
class Reached(Record):
    """A trie node whose bytes the automaton can read."""

    place: I32
    state: I32
    length: I32  # The code points begun on the way, if the walk began at a TEXT.


@linked
def walk(arena: Arena, trie: Trie, reached: Table[Reached], place: int, state: int) -> None:
    """List `place` and every node below it that `state` can read.

    The list is also the queue of this breadth-first walk. It has room for the whole trie.
    """
    start = reached[0]
    start.place, start.state, start.length = place, state, 0
    count, done = 1, 0
    while done < count:
        parent = reached[done]
        done += 1
        state = parent.state
        child, end = trie.first_child[parent.place], trie.first_child[parent.place + 1]
        if child == end or state == EPSILON:
            continue
        node = arena.nodes[state]
        length = parent.length + (node.kind == kinds.TEXT)
        while child < end:
            if may_start(node, trie.label[child]):
                successor = step(arena, state, trie.label[child])
                if successor != EMPTY:
                    item = reached[count]
                    item.place, item.state, item.length = child, successor, length
                    count += 1
                elif arena.status:
                    reached.size = 0
                    return
            child += 1
    reached.size = count


@kernel
def take_named(arena: Arena, state: int, token: int) -> int:
    """The state after a token, where the grammar asks for that very token."""
    symbol = kinds.FIRST_TOKEN + token
    return step(arena, state, symbol) if may_start(arena.nodes[state], symbol) else EMPTY


@linked
def read_token(arena: Arena, trie: Trie, state: int, token: int) -> int:
    named = take_named(arena, state, token) if arena.named_tokens.size else EMPTY
    position, end = trie.token_start[token], trie.token_start[token + 1]
    if position == end:
        return named
    while position < end and state != EMPTY:
        state = step(arena, state, trie.spelling[position])
        position += 1
    return state if named == EMPTY else either(arena, state, named)
