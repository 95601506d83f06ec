"""Sets of words that grow one by one: the values seen in an array, or an object's next keys.

A TRIE node is one branch, and its `right` is the next branch at the same place. The last is
followed by EPSILON if a word ends there, and otherwise by EMPTY. Below a branch that only one word
takes stands the rest of that word, as WORDS. Adding a word copies only its own path, so the sets
share their nodes, and a step does not depend on how many words there are.
"""

from fastguide.automaton.arena import EMPTY, EPSILON, Arena, Node, pop, push, spend
from fastguide.automaton.nodes import head_and_tail, intern, pair, words
from fastguide.automaton.symbols import list_of, symbol_of
from fastguide.ir import kinds
from fastguide.native import kernel, linked

_END = -1  # What `symbol_of` gives after a word's last symbol.


@kernel
def below(arena: Arena, node: Node, symbol: int) -> int:
    """Return what follows a symbol in a TRIE."""
    while node.kind == kinds.TRIE and node.extra != symbol:
        node = arena.nodes[node.right]
    return node.left if node.kind == kinds.TRIE else EMPTY


@kernel
def _split_word(arena: Arena, word: int) -> tuple[int, int]:
    """Return the first symbol of a single word, or _END, and the rest of it."""
    node = arena.nodes[word]
    if node.kind != kinds.WORDS:
        return _END, EMPTY
    symbol = symbol_of(list_of(arena, node), node.low, node.extra)
    return symbol, words(arena, node.left, node.low, node.high, node.extra + 1)


@kernel
def _as_branches(arena: Arena, index: int) -> int:
    """Turn the rest of a lone word into a branch. Branches are returned as they are."""
    if index <= EPSILON or arena.nodes[index].kind == kinds.TRIE:
        return index
    word, tail = head_and_tail(arena, index)
    symbol, rest = _split_word(arena, word)
    return intern(arena, kinds.TRIE, pair(arena, rest, tail), EMPTY, 0, 0, symbol)


@kernel
def _without(arena: Arena, index: int, symbol: int) -> int:
    """Return the branches but that of a symbol. For _END, all are kept, and a word ends here."""
    base = arena.stack.size
    while arena.nodes[index].kind == kinds.TRIE and arena.nodes[index].extra != symbol:
        push(arena, index)
        index = arena.nodes[index].right
    index = EPSILON if symbol == _END else arena.nodes[index].right
    while arena.stack.size > base:
        node = arena.nodes[pop(arena)]
        index = intern(arena, kinds.TRIE, node.left, index, 0, 0, node.extra)
    return index


@linked
def add_word(arena: Arena, trie: int, word: int, tail: int) -> int:
    """Return `trie | word . tail`, where `word` is one word, and not yet in the trie.

    Unless every tail is EPSILON, no word may be the start of another.
    """
    if word == EMPTY or tail == EMPTY:
        return trie
    base = arena.stack.size
    while trie != EMPTY and word != EPSILON and spend(arena, 1):
        trie = _as_branches(arena, trie)
        symbol, word = _split_word(arena, word)
        rest = below(arena, arena.nodes[trie], symbol)
        push(arena, symbol)
        push(arena, trie if rest == EMPTY else _without(arena, trie, symbol))
        trie = rest
    if trie == EMPTY:
        result = pair(arena, word, tail)
    else:
        result = _without(arena, _as_branches(arena, trie), _END)
    while arena.stack.size > base and not arena.status:
        others = pop(arena)
        result = intern(arena, kinds.TRIE, result, others, 0, 0, pop(arena))
    arena.stack.size = base
    return result
