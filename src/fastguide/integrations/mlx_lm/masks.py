"""Masks as MLX arrays. Each distinct one is made once, and all guides share it."""

import functools

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from fastguide import limits
from fastguide.native.caches import clearers

_masks: dict[tuple[bytes, int], mx.array] = {}
clearers.append(_masks.clear)


def masked(logits: mx.array, bitmask: NDArray[np.int32]) -> mx.array:
    """This only adds to the lazy graph, and so does not wait for the forward pass.

    An allowed token that is banned already gets the lowest finite score. It is then chosen only if
    all the allowed ones are banned, and no pass over the logits has to find that out.
    """
    width = logits.shape[-1]
    key = bitmask.tobytes(), width
    mask = _masks.get(key)
    if mask is None:
        if len(_masks) * (width + bitmask.nbytes) > limits.DEVICE_MASK_BYTES:
            _masks.clear()
        bits = np.unpackbits(bitmask.view(np.uint8), count=width, bitorder="little")
        mask = _masks[key] = mx.array(bits.view(np.bool_))
    lowest, minus_infinity = _extremes(logits.dtype)
    return mx.where(mask, mx.maximum(logits, lowest), minus_infinity)


@functools.cache
def _extremes(dtype: mx.Dtype) -> tuple[mx.array, mx.array]:
    return mx.array(mx.finfo(dtype).min, dtype), mx.array(-np.inf, dtype)
