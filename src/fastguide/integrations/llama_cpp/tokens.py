"""The vocabulary of a GGUF model, as llama.cpp reads it."""

import ctypes
import weakref
from typing import Any

from fastguide import Vocabulary

# `Llama.detokenize` gives no text at all for a longer token, so the output would lose a piece.
_LONGEST_TEXT = 32
_LONGEST_NAME = 1024

_vocabularies: "weakref.WeakKeyDictionary[Any, Vocabulary]" = weakref.WeakKeyDictionary()


def vocabulary_of(llm: Any) -> Vocabulary:
    """The tokens and all the stop ids of a `Llama`, to use in place of a tokenizer."""
    import llama_cpp

    if not isinstance(llm, llama_cpp.Llama):
        raise TypeError(f"expected a Llama, got {type(llm).__name__}")
    if llm in _vocabularies:
        return _vocabularies[llm]
    if not llm.model:
        raise ValueError("the Llama has been closed")
    vocab = llama_cpp.llama_model_get_vocab(llm.model)
    buffer = ctypes.create_string_buffer(_LONGEST_NAME)

    def piece(token: int, size: int, is_special: bool) -> bytes:
        length = llama_cpp.llama_token_to_piece(vocab, token, buffer, size, 0, is_special)
        return ctypes.string_at(buffer, max(length, 0))  # It is negative if they do not fit.

    ids = range(llm.n_vocab())
    special_tokens = {
        piece(token, _LONGEST_NAME, True).decode(errors="replace"): token
        for token in ids
        if llama_cpp.llama_vocab_is_control(vocab, token)
    }
    vocabulary = Vocabulary(
        [piece(token, _LONGEST_TEXT, False) or None for token in ids],
        [token for token in ids if llama_cpp.llama_vocab_is_eog(vocab, token)],
        special_tokens=special_tokens,
    )
    return _vocabularies.setdefault(llm, vocabulary)
