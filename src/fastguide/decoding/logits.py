"""The public functions that mask logits. They import torch on first use: it takes seconds."""

import functools
import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from fastguide.decoding.bitmask import Bitmask
from fastguide.decoding.matcher import Matcher

if TYPE_CHECKING:
    import torch


@functools.cache
def load_tensors() -> ModuleType:
    return importlib.import_module("fastguide.device.apply")


def apply_bitmask(logits: "torch.Tensor", bitmask: Bitmask) -> None:
    """Set the score of every forbidden token to -inf, in place.

    `logits` is `[rows, width]`, or `[width]` for one row, and `bitmask` has as many rows. Ids
    beyond the bitmask's width are forbidden. A bitmask on another device is copied over.
    """
    load_tensors().apply_bitmask(logits, bitmask)


def mask_logits(logits: "torch.Tensor", matchers: Sequence[Matcher | None]) -> None:
    """Mask each row of the logits in place for its matcher; None leaves a row alone.

    The masks stay on the logits' device, so once they are known this is one kernel launch.
    """
    load_tensors().mask_in_place(logits, matchers)
