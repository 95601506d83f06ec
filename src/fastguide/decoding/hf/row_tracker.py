"""Following `input_ids` from one step to the next. They say nothing of beams or of rewinds."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastguide.decoding.arguments import Integers, integers
from fastguide.decoding.batch import Batch
from fastguide.native import I64, Record, Table, entry, longs_at, record

if TYPE_CHECKING:
    import torch

_SPARE_COLUMNS = 512


@record
class _Seen(Record):
    length: I64
    room: I64
    ids: Table[I64]  # Rows of `room` ids, of which the first `length` are those of the last step.
    newest: Table[I64]  # The last of each row.


@entry
def _extend(seen: _Seen, ids: int, count: int, length: int) -> bool:
    """Whether each row at `ids` is the one seen and one more token, which is then added to it."""
    if count != seen.newest.size or length != seen.length + 1 or length > seen.room:
        return False
    for row in range(count):
        old = longs_at(seen.ids.data + 8 * row * seen.room)
        new = longs_at(ids + 8 * row * length)
        differences = 0
        for position in range(seen.length):
            differences |= old[position] ^ new[position]
        if differences or new[seen.length] < 0:
            return False
        old[seen.length] = seen.newest[row] = new[seen.length]
    seen.length = length
    return True


def _padding_as_illegal(ids: Integers) -> Integers:
    """Make each negative id an illegal one. It is padding, which must end its row."""
    return ids & np.iinfo(np.int64).max


class RowTracker:
    """Keeps a batch in step with rows of ids.

    Args:
        batch: Its rows are where the outputs start.
        guides: For each row, a key that it shares with exactly the rows that have the same guide.
        prompts: The ids before the output. They have no columns if the caller leaves them out.
    """

    def __init__(self, batch: Batch, guides: Sequence[object], prompts: Integers) -> None:
        self.batch = batch
        self._guides = guides
        self._written = [row.tokens() for row in batch.rows.list]  # Before the outputs.
        self.is_in_step = True  # The caller says whether the batch has taken just what it was told.
        self._prompt_length = prompts.shape[1]
        self._extend = _extend.run
        self._seen = _Seen()
        self._seen.store("newest", np.zeros(len(prompts)))
        self._newest = self._seen.arrays["newest"]
        self._int64 = sys.modules["torch"].int64
        self._remember(prompts)

    def follow(self, input_ids: "torch.Tensor") -> Integers | None:
        """Reorder and rewind the batch, and return the tokens that it has yet to take.

        None if some row is not the start of an earlier one, with at most one more token.
        """
        is_plain = input_ids.dtype is self._int64 and input_ids.is_cpu and input_ids.is_contiguous()
        may_extend = is_plain and self.is_in_step
        if may_extend and self._extend(self._seen, input_ids.data_ptr(), *input_ids.shape):
            return self._newest
        ids = integers(input_ids, "input_ids")
        start = self._prompt_length
        length = self._seen.length
        seen = self._seen.arrays["ids"].reshape(-1, self._seen.room)
        shared = max(ids.shape[1] - 1, start)
        if shared > length or not np.array_equal(ids[:, :start], seen[:, :start]):
            return None
        rows = dict(zip(self._keys(seen[:, start:shared]), range(len(seen)), strict=True))
        parents = [rows.get(key, -1) for key in self._keys(ids[:, start:shared])]
        if -1 in parents:
            return None
        if not self.is_in_step:
            return self.sync(ids)
        self.is_in_step = False
        self.batch.select(parents)
        if shared < length:
            return self.sync(ids)
        self._remember(ids)
        return _padding_as_illegal(ids[:, shared:])

    def sync(self, ids: Integers) -> Integers:
        """Bring the batch to these ids from wherever it is. No tokens are left to return."""
        self.is_in_step = False
        outputs = _padding_as_illegal(ids[:, self._prompt_length :])
        for row, parts in enumerate(zip(self._written, outputs, strict=True)):
            self.batch.sync(row, np.concatenate(parts))
        self._remember(ids)
        return outputs[:, :0]

    def _keys(self, outputs: Integers) -> list[tuple[object, bytes]]:
        return list(zip(self._guides, map(np.ndarray.tobytes, outputs), strict=True))

    def _remember(self, ids: Integers) -> None:
        self._seen.store("ids", np.pad(ids, ((0, 0), (0, _SPARE_COLUMNS))).ravel())
        self._seen.length = ids.shape[1]
        self._seen.room = ids.shape[1] + _SPARE_COLUMNS
