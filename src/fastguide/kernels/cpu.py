"""The numba kernel. It moves bits and does no arithmetic, so a type is only a width and a -inf."""

from array import array
from collections.abc import Sequence

import torch

from fastguide.native import (
    Words,
    entry,
    halfwords_at,
    inline,
    select_lanes,
    words_at,
)

# The bits of -inf, read as a signed integer.
_MINUS_INFINITY = {torch.float32: -0x800000, torch.float16: -0x400, torch.bfloat16: -0x80}


@inline
def _rescue_row(target: Words, mask: Words, covered: int, ban: int) -> None:
    lowest = ban - 1  # The bits of the lowest finite score.
    is_hopeless, token = True, 0
    while is_hopeless and token < covered:
        bits = mask[token >> 5] >> (token & 31)
        is_hopeless = not bits & 1 or target[token] == ban or target[token] == lowest
        token = token + 1 if bits else (token | 31) + 1
    for token in range(covered if is_hopeless else 0):
        if (mask[token >> 5] >> (token & 31)) & 1:
            target[token] = 0


@inline
def _mask_row(
    source: Words, target: Words, mask: Words, covered: int, width: int, ban: int, rescue: bool
) -> None:
    """Being inline, it serves pointers to halfwords too."""
    for word in range(covered >> 5):
        select_lanes(source, target, word << 5, mask[word], ban)
    for token in range(covered & ~31, width):
        is_allowed = token < covered and (mask[token >> 5] >> (token & 31)) & 1 == 1
        target[token] = source[token] if is_allowed else ban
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
    for row in range(count):
        chosen = words_at(rows)[row]
        if chosen < 0:
            continue
        mask = words_at(masks + 4 * chosen * mask_words)
        old = source + row * source_stride * item_bytes
        new = target + row * target_stride * item_bytes
        if item_bytes == 4:
            _mask_row(words_at(old), words_at(new), mask, covered, width, ban, rescue)
        else:
            _mask_row(halfwords_at(old), halfwords_at(new), mask, covered, width, ban, rescue)


def mask(
    source: torch.Tensor,
    target: torch.Tensor,
    masks: torch.Tensor,
    rows: Sequence[int],
    rescue: bool = False,
) -> None:
    chosen = array("i", rows)
    if source is not target and -1 in rows:
        unmasked = [row for row, mask_row in enumerate(rows) if mask_row < 0]
        target[unmasked] = source[unmasked]
    _mask_batch.run(
        source.data_ptr(),
        source.stride(0),
        target.data_ptr(),
        target.stride(0),
        source.element_size(),
        source.shape[1],
        masks.data_ptr(),
        masks.shape[1],
        *chosen.buffer_info(),
        _MINUS_INFINITY[source.dtype],
        rescue,
    )
