"""Jump-forward: finding the tokens that a grammar leaves no choice about."""

import codecs
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fastguide.automaton.arena import EMPTY, MISSING, begin, pop, push, spend
from fastguide.automaton.attributes import may_start
from fastguide.automaton.transitions import step, try_step
from fastguide.ir.kinds import FIRST_TOKEN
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
    """The bytes that must come next, up to the first choice."""

    safe_length: I64  # No token that starts earlier can reach beyond the run.
    token: I64  # The named token that must follow the run, or NO_TOKEN.
    text: Table[U8]


@kernel
def _only_symbol(guide: GuideTables, state: int) -> int:
    """Return the one symbol that can come, a byte or a named token, or MISSING at a choice."""
    arena = guide.arena
    only = MISSING
    count = 0
    if arena.nodes[state].nullable:  # To stop is a choice too.
        return MISSING
    for byte in range(256):
        if count < 2 and may_start(arena.nodes[state], byte) and step(arena, state, byte) != EMPTY:
            only = byte
            count = count + 1
    for position in range(arena.named_tokens.size):
        if take_named(arena, state, arena.named_tokens[position]) != EMPTY:
            only = FIRST_TOKEN + arena.named_tokens[position]
            count = count + 1
    return only if count == 1 else MISSING


@kernel
def _has_token_below(guide: GuideTables, place: int, state: int) -> bool:
    """Whether the state can read on from a trie node to the end of a longer token."""
    arena = guide.arena
    trie = guide.cache.trie
    push(arena, place)
    push(arena, state)
    while arena.stack.size and spend(arena, 1):
        state = pop(arena)
        place = pop(arena)
        for child in range(trie.first_child[place], trie.first_child[place + 1]):
            successor = try_step(arena, state, trie.label[child])
            if successor != EMPTY and trie.token[child] != NO_TOKEN:
                return True
            if successor != EMPTY:
                push(arena, child)
                push(arena, successor)
    return False


@kernel
def _safe_length(guide: GuideTables, state: int, text: Table[U8]) -> int:
    """Return where the first token starts that can go beyond a text, which leads to `state`."""
    trie = guide.cache.trie
    for start in range(text.size):
        place = ROOT
        position = start
        while place != MISSING and position < text.size:
            place = child_of(trie, place, text[position])
            position = position + 1
        if place != MISSING and _has_token_below(guide, place, state):
            return start
    return text.size


@entry
def _read_run(guide: GuideTables, state: int, run: _Run) -> int:
    """Fill `run` with the bytes that are forced from a state. Return the status."""
    arena = guide.arena
    text = run.text
    begin(arena)
    text.size = 0
    symbol = _only_symbol(guide, state)
    while 0 <= symbol < FIRST_TOKEN and text.size < text.capacity and not arena.status:
        text[append(text)] = symbol
        state = step(arena, state, symbol)
        symbol = _only_symbol(guide, state)
    run.token = symbol - FIRST_TOKEN if symbol >= FIRST_TOKEN else NO_TOKEN
    run.safe_length = _safe_length(guide, state, text)
    return arena.status


@entry
def _measure_run(guide: GuideTables, state: int, run: _Run) -> int:
    """Set the safe length of a run that is given, and that leads to a state. Return the status."""
    begin(guide.arena)
    run.safe_length = _safe_length(guide, state, run.text)
    return guide.arena.status


def crossing_length(engine: Engine, before: bytes) -> int:
    """The most bytes from the end of `before` that one token can join to the start of a text."""
    if not before:
        return 0
    run = _Run()
    run.store("text", np.frombuffer(before, np.uint8))
    engine.retry_after_eviction(lambda: engine.call_at(_measure_run.run, engine.start, run))
    return len(before) - run.safe_length


def forced_tokens(engine: Engine, state: int, context: bytes, vocabulary: Vocabulary) -> list[int]:
    """Return the forced tokens, split as the tokenizer would split them after `context`.

    They stop before any token that the model might merge with the text after the run.
    """
    run = _Run(text=_MAX_BYTES)
    engine.call_at(_read_run.run, state, run)
    if not run.text.size:
        return [] if run.token == NO_TOKEN else [run.token]
    text = run.arrays["text"][: run.text.size].tobytes()
    tokens = []
    length = 0
    for token in tokenize(vocabulary, context, text):
        length += len(vocabulary.tokens[token] or b"")
        if length > run.safe_length:
            break
        tokens.append(token)
    return tokens


def tokenize(vocabulary: Vocabulary, context: bytes, text: bytes) -> Sequence[int]:
    """Tokens that spell the text, less an unfinished character at its end."""
    if vocabulary.encode is not None:
        for before in (context, *map(str.encode, _FALLBACK_CONTEXTS)):
            if before and (tokens := _encode_after(vocabulary, vocabulary.encode, before, text)):
                return tokens
    return list(_longest_matches(vocabulary, text))


def _encode_after(
    vocabulary: Vocabulary, encode: Callable[[str], Sequence[int]], before: bytes, text: bytes
) -> Sequence[int]:
    """Tokenize `text` as it would be after `before`.

    The result is empty unless the tokenizer splits where the text starts, and keeps its bytes as
    they are.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    tokens = encode(decoder.decode(before + text))
    text = text[: max(len(text) - len(decoder.getstate()[0]), 0)]
    start = len(tokens)
    spelled = b""
    while start and len(spelled) < len(text):
        start -= 1
        piece = vocabulary.tokens[tokens[start]] if 0 <= tokens[start] < len(vocabulary) else None
        if not piece:
            return ()
        spelled = piece + spelled
    return tokens[start:] if spelled == text else ()


def _longest_matches(vocabulary: Vocabulary, text: bytes) -> Iterator[int]:
    """Tokenize greedily with the trie, for when the tokenizer cannot be used."""
    arrays = vocabulary.tables.trie.arrays
    children = arrays["first_child"]
    labels = arrays["label"]
    tokens = arrays["token"]
    while text:
        place = ROOT
        found = None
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
