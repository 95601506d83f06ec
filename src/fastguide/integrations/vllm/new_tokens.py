"""Finding the tokens that requests have gained, which vLLM's worker has only on the device."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


class NewTokens:
    """A step adds a request's accepted drafts and one token more, so `window` tokens at most."""

    def __init__(self, request_states: Any, max_drafts: int) -> None:
        self.window = max_drafts + 1
        self._states = request_states
        self._offsets = torch.arange(-self.window, 0, device=request_states.device)

    def gather(self, slots: torch.Tensor) -> torch.Tensor:
        """For each slot, on the device: its length, and then its last `window` tokens."""
        lengths = self._states.total_len.gpu[slots, None]
        positions = (lengths + self._offsets).clamp_(min=0)
        return torch.cat([lengths, self._states.all_token_ids.gpu[slots[:, None], positions]], 1)

    def select(
        self, gathered: NDArray[np.integer], gained: NDArray[np.integer]
    ) -> tuple[NDArray[np.integer], NDArray[np.bool_]]:
        """Each row's last `gained` tokens, after -1s, and the rows for which it cannot tell."""
        is_unknown = (gained < 0) | (gained > self.window)
        is_new = np.arange(-self.window, 0) >= -np.where(is_unknown, 0, gained)[:, None]
        return np.where(is_new, gathered[:, 1:], -1), is_unknown
