"""The quickest way on this CPU to multiply a few tokens by a layer's weights.

Drafts pay only if a pass over several tokens takes little longer than a pass over one. torch's own
choice for float32 can take three times as long as another that it ships, and which one is best
depends on the CPU. So they are timed once, on the model's own weights.
"""

import bisect
import time
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

_Way: TypeAlias = Callable[[torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor]

_TIMED_TOKENS = (1, 4, 16)  # Each stands for the counts above the one before. The last has no end.
_TIMED_BYTES = 48 << 20  # More than a CPU's caches hold, as in a real pass.
_CLEAR_GAIN = 0.85  # Another way must take at most this share of the usual time.


def _weights_first(
    hidden: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    product = (weight @ hidden.flatten(0, -2).T).T.contiguous().view(*hidden.shape[:-1], -1)
    return product if bias is None else product + bias


def _onednn(hidden: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """The operation that `torch.compile` uses. It reads the weights where they are."""
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(  # noqa: SLF001
        hidden, weight, bias, "none", [], ""
    )
    return product


def is_plain_linear(layer: Any) -> bool:
    """Whether a layer is only its weights: not quantised, adapted, sharded or offloaded."""
    is_plain = type(layer) is torch.nn.Linear and "forward" not in vars(layer)
    return is_plain and type(layer.weight) is torch.nn.Parameter


class Products:
    """For one model on the CPU. It keeps no reference to the model."""

    def __init__(self, model: Any) -> None:
        weights = []
        size = 0
        for layer in filter(is_plain_linear, model.modules()):
            if size < _TIMED_BYTES and layer.weight.dtype is torch.float32:
                weights.append(layer.weight[: _TIMED_BYTES // (4 * layer.in_features)])
                size += weights[-1].nbytes
        self._ways: list[_Way] = [torch.nn.functional.linear] * len(_TIMED_TOKENS)
        if size >= _TIMED_BYTES:
            self._ways = [_quickest(weights, tokens) for tokens in _TIMED_TOKENS]

    def __call__(
        self, hidden: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        """As `torch.nn.functional.linear`."""
        tokens = hidden.numel() // hidden.shape[-1]
        if not (hidden.dtype is weight.dtype is torch.float32 and tokens):
            return torch.nn.functional.linear(hidden, weight, bias)
        way = self._ways[bisect.bisect_left(_TIMED_TOKENS, tokens, hi=len(_TIMED_TOKENS) - 1)]
        return way(hidden, weight, bias)

    def for_layer(self, layer: torch.nn.Linear) -> Callable[[torch.Tensor], torch.Tensor]:
        weight = layer.weight
        bias = layer.bias
        return lambda hidden: self(hidden, weight, bias)


def _quickest(weights: list[torch.Tensor], tokens: int) -> _Way:
    usual: _Way = torch.nn.functional.linear
    ways = [usual, _weights_first]
    if hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        ways.append(_onednn)
    inputs = [each.new_ones((tokens, each.shape[1])) for each in weights]
    times = dict.fromkeys(ways, float("inf"))
    for way in 3 * ways:
        began = time.perf_counter()
        for hidden, weight in zip(inputs, weights, strict=True):
            way(hidden, weight, None)
        times[way] = min(times[way], time.perf_counter() - began)
    times[usual] *= _CLEAR_GAIN
    return min(ways, key=times.__getitem__)
