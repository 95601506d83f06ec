"""The numba kernel. It moves bits and does no arithmetic, so a type is only a width and a -inf."""

import functools
import itertools
import os
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import torch

from fastguide.native import (
    Words,
    halfwords_at,
    inline,
    linked,
    long_entry,
    select_lanes,
    words_at,
)

# The bits of -inf, read as a signed integer.
MINUS_INFINITY = {torch.float32: -0x800000, torch.float16: -0x400, torch.bfloat16: -0x80}

_BYTES_FOR_A_THREAD = 4 << 20  # Less is done sooner than a thread wakes.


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
    source: Words, target: Words, mask: Words, covered: int, width: int, ban: int, is_copy: bool
) -> None:
    """Being inline, it serves pointers to halfwords too."""
    for word in range(covered >> 5):
        if is_copy or mask[word] != -1:
            select_lanes(source, target, word << 5, mask[word], ban)
    for token in range(covered & ~31, width):
        is_allowed = token < covered and (mask[token >> 5] >> (token & 31)) & 1 == 1
        target[token] = source[token] if is_allowed else ban


@linked
def mask_row_at(
    old: int,
    new: int,
    item_bytes: int,
    mask: Words,
    covered: int,
    width: int,
    ban: int,
    rescue: bool,
) -> None:
    """`old` and `new` are addresses. The mask has bits for the first `covered` ids."""
    if item_bytes == 4:
        _mask_row(words_at(old), words_at(new), mask, covered, width, ban, old != new)
        _rescue_row(words_at(new), mask, covered if rescue else 0, ban)
    else:
        _mask_row(halfwords_at(old), halfwords_at(new), mask, covered, width, ban, old != new)
        _rescue_row(halfwords_at(new), mask, covered if rescue else 0, ban)


@long_entry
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
    ban: int,
    rescue: bool,
    first: int,
    end: int,
) -> None:
    """`source`, `target`, `masks` and `rows` are addresses. Rows of -1 are skipped."""
    covered = min(width, 32 * mask_words)
    for row in range(first, end):
        chosen = words_at(rows)[row]
        if chosen >= 0:
            mask = words_at(masks + 4 * chosen * mask_words)
            old = source + row * source_stride * item_bytes
            new = target + row * target_stride * item_bytes
            mask_row_at(old, new, item_bytes, mask, covered, width, ban, rescue)


def in_parallel(work: Callable[[int, int], None], rows: int, row_bytes: int) -> None:
    """Run `work(first, end)` over the rows, on no more threads than torch may use."""
    shares = rows * row_bytes // _BYTES_FOR_A_THREAD
    if shares < 2 or (shares := min(shares, rows, torch.get_num_threads())) < 2:
        return work(0, rows)
    ends = [rows * share // shares for share in range(1, shares + 1)]
    others = [_pool(os.getpid()).submit(work, *pair) for pair in itertools.pairwise(ends)]
    try:
        work(0, ends[0])
    finally:  # They write to memory that the caller may free.
        wait(others)
    for other in others:
        other.result()
    return None


@functools.lru_cache(maxsize=1)
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="fastguide")


def mask(
    source: torch.Tensor,
    target: torch.Tensor,
    masks: torch.Tensor,
    rows: Sequence[int],
    rescue: bool = False,
) -> None:
    chosen, item_bytes, width = array("i", rows), source.element_size(), source.shape[1]
    if source is not target and -1 in rows:
        unmasked = [row for row, mask_row in enumerate(rows) if mask_row < 0]
        target[unmasked] = source[unmasked]
    work = functools.partial(
        _mask_batch.run,
        source.data_ptr(),
        source.stride(0),
        target.data_ptr(),
        target.stride(0),
        item_bytes,
        width,
        masks.data_ptr(),
        masks.shape[1],
        chosen.buffer_info()[0],
        MINUS_INFINITY[source.dtype],
        rescue,
    )
    in_parallel(work, len(chosen), width * item_bytes)
