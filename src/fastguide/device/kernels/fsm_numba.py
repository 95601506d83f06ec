"""A step of the FSM in numba. `launch.py` says what it does."""

import torch

from fastguide.device.kernels.fsm_arguments import Launch
from fastguide.device.kernels.mask_numba import (
    MINUS_INFINITY,
    in_parallel,
    mask_row_at,
    streaming_for,
)
from fastguide.fsm import layout
from fastguide.native import (
    I64,
    U8,
    Record,
    Table,
    Words,
    copy_words,
    halfwords_at,
    kernel,
    linked,
    long_entry,
    record,
    words_at,
)


@record
class _Call(Record):
    """Addresses and sizes. The token ids are int64, and all is contiguous but the logits."""

    buffer: I64
    buffer_length: I64
    token_starts: I64
    vocab_size: I64
    states: I64
    scratch: I64  # As large as `states`.
    frames: I64
    tokens: Table[I64]
    token_count: I64
    drafts: Table[I64]
    draft_count: I64
    logits: I64
    stride_bytes: I64
    item_bytes: I64
    width: I64
    ban: I64
    flags: I64
    spelling: Table[U8]


@kernel
def _settle(call: _Call, fsm: Words, row: Words, target: int) -> int:
    while target < 0:
        action = fsm[layout.ACTIONS] + layout.ACTION_LENGTH * ~target
        kind, target, operand = fsm[action], fsm[action + 1], fsm[action + 2]
        top = layout.STACK + row[layout.DEPTH]
        if kind == layout.RETURN:
            target = fsm[fsm[layout.RETURNS] + row[top - 1]]
            row[layout.DEPTH] -= 1
            row[layout.COUNTER] = row[top - 1 + call.frames]
        elif kind == layout.CALL:
            row[top], row[top + call.frames] = operand, row[layout.COUNTER]
            row[layout.DEPTH] += 1
            row[layout.COUNTER] = 0
        elif kind == layout.SET:
            row[layout.COUNTER] = operand
        elif row[layout.COUNTER] > 0:
            target = operand
            row[layout.COUNTER] -= 1
    return target


@linked
def _advance(call: _Call, fsm: Words, row: Words, token: int) -> None:
    if token < 0:
        return
    state, columns, moves = row[layout.STATE], fsm[layout.COLUMNS], fsm[layout.MOVES]
    target, named = layout.BY_BYTES, fsm[layout.NAMED_COUNT]
    for position in range(named):
        if fsm[fsm[layout.NAMED] + position] == token:
            target = fsm[moves + (state + 1) * columns - named + position]
    if target == layout.BY_BYTES:
        starts, is_known = words_at(call.token_starts), token < call.vocab_size
        start, end = (starts[token], starts[token + 1]) if is_known else (0, 0)
        target = state if start < end else fsm[moves + state * columns]
        for position in range(start, end):
            column = fsm[layout.BYTE_COLUMNS + call.spelling[position]]
            target = fsm[moves + _settle(call, fsm, row, target) * columns + column]
    state = _settle(call, fsm, row, target)
    row[layout.STATE] = fsm[fsm[layout.INFO] + layout.INFO_LENGTH * state + layout.SETTLED]


@linked
def _mask(call: _Call, base: int, row: Words, logits: int) -> None:
    fsm = words_at(base)
    info = fsm[layout.INFO] + layout.INFO_LENGTH * row[layout.STATE]
    mask = base + 4 * (fsm[layout.MASKS] + fsm[info + layout.MASK_START])
    covered = min(call.width, call.vocab_size)
    mask_row_at(
        logits, logits, call.item_bytes, words_at(mask), covered, call.width, call.ban, call.flags
    )
    start = fsm[layout.LISTS] + fsm[info + layout.LIST_START]
    for position in range(start, start + fsm[info + layout.LIST_LENGTH]):
        verdict, top = fsm[position], layout.STACK + row[layout.DEPTH]
        token = fsm[fsm[layout.SUFFIX_TOKENS] + verdict]
        while verdict >= 0:
            top -= 1
            verdict = fsm[fsm[layout.VERDICTS] + row[top] * fsm[layout.SUFFIX_COUNT] + verdict]
        if verdict == layout.FAILS and token < covered:
            if call.item_bytes == 4:
                words_at(logits)[token] = call.ban
            else:
                halfwords_at(logits)[token] = call.ban


@long_entry
def _step_rows(call: _Call, first: int, end: int) -> None:
    length = layout.STACK + 2 * call.frames
    for number in range(first, end):
        row = words_at(call.states + 4 * length * number)
        if not 0 <= row[layout.BASE] < call.buffer_length:
            continue
        base = call.buffer + 4 * row[layout.BASE]
        for position in range(call.token_count):
            _advance(call, words_at(base), row, call.tokens[number * call.token_count + position])
        logits = call.logits + number * (call.draft_count + 1) * call.stride_bytes
        if call.logits:
            _mask(call, base, row, logits)
        trial = words_at(call.scratch + 4 * length * number)
        copy_words(trial, row, length if call.draft_count else 0)
        for position in range(call.draft_count):
            _advance(call, words_at(base), trial, call.drafts[number * call.draft_count + position])
            _mask(call, base, trial, logits + (position + 1) * call.stride_bytes)


def step(launch: Launch) -> None:
    call, states, logits, kept = _Call(), launch.states, launch.logits, []
    call.buffer, call.buffer_length = launch.buffer.data_ptr(), len(launch.buffer)
    call.token_starts, call.vocab_size = launch.token_starts.data_ptr(), launch.vocab_size
    call.spelling.data, call.spelling.capacity = launch.spelling.data_ptr(), len(launch.spelling)
    call.states, call.frames = states.data_ptr(), launch.frames
    for name, ids in (("token", launch.tokens), ("draft", launch.drafts)):
        if ids is not None:
            kept.append(ids := ids.long().contiguous())
            table = getattr(call, f"{name}s")
            table.data, table.capacity = ids.data_ptr(), ids.numel()
            setattr(call, f"{name}_count", ids.shape[1])
    if launch.drafts is not None:
        kept.append(torch.empty_like(states))
        call.scratch = kept[-1].data_ptr()
    if logits is not None:
        call.logits, call.item_bytes = logits.data_ptr(), logits.element_size()
        call.stride_bytes, call.width = logits.stride(0) * call.item_bytes, logits.shape[1]
        call.ban, call.flags = MINUS_INFINITY[logits.dtype], streaming_for(logits)
    run = _step_rows.run
    in_parallel(lambda first, end: run(call, first, end), len(states), call.stride_bytes)
