"""Replaying forward passes from CUDA graphs, one for each padded size."""

import logging
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch

from fastguide.device import graphs

logger = logging.getLogger("fastguide")

TOKEN_COUNTS = (16, 32, 64, 128, 192, 256, 384, 512, 768, 1024)
"""The sizes to which passes are padded. Up to the first, more tokens cost a GPU next to nothing."""

_TOLERANCE = 0.01  # Of the largest logit. A replay runs the same kernels, so it is mostly exact.

Forward: TypeAlias = Callable[[torch.Tensor], torch.Tensor]


class _Graph(NamedTuple):
    plan: torch.Tensor
    replay: Callable[[], None]
    logits: torch.Tensor


class Replayer:
    """Its graphs hold the addresses of the weights and the cache, and no reference to the model."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._name = name
        self._device = device
        self._pool: graphs.GraphPool | None = None
        self._graphs: dict[object, _Graph] = {}
        self.is_on = graphs.has_graphs(device)

    def clear(self) -> None:
        self._graphs.clear()
        self._pool = None

    def turn_off(self, reason: str) -> None:
        if self.is_on:
            logger.info("%s runs without CUDA graphs, since %s", self._name, reason)
        self.is_on = False
        self.clear()

    def run(self, shape: object, forward: Forward, plan: torch.Tensor) -> torch.Tensor:
        """`forward(plan)`, which must be safe to repeat. The result lasts until the next call."""
        graph = self._graphs.get(shape)
        if graph is None:
            return self._capture(shape, forward, plan)
        graph.plan.copy_(plan)
        graph.replay()
        return graph.logits

    def _capture(self, shape: object, forward: Forward, plan: torch.Tensor) -> torch.Tensor:
        expected = forward(plan)
        try:
            with torch.inference_mode(False):
                kept = plan.clone()
            self._pool = self._pool or graphs.GraphPool(self._device)
            graph = _Graph(kept, *self._pool.capture(lambda: forward(kept)))
            graph.replay()
            difference = (graph.logits - expected).nan_to_num().abs().max()
            is_same = difference <= _TOLERANCE * expected.nan_to_num(0, 0, 0).abs().max()
            if is_same & (graph.logits.isfinite() == expected.isfinite()).all():
                self._graphs[shape] = graph
                return expected
            self.turn_off("a replay differed from an eager pass")
        except Exception as error:  # Also a lack of memory, which eager passes may not meet.
            self.turn_off(f"a capture failed: {error}")
        return forward(plan)  # A bad replay may have written to the cache.
