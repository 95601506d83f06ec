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
    finish_streaming,
    halfwords_at,
    inline,
    linked,
    long_entry,
    prefetch_lanes,
    select_lanes,
    stream_lanes,
    words_at,
)

# The bits of -inf, read as a signed integer.
MINUS_INFINITY = {torch.float32: -0x800000, torch.float16: -0x400, torch.bfloat16: -0x80}

_RESCUE, _STREAM, _COPY = 1, 2, 4  # The flags of a row.

_CACHE_LINE = 64
_LOOKAHEAD = 2048  # In scores. A CPU's own prefetcher loses track of a pass that skips some.
_STREAMED_BYTES = 24 << 20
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
    source: Words, target: Words, mask: Words, covered: int, width: int, ban: int, flags: int
) -> None:
    """Being inline, it serves pointers to halfwords too."""
    is_copy, streams = flags & _COPY != 0, flags & _STREAM != 0
    for word in range(covered >> 5):
        if mask[word]:
            prefetch_lanes(source, (word << 5) + _LOOKAHEAD)
        if streams and (is_copy or mask[word] == 0):
            stream_lanes(source, target, word << 5, mask[word], ban)
        elif is_copy or mask[word] != -1:
            select_lanes(source, target, word << 5, mask[word], ban)
    for token in range(covered & ~31, width):
        is_allowed = token < covered and (mask[token >> 5] >> (token & 31)) & 1 == 1
        target[token] = source[token] if is_allowed else ban
    if streams:
        finish_streaming()
    _rescue_row(target, mask, covered if flags & _RESCUE else 0, ban)


@linked
def mask_row_at(
    old: int, new: int, item_bytes: int, mask: Words, covered: int, width: int, ban: int, flags: int
) -> None:
    """`old` and `new` are addresses. The mask has bits for the first `covered` ids."""
    flags = (flags & ~_STREAM if new % _CACHE_LINE else flags) | (_COPY if old != new else 0)
    if item_bytes == 4:
        _mask_row(words_at(old), words_at(new), mask, covered, width, ban, flags)
    else:
        _mask_row(halfwords_at(old), halfwords_at(new), mask, covered, width, ban, flags)


@long_entry
def _mask_batch(
    source_stride: int,
    target_stride: int,
    item_bytes: int,
    width: int,
    masks: int,
    mask_words: int,
    rows: int,
    ban: int,
    flags: int,
    source: int,
    target: int,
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
            mask_row_at(old, new, item_bytes, mask, covered, width, ban, flags)


def streaming_for(logits: torch.Tensor) -> int:
    """Scores that the caches could hold are left there, for the sampler to read."""
    return _STREAM if logits.nbytes >= _STREAMED_BYTES else 0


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


def bind(
    source: torch.Tensor, target_stride: int, masks: torch.Tensor, rows: "array[int]", rescue: bool
) -> Callable[[int, int, int, int], None]:
    """The kernel for logits that are laid out as `source` is. `masks` and `rows` must outlive it.

    It takes the addresses of a source and a target, and the first row and the end.
    """
    layout = source.stride(0), target_stride, source.element_size(), source.shape[1]
    choice = masks.data_ptr(), masks.shape[1], rows.buffer_info()[0]
    flags = streaming_for(source) | (_RESCUE if rescue else 0)
    return functools.partial(_mask_batch.run, *layout, *choice, MINUS_INFINITY[source.dtype], flags)


def mask(
    source: torch.Tensor,
    target: torch.Tensor,
    masks: torch.Tensor,
    rows: Sequence[int],
    rescue: bool = False,
) -> None:
    if source is not target and -1 in rows:
        unmasked = [row for row, mask_row in enumerate(rows) if mask_row < 0]
        target[unmasked] = source[unmasked]
    kernel = bind(source, target.stride(0), masks, chosen := array("i", rows), rescue)
    work = functools.partial(kernel, source.data_ptr(), target.data_ptr())
    in_parallel(work, len(chosen), source.shape[1] * source.element_size())
