"""The tokens that start with WORDS or a TRIE, found without a node for each byte."""

from fastguide.automaton.arena import EMPTY, EPSILON, MISSING, Arena, Node, pop, push, spend
from fastguide.automaton.nodes import concat, head_and_tail
from fastguide.automaton.symbols import first_word_from, list_of, symbol_of
from fastguide.ir import kinds
from fastguide.masks.state.sparse_mask import GuideTables, add_item
from fastguide.masks.state.tokens_to_finish import note_successor, note_within
from fastguide.masks.trie.walk import child_of, walk
from fastguide.native import kernel, linked
from fastguide.vocabulary.trie import NO_TOKEN, ROOT, twin_of


@kernel
def _add_tokens_at(guide: GuideTables, place: int) -> None:
    """Add the tokens that end at a trie node. Several can have the same bytes."""
    token = guide.cache.trie.token[place]
    while token != NO_TOKEN:
        add_item(guide, token)
        token = twin_of(guide.cache.trie, token)


@linked
def add_walk(guide: GuideTables, place: int, state: int) -> None:
    """Add the tokens below a trie node whose further bytes a state can read."""
    reached = guide.cache.reached
    walk(guide.arena, guide.cache.trie, reached, place, state)
    for position in range(1, reached.size):
        _add_tokens_at(guide, reached[position].place)
        if guide.cache.trie.token[reached[position].place] != NO_TOKEN:
            note_successor(guide, reached[position].state)


@kernel
def _push_range(arena: Arena, place: int, start: int, end: int, consumed: int) -> None:
    """Push a trie node, with the range of words that start with its `consumed` bytes."""
    push(arena, place)
    push(arena, start)
    push(arena, end)
    push(arena, consumed)


@linked
def _add_words_below(guide: GuideTables, place: int, head: Node, middle: int, tail: int) -> None:
    """Add the tokens below a trie node whose further bytes can start `head . middle . tail`."""
    arena = guide.arena
    stack = guide.arena.stack
    base = stack.size
    listed = list_of(arena, head)
    _push_range(arena, place, head.low, head.high, head.extra)
    while stack.size > base and spend(arena, 1):
        stack.size -= 4
        place = stack[stack.size]
        start = stack[stack.size + 1]
        end = stack[stack.size + 2]
        consumed = stack[stack.size + 3]
        if symbol_of(listed, start, consumed) < 0:  # The shortest has ended.
            add_walk(guide, place, concat(arena, middle, tail))
            start += 1
        while start < end:
            byte = symbol_of(listed, start, consumed)
            stop = first_word_from(listed, start + 1, end, consumed, byte + 1)
            child = child_of(guide.cache.trie, place, byte)
            if child != MISSING:
                _add_tokens_at(guide, child)
                _push_range(arena, child, start, stop, consumed + 1)
            start = stop
    stack.size = base


@kernel
def add_words(guide: GuideTables, head: int, tail: int) -> None:
    """Add the tokens that can start `head . tail`, going down the trie and the sorted words."""
    note_within(guide, head, tail)
    _add_words_below(guide, ROOT, guide.arena.nodes[head], EPSILON, tail)


@linked
def add_branches(guide: GuideTables, head: int, tail: int) -> None:
    """The same for a TRIE. It notes no successor, which would need the state after each token."""
    arena = guide.arena
    base = guide.arena.stack.size
    push(arena, ROOT)
    push(arena, head)
    while arena.stack.size > base and spend(arena, 1):
        index = pop(arena)
        place = pop(arena)
        while arena.nodes[index].kind == kinds.TRIE:
            branch = arena.nodes[index]
            child = child_of(guide.cache.trie, place, branch.extra)
            index = branch.right
            if child != MISSING:
                _add_tokens_at(guide, child)
                push(arena, child)
                push(arena, branch.left)
        word, middle = head_and_tail(arena, index)
        if arena.nodes[word].kind == kinds.WORDS:
            _add_words_below(guide, place, arena.nodes[word], middle, tail)
        elif index != EMPTY:
            add_walk(guide, place, concat(arena, index, tail))
    arena.stack.size = base
