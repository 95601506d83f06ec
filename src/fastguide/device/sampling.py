"""Drawing a token from each row of masked scores."""

import math
import operator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

_FEW_WORDS = 64  # A mask with at most so many words that are not 0 is gathered, and not scanned.
_BLOCK = 256  # Scores that are summed together, so that no long running sum loses precision.
_USUAL_NUCLEUS = 256


@dataclass(frozen=True)
class Sampling:
    """The filters apply in this order, as in transformers. A temperature of 0 is greedy."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, got {self.temperature}")
        if operator.index(self.top_k) < 0:
            raise ValueError(f"top_k must be 0 or more, got {self.top_k}; 0 keeps every token")
        for name in ("top_p", "min_p"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1, got {getattr(self, name)}")


def token_ids_of(words: NDArray[np.int32]) -> NDArray[np.int64]:
    """The tokens that one row of a bitmask allows. It is quick where they are few."""
    (places,) = words.nonzero()
    bits = np.unpackbits(words[places].astype("<i4").view(np.uint8), bitorder="little").nonzero()[0]
    ids: NDArray[np.int64] = places[bits >> 5] << 5 | bits & 31
    return ids


def draw(
    scores: torch.Tensor,
    uniforms: torch.Tensor,
    sampling: Sampling,
    bitmask: NDArray[np.int32] | None = None,
) -> torch.Tensor:
    """A token for each row, as a function of its scores and of a number from [0, 1).

    Forbidden tokens have the score -inf already. On the CPU, the rows' `bitmask` saves looking at
    them. On any other device, nothing is read back.
    """
    if bitmask is None or not scores.is_cpu:
        return _draw_from_all(scores, uniforms, sampling)
    tokens = torch.empty(len(scores), dtype=torch.int64)
    is_few = np.count_nonzero(bitmask, axis=1) <= _FEW_WORDS
    for row in np.flatnonzero(~is_few).tolist():  # One row at a time stays in the CPU's cache.
        tokens[row] = _draw_from_all(scores[row, None], uniforms[row, None], sampling)[0]
    if is_few.any():
        rows = torch.from_numpy(np.flatnonzero(is_few))
        allowed = [ids[ids < scores.shape[1]] for ids in map(token_ids_of, bitmask[is_few])]
        ids = torch.nn.utils.rnn.pad_sequence([*map(torch.from_numpy, allowed)], True, -1)
        gathered = scores[rows[:, None], ids].masked_fill_(ids < 0, -torch.inf)
        places = _draw_from_all(gathered, uniforms[rows], sampling)
        tokens[rows] = ids.gather(1, places[:, None])[:, 0]
    return tokens


def _draw_from_all(
    scores: torch.Tensor, uniforms: torch.Tensor, sampling: Sampling
) -> torch.Tensor:
    if not sampling.temperature:
        return scores.argmax(-1)
    scores = scores.float()
    weights = (scores - scores.amax(-1, keepdim=True)).div_(sampling.temperature)
    if 0 < sampling.top_k < scores.shape[1]:
        least = scores.topk(sampling.top_k, sorted=False).values.amin(-1, keepdim=True)
        weights.masked_fill_(scores < least, -torch.inf)
    weights = weights.softmax(-1).nan_to_num_(0)
    order = None
    if sampling.top_p < 1:
        weights, order = _nucleus(weights, sampling.top_p)
    if sampling.min_p:
        weights.masked_fill_(weights < sampling.min_p * weights.amax(-1, keepdim=True), 0)
    places = _invert(weights, uniforms[:, None])
    tokens = places if order is None else order.gather(1, places)
    # A row with a score of +inf or NaN has no weights. That score's token is an allowed one.
    is_sound = weights.gather(1, places)[:, 0] > 0
    if scores.is_cpu and is_sound.all():
        return tokens[:, 0]
    return torch.where(is_sound, tokens[:, 0], scores.argmax(-1))


def _nucleus(weights: torch.Tensor, top_p: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The largest weights that together reach `top_p`, in order, and their tokens."""
    count = _USUAL_NUCLEUS if weights.is_cpu else weights.shape[1]
    while True:
        top, order = weights.topk(min(count, weights.shape[1]))
        totals = top.cumsum(-1)
        if count >= weights.shape[1] or (totals[:, -1] >= top_p).all():
            top[:, 1:].masked_fill_(totals[:, :-1] >= top_p, 0)
            return top, order
        count *= 16


def _invert(weights: torch.Tensor, uniforms: torch.Tensor) -> torch.Tensor:
    """The place at which each row's running sum passes its share of the total."""
    rows, width = weights.shape
    blocks = torch.nn.functional.pad(weights, (0, -width % _BLOCK)).view(rows, -1, _BLOCK)
    block, rest = _find(blocks.sum(-1), uniforms)
    inner = blocks.gather(1, block[:, :, None].expand(rows, 1, _BLOCK))[:, 0]
    return (block * _BLOCK + _find(inner, rest)[0]).clamp_(max=width - 1)


def _find(weights: torch.Tensor, shares: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The place of each share of the total, and how far into that place's weight it falls."""
    totals = weights.cumsum(-1)
    targets = shares * totals[:, -1:]
    places = torch.searchsorted(totals, targets, right=True).clamp_(max=weights.shape[1] - 1)
    own = weights.gather(1, places)
    return places, (1 - (totals.gather(1, places) - targets) / own).clamp_(0, 1 - 2**-23)
