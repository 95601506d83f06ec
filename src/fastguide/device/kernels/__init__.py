"""The kernels. Each has versions with one behaviour, chosen by the device.

`fsm_arguments`, `draw_arguments` and `attention_arguments` describe three of them. The fourth is
`mask(source, target, masks, numbers, override_bans)`:

- `source` and `target` are 2-D, of one shape and type, and may be the same tensor.
- `masks` is a contiguous 2-D int32 tensor on their device. Ids beyond its width are forbidden.
- `numbers[i]` is the row of `masks` for row i of the logits, or -1 to let every id through. It is
  a tensor of int32 on that device too, and may be longer than needed.
- With `override_bans`, where every allowed id is banned already, by a score of -inf or the lowest
  finite one, these get 0.
"""

import functools
import importlib
import warnings
from types import ModuleType
from typing import Literal

import torch

from fastguide.device.kernels import mask_numba, mask_torch

__all__ = ["is_compiled_for", "kernel_for", "mask_numba", "mask_torch", "version_for"]


def kernel_for(logits: torch.Tensor) -> ModuleType:
    # The compiled kernels write to memory behind autograd's back.
    if (
        logits.dtype in mask_numba.MINUS_INFINITY
        and logits.stride(1) == 1
        and not logits.requires_grad
    ):
        return mask_numba if logits.is_cpu else best_for(logits.device)
    return mask_torch


def is_compiled_for(device: torch.device) -> bool:
    return best_for(device) is not mask_torch


@functools.cache
def best_for(device: torch.device) -> ModuleType:
    """Return the quickest kernels that run on a device.

    Triton can be there and still not run, as without a C compiler, so it is tried once.
    """
    if device.type != "cuda":
        return mask_numba if device.type == "cpu" else mask_torch
    try:
        kernel = importlib.import_module(f"{__name__}.mask_triton")
        masks = torch.zeros((1, 1), dtype=torch.int32, device=device)
        logits = torch.zeros((1, 32), dtype=torch.float32, device=device)
        kernel.mask(logits, logits, masks, masks[0], False)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        message = (
            f"fastguide masks with plain torch, which is slower, since Triton fails: {error!r}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return mask_torch
    return kernel


@functools.cache
def version_for(job: Literal["attention", "draw", "fsm"], device: torch.device) -> ModuleType:
    """The kernel for another job, in the version that masks on this device."""
    return importlib.import_module(best_for(device).__name__.replace("mask_", f"{job}_"))
