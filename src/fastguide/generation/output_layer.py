"""Computing only the logits that are needed: at some positions, and there for some tokens.

Two hooks stand in for the output layer's matrix product during one pass. So whatever the model does
before or after that product, such as scaling or capping the logits, still happens.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.device.sampling import token_ids_of

_FEW = 8  # Gathering the layer's rows pays while at most one in so many of a mask's words is used.


class Wanted(NamedTuple):
    """Positions in a pass, and a bitmask row with the tokens that matter at each."""

    rows: list[int]
    columns: list[int]  # Negative: they count from the end.
    bitmask: NDArray[np.int32]


def plain_output_layer(model: Any) -> torch.nn.Linear | None:
    """None if it is quantised, adapted, sharded or offloaded, and so more than its weights."""
    layer = model.get_output_embeddings()
    is_plain = type(layer) is torch.nn.Linear and "forward" not in vars(layer)
    return layer if is_plain and type(layer.weight) is torch.nn.Parameter else None


@contextlib.contextmanager
def computing_only(layer: torch.nn.Linear, wanted: Wanted) -> Iterator[None]:
    """Within this, the layer gives `[1, positions, width]`, with 0 for the other tokens."""
    thread, hidden = threading.get_ident(), []

    def take_input(_: object, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor] | None:
        if threading.get_ident() != thread:  # Another thread may be using the same model.
            return None
        hidden.append(inputs[0][wanted.rows, wanted.columns])
        return (inputs[0][:, :0],)

    def give_output(*_: object) -> torch.Tensor | None:
        if threading.get_ident() != thread:
            return None
        return _logits(layer, hidden.pop(), wanted.bitmask)[None]

    with (
        layer.register_forward_pre_hook(take_input),
        layer.register_forward_hook(give_output, prepend=True),
    ):
        yield


def _logits(
    layer: torch.nn.Linear, hidden: torch.Tensor, bitmask: NDArray[np.int32]
) -> torch.Tensor:
    is_few = _FEW * np.count_nonzero(bitmask, axis=1) <= bitmask.shape[1]
    ids = token_ids_of(np.bitwise_or.reduce(bitmask[is_few]))
    ids = ids[ids < layer.out_features]
    if _FEW * len(ids) > layer.out_features:
        is_few[:] = False
    logits = hidden.new_zeros(len(hidden), layer.out_features)
    if many := np.flatnonzero(~is_few).tolist():
        logits[many] = _product(hidden[many], layer.weight, layer.bias).to(logits.dtype)
    if is_few.any():
        few, tokens = (
            torch.from_numpy(each).to(hidden.device) for each in (np.flatnonzero(is_few), ids)
        )
        bias = None if layer.bias is None else layer.bias[tokens]
        product = _product(hidden[few], layer.weight.index_select(0, tokens), bias)
        logits[few[:, None], tokens] = product.to(logits.dtype)
    return logits


def _product(hidden: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    # For a few positions, BLAS is up to twice as quick with the weights as its first operand.
    product = (weight @ hidden.T).T
    return product if bias is None else product + bias
