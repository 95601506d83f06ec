"""What the decoding loop needs of a model: forward passes over rows that advance unevenly."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.generation.pass_costs import PassCosts

MAX_DRAFTS = 32


class Passes(ABC):
    """Each row has a slot. A pass is `plan` and `run`, and then `accept` or `free` for every row.

    A pass reads the tokens that a row has and the model has not seen, and then the row's drafts. It
    gives the logits before each draft, and after the last.
    """

    slots: int
    costs: PassCosts

    @abstractmethod
    def admit(self, slot: int, prompt: list[int], free_slots: int) -> bool:
        """Start a row, or return False if it had better wait for a pass.

        Only `SlotPasses` can take any prompt. In the others, slot `i` has the call's prompt `i`.
        """

    @abstractmethod
    def max_drafts(self, rows: int) -> int:
        """How many drafts each row may have, in a next pass of so many rows."""

    @abstractmethod
    def unread(self, slots: Sequence[int]) -> int:
        """How many tokens the next pass reads, without its drafts."""

    @abstractmethod
    def plan(self, slots: Sequence[int], drafts: Sequence[list[int]]) -> NDArray[np.int32]:
        """What the pass needs on the device. The slots are all those in use, in order."""

    @abstractmethod
    def run(self, plan: torch.Tensor) -> torch.Tensor:
        """Run the pass, and return its logits."""

    @abstractmethod
    def accept(self, slot: int, tokens: list[int]) -> None:
        """Go on with these tokens in a row: some of its drafts, and one more."""

    @abstractmethod
    def free(self, slot: int, tokens: list[int]) -> None:
        """The row ends with these."""

    def close(self, is_sound: bool) -> None:  # noqa: B027
        """End the passes. After an error, nothing is worth keeping."""
