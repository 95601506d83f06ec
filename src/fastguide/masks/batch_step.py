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
from fastguide.native import OK, ArrayObject, copy_words, kernel, linked, longs_at, words_at
from fastguide.native.addresses import address_of_record, array_entry, record_at

DONE = -1
NEEDS_MASKS = -2

_AHEAD = 8  # Rows between fetching a look-up's memory and using it.
_ROW_WORDS = ctypes.sizeof(Row) // 4
_row_at = record_at(Row)


@kernel
def _length(array: ArrayObject) -> int:
    return longs_at(array.shape)[0]


@kernel
def row_in(rows: ArrayObject, index: int) -> Row:
    return _row_at(longs_at(rows.address)[index])


@kernel
def _token_at(tokens: ArrayObject, index: int, column: int) -> int:
    strides = longs_at(tokens.strides)
    return longs_at(tokens.address + index * strides[0] + (column * strides[1] if column else 0))[0]


@linked
def _follow(moves: TokenMoves, row: Row, token: int) -> bool:
    """Take a token, or end the row if it refuses. False if that is left to Python."""
    if token < 0 or row.status == UNGUIDED:
        return True
    result = take_cached(moves, row, min(token, MAX_TOKEN))
    if result == REFUSED:
        record_token(row, min(token, MAX_TOKEN), DEAD_END, ILLEGAL_TOKEN)
    return result >= 0


@kernel
def _advance(moves: TokenMoves, rows: ArrayObject, tokens: ArrayObject, position: int) -> int:
    """Take the tokens from a position in their flat order. Returns DONE, or the first that is left.

    A token that a row refuses ends that row.
    """
    count = _length(tokens)
    per_row = longs_at(tokens.shape)[1] if tokens.dimensions == 2 else 1
    for flat in range(position, count * per_row):
        index, column = (flat, 0) if per_row == 1 else divmod(flat, per_row)
        if index + _AHEAD < count and not column:
            ahead = index + _AHEAD
            prefetch_move(moves, row_in(rows, ahead), _token_at(tokens, ahead, 0))
        if not _follow(moves, row_in(rows, index), _token_at(tokens, index, column)):
            return flat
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
    result = _advance(moves, rows, tokens, position)
    count = _length(rows)
    if result != DONE:
        return result
    make_room(table, count)
    for index in range(count):
        prefetch_key(table, row_in(rows, min(index + _AHEAD, count - 1)))
        address = longs_at(written)[index] if written else 0
        table.numbers[index] = number_of(table, row_in(rows, index), address)
        if table.numbers[index] == DECLINED:
            result = NEEDS_MASKS
    return result


@array_entry
def read_statuses(rows: ArrayObject, statuses: ArrayObject) -> None:
    """Fill a contiguous int64 array."""
    for index in range(_length(rows)):
        longs_at(statuses.address)[index] = row_in(rows, index).status


@array_entry
def write_rows(rows: ArrayObject, address: int, words: int, first: int) -> int:
    """Fill a bitmask from its row `first` on. Returns DONE, or the first row that is left."""
    for index in range(first, _length(rows)):
        row = row_in(rows, index)
        target = address + 4 * index * words
        if row.status == UNGUIDED:
            for word in range(words):
                words_at(target)[word] = -1
        elif write_row(row, target, words, False) != OK:
            return index
    return DONE


@kernel
def copy_row(source: Row, target: Row) -> None:
    """Make the target a fork of the source. They share one history."""
    move_use(target.history, target.head, source.head)
    copy_words(words_at(address_of_record(target)), words_at(address_of_record(source)), _ROW_WORDS)


@array_entry
def copy_rows(sources: ArrayObject, targets: ArrayObject) -> None:
    """Copy each source row to its target. No target is a source."""
    for index in range(_length(sources)):
        copy_row(row_in(sources, index), row_in(targets, index))


@array_entry
def fork_drafts(
    moves: TokenMoves,
    rows: ArrayObject,
    drafts: ArrayObject,
    counts: ArrayObject,
    spares: ArrayObject,
    positions: ArrayObject,
    start: int,
) -> int:
    """Fill `positions` from `start` on with each row, and then a fork of it after each draft.

    A fork is the spare row at its position. Returns DONE, or the position of a fork that has yet to
    take its draft.
    """
    position = 0
    for index in range(_length(rows)):
        longs_at(positions.address)[position] = longs_at(rows.address)[index]
        position += 1
        for column in range(longs_at(counts.address)[index]):
            if position >= start:
                longs_at(positions.address)[position] = longs_at(spares.address)[position]
                copy_row(row_in(positions, position - 1), row_in(positions, position))
                if not _follow(
                    moves, row_in(positions, position), _token_at(drafts, index, column)
                ):
                    return position
            position += 1
    return DONE
