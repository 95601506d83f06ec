"""A step of the FSM in Triton: one launch, with one program for each row of `states`.

A program keeps its stack in registers, and is alone in reading and writing its row.
"""

import functools
import itertools

import torch
import triton
import triton.language as tl

from fastguide.device.kernels import fsm_arguments as arguments
from fastguide.device.kernels.fsm_arguments import Launch, Machines
from fastguide.device.kernels.triton_launch import direct_kernel
from fastguide.fsm import layout

# Triton reads only globals that are constexpr.
BLOCK, LIST_BLOCK = map(tl.constexpr, (4096, 1024))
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
STATE_ROW, FIRST_MASK = map(tl.constexpr, (arguments.STATE_ROW, arguments.FIRST_MASK))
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
        kind = tl.load(action)
        target = tl.load(action + 1)
        operand = tl.load(action + 2)
        if kind == RETURN:
            depth -= 1
            target = tl.load(_table(fsm, RETURNS) + _item(places, depth))
            counter = _item(saved, depth)
        elif kind == CALL:
            is_top = tl.arange(0, places.shape[0]) == depth
            places = tl.where(is_top, operand, places)
            saved = tl.where(is_top, counter, saved)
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
        columns = tl.load(fsm + COLUMNS)
        named = tl.load(fsm + NAMED_COUNT)
        moves = _table(fsm, MOVES)
        target = state * 0 + BY_BYTES
        column = columns - named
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
def _write_mask(
    fsm: tl.tensor,
    mask: tl.tensor,
    words: tl.tensor,
    state: tl.tensor,
    depth: tl.tensor,
    places: tl.tensor,
) -> None:
    """A state's mask, less the tokens that leave its frame and do not fit the row's stack."""
    info = _table(fsm, INFO) + INFO_LENGTH * state
    own = _table(fsm, MASKS) + tl.load(info + MASK_START)
    start = state * 0
    while start < words:
        block = start + tl.arange(0, BLOCK)
        tl.store(mask + block, tl.load(own + block, block < words), block < words)
        start += BLOCK
    tl.debug_barrier()  # Another warp may clear a bit in the same word.
    suffixes = _table(fsm, LISTS) + tl.load(info + LIST_START)
    count = tl.load(info + LIST_LENGTH)
    start = state * 0
    while start < count:
        lanes = start + tl.arange(0, LIST_BLOCK)
        verdicts = tl.load(suffixes + lanes, mask=lanes < count, other=FITS)
        level = depth
        leaving = tl.load(_table(fsm, SUFFIX_TOKENS) + verdicts, mask=verdicts >= 0, other=0)
        while tl.max(verdicts) >= 0:
            level -= 1
            known = _table(fsm, VERDICTS) + _item(places, level) * tl.load(fsm + SUFFIX_COUNT)
            verdicts = tl.where(
                verdicts >= 0, tl.load(known + verdicts, mask=verdicts >= 0), verdicts
            )
        tl.atomic_and(mask + (leaving >> 5), ~(1 << (leaving & 31)), verdicts == FAILS, "relaxed")
        start += LIST_BLOCK


@direct_kernel(warps=8)
def step_rows(
    buffer: tl.tensor,
    token_starts: tl.tensor,
    spelling: tl.tensor,
    vocab_size: tl.int32,
    states: tl.tensor,
    state_stride: tl.int32,
    log_length: tl.int32,
    plan: tl.tensor,
    has_plan: tl.int32,
    tokens: tl.tensor,
    token_stride: tl.int64,
    token_count: tl.int32,
    drafts: tl.tensor,
    draft_count: tl.int32,
    masks: tl.tensor,
    numbers: tl.tensor,
    has_masks: tl.int32,
    frames: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(tl.int64)
    index = number
    first_mask = number * (draft_count + 1)
    own_drafts = draft_count
    if has_plan != 0:
        index = tl.load(plan + PLAN_LENGTH * number + STATE_ROW).to(tl.int64)
        first_mask = tl.load(plan + PLAN_LENGTH * number + FIRST_MASK).to(tl.int64)
        own_drafts = tl.load(plan + PLAN_LENGTH * number + DRAFT_COUNT)
    row = states + index * state_stride
    base = tl.load(row + BASE, index >= 0, -1)
    mask_count = tl.where(has_masks != 0, own_drafts + 1, 0)
    numbered = first_mask
    while numbered < first_mask + mask_count:
        tl.store(numbers + numbered, tl.where(base >= 0, numbered, -1))
        numbered += 1
    if base >= 0:
        fsm = buffer + base
        stack = row + STACK + tl.arange(0, frames)
        log = row + STACK + 2 * frames
        state = tl.load(row + STATE)
        depth = tl.load(row + DEPTH)
        counter = tl.load(row + COUNTER)
        places = tl.load(stack)
        saved = tl.load(stack + frames)
        logged = tl.load(log, log_length > 0, 0)
        position = base * 0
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
        words = (vocab_size + 31) >> 5
        position = base * 0
        while position < mask_count:
            _write_mask(fsm, masks + (first_mask + position) * words, words, state, depth, places)
            draft = tl.load(drafts + number * draft_count + position, position < own_drafts, -1)
            state, depth, counter, places, saved = _advance(
                fsm, token_starts, spelling, vocab_size, draft, state, depth, counter, places, saved
            )
            position += 1


@functools.cache
def _compile_all(device: torch.device, frames: int) -> None:
    """Compile every variant, so that no step has to, whether its ids are int32 or int64."""
    spelling, words, longs = (
        torch.empty(1, dtype=each, device=device)
        for each in (torch.uint8, torch.int32, torch.int64)
    )
    start = words, words, spelling, 0, words, 0, 0, words, 0
    for tokens, drafts in itertools.product((words, longs), repeat=2):
        step_rows.compile(*start, tokens, 0, 0, drafts, 0, words, words, 0, frames)


def step(machines: Machines, launch: Launch) -> None:
    """Launch one step for all the rows.

    `states` stands in for each tensor that is not given, and is then not read through it.
    """
    states = launch.states
    tokens = launch.tokens
    drafts = launch.drafts
    plan = launch.plan
    _compile_all(states.device, machines.frames)
    if tokens is not None and tokens.ndim > 1:
        tokens = tokens.contiguous()
    step_rows.launch(
        (launch.rows, 1),
        *(machines.buffer, machines.token_starts, machines.spelling, machines.vocab_size),
        *(states, states.stride(0), launch.log_length),
        *((states, 0) if plan is None else (plan, 1)),
        *(
            (states, 0, 0)
            if tokens is None
            else (tokens, tokens.stride(0), tokens.numel() // launch.rows)
        ),
        *((states, 0) if drafts is None else (drafts.contiguous(), drafts.numel() // launch.rows)),
        *((states, states, 0) if launch.masks is None else (launch.masks, launch.numbers, 1)),
        machines.frames,
    )
