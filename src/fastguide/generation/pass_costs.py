"""What a forward pass takes on this machine, by the number of tokens in it."""

import collections
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

_MOST_TOKENS = 2048
_MEMORY = 256  # The last passes, from which the costs are fitted.
_REFRESH = 16  # Passes between fits.
_SPAN = 64  # Tokens over which the cost of one more is taken.
_LEAST_CHANCE = 0.02

# Until passes have been timed: how many more tokens double the time of the smallest one.
_CPU_TOKENS = 24
_DEVICE_TOKENS = 200
_GUESS_WEIGHT = 0.3


class PassCosts:
    """A fit to the times of the last passes: a fixed part, a part for each token, and one by row.

    A pass of one token has a part of its own, since a product with a vector can be much quicker.
    Times for each size apart would be too noisy: a size that once seemed slow is not tried again.

    Args:
        padded_to: The sizes to which passes are padded, if they are.
    """

    def __init__(self, device: torch.device, padded_to: Sequence[int] = ()) -> None:
        self._tokens = np.arange(_MOST_TOKENS + 1).clip(1)
        for size in reversed(padded_to):
            self._tokens[: size + 1] = size
        self._doubling = _CPU_TOKENS if device.type == "cpu" else _DEVICE_TOKENS
        self._passes = collections.deque[tuple[int, int, float]](maxlen=_MEMORY)
        self._count = 0
        self._table: NDArray[np.float32] = (self._doubling + self._tokens).astype(np.float32)

    def with_drafts(self, tokens: int, most: int) -> NDArray[np.float32]:
        """The times of a pass of so many tokens with 0 to `most` drafts, in any unit."""
        start = min(tokens, _MOST_TOKENS // 2)
        return self._table[start : start + most + 1]

    def least_chance(self, tokens: int, rows: int) -> float:
        """A draft that is less likely hardly ever pays for its time in such a pass."""
        start = min(tokens, _MOST_TOKENS // 2)
        growth = self._table.item(start + _SPAN) / self._table.item(start) - 1
        return max(rows * growth / _SPAN, _LEAST_CHANCE)

    def note(self, tokens: int, rows: int, seconds: float) -> None:
        self._passes.append((self._tokens.item(min(tokens, _MOST_TOKENS)), rows, seconds))
        self._count += 1
        if not self._count % _REFRESH:
            self._refresh(rows)

    def _refresh(self, current_rows: int) -> None:
        """Fit the costs to the passes that have been timed.

        It fits relative errors, so a pass that was held up, as by a capture, counts for little.
        What the passes leave open stays as guessed, with a row costing as much as a token.
        """
        tokens, rows, seconds = np.array(list(self._passes)).T
        parts = np.stack([np.ones_like(tokens), tokens, rows, tokens == 1], 1)
        guess = np.array([[1, -self._doubling, 0, 0], [0, 8, -8, 0], [0, 0, 0, 1]])
        equations = np.concatenate(
            [parts / seconds[:, None], _GUESS_WEIGHT * guess / seconds.min()]
        )
        # As normal equations, which are too small for BLAS to wake threads that would slow torch's.
        squares = np.einsum("ij,ik->jk", equations, equations)
        fixed, per_token, per_row, for_one = np.linalg.solve(
            squares, equations[: len(parts)].sum(0)
        )
        table = fixed + per_row * current_rows + max(per_token, 0) * self._tokens
        table += min(for_one, 0) * (self._tokens == 1)
        if table[0] > 0:
            self._table = table.astype(np.float32)
