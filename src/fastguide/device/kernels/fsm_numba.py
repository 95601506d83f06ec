"""A step of the FSM in numba. `fsm_arguments.py` says what it does."""

import numpy as np

from fastguide.device.kernels.fsm_arguments import (
    DRAFT_COUNT,
    FIRST_MASK,
    PLAN_LENGTH,
    STATE_ROW,
    Launch,
    Machines,
)
from fastguide.fsm import layout
from fastguide.native import (
    I64,
    U8,
    Record,
    Table,
    Words,
    address_of,
    copy_words,
    kernel,
    linked,
    long_entry,
    record,
    words_at,
)

_MAX_TOKEN = 2**31 - 1


@record
class _Call(Record):
    """Addresses and sizes."""

    buffer: I64
    buffer_length: I64
    token_starts: I64
    vocab_size: I64
    states: I64
    state_bytes: I64  # From one row to the next.
    log_length: I64
    plan: I64
    frames: I64
    tokens: Table[I64]
    token_count: I64
    drafts: Table[I64]
    draft_count: I64
    masks: I64
    numbers: I64
    spelling: Table[U8]


@kernel
def _settle(call: _Call, fsm: Words, row: Words, target: int) -> int:
    while target < 0:
        action = fsm[layout.ACTIONS] + layout.ACTION_LENGTH * ~target
        kind = fsm[action]
        target = fsm[action + 1]
        operand = fsm[action + 2]
        top = layout.STACK + row[layout.DEPTH]
        if kind == layout.RETURN:
            target = fsm[fsm[layout.RETURNS] + row[top - 1]]
            row[layout.DEPTH] -= 1
            row[layout.COUNTER] = row[top - 1 + call.frames]
        elif kind == layout.CALL:
            row[top] = operand
            row[top + call.frames] = row[layout.COUNTER]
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
    state = row[layout.STATE]
    columns = fsm[layout.COLUMNS]
    moves = fsm[layout.MOVES]
    target = layout.BY_BYTES
    named = fsm[layout.NAMED_COUNT]
    for position in range(named):
        if fsm[fsm[layout.NAMED] + position] == token:
            target = fsm[moves + (state + 1) * columns - named + position]
    if target == layout.BY_BYTES:
        starts = words_at(call.token_starts)
        is_known = token < call.vocab_size
        start, end = (starts[token], starts[token + 1]) if is_known else (0, 0)
        target = state if start < end else fsm[moves + state * columns]
        for position in range(start, end):
            column = fsm[layout.BYTE_COLUMNS + call.spelling[position]]
            target = fsm[moves + _settle(call, fsm, row, target) * columns + column]
    state = _settle(call, fsm, row, target)
    row[layout.STATE] = fsm[fsm[layout.INFO] + layout.INFO_LENGTH * state + layout.SETTLED]


@kernel
def _write_mask(call: _Call, base: int, row: Words, mask: Words) -> None:
    """A state's mask, less the tokens that leave its frame and do not fit the row's stack."""
    fsm = words_at(base)
    info = fsm[layout.INFO] + layout.INFO_LENGTH * row[layout.STATE]
    own = words_at(base + 4 * (fsm[layout.MASKS] + fsm[info + layout.MASK_START]))
    copy_words(mask, own, (call.vocab_size + 31) >> 5)
    start = fsm[layout.LISTS] + fsm[info + layout.LIST_START]
    count = fsm[info + layout.LIST_LENGTH]
    for position in range(start, start + count):
        verdict = fsm[position]
        top = layout.STACK + row[layout.DEPTH]
        token = fsm[fsm[layout.SUFFIX_TOKENS] + verdict]
        while verdict >= 0:
            top -= 1
            verdict = fsm[fsm[layout.VERDICTS] + row[top] * fsm[layout.SUFFIX_COUNT] + verdict]
        if verdict == layout.FAILS:
            mask[token >> 5] &= ~(1 << (token & 31))


@kernel
def _take_tokens(call: _Call, fsm: Words, row: Words, number: int) -> None:
    log = layout.STACK + 2 * call.frames
    for position in range(number * call.token_count, (number + 1) * call.token_count):
        token = call.tokens[position]
        _advance(call, fsm, row, token)
        if token >= 0 and call.log_length:
            if row[log] < call.log_length:
                row[log + 1 + row[log]] = min(token, _MAX_TOKEN)
            row[log] += 1


@long_entry
def _step_rows(call: _Call, scratch: int, rows: int) -> None:
    """Step each row. `scratch` is the address of room for a row of states."""
    mask_bytes = 4 * ((call.vocab_size + 31) >> 5)
    for number in range(rows):
        index = number
        first = number * (call.draft_count + 1)
        drafts = call.draft_count
        if call.plan:
            plan = words_at(call.plan + 4 * PLAN_LENGTH * number)
            index = plan[STATE_ROW]
            first = plan[FIRST_MASK]
            drafts = plan[DRAFT_COUNT]
        row = words_at(call.states + max(index, 0) * call.state_bytes)
        is_guided = index >= 0 and 0 <= row[layout.BASE] < call.buffer_length
        base = call.buffer + 4 * row[layout.BASE]
        trial = words_at(scratch)
        if is_guided:
            _take_tokens(call, words_at(base), row, number)
        if not call.masks:
            continue
        copy_words(trial, row, layout.STACK + 2 * call.frames)
        for position in range(drafts + 1):
            words_at(call.numbers)[first + position] = first + position if is_guided else -1
            if not is_guided:
                continue
            _write_mask(call, base, trial, words_at(call.masks + (first + position) * mask_bytes))
            if position < drafts:
                draft = call.drafts[number * call.draft_count + position]
                _advance(call, words_at(base), trial, draft)


def step(machines: Machines, launch: Launch) -> None:
    call = _Call()
    kept = []
    call.buffer = machines.buffer.data_ptr()
    call.buffer_length = len(machines.buffer)
    call.token_starts = machines.token_starts.data_ptr()
    call.vocab_size = machines.vocab_size
    call.spelling.data = machines.spelling.data_ptr()
    call.spelling.capacity = len(machines.spelling)
    call.states = launch.states.data_ptr()
    call.state_bytes = 4 * launch.states.stride(0)
    call.frames = machines.frames
    call.log_length = launch.log_length
    call.plan = 0 if launch.plan is None else launch.plan.data_ptr()
    for name, ids in (("token", launch.tokens), ("draft", launch.drafts)):
        if ids is not None:
            kept.append(ids := ids.long().contiguous())
            table = getattr(call, f"{name}s")
            table.data = ids.data_ptr()
            table.capacity = ids.numel()
            setattr(call, f"{name}_count", table.capacity // launch.rows)
    if launch.masks is not None and launch.numbers is not None:
        call.masks = launch.masks.data_ptr()
        call.numbers = launch.numbers.data_ptr()
    scratch = np.empty(layout.STACK + 2 * call.frames, np.int32)
    _step_rows.run(call, address_of(scratch), launch.rows)
