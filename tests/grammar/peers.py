"""Other engines, as oracles for the dialects that they define. Both read one byte at a time."""

import functools

import llguidance
import numpy as np
import xgrammar

from fastguide import Guide, Vocabulary
from tests import support

SPECIAL_TOKENS = ["<|call|>", "<|end|>", "<think>", "</think>", "<|stop|>"]
STOP = len(support.SINGLE_BYTES) + len(SPECIAL_TOKENS) - 1


@functools.cache
def vocabulary():
    tokens = [*support.SINGLE_BYTES, *[None] * len(SPECIAL_TOKENS)]
    names = {name: number for number, name in enumerate(SPECIAL_TOKENS, 256)}
    return Vocabulary(tokens, STOP, special_tokens=names)


def token_ids(*pieces):
    """A piece is a special token's name, or else text."""
    return [
        token
        for piece in pieces
        for token in (
            [256 + SPECIAL_TOKENS.index(piece)] if piece in SPECIAL_TOKENS else piece.encode()
        )
    ]


def shown(tokens):
    return b"".join(bytes([t]) if t < 256 else SPECIAL_TOKENS[t - 256].encode() for t in tokens)


class Ours:
    def __init__(self, grammar):
        self._guide = Guide(grammar, vocabulary())
        self.reset()

    def reset(self):
        self._matcher = self._guide.matcher()

    def allowed(self):
        return self._matcher.allowed_tokens()

    def advance(self, token):
        return self._matcher.advance(token)


class _ByteTokenizer:
    eos_token_id, bos_token_id = STOP, None
    tokens = (*support.SINGLE_BYTES, *(name.encode() for name in SPECIAL_TOKENS))
    special_token_ids = tuple(range(256, STOP + 1))

    def __call__(self, data):
        return list(data)


@functools.cache
def _llguidance_tokenizer():
    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(_ByteTokenizer()))


class Llguidance:
    def __init__(self, text):
        self._first = llguidance.LLMatcher(_llguidance_tokenizer(), text, log_level=0)
        if self._first.is_error():
            raise ValueError(self._first.get_error())
        self.reset()

    def reset(self):
        self._matcher = self._first.deep_copy()

    def allowed(self):
        return _members(np.frombuffer(self._matcher.compute_bitmask(), np.uint8))

    def advance(self, token):
        return token in self.allowed() and (token == STOP or self._matcher.consume_token(token))


@functools.cache
def _xgrammar_compiler():
    """It refuses tokens without text, so the special ones get bytes that are not UTF-8."""
    tokens = [*support.SINGLE_BYTES, *[b"\xff%d" % n for n in range(len(SPECIAL_TOKENS))]]
    info = xgrammar.TokenizerInfo(tokens, stop_token_ids=[STOP])
    return xgrammar.GrammarCompiler(info, max_threads=1)


class XGrammar:
    def __init__(self, text):
        self._matcher = xgrammar.GrammarMatcher(_xgrammar_compiler().compile_grammar(text))
        self._bitmask = xgrammar.allocate_token_bitmask(1, STOP + 1)

    def reset(self):
        self._matcher.reset()

    def allowed(self):
        self._matcher.fill_next_token_bitmask(self._bitmask)
        return _members(self._bitmask.numpy().view(np.uint8))

    def advance(self, token):
        return self._matcher.accept_token(token)


def _members(bitmask):
    return np.flatnonzero(np.unpackbits(bitmask, bitorder="little")[: STOP + 1]).tolist()


def accepts(engine, tokens):
    engine.reset()
    return all(map(engine.advance, [*tokens, STOP]))


def walk(engine, rng, pieces, longest=60):
    """Tokens that an engine's masks allow up to a stop, or None. It favours whole `pieces`."""
    engine.reset()
    tokens, planned = [], []
    while len(tokens) < longest and (allowed := engine.allowed()):
        if STOP in allowed and (len(allowed) == 1 or rng.random() < 0.12):
            return tokens
        if not planned or planned[0] not in allowed:
            fitting = [piece for piece in pieces if piece[0] in allowed]
            others = [token for token in allowed if token < 128] or [min(allowed)]
            is_planned = fitting and rng.random() < 0.9
            planned = list(rng.choice(fitting)) if is_planned else [rng.choice(others)]
        tokens.append(planned.pop(0))
        if not engine.advance(tokens[-1]):
            break
    return None


def sampled_texts(engines, rng, pieces, count):
    """Walks under each engine's masks, and each of those with one token dropped or piece added."""
    pieces = [token_ids(piece) for piece in pieces]
    texts = set()
    for engine in engines * count:
        if (tokens := walk(engine, rng, pieces)) is not None:
            place = rng.randint(0, len(tokens))
            head, tail = tokens[:place], tokens[place:]
            changed = [head + tail[1:], head + rng.choice(pieces) + tail, head]
            texts.update(map(tuple, [tokens, *changed]))
    return sorted(texts)


def assert_same_verdicts(ours, theirs, rng, pieces, count=12):
    texts = sampled_texts([ours, theirs], rng, pieces, count)
    verdicts = {shown(text): accepts(theirs, text) for text in texts}
    assert {shown(text): accepts(ours, text) for text in texts} == verdicts
    assert set(verdicts.values()) == {True, False}
