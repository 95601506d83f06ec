"""A step of the FSM in Triton: one launch, with one program for each row of `states`.

A program keeps its stack in registers, and is alone in reading and writing its row.
"""

import torch
import triton
import triton.language as tl

from fastguide.device.kernels import fsm_arguments as arguments
from fastguide.device.kernels.fsm_arguments import Launch, Machines
from fastguide.device.kernels.mask_triton import on_device_of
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
STATE_ROW, FIRST_LOGITS = map(tl.constexpr, (arguments.STATE_ROW, arguments.FIRST_LOGITS))
DRAFT_COUNT, PLAN_LENGTH = map(tl.constexpr, (arguments.DRAFT_COUNT, arguments.PLAN_LENGTH))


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


@triton.jit
def _write_row(
    source: tl.tensor,
    target: tl.tensor,
    width: tl.tensor,
    copies: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Copy a row of logits, or else fill it with zeros."""
    start = width * 0
    while start < width:
        tokens = start + tl.arange(0, block)
        if copies:
            tl.store(target + tokens, tl.load(source + tokens, tokens < width), tokens < width)
        else:
            tl.store(target + tokens, 0.0, tokens < width)
        start += block
    tl.debug_barrier()  # Another warp may write a ban to the same place.


@triton.jit
def _all_are_banned(
    logits: tl.tensor, width: tl.tensor, lowest: tl.constexpr, block: tl.constexpr
) -> tl.tensor:
    tl.debug_barrier()  # Every warp has written its bans.
    unbanned, start = width * 0, width * 0
    while (unbanned == 0) & (start < width):
        tokens = start + tl.arange(0, block)
        scores = tl.load(logits + tokens, tokens < width, -float("inf")).to(tl.float32)
        unbanned = tl.sum((~(scores <= lowest)).to(tl.int32))
        start += block
    return unbanned == 0


# As for `mask_blocks`, so that no later step has to compile it again.
@triton.jit(
    do_not_specialize=[
        *("vocab_size", "state_stride", "log_length", "has_plan", "covered", "width"),
        *("token_stride", "token_count", "draft_count", "source_stride", "target_stride"),
    ],
    do_not_specialize_on_alignment=[
        *("buffer", "token_starts", "spelling", "states", "plan"),
        *("tokens", "drafts", "source", "target"),
    ],
)
def step_rows(
    buffer: tl.tensor,
    token_starts: tl.tensor,
    spelling: tl.tensor,
    vocab_size: tl.tensor,
    states: tl.tensor,
    state_stride: tl.tensor,
    log_length: tl.tensor,
    plan: tl.tensor,
    has_plan: tl.tensor,
    tokens: tl.tensor,
    token_stride: tl.tensor,
    token_count: tl.tensor,
    drafts: tl.tensor,
    draft_count: tl.tensor,
    source: tl.tensor,
    source_stride: tl.tensor,
    target: tl.tensor,
    target_stride: tl.tensor,
    covered: tl.tensor,
    width: tl.tensor,
    masks_logits: tl.constexpr,
    copies: tl.constexpr,
    override_bans: tl.constexpr,
    lowest: tl.constexpr,
    frames: tl.constexpr,
    block: tl.constexpr,
    list_block: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(tl.int64)
    index, first_logits, own_drafts = number, number * (draft_count + 1), draft_count
    if has_plan != 0:
        index = tl.load(plan + PLAN_LENGTH * number + STATE_ROW).to(tl.int64)
        first_logits = tl.load(plan + PLAN_LENGTH * number + FIRST_LOGITS).to(tl.int64)
        own_drafts = tl.load(plan + PLAN_LENGTH * number + DRAFT_COUNT)
    row = states + index * state_stride
    base = tl.load(row + BASE, index >= 0, -1)
    if copies:
        copied = first_logits
        while copied <= first_logits + own_drafts:
            old, new = source + copied * source_stride, target + copied * target_stride
            _write_row(old, new, width, True, block)
            copied += 1
    if base >= 0:
        fsm, stack, log = (
            buffer + base,
            row + STACK + tl.arange(0, frames),
            row + STACK + 2 * frames,
        )
        state, depth, counter = tl.load(row + STATE), tl.load(row + DEPTH), tl.load(row + COUNTER)
        places, saved = tl.load(stack), tl.load(stack + frames)
        logged, position = tl.load(log, log_length > 0, 0), base * 0
        while position < token_count:
            token = tl.load(tokens + number * token_stride + position)
            state, depth, counter, places, saved = _advance(
                fsm, token_starts, spelling, vocab_size, token, state, depth, counter, places, saved
            )
            entry = tl.minimum(token, 0x7FFFFFFF).to(tl.int32)
            tl.store(log + 1 + logged, entry, (token >= 0) & (logged < log_length))
            logged += (token >= 0).to(tl.int32)
            position += 1
        tl.debug_barrier()  # Every warp has read the row before any writes it.
        tl.store(row + STATE, state)
        tl.store(row + DEPTH, depth)
        tl.store(row + COUNTER, counter)
        tl.store(stack, places)
        tl.store(stack + frames, saved)
        tl.store(log, logged, log_length > 0)
        if masks_logits:
            position = base * 0
            while position <= own_drafts:
                logits = target + (first_logits + position) * target_stride
                _mask(fsm, logits, covered, width, state, depth, places, block, list_block)
                if override_bans:  # noqa: SIM102  (Triton settles this one as it compiles)
                    if _all_are_banned(logits, width, lowest, block):
                        _write_row(logits, logits, width, False, block)
                        _mask(fsm, logits, covered, width, state, depth, places, block, list_block)
                draft = tl.load(drafts + number * draft_count + position, position < own_drafts, -1)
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


def step(machines: Machines, launch: Launch) -> None:
    """`states` stands in for each tensor that is not given, and is then not read through it."""
    states, tokens, drafts, plan = launch.states, launch.tokens, launch.drafts, launch.plan
    scores = launch.scores
    source, target = (scores.source, scores.target) if scores else (states, states)
    if tokens is not None and tokens.ndim > 1:
        tokens = tokens.contiguous()
    with on_device_of(states):
        step_rows[(launch.rows,)](
            *(machines.buffer, machines.token_starts, machines.spelling, machines.vocab_size),
            *(states, states.stride(0), launch.log_length),
            *((states, 0) if plan is None else (plan, 1)),
            *(
                (states, 0, 0)
                if tokens is None
                else (tokens, tokens.stride(0), tokens.numel() // launch.rows)
            ),
            *(
                (states, 0)
                if drafts is None
                else (drafts.contiguous(), drafts.numel() // launch.rows)
            ),
            *(source, source.stride(0), target, target.stride(0)),
            min(source.shape[1], 32 * ((machines.vocab_size + 31) // 32)),
            source.shape[1],
            masks_logits=scores is not None,
            copies=source is not target,
            override_bans=bool(scores and scores.override_bans),
            lowest=torch.finfo(source.dtype).min if scores else 0.0,
            frames=machines.frames,
            block=BLOCK,
            list_block=LIST_BLOCK,
            num_warps=WARPS,
        )
