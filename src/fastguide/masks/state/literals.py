"""The tokens that start with WORDS, found without a node for each byte."""

from fastguide.automaton.arena import MISSING, Arena, push, spend
from fastguide.automaton.symbols import first_word_from, list_of, symbol_of
from fastguide.masks.state.ceiling import note_successor, note_within
from fastguide.masks.state.sparse_mask import GuideTables, add_item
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
def add_words(guide: GuideTables, index: int, tail: int) -> None:
    """Add the tokens that can start `head . tail`, going down the trie and the sorted words."""
    arena, stack, head = guide.arena, guide.arena.stack, guide.arena.nodes[index]
    note_within(guide, index, tail)
    base, listed = stack.size, list_of(arena, head)
    _push_range(arena, ROOT, head.low, head.high, head.extra)
    while stack.size > base and spend(arena, 1):
        stack.size -= 4
        place, start, end = stack[stack.size], stack[stack.size + 1], stack[stack.size + 2]
        consumed = stack[stack.size + 3]
        if symbol_of(listed, start, consumed) < 0:  # The shortest has ended.
            add_walk(guide, place, tail)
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
