"""The Triton kernel, for CUDA and ROCm: one launch for a batch, and no sync."""

import contextlib

import torch
import triton
import triton.language as tl

BLOCK = 4096


@triton.jit
def _allowed(mask: tl.tensor, tokens: tl.tensor, covered: tl.tensor) -> tl.tensor:
    words = tl.load(mask + (tokens >> 5), mask=tokens < covered, other=0)
    return ((words >> (tokens & 31)) & 1) != 0


@triton.jit
def _count_unbanned(
    source: tl.tensor, tokens: tl.tensor, allowed: tl.tensor, lowest: tl.constexpr
) -> tl.tensor:
    scores = tl.load(source + tokens, mask=allowed, other=0).to(tl.float32)
    return tl.sum((allowed & ~(scores <= lowest)).to(tl.int32))


@triton.jit
def _all_allowed_are_banned(
    source: tl.tensor,
    mask: tl.tensor,
    covered: tl.tensor,
    lowest: tl.constexpr,
    block: tl.constexpr,
) -> tl.tensor:
    """It stops at the first block with a token that is not, which is mostly the first of all."""
    unbanned, start = covered * 0, covered * 0
    while (unbanned == 0) & (start < covered):
        tokens = start + tl.arange(0, block)
        unbanned = _count_unbanned(source, tokens, _allowed(mask, tokens, covered), lowest)
        start += block
    return unbanned == 0


# Triton would compile again, in the middle of a batch, for an integer that is 1 or a multiple of
# 16, and for a pointer that is aligned otherwise than before.
@triton.jit(
    do_not_specialize=["source_stride", "target_stride", "mask_words", "covered", "width"],
    do_not_specialize_on_alignment=["source", "target", "masks", "numbers"],
)
def mask_blocks(
    source: tl.tensor,
    source_stride: tl.tensor,
    target: tl.tensor,
    target_stride: tl.tensor,
    masks: tl.tensor,
    mask_words: tl.tensor,
    numbers: tl.tensor,
    covered: tl.tensor,
    width: tl.tensor,
    in_place: tl.constexpr,
    override_bans: tl.constexpr,
    lowest: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Each program masks one block of one row."""
    row = tl.program_id(0).to(tl.int64)
    tokens = tl.program_id(1) * block + tl.arange(0, block)
    source += row * source_stride
    target += row * target_stride
    number = tl.load(numbers + row).to(tl.int64)
    covered = tl.where(number >= 0, covered, 0)
    mask = masks + tl.maximum(number, 0) * mask_words
    allowed = _allowed(mask, tokens, covered)
    banned = (tokens < tl.where(number >= 0, width, 0)) & ~allowed
    if in_place:
        tl.store(target + tokens, -float("inf"), mask=banned)
        if override_bans:
            # The other programs never touch an allowed score, so the first can see to them all.
            end = tl.where(tl.program_id(1) == 0, covered, 0)
            end = tl.where(_all_allowed_are_banned(source, mask, end, lowest, block), end, 0)
            start = end * 0
            while start < end:
                others = start + tl.arange(0, block)
                tl.store(target + others, 0.0, mask=_allowed(mask, others, covered))
                start += block
    else:
        scores = tl.load(source + tokens, mask=(tokens < width) & ~banned, other=-float("inf"))
        if override_bans:
            # Only a block whose own allowed ids are all banned looks at the rest of its row.
            is_banned = _count_unbanned(source, tokens, allowed, lowest) == 0
            end = tl.where(is_banned & (tl.sum(allowed.to(tl.int32)) > 0), covered, 0)
            end = tl.where(_all_allowed_are_banned(source, mask, end, lowest, block), end, 0)
            scores = tl.where(allowed & (tokens < end), tl.zeros_like(scores), scores)
        tl.store(target + tokens, scores, mask=tokens < width)


def mask(
    source: torch.Tensor,
    target: torch.Tensor,
    masks: torch.Tensor,
    numbers: torch.Tensor,
    override_bans: bool,
) -> None:
    count, width = source.shape
    with on_device_of(source):
        mask_blocks[count, triton.cdiv(width, BLOCK)](
            *(source, source.stride(0), target, target.stride(0)),
            *(masks, masks.shape[1], numbers, min(width, 32 * masks.shape[1]), width),
            in_place=source.data_ptr() == target.data_ptr(),
            override_bans=override_bans,
            lowest=torch.finfo(source.dtype).min,
            block=BLOCK,
        )


def on_device_of(tensor: torch.Tensor) -> contextlib.AbstractContextManager[object]:
    """Triton launches on the current device, which need not be this one."""
    return torch.cuda.device(tensor.device) if tensor.is_cuda else contextlib.nullcontext()
