"""What is kept for a model between calls: its keys and values, and its CUDA graphs."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from fastguide import limits
from fastguide.caches import clearers
from fastguide.generation.kv_cache import KVCache, LayerShape
from fastguide.generation.model_state import autocast_type, checksum_of, foreign_hooks, settings_of
from fastguide.generation.replay import Replayer

# Checking the weights takes about as long as a pass. So a shorter prompt is not worth keeping.
_LEAST_KEPT_ON_CPU = 16
_LEAST_KEPT = 128
_LEAST_LENGTH = 64


class Workspace:
    """One loop has it at a time. It has no reference to its model, and is freed with it."""

    def __init__(self, model: Any, shapes: Sequence[LayerShape], settings: list[object]) -> None:
        self.settings = settings
        self.device = model.device
        self.cache = KVCache(shapes, 0, 0, self.device)
        self.replayer = Replayer(type(model).__name__, self.device)
        self._checksum: torch.Tensor | None = None
        if foreign_hooks(model):
            self.replayer.turn_off("a replay would not call its hooks")
        if autocast_type(self.device):
            self.replayer.turn_off("autocast is on")

    def check_weights(self, model: Any, longest_prompt: int) -> None:
        """Forget the kept tokens, unless the weights are known to be those that read them."""
        least = _LEAST_KEPT_ON_CPU if self.device.type == "cpu" else _LEAST_KEPT
        earlier = self._checksum
        self._checksum = checksum_of(model) if longest_prompt >= least else None
        if earlier is None or self._checksum is None or not earlier.equal(self._checksum):
            self.cache.forget()

    def reserve(self, slots: int, length: int) -> None:
        """Make room for so many rows of this length. Graphs do not outlive the old memory."""
        cache = self.cache
        if slots <= cache.slots and length <= cache.length:
            return
        step = max(1 << max(length.bit_length() - 3, 0), _LEAST_LENGTH)
        length = -(-length // step) * step
        both = max(slots, cache.slots), max(length, cache.length)
        token_bytes = cache.nbytes // (cache.padding_cell + 1)
        is_small = both[0] * both[1] * token_bytes <= limits.KV_CACHE_BYTES
        self.replayer.clear()
        self.cache = cache.resized(*both) if is_small else cache.resized(slots, length)


_idle: "weakref.WeakKeyDictionary[Any, Workspace]" = weakref.WeakKeyDictionary()
clearers.append(_idle.clear)


def take(model: Any, shapes: Sequence[LayerShape]) -> Workspace:
    """The model's kept workspace, if it is idle and the model is as it was. Else a new one."""
    settings = settings_of(model)
    kept = _idle.pop(model, None)
    return kept if kept and kept.settings == settings else Workspace(model, shapes, settings)


def keep(model: Any, workspace: Workspace) -> None:
    if workspace.cache.nbytes <= limits.KV_CACHE_BYTES:
        _idle[model] = workspace


def release(model: Any) -> None:
    """Free the workspaces of a model, and of any that it wraps."""
    for module in model.modules():
        _idle.pop(module, None)
