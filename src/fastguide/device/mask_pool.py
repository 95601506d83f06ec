"""Packed masks kept on the logits' device, so that a warm step sends only row numbers."""

import hashlib
from collections.abc import Hashable
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide import limits
from fastguide.native.locks import new_lock

_FIRST_CAPACITY = 64
_MAX_KEYS = 1 << 18


class MaskSource(Protocol):
    def fill_bitmask(self, bitmask: NDArray[np.int32], row: int = 0) -> None: ...


class DeviceRows:
    """The distinct masks seen so far, in one tensor.

    Hold `lock` from `make_room` until the kernel that reads the rows has been launched. A row is
    written once: starting afresh takes a new tensor, so kernels in flight keep reading the old one.
    """

    def __init__(self, device: torch.device, words: int) -> None:
        self.lock = new_lock()
        self._asked = self._missed = 0
        self.row_by_key: dict[Hashable, int] = {}
        self._row_by_content: dict[bytes, int] = {}
        self._device, self._words = device, words
        self.tensor = self._allocate(0)

    def make_room(self, count: int) -> None:
        """Ensure that `count` more rows fit, before any row of a batch is looked up."""
        used, self._asked = len(self._row_by_content), self._asked + count
        if len(self.row_by_key) > _MAX_KEYS:
            self.row_by_key.clear()
        if used + count <= self.tensor.shape[0]:
            return
        budget = max(limits.DEVICE_MASK_BYTES // (4 * self._words), 2 * count)
        if used + count > budget:
            self.row_by_key.clear()
            self._row_by_content.clear()
            used = 0
        larger = self._allocate(min(budget, max(2 * (used + count), _FIRST_CAPACITY)))
        larger[:used] = self.tensor[:used]
        self.tensor = larger

    def add(self, key: Hashable, source: MaskSource) -> int:
        """The row for a mask that is not known by its key. It is uploaded if it is new."""
        bitmask = np.empty((1, self._words), np.int32)
        source.fill_bitmask(bitmask)
        self._missed += 1
        content = hashlib.sha256(bitmask.data).digest()
        row = self._row_by_content.get(content)
        if row is None:
            row = len(self._row_by_content)
            self.tensor[row] = torch.from_numpy(bitmask[0])
            self._row_by_content[content] = row
        self.row_by_key[key] = row
        return row

    def info(self) -> tuple[int, ...]:
        return (
            len(self._row_by_content),
            self.tensor.nbytes,
            self._asked - self._missed,
            self._missed,
        )

    def _allocate(self, capacity: int) -> torch.Tensor:
        # A tensor made in inference mode could not be written outside it.
        with torch.inference_mode(False):
            return torch.empty((capacity, self._words), dtype=torch.int32, device=self._device)
