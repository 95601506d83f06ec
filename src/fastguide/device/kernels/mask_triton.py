"""Masking in Triton, for CUDA and ROCm. A row is split over many programs, and nothing syncs.

The kernels work on vectors of `lanes` neighbouring scores: 16 bytes where the rows are aligned, and
otherwise one score. One predicate covers a vector, so each access to it is one instruction.
"""

import functools

import torch
import triton
import triton.language as tl

from fastguide.device.kernels.triton_launch import (
    direct_kernel,
    row_of,
    vector_length,
    vector_lengths,
)

BLOCK = 4096


@triton.jit
def _bits(mask: tl.tensor, words: tl.tensor, vectors: tl.tensor, lanes: tl.constexpr) -> tl.tensor:
    """For each vector, a bit for each of its lanes."""
    firsts = vectors * lanes
    loaded = tl.load(mask + (firsts >> 5), (firsts >> 5) < words, 0)
    return (loaded >> (firsts & 31)) & ((1 << lanes) - 1)


@triton.jit
def _is_set(bits: tl.tensor, lanes: tl.constexpr) -> tl.tensor:
    return ((bits[:, None] >> tl.arange(0, lanes)[None, :]) & 1) != 0


@triton.jit
def _tokens(vectors: tl.tensor, lanes: tl.constexpr) -> tl.tensor:
    return vectors[:, None] * lanes + tl.arange(0, lanes)[None, :]


@direct_kernel(warps=4)
def mask_blocks(
    source: tl.tensor,
    source_stride: tl.int64,
    target: tl.tensor,
    target_stride: tl.int64,
    masks: tl.tensor,
    words: tl.int32,
    numbers: tl.tensor,
    width: tl.int32,
    in_place: tl.int32,
    block: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    """Each program masks one block of one row.

    A vector with only bans is not read. In place, one without any is not touched.
    """
    row = tl.program_id(0)
    number = tl.load(numbers + row).to(tl.int64)
    vectors = tl.program_id(1) * (block // lanes) + tl.arange(0, block // lanes)
    no_ban = (1 << lanes) - 1
    bits = _bits(masks + number * words, tl.where(number >= 0, words, 0), vectors, lanes)
    bits = tl.where(number >= 0, bits, no_ban)
    untouched = tl.where(in_place != 0, no_ban, -1)
    is_written = (vectors * lanes < width) & (bits != untouched)
    tokens = _tokens(vectors, lanes)
    old = row_of(source, row, source_stride, lanes) + tokens
    new = row_of(target, row, target_stride, lanes) + tokens
    scores = tl.load(old, (is_written & (bits != 0))[:, None], 0)
    tl.store(new, tl.where(_is_set(bits, lanes), scores, -float("inf")), is_written[:, None])


@triton.jit
def _next_allowing_word(
    mask: tl.tensor, start: tl.tensor, words: tl.tensor, block: tl.constexpr
) -> tl.tensor:
    """The first word from `start` that is not 0, or else the end of a block of words."""
    places = start + tl.arange(0, block)
    return tl.min(tl.where(tl.load(mask + places, places < words, 0) != 0, places, start + block))


@direct_kernel(warps=4)
def lift_bans(
    target: tl.tensor,
    stride: tl.int64,
    masks: tl.tensor,
    words: tl.int32,
    numbers: tl.tensor,
    width: tl.int32,
    lowest: tl.float32,
    block: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    """Each program gives a masked row's allowed tokens the score 0, if they are all banned.

    It is a launch of its own, since it must see the whole row while nothing writes to it. It stops
    at the first allowed token that is not banned, which is mostly the first of all.
    """
    row = tl.program_id(0)
    number = tl.load(numbers + row).to(tl.int64)
    if number >= 0:
        mask = masks + number * words
        scores = row_of(target, row, stride, lanes)
        unbanned = row * 0
        word = row * 0
        while (unbanned == 0) & (word < words):
            word = _next_allowing_word(mask, word, words, block)
            vectors = word * (32 // lanes) + tl.arange(0, block // lanes)
            is_inside = (vectors * lanes < width)[:, None]
            found = tl.load(scores + _tokens(vectors, lanes), is_inside, -float("inf"))
            unbanned = tl.sum((~(found.to(tl.float32) <= lowest)).to(tl.int32))
            word += block // 32
        word = row * 0
        while (unbanned == 0) & (word < words):
            vectors = word * (32 // lanes) + tl.arange(0, block // lanes)
            is_inside = (vectors * lanes < width)[:, None]
            is_allowed = _is_set(_bits(mask, words, vectors, lanes), lanes)
            lifted = tl.where(is_allowed, 0.0, -float("inf"))
            tl.store(scores + _tokens(vectors, lanes), lifted, is_inside)
            word += block // 32


@functools.cache
def _compile_all(device: torch.device, dtype: torch.dtype) -> None:
    """Compile every variant, so that no step has to, whatever its logits' alignment or options."""
    scores = torch.empty(1, dtype=dtype, device=device)
    masks = torch.empty(1, dtype=torch.int32, device=device)
    for lanes in vector_lengths(scores):
        mask_blocks.compile(scores, 0, scores, 0, masks, 0, masks, 0, 0, BLOCK, lanes)
        lift_bans.compile(scores, 0, masks, 0, masks, 0, 0.0, BLOCK, lanes)


def mask(
    source: torch.Tensor,
    target: torch.Tensor,
    masks: torch.Tensor,
    numbers: torch.Tensor,
    override_bans: bool,
) -> None:
    _compile_all(source.device, source.dtype)
    count, width = source.shape
    lanes = vector_length(source, target)
    shared = target, target.stride(0), masks, masks.shape[1], numbers, width
    in_place = int(source.data_ptr() == target.data_ptr())
    grid = count, -(-width // BLOCK)
    mask_blocks.launch(grid, source, source.stride(0), *shared, in_place, BLOCK, lanes)
    if override_bans:
        lift_bans.launch((count, 1), *shared, torch.finfo(source.dtype).min, BLOCK, lanes)
