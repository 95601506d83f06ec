"""Capturing work in CUDA graphs, and refusing what no graph can hold."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: PLC2701  (torch's docs use it)

from fastguide.native.compiler import without_collections

_DEPENDS_ON_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = {"index", "index_put", "index_put_"}


class NeedsHostError(RuntimeError):
    """An operation moves a value between the host and the device, which no graph can replay."""


class RefusingHost(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Within this, such an operation raises before it runs, and so cannot break a capture."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = [*args, *kwargs.values()]
        given += [item for each in given if isinstance(each, list | tuple) for item in each]
        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        places = {each.device for each in tensors if each.ndim or each.device == self._device}
        if "device" in kwargs and tensors:  # It may be a copy, also of a number.
            places |= {tensors[0].device, torch.empty(0, device=kwargs["device"]).device}
        if self._device in places and (len(places) > 1 or _reads_values(function, args, kwargs)):
            raise NeedsHostError(f"{function} moves a value between the host and the device")
        return function(*args, **kwargs)


def _reads_values(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if function.overloadpacket.__name__ in _INDEXING:
        return any(each is not None and each.dtype is torch.bool for each in args[1])
    return not _DEPENDS_ON_VALUES.isdisjoint(function.tags) and kwargs.get("output_size") is None


_streams: "weakref.WeakKeyDictionary[GraphPool, torch.cuda.Stream]" = weakref.WeakKeyDictionary()


def _stream_of_its_own(pool: "GraphPool", device: torch.device) -> torch.cuda.Stream:
    """Return a stream that no other pool of graphs uses.

    torch hands out a few in turn, and freeing a graph frees its stream's cuBLAS workspace.
    """
    taken = list(_streams.values())
    for _ in range(len(taken) + 1):
        stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        if stream not in taken:
            return _streams.setdefault(pool, stream)
    raise RuntimeError("other graphs hold all the streams")


class GraphPool:
    """Graphs that share their memory. So each one's result lasts only until any is replayed."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._handle = torch.cuda.graph_pool_handle()
        self._stream = _stream_of_its_own(self, device)

    def capture(self, work: Callable[[], torch.Tensor]) -> tuple[Callable[[], None], torch.Tensor]:
        """What replays the work, and the tensor in which that leaves the result.

        Unlike `torch.cuda.graph`, it neither empties the allocator's cache nor stops other threads.
        """
        graph = torch.cuda.CUDAGraph()
        current = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        try:
            # In inference mode, `RefusingHost` would not see the parts of composite operations.
            with torch.cuda.stream(self._stream), torch.inference_mode(False), torch.no_grad():
                work()  # cuBLAS sets up each stream on its first use, which no graph may hold.
                self._stream.synchronize()
                graph.capture_begin(self._handle, capture_error_mode="thread_local")
                try:
                    # The collector might free another graph, which would break this capture.
                    with without_collections(), RefusingHost(self._device):
                        result = work()
                finally:
                    graph.capture_end()
        finally:
            current.wait_stream(self._stream)
        return graph.replay, result


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"
