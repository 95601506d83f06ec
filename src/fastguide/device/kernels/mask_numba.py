"""The numba kernel. It moves bits and does no arithmetic, so a type is only a width and a -inf."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import torch

from fastguide.native import (
    Words,
    copy_words,
    finish_streaming,
    halfwords_at,
    inline,
    kernel,
    linked,
    long_entry,
    prefetch_lanes,
    select_lanes,
    stream_lanes,
    words_at,
)

# The bits of -inf, read as a signed integer.
MINUS_INFINITY = {torch.float32: -0x800000, torch.float16: -0x400, torch.bfloat16: -0x80}

_OVERRIDE, _STREAM, _COPY = 1, 2, 4  # The flags of a row.

_CACHE_LINE = 64
_LOOKAHEAD = 2048  # In scores. A CPU's own prefetcher loses track of a pass that skips some.
_STREAMED_BYTES = 24 << 20
_BYTES_FOR_A_THREAD = 4 << 20  # Less is done sooner than a thread wakes.


@inline
def _override_bans(target: Words, mask: Words, covered: int, ban: int) -> None:
    lowest = ban - 1  # The bits of the lowest finite score.
    all_allowed_are_banned = True
    token = 0
    while all_allowed_are_banned and token < covered:
        bits = mask[token >> 5] >> (token & 31)
        all_allowed_are_banned = not bits & 1 or target[token] == ban or target[token] == lowest
        token = token + 1 if bits else (token | 31) + 1
    if all_allowed_are_banned:
        for token in range(covered):
            if (mask[token >> 5] >> (token & 31)) & 1:
                target[token] = 0


@inline
def _mask_row(
    source: Words, target: Words, mask: Words, covered: int, width: int, ban: int, flags: int
) -> None:
    """Mask one row. Being inline, it serves pointers to halfwords too.

    Each kind of store has its own loop, since LLVM would test the flags again for every word.
    """
    is_copy = flags & _COPY != 0
    streams = flags & _STREAM != 0
    if streams:
        for word in range(covered >> 5):
            if mask[word]:
                prefetch_lanes(source, (word << 5) + _LOOKAHEAD)
            if is_copy or mask[word] == 0:
                stream_lanes(source, target, word << 5, mask[word], ban)
            elif mask[word] != -1:
                select_lanes(source, target, word << 5, mask[word], ban)
    elif is_copy:
        for word in range(covered >> 5):
            if mask[word]:
                prefetch_lanes(source, (word << 5) + _LOOKAHEAD)
            prefetch_lanes(target, (word << 5) + _LOOKAHEAD)  # A store reads its cache line first.
            select_lanes(source, target, word << 5, mask[word], ban)
    else:
        for word in range(covered >> 5):
            if mask[word]:
                prefetch_lanes(source, (word << 5) + _LOOKAHEAD)
            if mask[word] != -1:
                select_lanes(source, target, word << 5, mask[word], ban)
    for token in range(covered & ~31, width):
        is_allowed = token < covered and (mask[token >> 5] >> (token & 31)) & 1 == 1
        target[token] = source[token] if is_allowed else ban
    if streams:
        finish_streaming()
    if flags & _OVERRIDE:
        _override_bans(target, mask, covered, ban)


@linked
def _mask_row_at(
    old: int, new: int, item_bytes: int, mask: Words, covered: int, width: int, ban: int, flags: int
) -> None:
    """Mask one row of scores.

    `old` and `new` are addresses. The mask has bits for the first `covered` ids.
    """
    flags = (flags & ~_STREAM if new % _CACHE_LINE else flags) | (_COPY if old != new else 0)
    if item_bytes == 4:
        _mask_row(words_at(old), words_at(new), mask, covered, width, ban, flags)
    else:
        _mask_row(halfwords_at(old), halfwords_at(new), mask, covered, width, ban, flags)


@kernel
def _copy_row_at(old: int, new: int, item_bytes: int, width: int) -> None:
    """Copy a row that has no mask."""
    if old != new:
        copy_words(words_at(new), words_at(old), item_bytes * width >> 2)
        last = (item_bytes * width >> 1) - 1  # An odd count of halfwords leaves one over.
        halfwords_at(new)[last] = halfwords_at(old)[last]


@long_entry
def mask_rows(
    first: int,
    end: int,
    source_stride: int,
    target_stride: int,
    item_bytes: int,
    width: int,
    ban: int,
    flags: int,
    source: int,
    target: int,
    masks: int,
    mask_words: int,
    numbers: int,
) -> None:
    """Mask the rows `first` to `end`. `source`, `target`, `masks` and `numbers` are addresses."""
    covered = min(width, 32 * mask_words)
    for row in range(first, end):
        number = words_at(numbers)[row]
        old = source + row * source_stride * item_bytes
        new = target + row * target_stride * item_bytes
        if number < 0:
            _copy_row_at(old, new, item_bytes, width)
        else:
            mask = words_at(masks + 4 * number * mask_words)
            _mask_row_at(old, new, item_bytes, mask, covered, width, ban, flags)


def _flags_for(logits: torch.Tensor, override_bans: bool) -> int:
    """Choose the kernel's flags for these logits.

    Scores that the caches could hold are left there, for the sampler to read.
    """
    return (_STREAM if logits.nbytes >= _STREAMED_BYTES else 0) | (
        _OVERRIDE if override_bans else 0
    )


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


def _layout(source: torch.Tensor, target: torch.Tensor, override_bans: bool) -> tuple[int, ...]:
    sizes = source.stride(0), target.stride(0), source.element_size(), source.shape[1]
    return *sizes, MINUS_INFINITY[source.dtype], _flags_for(source, override_bans)


def bind(
    source: torch.Tensor, target: torch.Tensor, override_bans: bool
) -> Callable[..., None] | None:
    """`mask_rows` for logits laid out as these are, if one thread would do them all."""
    if source.nbytes >= 2 * _BYTES_FOR_A_THREAD:
        return None
    return functools.partial(mask_rows.run, 0, len(source), *_layout(source, target, override_bans))


def mask(
    source: torch.Tensor,
    target: torch.Tensor,
    masks: torch.Tensor,
    numbers: torch.Tensor,
    override_bans: bool,
) -> None:
    arguments = *_layout(source, target, override_bans), source.data_ptr(), target.data_ptr()
    arguments += masks.data_ptr(), masks.shape[1], numbers.data_ptr()
    count = source.shape[0]
    in_parallel(lambda *rows: mask_rows.run(*rows, *arguments), count, source.nbytes // count)
