"""Computing only the logits of allowed tokens, on the CPU, at positions where those are few."""

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.generation.cpu_products import Products

_FEW = 8  # Gathering the layer's rows pays while at most one in so many tokens is needed.


def allowed_logits(
    layer: torch.nn.Linear, hidden: torch.Tensor, masks: NDArray[np.int32], products: Products
) -> torch.Tensor:
    """For `[positions, size]` states, each with a mask. A banned token's logit is garbage."""
    width = layer.out_features
    counts = np.count_nonzero(masks, axis=1)
    is_few = _FEW * counts <= masks.shape[1]
    ids = _token_ids(np.bitwise_or.reduce(masks[is_few]))
    ids = ids[ids < width]
    if _FEW * len(ids) > width or not len(ids):
        return products(hidden, layer.weight, layer.bias)
    few, tokens = torch.from_numpy(np.flatnonzero(is_few)), torch.from_numpy(ids)
    bias = None if layer.bias is None else layer.bias[tokens]
    gathered = products(hidden[few], layer.weight.index_select(0, tokens), bias)
    logits = gathered.new_empty(len(hidden), width)
    logits[few[:, None], tokens] = gathered
    if many := np.flatnonzero(~is_few).tolist():
        logits[many] = products(hidden[many], layer.weight, layer.bias)
    return logits


def _token_ids(words: NDArray[np.int32]) -> NDArray[np.int64]:
    """The tokens that one mask allows. It is quick where they are few."""
    (places,) = words.nonzero()
    bits = np.unpackbits(words[places].astype("<i4").view(np.uint8), bitorder="little").nonzero()[0]
    ids: NDArray[np.int64] = places[bits >> 5] << 5 | bits & 31
    return ids
