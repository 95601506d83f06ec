"""Passes in the fixed buffer, after prompts that are more than their tokens, as with images."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.generation.cache_passes import CachedModel
from fastguide.generation.calls import Call
from fastguide.generation.slot_passes import SlotPasses, SlotRoute


class MediaPasses(SlotPasses):
    """The model reads the prompts its own way. Their keys and values then move to the slots."""

    def __init__(self, call: Call, route: SlotRoute, lengths: list[int], limit: int) -> None:
        super().__init__(call.model, route, len(lengths), max(lengths), limit)
        self._call: Call | None = call
        self._lengths = lengths
        # Of several kinds of position, the last is a rotary one. In text, all those agree.
        last = call.arguments["position_ids"][..., -1]
        self._positions = (last.reshape(-1, last.shape[-1])[-1].expand(len(lengths)) + 1).tolist()

    def admit(self, slot: int, prompt: list[int], free_slots: int) -> bool:
        self.adopt(slot, self._lengths[slot], self._positions[slot])
        return True

    def max_drafts(self, rows: int) -> int:
        return 0 if self._call else super().max_drafts(rows)

    def plan(self, slots: Sequence[int], drafts: Sequence[list[int]]) -> NDArray[np.int32]:
        return np.zeros(0, np.int32) if self._call else super().plan(slots, drafts)

    def run(self, plan: torch.Tensor) -> torch.Tensor:
        call = self._call
        self._call = None
        if call is None:
            return super().run(plan)
        logits = CachedModel(call, can_rewind=False).read_prompts()
        cache = self.workspace.cache
        for layer, buffers in zip(call.cache.layers, cache.layers, strict=True):
            for states, buffer in zip((layer.keys, layer.values), buffers, strict=True):
                for slot, length in enumerate(self._lengths):
                    kept = min(length, states.shape[2])  # A sliding window has dropped the first.
                    end = slot * cache.length + length
                    buffer[:, end - kept : end] = states[slot, :, -kept:]
        return logits
