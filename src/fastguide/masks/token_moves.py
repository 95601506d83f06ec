"""A cache of whole-token moves, for batches.

The automaton takes a token byte by byte, and each byte is a look-up that depends on the last. With
many guides in a batch, most of those miss the CPU's caches. Here a move is one look-up, whose place
is known beforehand, so all the rows' can be fetched at once.

A slot holds the last move that hashed to it. Serials and state ids are never used again for
something else, so no entry ever becomes wrong.
"""

import numpy as np

from fastguide.automaton.arena import mix
from fastguide.masks.entry_points import node_of
from fastguide.masks.history import has_room
from fastguide.masks.rows import (
    NO_BUDGET,
    RUNNING,
    TAKEN,
    UNKNOWN_COST,
    Row,
    is_within_budget,
    known_max_cost,
    record_token,
    take,
)
from fastguide.native import I32, I64, Record, Table, kernel, prefetch_lanes, record, span

_SLOTS = 1 << 16


@record
class Move(Record):
    serial: I64
    state: I64
    successor: I64
    token: I32
    max_cost: I32  # The successor's, as in `Row`.


@record
class TokenMoves(Record):
    """Only kernels that keep the GIL touch it. Without a GIL, it stays empty."""

    moves: Table[Move]

    def __init__(self) -> None:
        super().__init__()
        self.attach("moves", np.zeros(_SLOTS, self.table_dtypes["moves"]))


@kernel
def _slot(row: Row, token: int) -> int:
    return mix(mix(row.serial, token), row.state) & (_SLOTS - 1)


@kernel
def prefetch_move(cache: TokenMoves, row: Row, token: int) -> None:
    prefetch_lanes(span(cache.moves, _slot(row, token)), 0)


@kernel
def take_cached(cache: TokenMoves, row: Row, token: int) -> int:
    """As `take` without the lock."""
    move = cache.moves[_slot(row, token)]
    state = row.state
    has_budget = row.max_tokens != NO_BUDGET
    is_known = move.serial == row.serial and move.state == state and move.token == token
    if has_budget and move.max_cost == UNKNOWN_COST:  # A row without one left it so.
        is_known = False
    if is_known and is_within_budget(row) and has_room(row.history):
        record_token(row, token, move.successor, RUNNING)
        row.max_cost = move.max_cost
        return TAKEN
    result = take(row, token, False)
    if result == TAKEN and row.status == RUNNING:
        if has_budget:
            row.max_cost = known_max_cost(row.guide, node_of(row.state))
        move.serial = row.serial
        move.state = state
        move.token = token
        move.successor = row.state
        move.max_cost = row.max_cost
    return result
