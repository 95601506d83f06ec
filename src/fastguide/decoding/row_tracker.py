"""Following `input_ids` from one step to the next. They say nothing of beams or of rewinds."""

from collections.abc import Callable, Sequence

import numpy as np

from fastguide.decoding.batch import Batch
from fastguide.decoding.host_step import Integers
from fastguide.native import ArrayObject, longs_at
from fastguide.native.addresses import array_entry

_SPARE_COLUMNS = 512


@array_entry
def _extend(seen: ArrayObject, length: int, ids: ArrayObject) -> bool:
    """Whether each row of `ids` is that of `seen` and one more token, which is then added to it."""
    count, room = longs_at(seen.shape)[0], longs_at(seen.shape)[1]
    shape, strides = longs_at(ids.shape), longs_at(ids.strides)
    if shape[0] != count or shape[1] != length + 1 or length == room or strides[1] != 8:
        return False
    for row in range(count):
        old, new = longs_at(seen.address + 8 * row * room), longs_at(ids.address + row * strides[0])
        differences = 0
        for position in range(length):
            differences |= old[position] ^ new[position]
        if differences or new[length] < 0:
            return False
        old[length] = new[length]
    return True


def _unskippable(ids: Integers) -> Integers:
    """A negative id is padding, which ends a row. A batch would skip it."""
    return ids & np.iinfo(np.int64).max


class RowTracker:
    """Keeps a batch in step with rows of ids.

    Args:
        new_batch: Makes the batch, at its start.
        guides: For each row, a key that it shares with exactly the rows that have the same guide.
        prompts: The ids before the output. They have no columns if the caller leaves them out.
    """

    def __init__(
        self, new_batch: Callable[[], Batch], guides: Sequence[object], prompts: Integers
    ) -> None:
        self.batch, self._new_batch, self._guides = new_batch(), new_batch, guides
        self.is_in_step = True  # The caller says whether the batch has taken just what it was told.
        self._prompt_length = prompts.shape[1]
        self._remember(prompts)

    def follow(self, ids: Integers) -> Integers | None:
        """Reorder and rewind the batch, and return the tokens that it has yet to take.

        None if some row is not the start of an earlier one, with at most one more token.
        """
        if self.is_in_step and _extend.run(self._seen, self._length, ids):
            self._length += 1
            return ids[:, -1]
        start, seen = self._prompt_length, self._seen[:, : self._length]
        shared = max(ids.shape[1] - 1, start)
        if shared > self._length or not np.array_equal(ids[:, :start], seen[:, :start]):
            return None
        rows = dict(zip(self._keys(seen[:, start:shared]), range(len(seen)), strict=True))
        parents = [rows.get(key, -1) for key in self._keys(ids[:, start:shared])]
        if -1 in parents:
            return None
        if not self.is_in_step:
            return self.start_again(ids)
        self.is_in_step = False
        self.batch.select(parents)
        if shared < self._length:
            self.batch.rollback(self._length - shared)
        self._remember(ids)
        return _unskippable(ids[:, shared:])

    def start_again(self, ids: Integers) -> Integers:
        """Go on with a new batch, and return the tokens that it has yet to take."""
        self.batch = self._new_batch()
        self._remember(ids)
        return _unskippable(ids[:, self._prompt_length :])

    def _keys(self, outputs: Integers) -> list[tuple[object, bytes]]:
        return list(zip(self._guides, map(np.ndarray.tobytes, outputs), strict=True))

    def _remember(self, ids: Integers) -> None:
        count, self._length = ids.shape
        self._seen = np.empty((count, self._length + _SPARE_COLUMNS), np.int64)
        self._seen[:, : self._length] = ids
