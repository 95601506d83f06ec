"""The numba kernel. It moves bits and does no arithmetic, so a type is only a width and a -inf."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fastguide.native import (
    Halfwords,
    Words,
    address_of,
    entry,
    halfwords_at,
    inline,
    kernel,
    words_at,
)

# The bits of -inf, read as a signed integer.
_MINUS_INFINITY = {torch.float32: -0x800000, torch.float16: -0x400, torch.bfloat16: -0x80}


@inline
def _mask_row(
    source: Words, target: Words, mask: Words, covered: int, width: int, ban: int, in_place: bool
) -> None:
    """The inner loops have a fixed length of 32, which LLVM turns into a few vector moves."""
    for word in range(covered >> 5):
        bits, start = np.int32(mask[word]), word << 5
        if bits == 0:
            for lane in range(32):
                target[start + lane] = ban
        elif bits != -1 or not in_place:
            for lane in range(32):
                score = source[start + lane]
                target[start + lane] = score if bits & np.int32(1 << lane) else ban
    for token in range(covered & ~31, covered):
        target[token] = source[token] if (mask[token >> 5] >> (token & 31)) & 1 else ban
    for token in range(covered, width):
        target[token] = ban


@inline
def _rescue_row(target: Words, mask: Words, covered: int, ban: int) -> None:
    is_hopeless, token = True, 0
    while is_hopeless and token < covered:
        bits = mask[token >> 5] >> (token & 31)
        is_hopeless = not bits & 1 or target[token] == ban
        token = token + 1 if bits else (token | 31) + 1
    for token in range(covered if is_hopeless else 0):
        if (mask[token >> 5] >> (token & 31)) & 1:
            target[token] = 0


@kernel
def _mask_wide(
    source: Words,
    target: Words,
    mask: Words,
    covered: int,
    width: int,
    ban: Any,
    in_place: bool,
    rescue: bool,
) -> None:
    _mask_row(source, target, mask, covered, width, np.int32(ban), in_place)
    if rescue:
        _rescue_row(target, mask, covered, ban)


@kernel
def _mask_narrow(
    source: Halfwords,
    target: Halfwords,
    mask: Words,
    covered: int,
    width: int,
    ban: int,
    in_place: bool,
    rescue: bool,
) -> None:
    _mask_row(source, target, mask, covered, width, np.int16(ban), in_place)
    if rescue:
        _rescue_row(target, mask, covered, ban)


@entry
def _mask_batch(
    source: int,
    source_stride: int,
    target: int,
    target_stride: int,
    item_bytes: int,
    width: int,
    masks: int,
    mask_words: int,
    rows: int,
    count: int,
    ban: int,
    rescue: bool,
) -> None:
    """`source`, `target`, `masks` and `rows` are addresses. Rows of -1 are skipped."""
    covered = min(width, 32 * mask_words)
    in_place = source == target
    for row in range(count):
        chosen = words_at(rows)[row]
        if chosen < 0:
            continue
        mask = words_at(masks + 4 * chosen * mask_words)
        old = source + row * source_stride * item_bytes
        new = target + row * target_stride * item_bytes
        if item_bytes == 4:
            _mask_wide(words_at(old), words_at(new), mask, covered, width, ban, in_place, rescue)
        else:
            _mask_narrow(
                halfwords_at(old), halfwords_at(new), mask, covered, width, ban, in_place, rescue
            )


def mask(
    source: torch.Tensor,
    target: torch.Tensor,
    masks: torch.Tensor,
    rows: Sequence[int],
    rescue: bool = False,
) -> None:
    chosen = np.array(rows, np.int32)
    if source is not target and -1 in rows:
        for row in np.flatnonzero(chosen < 0):
            target[row] = source[row]
    _mask_batch.run(
        source.data_ptr(),
        source.stride(0),
        target.data_ptr(),
        target.stride(0),
        source.element_size(),
        source.shape[1],
        masks.data_ptr(),
        masks.shape[1],
        address_of(chosen),
        len(chosen),
        _MINUS_INFINITY[source.dtype],
        rescue,
    )
