"""A step of many rows in one call. It runs without the engine lock, and leaves the rest to Python.

`rows` is a contiguous int64 array of the rows' addresses. `tokens` is an int64 array with one id
for each row, or a row of ids for each.
"""

import ctypes

from fastguide.masks.entry_points import DEAD_END
from fastguide.masks.history import move_use
from fastguide.masks.locking import DECLINED
from fastguide.masks.mask_table import MaskTable, make_room, number_of, prefetch_key
from fastguide.masks.rows import (
    ILLEGAL_TOKEN,
    MAX_TOKEN,
    REFUSED,
    UNGUIDED,
    Row,
    record_token,
    write_row,
)
from fastguide.masks.token_moves import TokenMoves, prefetch_move, take_cached
from fastguide.native import OK, ArrayObject, copy_words, kernel, longs_at, words_at
from fastguide.native.addresses import array_entry, record_at

DONE = -1
NEEDS_MASKS = -2

_AHEAD = 8  # Rows between fetching a look-up's memory and using it.
_ROW_WORDS = ctypes.sizeof(Row) // 4
_row_at = record_at(Row)


@kernel
def _length(array: ArrayObject) -> int:
    return longs_at(array.shape)[0]


@kernel
def _row_in(rows: ArrayObject, index: int) -> Row:
    return _row_at(longs_at(rows.address)[index])


@kernel
def _token_at(tokens: ArrayObject, index: int, column: int) -> int:
    strides = longs_at(tokens.strides)
    return longs_at(tokens.address + index * strides[0] + (column * strides[1] if column else 0))[0]


@kernel
def _advance(moves: TokenMoves, rows: ArrayObject, tokens: ArrayObject, position: int) -> int:
    """Take the tokens from a position in their flat order. Returns DONE, or the first that is left.

    A token that a row refuses ends that row.
    """
    count, per_row = _length(tokens), longs_at(tokens.shape)[1] if tokens.dimensions == 2 else 1
    for flat in range(position, count * per_row):
        index, column = (flat, 0) if per_row == 1 else divmod(flat, per_row)
        if index + _AHEAD < count and not column:
            ahead = index + _AHEAD
            prefetch_move(moves, _row_in(rows, ahead), _token_at(tokens, ahead, 0))
        row, token = _row_in(rows, index), min(_token_at(tokens, index, column), MAX_TOKEN)
        if token >= 0 and row.status != UNGUIDED:
            result = take_cached(moves, row, token)
            if result < 0:
                return flat
            if result == REFUSED:
                record_token(row, token, DEAD_END, ILLEGAL_TOKEN)
    return DONE


@array_entry
def advance_rows(moves: TokenMoves, rows: ArrayObject, tokens: ArrayObject, position: int) -> int:
    return _advance(moves, rows, tokens, position)


@array_entry
def step_rows(
    moves: TokenMoves,
    rows: ArrayObject,
    tokens: ArrayObject,
    position: int,
    table: MaskTable,
    written: int,
) -> int:
    """`advance_rows`, and once that is done, put the number of each row's mask in the table.

    With NEEDS_MASKS, some of the numbers are DECLINED. `written` is 0, or the address of an int64
    for each row, as `number_of` takes it.
    """
    result, count = _advance(moves, rows, tokens, position), _length(rows)
    if result != DONE:
        return result
    make_room(table, count)
    for index in range(count):
        prefetch_key(table, _row_in(rows, min(index + _AHEAD, count - 1)))
        address = longs_at(written)[index] if written else 0
        table.numbers[index] = number_of(table, _row_in(rows, index), address)
        if table.numbers[index] == DECLINED:
            result = NEEDS_MASKS
    return result


@array_entry
def read_statuses(rows: ArrayObject, statuses: ArrayObject) -> None:
    """Fill a contiguous int64 array."""
    for index in range(_length(rows)):
        longs_at(statuses.address)[index] = _row_in(rows, index).status


@array_entry
def write_rows(rows: ArrayObject, address: int, words: int, first: int) -> int:
    """Fill a bitmask from its row `first` on. Returns DONE, or the first row that is left."""
    for index in range(first, _length(rows)):
        row, target = _row_in(rows, index), address + 4 * index * words
        if row.status == UNGUIDED:
            for word in range(words):
                words_at(target)[word] = -1
        elif write_row(row, target, words, False) != OK:
            return index
    return DONE


@array_entry
def copy_rows(sources: ArrayObject, targets: ArrayObject) -> None:
    """Make each target a fork of its source. All share one history, and no target is a source."""
    for index in range(_length(sources)):
        source, target = longs_at(sources.address)[index], longs_at(targets.address)[index]
        move_use(_row_at(target).history, _row_at(target).head, _row_at(source).head)
        copy_words(words_at(target), words_at(source), _ROW_WORDS)
