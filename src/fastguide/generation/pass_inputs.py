"""A pass's masks and other inputs, brought to the device in one copy."""

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.decoding.host_step import NO_TOKENS, Selection
from fastguide.device import transfers
from fastguide.device.mask_pool import pool_of
from fastguide.device.mask_user import MaskUser
from fastguide.vocabulary import Vocabulary


class PassInputs(MaskUser):
    """After `load`, the first rows of `masks` are the positions', until the next time.

    They are copies, since the pool's own masks last only while it is locked.
    """

    payload: NDArray[np.int32]

    def __init__(self, vocabulary: Vocabulary, width: int, device: torch.device) -> None:
        self.width = width
        self.device = device
        self.masks = torch.zeros(0)
        self._words = vocabulary.tables.trie.row_words
        self._pool = None if device.type == "cpu" else pool_of(vocabulary, device)
        self._room = 0
        self._address = 0
        self._sent = self.masks

    def load(self, positions: Selection, payload: NDArray[np.int32]) -> None:
        """All the positions are guided."""
        self.count = len(positions.addresses)
        self.payload = payload
        if self._pool:
            positions.step(NO_TOKENS, self._pool, self)
            return
        if self.count > self._room:
            self._room = 2 * self.count
            self.masks = transfers.allocate((self._room, self._words), self.device)
            self._address = self.masks.data_ptr()
        positions.write(self._address, self._words)

    def sent(self) -> torch.Tensor:
        """The payload, on the device."""
        return self._sent if self._pool else torch.from_numpy(self.payload)

    def mask(self, masks: torch.Tensor, numbers: torch.Tensor) -> None:
        self.masks = masks.index_select(0, numbers[: self.count])
        if numbers.shape[0] == self.count + len(self.payload):
            self._sent = numbers[self.count :].clone()
        else:
            (self._sent,) = transfers.to_device(self.device, self.payload)
