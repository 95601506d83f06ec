"""What a step gives its masks to, and the logits that are checked and handed to a kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Final, Literal, TypeAlias, cast

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.device import kernels, transfers
from fastguide.device.buffers import allocator_for
from fastguide.device.kernels import mask_numba

Logits: TypeAlias = torch.Tensor | NDArray[np.floating]

NEW: Final = "new"
_Tensor = torch.Tensor


class MaskUser(ABC):
    """Something that needs a mask on a device for each of `count` rows of `width` logits."""

    count: int
    width: int
    device: torch.device

    payload: NDArray[np.int32] | None = None
    """More to send to the device. If the step's one copy has room, it follows the numbers."""

    @abstractmethod
    def mask(self, masks: torch.Tensor, numbers: torch.Tensor) -> None:
        """Use the masks, which are as the kernels take them. They last only during this call."""

    def mask_on_cpu(
        self, masks: torch.Tensor, numbers: torch.Tensor, addresses: tuple[int, int, int]
    ) -> None:
        """As `mask`. It is also given the masks' address and width, and the numbers' address."""
        self.mask(masks, numbers)

    def leave_unmasked(self) -> None:
        """Give the logits back as they are, since no row has a guide."""
        numbers = torch.full((max(self.count, 1),), -1, dtype=torch.int32, device=self.device)
        self.mask(numbers[:1, None], numbers)


class Scores(MaskUser):
    """Logits that are safe to mask, as 2-D tensors. Without `out`, `target` is `source`."""

    def __init__(
        self,
        logits: Logits,
        out: Logits | Literal["new"] | None = None,
        override_bans: bool = False,
        has_drafts: bool = False,
    ) -> None:
        in_place = out is None or out is logits
        self._copies = isinstance(out, str) and out == NEW
        given = as_tensor(logits, in_place)
        self.source = source = self.target = as_rows(given, in_place, has_drafts)
        self.count, self.width = self._shape = source.shape
        self.device = source.device
        self._dtype = source.dtype
        self.override_bans = override_bans
        self.kernel = kernels.kernel_for(source)
        self._allocate = allocator_for(source)
        self._bound_kernel: Callable[..., None] | None = None
        self.result = logits
        written = given
        if self._copies:
            self.target = self._allocate(source)
            written = self.target.view(given.shape)
            self.result = written if isinstance(logits, _Tensor) else written.numpy()
        elif not in_place:
            self.result = cast(Logits, out)
            written = as_tensor(out, True)
            self.target = self._checked_target(as_rows(written, True, has_drafts))
        # A slice such as `logits[:, -3:]` has no 2-D view, so it is masked in a copy.
        is_copy = written.ndim == 3 and written.data_ptr() != self.target.data_ptr()
        self._written_back = written if is_copy else None

    def _checked_target(self, target: torch.Tensor) -> torch.Tensor:
        if (target.shape, target.dtype, target.device) != (self._shape, self._dtype, self.device):
            raise ValueError("out must have the shape, type and device of the logits")
        is_dense = target.is_contiguous() and self.source.is_contiguous()
        if is_dense and 0 < abs(target.data_ptr() - self.source.data_ptr()) < target.nbytes:
            raise ValueError("out overlaps the logits; pass the logits themselves, or other memory")
        if kernels.kernel_for(target) is not self.kernel:
            self.kernel = kernels.mask_torch
        return target

    def try_reuse(self, logits: object, out: object, override_bans: bool) -> bool:
        """Stand for the next step's logits, if they are plain and in every way like these.

        After a forward pass, the CPU's caches hold none of Python's code or torch's, so all the
        checks of a new object would take as long as masking a row.
        """
        if not (
            type(logits) is _Tensor
            and (out is NEW if self._copies else out is None)
            and override_bans is self.override_bans
            and logits.shape == self._shape
            and logits.dtype is self._dtype
            and logits.is_cpu
            and logits.is_contiguous()
            and not logits.requires_grad
            and self.kernel is mask_numba
        ):
            return False
        self.source = logits
        self.target = self.result = self._allocate(logits) if self._copies else logits
        if self._bound_kernel is None:
            self._bound_kernel = mask_numba.bind(logits, self.target, override_bans)
        return True

    def release(self) -> Logits:
        """Return the result. Nothing here refers to the logits any longer."""
        result = self.result
        written = self._written_back
        self._written_back = None
        if written is not None:
            written.copy_(self.target.view(written.shape))
        del self.source, self.target, self.result
        return result

    def mask(self, masks: torch.Tensor, numbers: torch.Tensor) -> None:
        if self.count and self.width:
            self.kernel.mask(self.source, self.target, masks, numbers, self.override_bans)

    def mask_on_cpu(
        self, masks: torch.Tensor, numbers: torch.Tensor, addresses: tuple[int, int, int]
    ) -> None:
        if self._bound_kernel:
            self._bound_kernel(self.source.data_ptr(), self.target.data_ptr(), *addresses)
        else:
            self.mask(masks, numbers)

    def leave_unmasked(self) -> None:
        if self.target is not self.source:
            self.target.copy_(self.source)

    def apply_bitmask(self, bitmask: torch.Tensor | NDArray[np.int32]) -> None:
        shape = tuple(bitmask.shape)
        count = self.count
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


def as_tensor(logits: object, is_written: bool) -> torch.Tensor:
    if isinstance(logits, np.ndarray) and (logits.flags.writeable or not is_written):
        logits = torch.from_numpy(np.require(logits, requirements="W"))
    if not isinstance(logits, torch.Tensor):
        raise TypeError(f"logits must be a tensor or a writable array, got {type(logits).__name__}")
    if not logits.dtype.is_floating_point:
        raise TypeError(f"logits must be floats, got {logits.dtype}")
    return logits


def as_rows(logits: torch.Tensor, is_written: bool, has_drafts: bool) -> torch.Tensor:
    rows = logits
    if (dimensions := logits.ndim) == 3 and has_drafts:
        rows = logits.flatten(0, 1)
    elif dimensions == 1:
        rows = logits.unsqueeze(0)
    elif dimensions != 2:
        raise ValueError(f"logits must be [rows, width] or [width], got {[*logits.shape]}")
    if is_written and not rows.is_contiguous():
        count, width = rows.shape
        if count > 1 and rows.stride(1) == 1 and rows.stride(0) < width:
            raise ValueError("the rows of the logits share memory; clone them first")
    return rows
