"""A step of the FSM in Triton: one launch, with one program for each row of `states`.

A program keeps its stack in registers, and is alone in reading and writing its row.
"""

import contextlib

import torch
import triton
import triton.language as tl

from fastguide.device.kernels.fsm_arguments import Launch
from fastguide.fsm import layout

BLOCK = 16384
LIST_BLOCK = 512
WARPS = 16

# Triton reads only globals that are constexpr.
COLUMNS, MOVES = map(tl.constexpr, (layout.COLUMNS, layout.MOVES))
NAMED, NAMED_COUNT = map(tl.constexpr, (layout.NAMED, layout.NAMED_COUNT))
BYTE_COLUMNS, BY_BYTES = map(tl.constexpr, (layout.BYTE_COLUMNS, layout.BY_BYTES))
ACTIONS, ACTION_LENGTH = map(tl.constexpr, (layout.ACTIONS, layout.ACTION_LENGTH))
RETURN, CALL, SET = map(tl.constexpr, (layout.RETURN, layout.CALL, layout.SET))
INFO, INFO_LENGTH, SETTLED = map(tl.constexpr, (layout.INFO, layout.INFO_LENGTH, layout.SETTLED))
MASKS, MASK_START = map(tl.constexpr, (layout.MASKS, layout.MASK_START))
LISTS, LIST_START = map(tl.constexpr, (layout.LISTS, layout.LIST_START))
LIST_LENGTH, RETURNS = map(tl.constexpr, (layout.LIST_LENGTH, layout.RETURNS))
SUFFIX_TOKENS, SUFFIX_COUNT = map(tl.constexpr, (layout.SUFFIX_TOKENS, layout.SUFFIX_COUNT))
VERDICTS, FITS, FAILS = map(tl.constexpr, (layout.VERDICTS, layout.FITS, layout.FAILS))
BASE, STATE, DEPTH = map(tl.constexpr, (layout.BASE, layout.STATE, layout.DEPTH))
COUNTER, STACK = map(tl.constexpr, (layout.COUNTER, layout.STACK))


@triton.jit
def _table(fsm: tl.tensor, field: tl.constexpr) -> tl.tensor:
    return fsm + tl.load(fsm + field)


@triton.jit
def _item(vector: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, vector.shape[0]) == index, vector, 0))


@triton.jit
def _settle(
    fsm: tl.tensor,
    target: tl.tensor,
    depth: tl.tensor,
    counter: tl.tensor,
    places: tl.tensor,
    saved: tl.tensor,
) -> tuple[tl.tensor, ...]:
    while target < 0:
        action = _table(fsm, ACTIONS) + ACTION_LENGTH * (-1 - target)
        kind, target, operand = tl.load(action), tl.load(action + 1), tl.load(action + 2)
        if kind == RETURN:
            depth -= 1
            target = tl.load(_table(fsm, RETURNS) + _item(places, depth))
            counter = _item(saved, depth)
        elif kind == CALL:
            is_top = tl.arange(0, places.shape[0]) == depth
            places, saved = tl.where(is_top, operand, places), tl.where(is_top, counter, saved)
            depth += 1
            counter *= 0
        elif kind == SET:
            counter = operand
        elif counter > 0:
            target = operand
            counter -= 1
    return target, depth, counter, places, saved


@triton.jit
def _advance(
    fsm: tl.tensor,
    token_starts: tl.tensor,
    spelling: tl.tensor,
    vocab_size: tl.tensor,
    token: tl.tensor,
    state: tl.tensor,
    depth: tl.tensor,
    counter: tl.tensor,
    places: tl.tensor,
    saved: tl.tensor,
) -> tuple[tl.tensor, ...]:
    if token >= 0:
        columns, named, moves = (
            tl.load(fsm + COLUMNS),
            tl.load(fsm + NAMED_COUNT),
            _table(fsm, MOVES),
        )
        target, column = state * 0 + BY_BYTES, columns - named
        while column < columns:
            if tl.load(_table(fsm, NAMED) + column - columns + named) == token:
                target = tl.load(moves + state * columns + column)
            column += 1
        if target == BY_BYTES:
            position = tl.load(token_starts + token, mask=token < vocab_size, other=0)
            end = tl.load(token_starts + token + 1, mask=token < vocab_size, other=0)
            target = tl.where(position < end, state, tl.load(moves + state * columns))
            while position < end:
                column = tl.load(fsm + BYTE_COLUMNS + tl.load(spelling + position).to(tl.int32))
                target, depth, counter, places, saved = _settle(
                    fsm, target, depth, counter, places, saved
                )
                target = tl.load(moves + target * columns + column)
                position += 1
        target, depth, counter, places, saved = _settle(fsm, target, depth, counter, places, saved)
        state = tl.load(_table(fsm, INFO) + INFO_LENGTH * target + SETTLED)
    return state, depth, counter, places, saved


