"""Masks as MLX arrays. Each distinct one is made once, and all guides share it."""

import functools
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from fastguide import limits
from fastguide.caches import clearers

_LISTED_SHARE = 16  # Scattering more than one score in so many is slower than a pass over all.

_Mask = Callable[[mx.array], mx.array]
_masks: dict[tuple[bytes, tuple[int, ...], mx.Dtype], _Mask] = {}
clearers.append(_masks.clear)


def masked(logits: mx.array, bitmask: NDArray[np.int32]) -> mx.array:
    """Mask logits. This only adds to the lazy graph, and so does not wait for the forward pass.

    Some allowed token, if it is banned already, gets the lowest finite score. It is then chosen
    only if all the allowed ones are banned, and no pass over the logits has to find that out.
    """
    key = bitmask.tobytes(), logits.shape, logits.dtype
    if (mask := _masks.get(key)) is None:
        if len(_masks) * (logits.size + bitmask.nbytes) > limits.DEVICE_MASK_BYTES:
            _masks.clear()
        bits = np.unpackbits(bitmask.view(np.uint8), count=logits.size, bitorder="little")
        mask = _masks[key] = _new_mask(bits.view(np.bool_), logits.shape, logits.dtype)
    return mask(logits)


def _new_mask(is_allowed: NDArray[np.bool_], shape: tuple[int, ...], dtype: mx.Dtype) -> _Mask:
    """Turn a mask into arrays for MLX.

    Most masks allow nearly every token or nearly none, and so touch only the exceptions.
    """

    def row_of(values: Any, dtype: mx.Dtype) -> mx.array:
        return mx.array(np.reshape(values, (*shape[:-1], -1)), dtype)

    allows_most = 2 * np.count_nonzero(is_allowed) > len(is_allowed)
    is_listed = is_allowed != allows_most
    is_listed[is_allowed.argmax()] = True
    listed = np.flatnonzero(is_listed)
    lowest = mx.finfo(dtype).min
    if _LISTED_SHARE * len(listed) > len(is_allowed):
        kept = row_of(is_allowed, mx.bool_)
        floor = row_of(lowest, dtype)
        ban = row_of(-np.inf, dtype)
        return lambda logits: mx.where(kept, mx.maximum(logits, floor), ban)

    # Broadcasting a scalar would be one more operation in each step's graph.
    ids = row_of(listed, mx.int32)
    floor = row_of(np.full(len(listed), lowest), dtype)
    if not allows_most:
        banned = _all_banned(shape, dtype)
        return lambda logits: mx.put_along_axis(banned, ids, _at_least(logits, ids, floor), -1)
    kept = row_of(is_allowed[listed], mx.bool_)
    ban = row_of(np.full(len(listed), -np.inf), dtype)
    return lambda logits: mx.put_along_axis(
        logits, ids, mx.where(kept, _at_least(logits, ids, floor), ban), -1
    )


def _at_least(logits: mx.array, ids: mx.array, floor: mx.array) -> mx.array:
    return mx.maximum(mx.take_along_axis(logits, ids, -1), floor)


@functools.lru_cache(maxsize=4)
def _all_banned(shape: tuple[int, ...], dtype: mx.Dtype) -> mx.array:
    return mx.array(np.full(shape, -np.inf), dtype)
