"""Sampling among the allowed tokens alone."""

from typing import TYPE_CHECKING, TypeVar, cast

from fastguide.decoding.batch import Batch
from fastguide.decoding.bitmask import allocate_bitmask

if TYPE_CHECKING:
    import torch

    from fastguide.device.apply import Logits

L = TypeVar("L", bound="Logits")


def sample_tokens(
    logits: L,
    batch: Batch,
    *,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    generator: "torch.Generator | None" = None,
) -> L:
    """An id for each row, drawn as from the masked logits. Neither they nor the batch change.

    The filters apply after the temperature and in this order, as in transformers.

    Args:
        logits: `[rows, width]` floats: a tensor on any device, or a numpy array. If all of a row's
            allowed tokens are -inf, they are equally likely.
        batch: It says which tokens each row allows.
        temperature: 0 is greedy.
        top_k: Keep so many of the likeliest tokens. 0 keeps all.
        top_p: Keep the likeliest tokens that together have this probability.
        min_p: Keep the tokens that have at least this share of the likeliest one's probability.
        generator: The source of randomness, on the logits' device.

    Raises:
        ValueError: An option is out of its range, or the logits do not have the batch's rows.

    Examples:
        >>> batch = Batch([regex_guide("7", tokenizer)])
        >>> tokenizer.decode(sample_tokens(torch.zeros(1, len(tokenizer)), batch, top_p=0.9))
        '7'
    """
    import torch

    from fastguide.device.sampling import Sampling, draw

    if not isinstance(batch, Batch):
        raise TypeError(f"expected the logits and then a Batch, got {type(batch).__name__}")
    sampling = Sampling(temperature, top_k, top_p, min_p)
    is_tensor = isinstance(logits, torch.Tensor)
    source = cast(torch.Tensor, logits).detach() if is_tensor else logits
    scores = torch.as_tensor(batch.mask(source, out="new", override_bans=True))
    scores = scores[None] if scores.ndim == 1 else scores
    bitmask = None
    if scores.is_cpu and not batch.is_precomputed:
        bitmask = allocate_bitmask(len(batch), max(scores.shape[1], batch.vocab_size))
        batch.fill_bitmask(bitmask)
    uniforms = scores.new_zeros(len(scores), dtype=torch.float32)
    if temperature:
        uniforms.uniform_(generator=generator)
    tokens = draw(scores, uniforms, sampling, bitmask)
    return cast(L, tokens if is_tensor else tokens.numpy())
