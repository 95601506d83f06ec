"""A tokenizer in the forms that other engines take."""

from typing import Any

import fastguide


def text_tokens(tokenizer: Any) -> dict[int, bytes]:
    tokens = fastguide.Vocabulary.from_tokenizer(tokenizer).tokens
    return {token_id: token for token_id, token in enumerate(tokens) if token}


def outlines_vocabulary(tokenizer: Any) -> Any:
    import outlines_core

    ids: dict[bytes, list[int]] = {}
    for token_id, token in text_tokens(tokenizer).items():
        ids.setdefault(token, []).append(token_id)
    return outlines_core.Vocabulary(tokenizer.eos_token_id, ids)
