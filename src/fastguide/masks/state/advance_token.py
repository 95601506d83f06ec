"""Taking the token that a sequence chose, without a state for each of its bytes.

Most tokens lie within a key or a plain string. There, all bytes but the last only narrow a range of
words, or change nothing. The last is read in the usual way, so the result is the usual state.
"""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import (
    ANY_TEXT,
    COUNTED,
    EMPTY,
    EPSILON,
    MISSING,
    Arena,
    Node,
    memo_get,
    memo_put,
    push,
    spend,
)
from fastguide.automaton.attributes import may_start
from fastguide.automaton.derivatives import derive
from fastguide.automaton.encodings import is_plain_byte
from fastguide.automaton.nodes import complement, head_and_tail, pair, split_off, text, words
from fastguide.automaton.set_operations import join_union
from fastguide.automaton.symbols import first_word_from, list_of, symbol_of
from fastguide.automaton.transitions import try_step
from fastguide.ir import kinds
from fastguide.masks.trie.walk import read_bytes, read_token
from fastguide.native import kernel
from fastguide.vocabulary.trie import Trie

_FEW_BYTES = 2
_ATTEMPTS = 2  # A first byte often only chooses among alternatives, or opens a string.


@kernel
def _is_plain(trie: Trie, position: int, end: int) -> bool:
    is_plain = True
    for each in range(position, end):
        is_plain &= is_plain_byte(trie.spelling[each])
    return is_plain


@kernel
def _is_string(head: Node) -> bool:
    return head.kind == kinds.TEXT and head.low == kinds.QUOTED


@kernel
def _narrow(arena: Arena, trie: Trie, node: Node, position: int, last: int) -> int:
    """Return some WORDS after a stretch of the spelling, or MISSING if one of them ends sooner."""
    listed = list_of(arena, node)
    start = node.low
    end = node.high
    consumed = node.extra
    while position < last and start < end:
        if symbol_of(listed, start, consumed) < 0:
            return MISSING
        start = first_word_from(listed, start, end, consumed, trie.spelling[position])
        end = first_word_from(listed, start, end, consumed, trie.spelling[position] + 1)
        position = position + 1
        consumed = consumed + 1
    return words(arena, node.left, start, end, consumed)


@kernel
def _skip_in_head(arena: Arena, trie: Trie, index: int, position: int, last: int) -> int:
    """Return a head after a stretch of the spelling, or MISSING if that needs whole steps."""
    head = arena.nodes[index]
    inner = arena.nodes[head.left]
    if head.kind == kinds.WORDS:
        return _narrow(arena, trie, head, position, last)
    is_capture = head.kind == kinds.CAPTURE
    if not _is_string(inner if is_capture else head) or not _is_plain(trie, position, last):
        return MISSING
    if is_capture:  # It records every byte, but the state around it need not.
        for each in range(position, last):
            index = derive(arena, index, trie.spelling[each])
        return index
    if inner.kind != kinds.NOT or arena.nodes[inner.left].kind != kinds.WORDS:
        return index if head.left == ANY_TEXT else MISSING
    names = _narrow(arena, trie, arena.nodes[inner.left], position, last)
    return MISSING if names == MISSING else text(arena, complement(arena, names), kinds.QUOTED)


@kernel
def _skip(arena: Arena, trie: Trie, state: int, position: int, last: int) -> int:
    """The same for a state. Counts in a union could merge in another order than byte by byte."""
    base = arena.stack.size
    is_union = arena.nodes[state].kind == kinds.UNION
    while state != MISSING and spend(arena, 1):
        member, state = split_off(arena, state, kinds.UNION)
        if may_start(arena.nodes[member], trie.spelling[position]):
            head, tail = head_and_tail(arena, member)
            may_merge = is_union and arena.nodes[member].traits & COUNTED != 0
            head = MISSING if may_merge else _skip_in_head(arena, trie, head, position, last)
            if head == MISSING or head == EPSILON:
                arena.stack.size = base
                return MISSING
            push(arena, pair(arena, head, tail))
    return join_union(arena, base)


@kernel
def _read_skipping(arena: Arena, trie: Trie, state: int, position: int, end: int) -> int:
    for _ in range(_ATTEMPTS):
        if end - position > _FEW_BYTES and state != EMPTY:
            skipped = _skip(arena, trie, state, position, end - 1)
            if skipped != MISSING:
                state = skipped
                position = end - 1
            state = try_step(arena, state, trie.spelling[position])
            position = position + 1
    return read_bytes(arena, trie, state, position, end)


@kernel
def take_token(arena: Arena, trie: Trie, state: int, token: int) -> int:
    """Return the same state as `read_token`."""
    start = trie.token_start[token]
    end = trie.token_start[token + 1]
    head = arena.nodes[head_and_tail(arena, state)[0]]
    if _is_string(head) and head.left == ANY_TEXT and start < end and _is_plain(trie, start, end):
        return state
    # Within other texts, tokens seldom repeat, and a memo for each would only fill the table.
    is_in_text = head.kind == kinds.TEXT or head.kind == kinds.CAPTURE
    if end - start <= _FEW_BYTES or is_in_text or arena.named_tokens.size:
        return read_token(arena, trie, state, token)
    successor = memo_get(arena, state, memo_keys.TOKEN + token)
    if successor == MISSING:
        successor = _read_skipping(arena, trie, state, start, end)
        memo_put(arena, state, memo_keys.TOKEN + token, successor)
    return EMPTY if arena.status else successor
