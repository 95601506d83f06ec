"""Token healing: where the model starts to write, so that the prompt does not end inside a token.

After `{"city": `, a model expects no quote, since it has only seen that in one token with the
space. So the prompt gives its last tokens back, and the grammar makes the model write their bytes
again, in tokens of its own choice.
"""

from typing import NamedTuple

from fastguide.decoding.compiled import Compiler, Continuation, as_bytes
from fastguide.decoding.guide import Guide
from fastguide.generation.prompts import Encoded
from fastguide.grammar.language import Language
from fastguide.masks.forced_tokens import crossing_length
from fastguide.vocabulary import Vocabulary

_MOST_TOKENS = 8  # That a prompt gives back.
_MOST_COMPILERS = 64


class Start(NamedTuple):
    """How one output begins."""

    ids: list[int]  # The prompt, less the tokens that it has given back.
    healed: bytes  # What the model has to write first: the end of the prompt's text.
    healed_tokens: int  # How many tokens that may take, beyond a budget.
    prefix: bytes  # The start of the output, if the prompt ends with one.
    may_have_space: bool  # Whether a first space is no part of the output.
    compiler: Compiler  # For `healed`, and then the rest of the output.


class Healer:
    """Finds the starts for one guide. Prompts that end alike share a compiler."""

    def __init__(self, guide: Guide, is_encoder_decoder: bool) -> None:
        self._guide = guide
        self._is_encoder_decoder = is_encoder_decoder
        self._compilers: dict[tuple[bytes, bool, bytes], Compiler] = {}

    def start(self, prompt: Encoded) -> Start:
        """Raises a `ValueError` if no output starts with the prompt's prefix."""
        guide = self._guide
        prefix = as_bytes(prompt.prefix)
        if prefix and self._is_encoder_decoder:
            raise ValueError("an encoder-decoder model cannot go on from an assistant's message")
        has_grammar = guide.compiler.default.language is not None
        if prefix and not has_grammar:
            raise TypeError("a guide from an outlines Index cannot start after a prefix")
        if self._is_encoder_decoder or not has_grammar or not (prefix or prompt.is_plain_text):
            return Start(prompt.ids, b"", 0, b"", guide.verbatim is not guide, guide.compiler)
        pieces = _last_pieces(prompt.ids, guide.vocabulary)
        adds_space = not prefix and self._needs_space_after(b"".join(pieces))
        trimmed = as_bytes(prompt.trimmed)
        engine = self._compiler(prefix, adds_space, trimmed).default.engine
        count = _covering(pieces, crossing_length(engine, b"".join(pieces)))
        healed = b"".join(pieces[len(pieces) - count :]) + trimmed
        return Start(
            ids=prompt.ids[: len(prompt.ids) - count],
            healed=healed,
            healed_tokens=count + len(trimmed),
            prefix=prefix,
            may_have_space=adds_space,
            compiler=self._compiler(prefix, adds_space, healed),
        )

    def _needs_space_after(self, text: bytes) -> bool:
        """Whether a space may have to part a prompt from the output, which cannot hold one."""
        if not text or text[-1:].isspace() or self._guide.prefix:
            return False
        return not self._guide.verbatim.compiler.default.engine.can_start_with(b" ")

    def _compiler(self, prefix: bytes, adds_space: bool, healed: bytes) -> Compiler:
        guide = self._guide.verbatim
        if not (prefix or adds_space or healed):
            return guide.compiler
        if (key := (prefix, adds_space, healed)) not in self._compilers:
            if len(self._compilers) == _MOST_COMPILERS:
                self._compilers.clear()
            language: Language | None = guide.compiler.default.language
            assert language is not None
            if adds_space:
                language = language.after_optional_space()
            source = Continuation(language, prefix, healed)
            self._compilers[key] = Compiler(source, guide.vocabulary, guide.eos_token_ids)
        return self._compilers[key]


def _last_pieces(ids: list[int], vocabulary: Vocabulary) -> list[bytes]:
    """The texts of the tokens that a prompt can give back. It keeps its first, and special ones."""
    pieces: list[bytes] = []
    for token in reversed(ids[1:][-_MOST_TOKENS:]):
        piece = vocabulary.tokens[token] if token < len(vocabulary) else None
        if not piece:
            break
        pieces.insert(0, piece)
    return pieces


def _covering(pieces: list[bytes], length: int) -> int:
    """How many of the last pieces hold so many bytes, and the start of the word that those are in.

    The start of a word that is cut short is often split in another way than the whole word's.
    """
    first = len(pieces)
    while length > 0:
        first -= 1
        length -= len(pieces[first])
    while 0 < first < len(pieces) and _is_within_a_word(pieces[first - 1], pieces[first]):
        first -= 1
    return len(pieces) - first


def _is_within_a_word(before: bytes, after: bytes) -> bool:
    return all(edge.isalpha() or not edge.isascii() for edge in (before[-1:], after[:1]))
