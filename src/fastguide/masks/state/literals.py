"""Short cuts for states that start with WORDS, which need no node for each byte that is read."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import (
    ANY_TEXT,
    EMPTY,
    MISSING,
    Arena,
    memo_get,
    memo_put,
    push,
    spend,
)
from fastguide.automaton.encodings import BACKSLASH, QUOTE
from fastguide.automaton.nodes import head_and_tail, pair, words
from fastguide.automaton.symbols import first_word_from, list_of, symbol_of
from fastguide.ir import kinds
from fastguide.masks.state.ceiling import note_successor, note_within
from fastguide.masks.state.sparse_mask import GuideTables, add_item
from fastguide.masks.trie.walk import child_of, read_bytes, read_token, walk
from fastguide.native import kernel, linked
from fastguide.vocabulary.trie import NO_TOKEN, ROOT, Trie

_FEW_BYTES = 2


@kernel
def _add_tokens_at(guide: GuideTables, place: int) -> None:
    """Add the tokens that end at a trie node. Several can have the same bytes."""
    token = guide.cache.trie.token[place]
    while token != NO_TOKEN:
        add_item(guide, token)
        token = guide.cache.trie.twin[token]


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


@kernel
def _read_within_words(arena: Arena, trie: Trie, state: int, token: int) -> int:
    """Read a token by narrowing the range of words, without a node for each byte.

    The last byte is read in the usual way, so that the resulting state is the usual one.
    """
    head, tail = head_and_tail(arena, state)
    node = arena.nodes[head]
    listed = list_of(arena, node)
    start, end, consumed = node.low, node.high, node.extra
    position, last = trie.token_start[token], trie.token_start[token + 1] - 1
    while position < last and start < end and symbol_of(listed, start, consumed) >= 0:
        start = first_word_from(listed, start, end, consumed, trie.spelling[position])
        end = first_word_from(listed, start, end, consumed, trie.spelling[position] + 1)
        position, consumed = position + 1, consumed + 1
    state = pair(arena, words(arena, node.left, start, end, consumed), tail)
    return read_bytes(arena, trie, state, position, last + 1)


@kernel
def _is_plain(trie: Trie, token: int) -> bool:
    """Whether a token is ASCII that stands for itself in any text."""
    is_plain = True
    for position in range(trie.token_start[token], trie.token_start[token + 1]):
        byte = trie.spelling[position]
        is_plain &= (byte >= 0x20) & (byte < 0x80) & (byte != QUOTE) & (byte != BACKSLASH)
    return is_plain


@kernel
def take_token(arena: Arena, trie: Trie, state: int, token: int) -> int:
    """Like `read_token`, for the token that a sequence really takes. It stores less."""
    length = trie.token_start[token + 1] - trie.token_start[token]
    head = arena.nodes[head_and_tail(arena, state)[0]]
    is_any_string = head.kind == kinds.TEXT and head.left == ANY_TEXT and head.low == kinds.QUOTED
    if is_any_string and length and _is_plain(trie, token):
        return state
    if length <= _FEW_BYTES or head.kind != kinds.WORDS or arena.named_tokens.size:
        return read_token(arena, trie, state, token)
    successor = memo_get(arena, state, memo_keys.TOKEN + token)
    if successor == MISSING:
        successor = _read_within_words(arena, trie, state, token)
        memo_put(arena, state, memo_keys.TOKEN + token, successor)
    return EMPTY if arena.status else successor
