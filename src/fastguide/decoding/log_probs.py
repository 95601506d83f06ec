"""The log-probabilities of finished outputs under their masks, for training."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.decoding import arguments
from fastguide.decoding.arguments import Ids
from fastguide.decoding.batch import Batch
from fastguide.decoding.compiled import TokenIds
from fastguide.decoding.guide import Guide

# Logits that are masked at a time. A CPU's fit its cache, and a GPU's are worth a few launches.
_SPAN_ON_CPU = 1 << 20
_SPAN = 1 << 25


def masked_log_probs(
    logits: torch.Tensor,
    token_ids: Ids,
    guides: Guide | Iterable[Guide | None],
    *,
    temperature: float = 1.0,
    max_tokens: int | Iterable[int | None] | None = None,
    eos_token_ids: TokenIds = None,
) -> torch.Tensor:
    """Each token's log-probability among those that its guide allowed, as `[rows, length]`.

    Gradients flow to the logits. It copies only a few of them at a time, and keeps no masks.

    Args:
        logits: `[rows, length, width]`, on any device. `logits[i, j]` are the scores from which
            `token_ids[i, j]` was chosen, so they come from the position before that token.
        token_ids: The outputs, as `[rows, length]`, or as lists that may be shorter. A negative id
            is skipped, and so is all that follows a stop token. Those places get 0.
        guides: One for all rows, or one for each, with None for an unguided row.
        temperature: What the logits were divided by.
        max_tokens: The budget under which the outputs were written, or one for each row.
        eos_token_ids: The id or ids that could end them; by default each guide's.

    Raises:
        ValueError: The shapes differ, or a guide does not allow one of its row's tokens.

    Examples:
        >>> token_ids = [[*tokenizer.encode("7"), tokenizer.eos_token_id]]
        >>> logits = torch.zeros(1, 2, len(tokenizer))
        >>> masked_log_probs(logits, token_ids, regex_guide("[78]", tokenizer))[0, 0].exp()
        tensor(0.5000)
    """
    if not (isinstance(logits, torch.Tensor) and logits.ndim == 3 and logits.is_floating_point()):
        raise ValueError("the logits must be a tensor of floats, of [rows, length, width]")
    if not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be above 0, got {temperature}")
    count, length, width = logits.shape
    ids = _padded(token_ids, count, length, width)
    listed = [guides] * count if isinstance(guides, Guide) else list(guides)
    if len(listed) != count:
        raise ValueError(f"expected a guide for each of the {count} rows, got {len(listed)}")
    budgets = arguments.one_for_each(max_tokens, count, "max_tokens")
    stop_ids = arguments.reusable(eos_token_ids)
    batch = Batch(listed, max_tokens=budgets, eos_token_ids=stop_ids, vocab_size=width)
    for number, row in enumerate(batch.rows.list):
        if listed[number] is not None:
            stops = np.flatnonzero(np.isin(ids[number], list(row.compiled.stop_ids)))
            ids[number, stops.min(initial=length) + 1 :] = -1
    _check_allowed(batch, ids)
    found: torch.Tensor = _LogProbs.apply(logits, _Outputs(batch, ids, temperature))  # type: ignore[no-untyped-call]
    return found


@dataclass
class _Outputs:
    batch: Batch
    ids: NDArray[np.int64]  # -1 where there is no token.
    temperature: float

    def spans(self, logits: torch.Tensor) -> Iterator[tuple[tuple[int, slice], torch.Tensor]]:
        """For each run of a row's tokens: where it stands, and a masked copy of its logits."""
        size = _SPAN_ON_CPU if logits.device.type == "cpu" else _SPAN
        most = max(size // logits.shape[-1], 1)
        for row, ids in enumerate(self.ids):
            self.batch.sync(row, ())
            edges = np.flatnonzero(np.diff(ids >= 0, prepend=False, append=False))
            for first, last in edges.reshape(-1, 2).tolist():
                for start in range(first, last, most):
                    span = slice(start, min(start + most, last))
                    scores = logits[row, span].to(_wide_type(logits), copy=True)
                    if self.temperature != 1:
                        scores /= self.temperature
                    self.batch.step(scores, None, ids[None, span][:, :-1], rows=[row])
                    self.batch.advance(ids[None, span], rows=[row])
                    yield (row, span), scores


class _LogProbs(torch.autograd.Function):
    """The backward pass finds the masks again, which is quicker than to write and read them."""

    @staticmethod
    def forward(context: Any, logits: torch.Tensor, outputs: _Outputs) -> torch.Tensor:
        ids = torch.from_numpy(outputs.ids).to(logits.device)[..., None]
        context.outputs = outputs
        context.save_for_backward(logits, ids)
        found = logits.new_zeros(ids.shape, dtype=_wide_type(logits))
        for place, scores in outputs.spans(logits):
            found[place] = scores.log_softmax(-1).gather(1, ids[place])
        return found[..., 0].clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, weights: torch.Tensor) -> tuple[torch.Tensor, None]:
        logits, ids = context.saved_tensors
        weights = weights[..., None] / context.outputs.temperature
        gradient = torch.zeros_like(logits)
        for place, scores in context.outputs.spans(logits):
            own = scores.softmax(-1).mul_(-weights[place])
            gradient[place] = own.scatter_add_(1, ids[place], weights[place])
        return gradient, None


def _wide_type(logits: torch.Tensor) -> torch.dtype:
    return torch.promote_types(logits.dtype, torch.float32)


def _padded(token_ids: Any, count: int, length: int, width: int) -> NDArray[np.int64]:
    is_grid = isinstance(token_ids, torch.Tensor | np.ndarray)
    rows: Sequence[Any] = token_ids.tolist() if is_grid else token_ids
    lists = [arguments.one_list(row, "each row of token_ids") for row in rows]
    longest = max(map(len, lists), default=length)
    if len(lists) != count or longest > length or (is_grid and longest < length):
        raise ValueError(
            f"the logits are for {count} rows of {length} tokens, but token_ids has {len(lists)} "
            f"of {longest}; give only the logits from which the outputs' tokens were chosen"
        )
    ids = np.full((count, length), -1, np.int64)
    for line, own in zip(ids, lists, strict=True):
        line[: len(own)] = own.clip(min=-1)
    if ids.max(initial=0) >= width:
        raise ValueError(f"the logits have {width} columns, and so none for the token {ids.max()}")
    return ids


def _check_allowed(batch: Batch, ids: NDArray[np.int64]) -> None:
    batch.advance(ids)
    for row, (status, error) in enumerate(zip(batch.status, batch.errors, strict=True)):
        if error:
            raise error
        if status == "illegal token":
            while batch.status[row] == status:
                batch.rollback(1, rows=[row])
            place = np.flatnonzero(ids[row] >= 0)[batch.rows.list[row].length]
            raise ValueError(
                f"row {row} has the token {ids[row, place]} at {place}, which its guide does not "
                "allow there; give padding and the prompt the id -100, and sample with the same "
                "guide, budget and stop ids, and with repair=False"
            )
