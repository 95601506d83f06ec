"""Copies between the host and a device that never make the host wait, and the order of streams.

Each goes through pinned memory from torch's own allocator, which records an event after the copy
and lends the buffer again only once that has passed. Devices without streams copy at once.
"""

import collections
import contextlib
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

Device: TypeAlias = torch.device | str | int

_KEPT_BUFFERS = 4
_BUFFER_LENGTH = 1 << 16


def resolve(device: Device) -> torch.device:
    """As a tensor would name it, with its index."""
    return torch.empty(0, device=device).device


def made_current(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Make a device the current one, on which Triton launches and graphs are captured."""
    if device.type == "cuda" and device.index != torch.cuda.current_device():
        return torch.cuda.device(device)
    return contextlib.nullcontext()


def current_stream(device: torch.device) -> torch.cuda.Stream | None:
    return torch.cuda.current_stream(device) if device.type == "cuda" else None


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def allocate(shape: tuple[int, ...], device: Device) -> torch.Tensor:
    """Allocate a tensor of int32 outside inference mode, so that it can be written anywhere."""
    with torch.inference_mode(False):
        return torch.empty(shape, dtype=torch.int32, device=device)


def upload(target: torch.Tensor, *parts: NDArray[np.integer]) -> torch.Tensor:
    """Fill a 1-D tensor of int32 with some 1-D arrays, one after the other, in one copy."""
    device = target.device
    _refuse_if_capturing(device)
    is_queued = current_stream(device) is not None
    staged = torch.empty(len(target), dtype=torch.int32, device="cpu", pin_memory=is_queued)
    np.concatenate(parts, out=staged.numpy())
    return target.copy_(staged, non_blocking=is_queued)


class _Staging(NamedTuple):
    tensor: torch.Tensor
    array: NDArray[np.int32]
    copied: torch.cuda.Event


class Uploader:
    """`upload` for every step of a loop. It keeps its buffers, which saves the host a few calls."""

    def __init__(self) -> None:
        self._buffers = collections.deque[_Staging](maxlen=_KEPT_BUFFERS)  # The oldest first.

    def upload(self, target: torch.Tensor, *parts: NDArray[np.integer]) -> torch.Tensor:
        device = target.device
        stream = current_stream(device)
        length = target.shape[0]
        if stream is None or length > _BUFFER_LENGTH:
            return upload(target, *parts)
        _refuse_if_capturing(device)
        if self._buffers and self._buffers[0].copied.query():  # type: ignore[no-untyped-call]
            tensor, array, event = self._buffers.popleft()
        else:
            tensor = torch.empty(_BUFFER_LENGTH, dtype=torch.int32, device="cpu", pin_memory=True)
            array = tensor.numpy()
            event = None
        np.concatenate(parts, out=array[:length])
        target.copy_(tensor[:length], non_blocking=True)
        self._buffers.append(_Staging(tensor, array, stream.record_event(event)))
        return target


def _refuse_if_capturing(device: torch.device) -> None:
    if is_capturing(device):
        raise RuntimeError(
            "this call sends data from the host, so a graph cannot replay it; capture only "
            "steps of all the rows of an FSM, with their token ids on the device"
        )


def to_device(device: torch.device, *arrays: NDArray[np.integer]) -> list[torch.Tensor]:
    """Some arrays as tensors of int32, in one copy."""
    sizes = [each.size for each in arrays]
    whole = upload(allocate((sum(sizes),), device), *map(np.ravel, arrays))
    return [part.view(a.shape) for part, a in zip(torch.split(whole, sizes), arrays, strict=True)]


class PendingRead:
    """A copy to the host that has been queued. Work that is queued later does not delay it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor
        self._version = version_of(tensor)
        stream = current_stream(tensor.device)
        self._copy = tensor.to("cpu", non_blocking=stream is not None)
        self._event = stream and stream.record_event()

    def wait(self) -> torch.Tensor:
        """The copy or, if the tensor has been written to since, the tensor itself."""
        if version_of(self._tensor) != self._version:
            return self._tensor
        if self._event:
            self._event.synchronize()
        return self._copy


def version_of(tensor: torch.Tensor) -> int | None:
    """Return a count that rises when the tensor is written to, except in inference mode."""
    return None if tensor.is_inference() else tensor._version  # noqa: SLF001


class StreamOrder:
    """Puts all uses of some memory in one order, on whichever streams they are.

    So the memory may be written at any time: no launch that is still queued can see the change.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = current_stream(device)

    def before_using(self, tensor: torch.Tensor) -> None:
        stream = current_stream(self._device)
        if stream and self._stream and stream != self._stream and not is_capturing(self._device):
            stream.wait_stream(self._stream)
            tensor.record_stream(stream)  # Or the allocator could lend it while this one reads it.
            self._stream = stream
