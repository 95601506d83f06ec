"""The usual step of `generate` on the CPU, in which each row grows by one token and stays in place.

After a forward pass the caches hold none of Python's code, so every line costs dearly. Here a step
is two kernel calls, whatever the batch. For any other step, `sequences.py` takes over again.
"""

import ctypes
import functools
from array import array
from collections.abc import Sequence

import numpy as np
import torch

from fastguide.decoding.matcher import Matcher
from fastguide.device import buffers
from fastguide.device.kernels import mask_numba
from fastguide.masks.batch_step import Batch, try_batch

_SPARE_TOKENS = 512


def is_usual(input_ids: torch.Tensor, scores: torch.Tensor) -> bool:
    return (
        scores.dtype is torch.float32
        and input_ids.dtype is torch.int64
        and scores.is_cpu
        and input_ids.is_cpu
        and scores.is_contiguous()
        and input_ids.is_contiguous()
        and not scores.requires_grad
    )


class Lockstep:
    """It goes on from matchers without budgets, and leaves them where they are."""

    def __init__(
        self, matchers: Sequence[Matcher], input_ids: torch.Tensor, scores: torch.Tensor
    ) -> None:
        self._rules = [matcher._rules for matcher in matchers]  # The lanes point into them.
        self._count, self._length = input_ids.shape
        self._shape, self._row_bytes = tuple(scores.shape), scores.nbytes // self._count
        self._history = np.empty((self._count, self._length + _SPARE_TOKENS), np.int64)
        self._history[:, : self._length] = input_ids.numpy()
        words = max(rules.row_words for rules in self._rules)
        bitmask = np.empty((self._count, words), np.int32)  # The batch keeps it alive.
        self._rows = array("i", range(self._count))
        self._kernel = mask_numba.bind(
            scores, self._shape[1], torch.from_numpy(bitmask), self._rows, True
        )

        lanes = [
            (ctypes.addressof(rules.masks), ctypes.addressof(rules.stops), abs(matcher._path[-1]))
            for rules, matcher in zip(self._rules, matchers, strict=True)
        ]
        self._allocate = buffers.empty_like if buffers.is_lent(scores) else torch.empty_like
        self._is_sound = True  # Not once a step has declined, or was interrupted, half way.
        self._batch = batch = Batch()
        batch.room, batch.words = self._history.shape[1], words
        batch.store_records("lanes", lanes)
        batch.attach("history", self._history.ravel())
        batch.attach("bitmask", bitmask.ravel())

    @property
    def input_ids(self) -> torch.Tensor:
        """Those of the last step that it took."""
        return torch.from_numpy(self._history[:, : self._length])

    def step(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor | None:
        """The masked copy of the scores, or None if this is no such step."""
        count, length = self._count, self._length
        is_next = scores.shape == self._shape and input_ids.shape == (count, length + 1)
        if not (is_next and self._is_sound and is_usual(input_ids, scores)):
            return None
        self._is_sound = False
        if try_batch.run(self._batch, input_ids.data_ptr(), length):
            return None
        self._length, self._is_sound = length + 1, True
        masked = self._allocate(scores)
        if count == 1:
            self._kernel(scores.data_ptr(), masked.data_ptr(), 0, 1)
        else:
            work = functools.partial(self._kernel, scores.data_ptr(), masked.data_ptr())
            mask_numba.in_parallel(work, count, self._row_bytes)
        return masked
