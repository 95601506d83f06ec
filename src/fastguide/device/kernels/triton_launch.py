"""Launching Triton kernels directly.

Triton's own launch inspects every argument, which takes longer than these kernels run. It also
compiles again for an integer that is 1 or a multiple of 16, and for a pointer of a new alignment.
Here a kernel is compiled once for each device, set of tensor types and set of constants.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

from fastguide.device.transfers import made_current

VECTOR_BYTES = 16


class DirectKernel:
    """A Triton kernel that is launched directly.

    Its first argument is a tensor. All are positional, and each number has a type annotated.
    """

    def __init__(self, function: Callable[..., None], warps: int) -> None:
        kinds = {
            name: each.annotation for name, each in inspect.signature(function).parameters.items()
        }
        variables = [name for name, kind in kinds.items() if kind is not tl.constexpr]
        self.function = triton.jit(
            function, do_not_specialize=variables, do_not_specialize_on_alignment=variables
        )
        self.warps = warps
        self._tensors = [n for n, kind in enumerate(kinds.values()) if kind is tl.tensor]
        self._constants = [n for n, kind in enumerate(kinds.values()) if kind is tl.constexpr]
        self._compiled: dict[tuple[object, ...], Any] = {}

    def compile(self, *arguments: Any) -> Any:
        """The kernel for arguments like these. In Triton's interpreter, that is the function."""
        key = (
            arguments[0].get_device(),
            *[arguments[index].dtype for index in self._tensors],
            *[arguments[index] for index in self._constants],
        )
        if key not in self._compiled:
            with made_current(arguments[0].device):
                compiled = self.function.warmup(*arguments, grid=(1,), num_warps=self.warps)
                kernel = self.function if compiled is None else compiled
                kernel[1, 1, 1]  # Loads it onto the device.
            self._compiled[key] = kernel
        return self._compiled[key]

    def launch(self, grid: tuple[int, int], *arguments: Any) -> None:
        kernel = self.compile(*arguments)
        with made_current(arguments[0].device):
            kernel[*grid, 1](*arguments)


def direct_kernel(warps: int) -> Callable[[Callable[..., None]], DirectKernel]:
    return lambda function: DirectKernel(function, warps)


def vector_length(*tensors: torch.Tensor) -> int:
    """The items in 16 bytes, if each row of these 2-D tensors is whole aligned vectors. Else 1."""
    size = tensors[0].element_size()
    offsets = tensors[0].shape[1] * size
    for tensor in tensors:
        offsets |= tensor.data_ptr() | tensor.stride(0) * size
    return 1 if offsets % VECTOR_BYTES else VECTOR_BYTES // size


def vector_lengths(tensor: torch.Tensor) -> tuple[int, int]:
    """All that `vector_length` can give for this type. Kernels are compiled for both at once."""
    return 1, VECTOR_BYTES // tensor.element_size()


@triton.jit
def row_of(rows: tl.tensor, row: tl.tensor, stride: tl.tensor, lanes: tl.constexpr) -> tl.tensor:
    """A pointer to a row. Triton moves whole vectors only where it is told that they align."""
    start = rows + row.to(tl.int64) * stride
    if lanes > 1:
        start = tl.multiple_of(start, 16)
    return start
