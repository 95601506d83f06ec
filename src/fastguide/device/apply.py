"""Checking logits, and handing them to a kernel."""

from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.device import kernels, transfers

Logits: TypeAlias = torch.Tensor | NDArray[np.floating]


class Scores:
    """Logits that are safe to mask, as 2-D tensors. Without `out`, `target` is `source`."""

    __slots__ = ("count", "device", "kernel", "override_bans", "source", "target", "width")

    def __init__(
        self,
        logits: Logits,
        out: Logits | None = None,
        override_bans: bool = False,
        has_drafts: bool = False,
    ) -> None:
        self.source = source = self.target = _as_rows(logits, out is None, has_drafts)
        self.count, self.width = shape = source.shape
        self.device, self.override_bans = source.device, override_bans
        self.kernel = kernels.kernel_for(source)
        if out is not None and out is not logits:
            self.target = target = _as_rows(out, True, has_drafts)
            if (
                target.shape != shape
                or target.dtype != source.dtype
                or target.device != self.device
            ):
                raise ValueError("out must have the shape, type and device of the logits")
            if target.stride(1) != 1 or target.requires_grad:
                self.kernel = kernels.mask_torch

    def mask(self, masks: torch.Tensor, numbers: torch.Tensor) -> None:
        if self.count and self.width:
            self.kernel.mask(self.source, self.target, masks, numbers, self.override_bans)

    def leave_unmasked(self) -> None:
        if self.target is not self.source:
            self.target.copy_(self.source)

    def apply_bitmask(self, bitmask: torch.Tensor | NDArray[np.int32]) -> None:
        shape, count = tuple(bitmask.shape), self.count
        if len(shape) not in (1, 2) or (shape[:-1] or (1,)) != (count,) or not shape[-1]:
            raise ValueError(f"a bitmask of shape {shape} does not fit {count} rows of logits")
        step = bitmask.strides[-1] // 4 if isinstance(bitmask, np.ndarray) else bitmask.stride(-1)
        if step != 1 and shape[-1] > 1 and count:
            raise ValueError("each row of the bitmask must be contiguous")
        if isinstance(masks := bitmask, np.ndarray):
            masks = torch.from_numpy(np.require(masks, requirements=("C", "W")))
        if masks.is_cpu and not self.source.is_cpu:
            (masks,) = transfers.to_device(self.device, masks.numpy())
        masks = masks.to(self.device).reshape(count, shape[-1]).contiguous()
        self.mask(masks, torch.arange(count, dtype=torch.int32, device=self.device))


def _as_rows(logits: Logits, is_written: bool, has_drafts: bool) -> torch.Tensor:
    if not isinstance(logits, torch.Tensor):
        if not isinstance(logits, np.ndarray) or (is_written and not logits.flags.writeable):
            raise TypeError(
                f"logits must be a tensor or a writable array, got {type(logits).__name__}"
            )
        logits = torch.from_numpy(np.require(logits, requirements="W"))
    if not logits.dtype.is_floating_point:
        raise TypeError(f"logits must be floats, got {logits.dtype}")
    rows = logits
    if (dimensions := logits.ndim) != 2:
        if dimensions != 1 and not (dimensions == 3 and has_drafts):
            raise ValueError(f"logits must be [rows, width] or [width], got {[*logits.shape]}")
        rows = logits.view(logits.shape[:-1].numel(), logits.shape[-1])
    if is_written and not rows.is_contiguous():
        count, width = rows.shape
        if count > 1 and rows.stride(1) == 1 and rows.stride(0) < width:
            raise ValueError("the rows of the logits share memory; clone them first")
    return rows