@triton.jit
def _mask(
    fsm: tl.tensor,
    logits: tl.tensor,
    covered: tl.tensor,
    width: tl.tensor,
    state: tl.tensor,
    depth: tl.tensor,
    places: tl.tensor,
    block: tl.constexpr,
    list_block: tl.constexpr,
) -> None:
    """Both loops write nothing but -inf, so their order does not matter."""
    info = _table(fsm, INFO) + INFO_LENGTH * state
    mask, start = _table(fsm, MASKS) + tl.load(info + MASK_START), state * 0
    while start < width:
        tokens = start + tl.arange(0, block)
        words = tl.load(mask + (tokens >> 5), mask=tokens < covered, other=0)
        is_banned = (tokens < width) & (((words >> (tokens & 31)) & 1) == 0)
        tl.store(logits + tokens, -float("inf"), mask=is_banned)
        start += block
    suffixes, count = _table(fsm, LISTS) + tl.load(info + LIST_START), tl.load(info + LIST_LENGTH)
    start = state * 0
    while start < count:
        lanes = start + tl.arange(0, list_block)
        verdicts, level = tl.load(suffixes + lanes, mask=lanes < count, other=FITS), depth
        leaving = tl.load(_table(fsm, SUFFIX_TOKENS) + verdicts, mask=verdicts >= 0, other=0)
        while tl.max(verdicts) >= 0:
            level -= 1
            known = _table(fsm, VERDICTS) + _item(places, level) * tl.load(fsm + SUFFIX_COUNT)
            verdicts = tl.where(
                verdicts >= 0, tl.load(known + verdicts, mask=verdicts >= 0), verdicts
            )
        tl.store(logits + leaving, -float("inf"), mask=(verdicts == FAILS) & (leaving < covered))
        start += list_block


@triton.jit(do_not_specialize=["vocab_size", "token_count", "draft_count", "covered"])
def step_rows(
    buffer: tl.tensor,
    token_starts: tl.tensor,
    spelling: tl.tensor,
    vocab_size: tl.tensor,
    states: tl.tensor,
    tokens: tl.tensor,
    token_count: tl.tensor,
    drafts: tl.tensor,
    draft_count: tl.tensor,
    logits: tl.tensor,
    stride: tl.tensor,
    covered: tl.tensor,
    width: tl.tensor,
    masks_logits: tl.constexpr,
    frames: tl.constexpr,
    block: tl.constexpr,
    list_block: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(tl.int64)
    row = states + number * (STACK + 2 * frames)
    base = tl.load(row + BASE)
    if base >= 0:
        fsm, stack = buffer + base, row + STACK + tl.arange(0, frames)
        state, depth, counter = tl.load(row + STATE), tl.load(row + DEPTH), tl.load(row + COUNTER)
        places, saved = tl.load(stack), tl.load(stack + frames)
        position = base * 0
        while position < token_count:
            token = tl.load(tokens + number * token_count + position)
            state, depth, counter, places, saved = _advance(
                fsm, token_starts, spelling, vocab_size, token, state, depth, counter, places, saved
            )
            position += 1
        tl.debug_barrier()  # Every warp has read the row before any writes it.
        tl.store(row + STATE, state)
        tl.store(row + DEPTH, depth)
        tl.store(row + COUNTER, counter)
        tl.store(stack, places)
        tl.store(stack + frames, saved)
        if masks_logits:
            position = base * 0
            while position <= draft_count:
                target = logits + (number * (draft_count + 1) + position) * stride
                _mask(fsm, target, covered, width, state, depth, places, block, list_block)
                draft = tl.load(
                    drafts + number * draft_count + position, position < draft_count, -1
                )
                state, depth, counter, places, saved = _advance(
                    fsm,
                    token_starts,
                    spelling,
                    vocab_size,
                    draft,
                    state,
                    depth,
                    counter,
                    places,
                    saved,
                )
                position += 1


def step(launch: Launch) -> None:
    states, tokens, drafts, logits = launch.states, launch.tokens, launch.drafts, launch.logits
    width = 0 if logits is None else logits.shape[1]
    # Triton launches on the current device, which need not be this one.
    with torch.cuda.device(states.device) if states.is_cuda else contextlib.nullcontext():
        step_rows[(len(states),)](
            launch.buffer,
            launch.token_starts,
            launch.spelling,
            launch.vocab_size,
            states,
            *((states, 0) if tokens is None else (tokens.contiguous(), tokens.shape[1])),
            *((states, 0) if drafts is None else (drafts.contiguous(), drafts.shape[1])),
            *((states, 0) if logits is None else (logits, logits.stride(0))),
            min(width, 32 * ((launch.vocab_size + 31) // 32)),
            width,
            masks_logits=logits is not None,
            frames=launch.frames,
            block=BLOCK,
            list_block=LIST_BLOCK,
            num_warps=WARPS,
        )
