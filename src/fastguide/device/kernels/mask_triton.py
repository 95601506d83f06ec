"""The Triton kernel, for CUDA and ROCm: one launch for a batch, and no sync."""

import contextlib
from collections.abc import Sequence

import torch
import triton
import triton.language as tl

BLOCK = 4096


@triton.jit
def _allowed(mask: tl.tensor, tokens: tl.tensor, covered: tl.tensor) -> tl.tensor:
    words = tl.load(mask + (tokens >> 5), mask=tokens < covered, other=0)
    return ((words >> (tokens & 31)) & 1) != 0


@triton.jit
def _count_hopeful(
    source: tl.tensor, tokens: tl.tensor, allowed: tl.tensor, lowest: tl.constexpr
) -> tl.tensor:
    scores = tl.load(source + tokens, mask=allowed, other=0).to(tl.float32)
    return tl.sum((allowed & ~(scores <= lowest)).to(tl.int32))


@triton.jit(do_not_specialize=["covered"])
def mask_blocks(
    source: tl.tensor,
    source_stride: tl.tensor,
    target: tl.tensor,
    target_stride: tl.tensor,
    masks: tl.tensor,
    mask_words: tl.tensor,
    rows: tl.tensor,
    covered: tl.tensor,
    width: tl.tensor,
    in_place: tl.constexpr,
    rescue: tl.constexpr,
    lowest: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Each program masks one block of one row."""
    row = tl.program_id(0).to(tl.int64)
    tokens = tl.program_id(1) * block + tl.arange(0, block)
    source += row * source_stride
    target += row * target_stride
    chosen = tl.load(rows + row).to(tl.int64)
    covered = tl.where(chosen >= 0, covered, 0)
    mask = masks + tl.maximum(chosen, 0) * mask_words
    allowed = _allowed(mask, tokens, covered)
    banned = (tokens < tl.where(chosen >= 0, width, 0)) & ~allowed
    if in_place:
        tl.store(target + tokens, -float("inf"), mask=banned)
    else:
        scores = tl.load(source + tokens, mask=(tokens < width) & ~banned, other=-float("inf"))
        if rescue:
            # Only a block whose own allowed ids are all banned looks at the rest of its row.
            hopeful = _count_hopeful(source, tokens, allowed, lowest)
            start = tl.where(tl.sum(allowed.to(tl.int32)) > 0, 0, covered)
            while (hopeful == 0) & (start < covered):
                others = start + tl.arange(0, block)
                hopeful = _count_hopeful(source, others, _allowed(mask, others, covered), lowest)
                start += block
            rescued = allowed & (tokens < tl.where(hopeful == 0, covered, 0))
            scores = tl.where(rescued, tl.zeros_like(scores), scores)
        tl.store(target + tokens, scores, mask=tokens < width)


def mask(
    source: torch.Tensor,
    target: torch.Tensor,
    masks: torch.Tensor,
    rows: Sequence[int],
    rescue: bool = False,
) -> None:
    chosen = torch.tensor(rows, dtype=torch.int32, pin_memory=source.is_cuda)
    launch(source, target, masks, chosen.to(source.device, non_blocking=True), rescue)


def launch(
    source: torch.Tensor,
    target: torch.Tensor,
    masks: torch.Tensor,
    rows: torch.Tensor,
    rescue: bool = False,
) -> None:
    count, width = source.shape
    # Triton launches on the current device, which need not be the logits'.
    with torch.cuda.device(source.device) if source.is_cuda else contextlib.nullcontext():
        mask_blocks[count, triton.cdiv(width, BLOCK)](
            source,
            source.stride(0),
            target,
            target.stride(0),
            masks,
            masks.shape[1],
            rows,
            min(width, 32 * masks.shape[1]),
            width,
            in_place=source is target,
            rescue=rescue,
            lowest=torch.finfo(source.dtype).min,
            block=BLOCK,
        )
