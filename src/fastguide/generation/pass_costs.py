"""What a forward pass takes on this machine, by the number of tokens in it."""

import bisect
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

_SIZES = np.array(
    [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024]
)  # Passes are timed in these classes.
_BOUNDS = (_SIZES[:-1] * 2**0.5).tolist()
_MOST_TOKENS = 2048
_MEMORY = 256  # Passes. Older times are dropped, so that one slow moment bars no size for ever.
_TIMES = 4  # The quickest of so many of a class counts, since noise only ever adds time.
_REFRESH = 16  # Passes.
_SPAN = 64  # Tokens over which the cost of one more is taken.
_LEAST_CHANCE = 0.02

# Until a size has been timed: how many more tokens double the time of the smallest pass.
_CPU_TOKENS, _DEVICE_TOKENS = 24, 200


class PassCosts:
    """Learnt from the passes that run. Between and beyond their sizes, it follows a guess.

    Args:
        padded_to: The sizes to which passes are padded, if they are.
    """

    def __init__(self, device: torch.device, padded_to: Sequence[int] = ()) -> None:
        self._tokens = np.arange(_MOST_TOKENS + 1).clip(1)
        for size in reversed(padded_to):
            self._tokens[: size + 1] = size
        self._guess = self._tokens + (_CPU_TOKENS if device.type == "cpu" else _DEVICE_TOKENS)
        self._times: list[list[tuple[int, float]]] = [[] for _ in _SIZES]  # Over the guess.
        self._passes = 0
        self._table = self._guess.astype(np.float32)

    def with_drafts(self, tokens: int, most: int) -> NDArray[np.float32]:
        """The times of a pass of so many tokens with 0 to `most` drafts, in any unit."""
        start = min(tokens, _MOST_TOKENS // 2)
        return self._table[start : start + most + 1]

    def least_chance(self, tokens: int, rows: int) -> float:
        """A draft that is less likely hardly ever pays for its time in such a pass."""
        start = min(tokens, _MOST_TOKENS // 2)
        growth = self._table.item(start + _SPAN) / self._table.item(start) - 1
        return max(rows * growth / _SPAN, _LEAST_CHANCE)

    def note(self, tokens: int, seconds: float) -> None:
        tokens = min(tokens, _MOST_TOKENS)
        times = self._times[bisect.bisect(_BOUNDS, self._tokens.item(tokens))]
        self._passes += 1
        times.append((self._passes, seconds / self._guess.item(tokens)))
        if len(times) == 2 or not self._passes % _REFRESH:
            self._refresh()

    def _refresh(self) -> None:
        sizes, factors = [], []
        for size, times in zip(_SIZES, self._times, strict=True):
            times[:] = [each for each in times[-_TIMES:] if each[0] > self._passes - _MEMORY]
            if len(times) > 1:  # A size's first pass may have set something up.
                sizes.append(size)
                factors.append(min(factor for _, factor in times))
        if sizes:
            table = self._guess * np.interp(self._tokens, sizes, factors)
            # More tokens never take less time.
            self._table = np.minimum.accumulate(table[::-1])[::-1].astype(np.float32)
