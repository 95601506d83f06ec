"""Applying packed masks to logits. Three kernels, one behaviour, chosen by the device.

Each has `mask(source, target, masks, rows, rescue)`:

- `source` and `target` are 2-D, of one shape and type, and may be the same tensor.
- `masks` is a contiguous 2-D int32 tensor on their device. Ids beyond its width are forbidden.
- `rows[i]` is the row of `masks` for row i of the logits, or -1 to let every id through.
- With `rescue`, where every allowed id is already banned, by a score of -inf or the lowest finite
  one, these get 0. In Triton it needs two tensors.
"""

import functools
import importlib.util
from types import ModuleType

import torch

from fastguide.device.kernels import mask_numba, mask_torch

UNMASKED = -1
_COMPILED_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def kernel_for(logits: torch.Tensor) -> ModuleType:
    # The compiled kernels write to memory behind autograd's back.
    if logits.dtype in _COMPILED_TYPES and logits.stride(1) == 1 and not logits.requires_grad:
        if logits.is_cpu:
            return mask_numba
        if logits.is_cuda:
            return _gpu_kernel()
    return mask_torch


@functools.cache
def _gpu_kernel() -> ModuleType:
    if importlib.util.find_spec("triton") is None:
        return mask_torch
    return importlib.import_module("fastguide.device.kernels.mask_triton")
