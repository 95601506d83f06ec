"""A step of several rows on the host: one native call, and Python only for rows with new work."""

import ctypes
from collections.abc import Sequence as List
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastguide.decoding.sequence import Sequence
from fastguide.errors import LimitError
from fastguide.masks.batch_step import (
    DONE,
    NEEDS_MASKS,
    advance_rows,
    read_statuses,
    step_rows,
    write_rows,
)
from fastguide.masks.history import History
from fastguide.masks.locking import DECLINED
from fastguide.masks.token_moves import TokenMoves
from fastguide.native import address_of

if TYPE_CHECKING:
    from fastguide.device.mask_pool import MaskPool
    from fastguide.device.mask_user import MaskUser

Integers = NDArray[np.int64]

NO_TOKENS: Integers = np.zeros(0, np.int64)
NO_SEQUENCE = Sequence(History())
"""An unguided row, which no kernel ever changes."""

MOVES = TokenMoves()


class Selection(NamedTuple):
    """The rows that take part in a call. Row `i` is `sequences[indices[i]]`."""

    sequences: List[Sequence]
    indices: "range | Integers"
    addresses: Integers

    @classmethod
    def of(cls, sequences: List[Sequence]) -> "Selection":
        addresses = np.array([*map(ctypes.addressof, sequences)], np.int64)
        return cls(sequences, range(len(sequences)), addresses)

    def at(self, index: int) -> Sequence:
        return self.sequences[self.indices[index]]

    def statuses(self) -> Integers:
        read_statuses.run(self.addresses, statuses := np.empty_like(self.addresses))
        return statuses

    def advance(self, tokens: Integers) -> None:
        position = 0
        while (position := advance_rows.run(MOVES, self.addresses, tokens, position)) != DONE:
            position = self._follow(tokens, position)

    def write(self, address: int, words: int) -> None:
        index = 0
        while (index := write_rows.run(self.addresses, address, words, index)) != DONE:
            self.at(index).write_or_end(address + 4 * words * index, words)
            index += 1

    def step(
        self, tokens: Integers, pool: "MaskPool", user: "MaskUser", raises: bool = False
    ) -> None:
        """Advance the rows, and give `user` their masks. Unless it `raises`, a limit ends its row.

        Slow work is done outside the pool's lock, into bitmasks that no cache can take away.
        """
        position, written = 0, NO_TOKENS
        bitmasks: list[NDArray[np.int32]] = []
        while True:
            with pool.lock:
                table = pool.table if user.count < pool.capacity else pool.enlarge(user.count)
                address = address_of(written) if bitmasks else 0
                position = step_rows.run(MOVES, self.addresses, tokens, position, table, address)
                if position == DONE:
                    return pool.apply(user)
                declined = np.flatnonzero(table.arrays["numbers"][: user.count] == DECLINED)
            if position != NEEDS_MASKS:
                position = self._follow(tokens, position)
                continue
            written = written if bitmasks else np.zeros(user.count, np.int64)
            bitmasks.append(np.empty((len(declined), table.words), np.int32))
            for index, bitmask in zip(declined.tolist(), bitmasks[-1], strict=True):
                written[index] = address_of(bitmask)
                sequence = self.at(index)
                write = sequence.write if raises else sequence.write_or_end
                try:
                    write(address_of(bitmask), table.words)
                except LimitError as error:
                    error.row = index
                    raise
            position = tokens.size

    def _follow(self, tokens: Integers, position: int) -> int:
        self.at(position * len(tokens) // tokens.size).follow(tokens.item(position))
        return position + 1
