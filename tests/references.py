"""Slow oracles for masks. They share no code with the engine, and test one token at a time."""

import codecs
import functools
import sys

import interegular
import regex
from interegular.fsm import anything_else


def reference_mask(vocabulary, prefix, can_continue, is_complete):
    allowed = [
        i for i, token in enumerate(vocabulary.tokens) if token and can_continue(prefix + token)
    ]
    return sorted(allowed + (list(vocabulary.eos_token_ids) if is_complete(prefix) else []))


def _split_last_character(data):
    """The whole characters and the unfinished one, or None if this is not the start of UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        return decoder.decode(data), decoder.getstate()[0]
    except UnicodeDecodeError:
        return None


@functools.cache
def _characters_by_start():
    """For each unfinished character, its first and its last completion."""
    ends = {}
    for point in (*range(0x80, 0xD800, 0x20), *range(0xE000, sys.maxunicode, 0x20)):
        data = chr(point).encode()
        for length in range(1, len(data)):
            ends.setdefault(data[:length], [chr(point), ""])[1] = chr(point + 0x1F)
    return ends


class CharacterReference:
    """For a pattern whose classes beyond ASCII are single characters and their negations."""

    def __init__(self, pattern):
        self.named = [character for character in pattern if not character.isascii()]

    def mask(self, vocabulary, prefix):
        return reference_mask(vocabulary, prefix, self._can_continue, self._is_complete)

    def _can_continue(self, data):
        if (split := _split_last_character(data)) is None:
            return False
        text, unfinished = split
        endings = [""]
        if unfinished:
            endings = [c for c in self.named if c.encode().startswith(unfinished)]
            endings += _characters_by_start().get(unfinished, [])
        return any(self.is_prefix(text + ending) for ending in endings)

    def _is_complete(self, data):
        text, unfinished = _split_last_character(data)
        return not unfinished and self.is_match(text)


class PartialMatching(CharacterReference):
    def __init__(self, pattern):
        super().__init__(pattern)
        self.compiled = regex.compile(pattern)

    def is_prefix(self, text):
        return self.compiled.fullmatch(text, partial=True) is not None

    def is_match(self, text):
        return self.compiled.fullmatch(text) is not None


class Interegular(CharacterReference):
    def __init__(self, pattern):
        super().__init__(pattern)
        self.fsm = interegular.parse_pattern(pattern).to_fsm()
        self.is_live = functools.cache(self.fsm.islive)

    def _state(self, text):
        state = self.fsm.initial
        for character in text:
            symbol = self.fsm.alphabet[
                character if character in self.fsm.alphabet else anything_else
            ]
            state = self.fsm.map.get(state, {}).get(symbol)
        return state

    def is_prefix(self, text):
        state = self._state(text)
        return state is not None and self.is_live(state)

    def is_match(self, text):
        return self._state(text) in self.fsm.finals


class BytePattern:
    """For a language that is written out as a regex over bytes, with no dead ends."""

    def __init__(self, pattern):
        self.compiled = regex.compile(pattern)

    def mask(self, vocabulary, prefix):
        can_continue = functools.partial(self.compiled.fullmatch, partial=True)
        return reference_mask(vocabulary, prefix, can_continue, self.compiled.fullmatch)


class Enumerated:
    """For a finite language. It knows which of its texts the vocabulary can finish spelling."""

    def __init__(self, texts, vocabulary):
        tokens = {token for token in vocabulary.tokens if token}
        self.texts = {text.encode() for text in texts}
        self.finishable = set()
        for text in self.texts:
            cuts = [len(text)]
            for start in reversed(range(len(text))):
                if any(text[start:end] in tokens for end in cuts):
                    cuts.append(start)
            self.finishable.update(text[:cut] for cut in cuts)

    def mask(self, vocabulary, prefix):
        return reference_mask(
            vocabulary, prefix, self.finishable.__contains__, self.texts.__contains__
        )


def assert_masks_agree(guide, reference, rng, steps=8):
    """Compare every mask along one random path."""
    vocabulary, matcher, prefix = guide.vocabulary, guide.matcher(), b""
    for _ in range(steps):
        allowed = matcher.allowed_tokens()
        assert allowed == reference.mask(vocabulary, prefix), f"after {prefix!r}"
        texts = [token for token in allowed if vocabulary.tokens[token]]
        if not texts:
            break
        # Rare first bytes, such as a quote or a backslash, get a fair share.
        first = rng.choice(sorted({min(vocabulary.tokens[token][0], 0xE9) for token in texts}))
        first = rng.choice([first, first, *b'"\\'])
        token = rng.choice([t for t in texts if vocabulary.tokens[t][0] == first] or texts)
        assert matcher.advance(token)
        prefix += vocabulary.tokens[token]
