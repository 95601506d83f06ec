"""The tokens that a grammar leaves no choice about."""

import codecs
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastguide.automaton.arena import EMPTY, MISSING, begin, push, spend
from fastguide.automaton.attributes import may_start
from fastguide.automaton.transitions import step, try_step
from fastguide.masks.engine import Engine
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.masks.trie.walk import child_of, take_named
from fastguide.native import I64, U8, Record, Table, append, entry, kernel, record
from fastguide.vocabulary import Vocabulary
from fastguide.vocabulary.trie import NO_TOKEN, ROOT

CONTEXT_TOKENS = 4
_MAX_BYTES = 1024  # The rest of a longer run is forced at the next call.
_FALLBACK_CONTEXTS = ("\n", "\x02")  # They keep SentencePiece from putting a space in front.


@record
class _Run(Record):
    safe_length: I64  # No token that starts earlier can reach beyond the run.
    token: I64  # The named token that must follow the run, or NO_TOKEN.
    text: Table[U8]


@kernel
def _only_symbol(masks: GuideTables, state: int) -> int:
    """The one byte that can come, or 256 more than the one named token, or MISSING."""
    arena, only, count = masks.arena, MISSING, 0
    for byte in range(0 if arena.nodes[state].nullable else 256):
        if count < 2 and may_start(arena.nodes[state], byte) and step(arena, state, byte) != EMPTY:
            only, count = byte, count + 1
    for position in range(0 if arena.nodes[state].nullable else arena.named_tokens.size):
        if take_named(arena, state, arena.named_tokens[position]) != EMPTY:
            only, count = 256 + arena.named_tokens[position], count + 1
    return only if count == 1 else MISSING


@kernel
def _has_token_below(masks: GuideTables, place: int, state: int) -> bool:
    """Whether the state can read on from a trie node to the end of a longer token."""
    arena, trie = masks.arena, masks.cache.trie
    push(arena, place)
    push(arena, state)
    while arena.stack.size and spend(arena, 1):
        arena.stack.size -= 2
        place, state = arena.stack[arena.stack.size], arena.stack[arena.stack.size + 1]
        for child in range(trie.first_child[place], trie.first_child[place + 1]):
            byte = trie.label[child]
            successor = try_step(arena, state, byte)
            if successor != EMPTY and trie.token[child] != NO_TOKEN:
                return True
            if successor != EMPTY:
                push(arena, child)
                push(arena, successor)
    return False


@entry
def _read_run(masks: GuideTables, state: int, run: _Run) -> int:
    arena, trie, text = masks.arena, masks.cache.trie, run.text
    begin(arena)
    text.size, symbol = 0, _only_symbol(masks, state)
    while 0 <= symbol < 256 and text.size < text.capacity and not arena.status:
        text[append(text)] = symbol
        state = step(arena, state, symbol)
        symbol = _only_symbol(masks, state)
    run.token = symbol - 256 if symbol >= 256 else NO_TOKEN
    run.safe_length = text.size
    for start in range(text.size):
        place, position = ROOT, start
        while place != MISSING and position < text.size:
            place, position = child_of(trie, place, text[position]), position + 1
        if place != MISSING and _has_token_below(masks, place, state):
            run.safe_length = start
            break
    return arena.status


def forced_tokens(engine: Engine, state: int, context: bytes, vocabulary: Vocabulary) -> list[int]:
    """`context` is the text just before, which decides where a tokenizer would split."""
    run = _Run(text=_MAX_BYTES)
    engine.call_at(_read_run.run, state, run)
    if not run.text.size:
        return [] if run.token == NO_TOKEN else [run.token]
    text = run.arrays["text"][: run.text.size].tobytes()
    tokens, length = [], 0
    for token in _tokenize(vocabulary, context, text):
        length += len(vocabulary.tokens[token] or b"")
        if length > run.safe_length:
            break
        tokens.append(token)
    return tokens


def _tokenize(vocabulary: Vocabulary, context: bytes, text: bytes) -> Sequence[int]:
    """Tokens that spell the text, less an unfinished character at its end."""
    if vocabulary.encode is not None:
        for before in (context, *map(str.encode, _FALLBACK_CONTEXTS)):
            if before and (tokens := _encode_after(vocabulary, vocabulary.encode, before, text)):
                return tokens
    return list(_longest_matches(vocabulary, text))


def _encode_after(
    vocabulary: Vocabulary, encode: Callable[[str], Sequence[int]], before: bytes, text: bytes
) -> Sequence[int]:
    """Empty unless the tokenizer splits where the text starts, and keeps its bytes as they are."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    tokens = encode(decoder.decode(before + text))
    text = text[: max(len(text) - len(decoder.getstate()[0]), 0)]
    start, spelled = len(tokens), b""
    while start and len(spelled) < len(text):
        start -= 1
        piece = vocabulary.tokens[tokens[start]] if 0 <= tokens[start] < len(vocabulary) else None
        if not piece:
            return ()
        spelled = piece + spelled
    return tokens[start:] if spelled == text else ()


def _longest_matches(vocabulary: Vocabulary, text: bytes) -> Iterator[int]:
    children, labels, tokens = map(
        vocabulary.tables.trie.arrays.__getitem__, ("first_child", "label", "token")
    )
    while text:
        place, found = ROOT, None
        for length, byte in enumerate(text, 1):
            start, end = children[place : place + 2]
            place = start + np.searchsorted(labels[start:end], byte)
            if place == end or labels[place] != byte:
                break
            found = found if tokens[place] == NO_TOKEN else (int(tokens[place]), length)
        if found is None:
            return
        yield found[0]
        text = text[found[1] :]
