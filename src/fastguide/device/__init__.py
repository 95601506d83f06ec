"""Everything that imports torch or Triton. That takes seconds, so names load on first use."""

from typing import TYPE_CHECKING

from fastguide.lazy import exports

if TYPE_CHECKING:
    from fastguide.device.apply import Scores
    from fastguide.device.mask_pool import pool_of
    from fastguide.device.transfers import PendingRead, resolve

__all__ = ["PendingRead", "Scores", "pool_of", "resolve"]

__getattr__ = exports(
    __name__,
    {
        "apply": "Scores",
        "mask_pool": "pool_of",
        "transfers": "PendingRead resolve",
    },
)
