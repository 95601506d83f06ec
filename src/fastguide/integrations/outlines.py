"""For programs that use outlines: serve its `Index`, or run its `Generator` with a guide."""

from collections.abc import Iterable
from typing import Any

from fastguide import Grammar, Guide
from fastguide.decoding.token_index import IndexGuide

__all__ = ["generator", "index_guide"]

_IndexGuide = IndexGuide  # Stored pickles name it so.


def index_guide(
    index: Any, tokenizer: Any, *, eos_token_ids: int | Iterable[int] | None = None
) -> Guide:
    """A guide that allows the tokens of an `outlines_core.Index` for this tokenizer.

    An index has no grammar, so `guide.grammar` is that of any text.
    """
    if not hasattr(index, "get_allowed_tokens"):
        raise TypeError(f"expected an outlines_core.Index, got {type(index).__name__}")
    return IndexGuide(index, tokenizer, eos_token_ids)


def generator(model: Any, grammar: Grammar | Guide) -> Any:
    """An `outlines.Generator` for a model from `outlines.from_transformers`."""
    import outlines

    if not hasattr(model, "hf_tokenizer"):
        raise TypeError(
            f"expected a model from outlines.from_transformers, got {type(model).__name__}"
        )
    if not isinstance(guide := grammar, Guide):
        stop_ids = model.model.generation_config.eos_token_id
        guide = Guide(guide, model.hf_tokenizer, eos_token_ids=stop_ids)
    return outlines.Generator(model, processor=guide.processor())
