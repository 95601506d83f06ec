"""Each tokenizer's function from text to ids.

None refers to the tokenizer itself, whose vocabulary is cached for only as long as it lives.
"""

import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

Encoder = Callable[[str], Sequence[int]]


def encoder_of(tokenizer: Any) -> Encoder:
    if hasattr(tokenizer, "backend_tokenizer"):
        backend = tokenizer.backend_tokenizer
        return functools.partial(_with_tokenizers, lambda: backend)
    if hasattr(tokenizer, "get_added_tokens_decoder"):
        return functools.partial(_with_tokenizers, weakref.ref(tokenizer))
    if hasattr(tokenizer, "decode_single_token_bytes"):
        # Only tiktoken's private core encodes without a reference to the tokenizer.
        return functools.partial(_shifted, tokenizer._core_bpe, 0)  # noqa: SLF001
    if hasattr(tokenizer, "id_to_byte_piece"):
        # Tekken's tiktoken encoding has no public name.
        return functools.partial(_shifted, tokenizer._model, tokenizer.num_special_tokens)  # noqa: SLF001
    model = getattr(tokenizer, "sp_model", None) or getattr(tokenizer, "_model", None)
    encode: Encoder = (model or copy.copy(tokenizer)).encode
    return encode


def _with_tokenizers(find: Callable[[], Any], text: str) -> Sequence[int]:
    """A bare `tokenizers.Tokenizer` takes seconds to copy, so it serves only while it lives."""
    if (tokenizer := find()) is None:
        return ()
    encoding = tokenizer.encode(text, add_special_tokens=False)
    pairs = zip(encoding.ids, encoding.attention_mask, strict=True)
    return [token for token, is_real in pairs if is_real]


def _shifted(tiktoken: Any, offset: int, text: str) -> Sequence[int]:
    return [token + offset for token in tiktoken.encode_ordinary(text)]
