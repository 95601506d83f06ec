"""One call that checks, advances and fills a whole batch. Like a `try_` kernel, it may decline."""

from fastguide.masks.entry_points import (
    DECLINED,
    STOPPED,
    Stops,
    advance_without_lock,
    fill_without_lock,
)
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.native import I32, I64, OK, Record, Table, entry, kernel, longs_at, record


@record
class Lane(Record):
    """One sequence. After a stop token, or one that it refuses, it may only stop."""

    masks: GuideTables
    stops: Stops
    position: I64


@record
class Batch(Record):
    """`history` and `bitmask` have a row for each lane. Once a step declines, it is of no use."""

    room: I64  # For tokens in a row of `history`, which starts with the prompt.
    words: I64
    lanes: Table[Lane]
    history: Table[I64]
    bitmask: Table[I32]


@kernel
def _position_after(lane: Lane, token: int) -> int:
    is_text = 0 <= token < lane.masks.cache.trie.twin.size
    for number in range(lane.stops.ids.size):
        is_text = is_text and lane.stops.ids[number] != token
    position = advance_without_lock(lane.masks, lane.position, token) if is_text else 0
    return position if position else STOPPED


@entry
def try_batch(batch: Batch, input_ids: int, length: int) -> int:
    """`input_ids` is the address of int64 rows, which should have one token after the history."""
    if length == batch.room:
        return DECLINED
    for row in range(batch.lanes.size):
        lane, differences = batch.lanes[row], 0
        old = longs_at(batch.history.data + 8 * row * batch.room)
        new = longs_at(input_ids + 8 * row * (length + 1))
        for position in range(length):
            differences |= old[position] ^ new[position]
        old[length] = new[length]
        lane.position = DECLINED if differences else _position_after(lane, new[length])
        mask = batch.bitmask.data + 4 * row * batch.words
        if lane.position < 0:
            return DECLINED
        if fill_without_lock(lane.masks, lane.position, lane.stops, mask, batch.words) != OK:
            return DECLINED
    return OK
