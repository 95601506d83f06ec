"""Sampling among the allowed tokens alone."""

from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from fastguide.decoding.batch import Batch

if TYPE_CHECKING:
    import torch

    from fastguide.device.logits import Logits

L = TypeVar("L", bound="Logits")


@overload
def sample_tokens(
    logits: L,
    batch: Batch,
    *,
    temperature: float = ...,
    top_k: int = ...,
    top_p: float = ...,
    min_p: float = ...,
    generator: "torch.Generator | None" = ...,
    return_logprobs: Literal[False] = ...,
) -> L: ...


@overload
def sample_tokens(
    logits: L,
    batch: Batch,
    *,
    temperature: float = ...,
    top_k: int = ...,
    top_p: float = ...,
    min_p: float = ...,
    generator: "torch.Generator | None" = ...,
    return_logprobs: Literal[True],
) -> tuple[L, L, L]: ...


def sample_tokens(
    logits: L,
    batch: Batch,
    *,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    generator: "torch.Generator | None" = None,
    return_logprobs: bool = False,
) -> Any:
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
        return_logprobs: Return `(token_ids, logprobs, allowed_mass)`: with each token, its
            log-probability among the allowed tokens, and their share of all the probability. Both
            are the model's own, before the temperature and the filters.

    Raises:
        ValueError: An option is out of its range, or the logits do not have the batch's rows.

    Examples:
        >>> batch = Batch([regex_guide("7", tokenizer)])
        >>> tokenizer.decode(sample_tokens(torch.zeros(1, len(tokenizer)), batch, top_p=0.9))
        '7'
    """
    import torch

    from fastguide.device.kernels.draw_arguments import Sampling
    from fastguide.device.sampling import Sampler

    if not isinstance(batch, Batch):
        raise TypeError(f"expected the logits and then a Batch, got {type(batch).__name__}")
    sampling = Sampling(temperature, top_k, top_p, min_p)
    sampler = Sampler(logits, sampling, generator=generator, has_probabilities=return_logprobs)
    batch.rows.step(sampler)
    results: list[Any] = [sampler.draw.tokens]
    if sampler.draw.probabilities is not None:
        results += sampler.draw.probabilities.unbind()
    if not isinstance(logits, torch.Tensor):
        results = [each.numpy() for each in results]
    return tuple(results) if return_logprobs else results[0]
