"""Masking llama.cpp's scores. They lie apart, in an array of records, and are no tensor."""

import numpy as np
from numpy.typing import NDArray

from fastguide.native import address_of, entry, lowest_bit, words_at

_MINUS_INFINITY = -0x800000  # The bits of a float32, read as a signed integer.


def mask_scores(scores: NDArray[np.float32], bitmask: NDArray[np.int32]) -> None:
    """Mask in place. If all the allowed tokens are banned already, they get the score 0."""
    (width,) = scores.shape
    (stride,) = scores.strides
    if scores.dtype != np.float32 or not scores.flags.writeable or width > 32 * bitmask.size:
        raise ValueError(f"cannot mask {width} scores of {scores.dtype}")
    _mask.run(scores.ctypes.data, stride // 4, width, address_of(bitmask))


@entry
def _mask(address: int, stride: int, width: int, mask_address: int) -> None:
    scores = words_at(address)
    mask = words_at(mask_address)
    has_choice = False
    for start in range(0, width, 32):
        present = (1 << min(32, width - start)) - 1
        allowed = mask[start >> 5] & present
        if not allowed:
            for token in range(start, min(start + 32, width)):
                scores[token * stride] = _MINUS_INFINITY
            continue
        forbidden = allowed ^ present
        while forbidden:
            scores[(start + lowest_bit(forbidden)) * stride] = _MINUS_INFINITY
            forbidden &= forbidden - 1
        while allowed and not has_choice:
            has_choice = scores[(start + lowest_bit(allowed)) * stride] != _MINUS_INFINITY
            allowed &= allowed - 1
    if not has_choice:
        for token in range(width):
            if (mask[token >> 5] >> (token & 31)) & 1:
                scores[token * stride] = 0
