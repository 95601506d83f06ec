"""Keys and values in a fixed buffer, where each row has a slot and each token its own cell.

A rejected draft needs no undoing, since the next pass overwrites it. A row that ends leaves its
tokens there, for any later prompt that starts with them.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

_NO_TOKENS: NDArray[np.int64] = np.zeros(0, np.int64)


class LayerShape(NamedTuple):
    heads: int
    key_size: int
    value_size: int
    dtype: torch.dtype


class KVCache:
    """`layers` has each layer's keys and values, as `[heads, cells, size]`.

    Slot `i` starts at cell `i * length`. One more cell, after the last slot, is for padding.
    `tokens[i]` are those whose keys and values slot `i` surely holds. Its cells from
    `written[i]` on are 0.
    """

    def __init__(
        self, shapes: Sequence[LayerShape], slots: int, length: int, device: torch.device
    ) -> None:
        self.shapes = shapes
        self.slots = slots
        self.length = length
        self.padding_cell = slots * length
        self.tokens = [_NO_TOKENS] * slots
        self.written = [0] * slots
        # Layers of one size share a tensor, so that copying a slot is one operation.
        heads = collections.Counter[tuple[int, torch.dtype]]()
        places = []
        for shape in shapes:
            for kind in ((shape.key_size, shape.dtype), (shape.value_size, shape.dtype)):
                places.append((kind, slice(heads[kind], heads[kind] + shape.heads)))
                heads[kind] += shape.heads
        with torch.inference_mode(False):  # Or a later call outside that mode could not write.
            buffers = {
                (size, dtype): _zeros((count, slots * length + 1, size), dtype, device)
                for (size, dtype), count in heads.items()
            }
            views = [buffers[kind][own] for kind, own in places]
            self.by_slot = [
                torch.unflatten(each[:, :-1], 1, (slots, length)) for each in buffers.values()
            ]
        self.layers = list(zip(views[::2], views[1::2], strict=True))
        self.nbytes = sum(each.nbytes for each in buffers.values())

    def resized(self, slots: int, length: int) -> "KVCache":
        """A cache with as much of this one's content as fits."""
        other = KVCache(self.shapes, slots, length, self.by_slot[0].device)
        for slot in range(min(slots, self.slots)):
            other.written[slot] = end = min(self.written[slot], length)
            other.tokens[slot] = self.tokens[slot][:length]
            for old, new in zip(self.by_slot, other.by_slot, strict=True):
                new[:, slot, :end] = old[:, slot, :end]
        return other

    def longest_start(self, prompt: NDArray[np.int64], slot: int) -> tuple[int, int]:
        """The most of a prompt that any slot holds, and that slot. `slot` wins a tie."""
        lengths = [shared_length(prompt, each) for each in self.tokens]
        return max(lengths), slot if lengths[slot] == max(lengths) else int(np.argmax(lengths))

    def start_from(self, slot: int, source: int, length: int) -> None:
        """Give a slot the first tokens of another, or of its own."""
        tokens = self.tokens[source][:length]
        self.tokens[slot] = _NO_TOKENS
        for buffer in self.by_slot:
            if source != slot:
                buffer[:, slot, :length] = buffer[:, source, :length]
            if self.written[slot] > length:  # An earlier row's NaN would get through a weight of 0.
                buffer[:, slot, length : self.written[slot]].zero_()
        self.written[slot] = length
        self.tokens[slot] = tokens

    def is_finite(self, slot: int, length: int) -> bool:
        """Whether a slot's first tokens are fit to share.

        An overflow later in their own pass reaches them, since NaN gets through a weight of 0.
        """
        _, values = self.layers[-1]
        return bool(values[:, slot * self.length :][:, :length].isfinite().all())

    def forget(self) -> None:
        self.tokens = [_NO_TOKENS] * self.slots


def _zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Allocate zeros.

    On the CPU, numpy's take neither time nor memory until they are written to.
    """
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.zeros(shape, f"i{dtype.itemsize}")).view(dtype)


def shared_length(first: NDArray[np.int64], second: NDArray[np.int64]) -> int:
    """The length of the start that both have."""
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length
