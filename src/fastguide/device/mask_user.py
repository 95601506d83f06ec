"""What a step gives its masks to."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray


class MaskUser(ABC):
    """Something that needs a mask on a device for each of `count` rows of `width` logits."""

    count: int
    width: int
    device: torch.device

    payload: NDArray[np.int32] | None = None
    """More to send to the device. If the step's one copy has room, it follows the numbers."""

    bound_kernel: Callable[..., None] | None = None
    """On the CPU, a quicker way from `source` to `target`, once the same layout has come twice."""
    source: torch.Tensor
    target: torch.Tensor

    @abstractmethod
    def mask(self, masks: torch.Tensor, numbers: torch.Tensor) -> None:
        """Use the masks, which are as the kernels take them. They last only during this call."""

    def leave_unmasked(self) -> None:
        """No row has a guide."""
        numbers = torch.full((max(self.count, 1),), -1, dtype=torch.int32, device=self.device)
        self.mask(numbers[:1, None], numbers)
