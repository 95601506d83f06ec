"""Masks, FSMs and draws on a device. It imports torch, which takes seconds, so names load late."""

from typing import TYPE_CHECKING

from fastguide.lazy import exports

if TYPE_CHECKING:
    from fastguide.device.logits import Scores as Scores
    from fastguide.device.mask_pool import pool_of as pool_of
    from fastguide.device.transfers import PendingRead as PendingRead, resolve as resolve


__all__, __getattr__ = exports(
    __name__,
    {
        "logits": "Scores",
        "mask_pool": "pool_of",
        "transfers": "PendingRead resolve",
    },
)
