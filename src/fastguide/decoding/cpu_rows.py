"""A batch's rows on the CPU. A step is one native call, and Python runs only for new work.

The rows share one history, so a fork costs the same at any length.
"""

import ctypes
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fastguide import device as devices
from fastguide.decoding import arguments
from fastguide.decoding.arguments import INT64, NO_TOKENS, SKIPPED, Drafted, Ids, Integers
from fastguide.decoding.compiled import Compiler, TokenIds
from fastguide.decoding.row import GuidedRow
from fastguide.errors import LimitError
from fastguide.masks import batch_step
from fastguide.masks.batch_step import DONE, NEEDS_MASKS
from fastguide.masks.history import History
from fastguide.masks.locking import DECLINED
from fastguide.masks.rows import LIMIT_REACHED, UNGUIDED, roll_back
from fastguide.masks.token_moves import TokenMoves
from fastguide.native import address_of
from fastguide.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch

    from fastguide.device.logits import MaskUser
    from fastguide.device.mask_pool import MaskPool
    from fastguide.device.transfers import PendingRead

MOVES = TokenMoves()


class Selection(NamedTuple):
    """The rows that take part in a call. Row `i` of it is `rows[indices[i]]`."""

    rows: Sequence[GuidedRow]
    indices: "range | Integers"
    addresses: Integers

    @classmethod
    def of(cls, rows: Sequence[GuidedRow]) -> "Selection":
        addresses = np.array([*map(ctypes.addressof, rows)], np.int64)
        return cls(rows, range(len(rows)), addresses)

    def at(self, index: int) -> GuidedRow:
        return self.rows[self.indices[index]]

    def statuses(self) -> Integers:
        statuses = np.empty_like(self.addresses)
        batch_step.read_statuses.run(self.addresses, statuses)
        return statuses

    def advance(self, tokens: Integers) -> None:
        advance_rows = batch_step.advance_rows.run
        position = 0
        while (position := advance_rows(MOVES, self.addresses, tokens, position)) != DONE:
            position = self._follow(tokens, position)

    def write(self, address: int, words: int) -> None:
        """Write the masks to a bitmask whose rows have so many words."""
        index = 0
        while (index := batch_step.write_rows.run(self.addresses, address, words, index)) != DONE:
            self.at(index).write_or_end(address + 4 * words * index, words)
            index += 1

    def step(
        self, tokens: Integers, pool: "MaskPool", user: "MaskUser", raises: bool = False
    ) -> None:
        """Advance the rows, and give `user` their masks. Unless it `raises`, a limit ends its row.

        Slow work is done outside the pool's lock, into bitmasks that no cache can take away.
        """
        position = 0
        written = NO_TOKENS  # For each row, the address of its bitmask, or 0.
        bitmasks: list[NDArray[np.int32]] = []
        while True:
            with pool.lock:
                table = pool.table if user.count < pool.capacity else pool.enlarge(user.count)
                address = address_of(written) if bitmasks else 0
                position = batch_step.step_rows.run(
                    MOVES, self.addresses, tokens, position, table, address
                )
                if position == DONE:
                    return pool.apply(user)
                declined = np.flatnonzero(table.arrays["numbers"][: user.count] == DECLINED)
            if position != NEEDS_MASKS:
                position = self._follow(tokens, position)
                continue
            if not bitmasks:
                written = np.zeros(user.count, np.int64)
            bitmasks.append(np.empty((len(declined), table.words), np.int32))
            for index, bitmask in zip(declined.tolist(), bitmasks[-1], strict=True):
                written[index] = address_of(bitmask)
                self._write_row(index, bitmask, raises)
            position = tokens.size

    def _write_row(self, index: int, bitmask: NDArray[np.int32], raises: bool) -> None:
        row = self.at(index)
        write = row.write if raises else row.write_or_end
        try:
            write(address_of(bitmask), len(bitmask))
        except LimitError as error:
            error.row = index
            raise

    def _follow(self, tokens: Integers, position: int) -> int:
        """Take the token that the kernel left at this position, and return the next position."""
        self.at(position * len(tokens) // tokens.size).follow(tokens.item(position))
        return position + 1


class _DraftedRows:
    """The rows and forks of `with_drafts`. A fork is made ready only if Python has work for it."""

    def __init__(self, rows: Selection, forks: Selection, counts: Integers) -> None:
        self._rows = rows
        self._forks = forks
        self._counts = counts

    def locate(self, position: int) -> tuple[int, int]:
        """Return a position's row, and how many drafts it has taken."""
        starts = np.cumsum(self._counts + 1) - self._counts - 1
        index = int(np.searchsorted(starts, position, side="right")) - 1
        return index, position - int(starts[index])

    def __getitem__(self, position: int) -> GuidedRow:
        index, taken = self.locate(position)
        if not taken:
            return self._rows.at(index)
        fork = self._forks.at(position)
        fork.stand_in_for(self._rows.at(index))
        return fork


class CpuRows:
    """What a `Batch` does once it has checked its arguments. `FSMRows` overrides parts of it.

    Args:
        width: That of the logits, if it is known.
        device: That of the logits, if it is known.
    """

    is_precomputed = False
    """Whether the last step ran on FSMs."""

    def __init__(self, width: int | None = None, device: "torch.device | None" = None) -> None:
        self.history = History()
        self.vocabulary: Vocabulary | None = None  # The largest of the guides'.
        self.width = width
        self.device = device
        self._pool: MaskPool | None = None
        self._prefetched: dict[int, PendingRead] = {}  # By the `id` of its tensor.
        self._no_row = GuidedRow(self.history)
        self._spare = Selection.of([])  # For the next `select`.
        self._draft_forks = Selection.of([])
        self._assign([])

    def current(self) -> Selection:
        """All the rows, with every token that they have taken. `all` may lack the newest."""
        return self.all

    def choose(self, rows: Integers | None) -> Selection:
        return self.all if rows is None else Selection(self.list, rows, self._addresses[rows])

    def new_row(
        self, compiler: Compiler | None, stop_ids: TokenIds, max_tokens: int | None
    ) -> GuidedRow:
        """A row at the start of a guide, or an unguided one, for `extend` or `replace`."""
        if compiler is None:
            return GuidedRow(self.history)
        row = _started(self.history, compiler, stop_ids, max_tokens, self.width)
        self._admit(row)
        return row

    def row_like(self, source: GuidedRow) -> GuidedRow:
        """A row in the place of a matcher's, for `extend` or `replace`."""
        row = replayed(source, self.history, self.width)
        self._admit(row)
        return row

    def extend(self, rows: Sequence[GuidedRow]) -> None:
        self._assign([*self.list, *rows])

    def replace(self, index: int, row: GuidedRow) -> None:
        self._undo(index, self.list[index].length)  # That frees its steps.
        self._addresses[index] = ctypes.addressof(row)
        self.list[index] = row

    def rollback(self, counts: Mapping[int, int]) -> None:
        """Undo so many tokens in some rows, which have them."""
        for index, count in counts.items():
            self._undo(index, count)

    def select(self, rows: Integers) -> None:
        forks = self._with_room(self._spare, len(rows))
        batch_step.copy_rows.run(self._addresses[rows], forks.addresses[: len(rows)])
        for fork, index in zip(forks.rows, rows.tolist(), strict=False):
            if fork.status != UNGUIDED:
                fork.take_over(self.list[index])
        spare = Selection.of([*self.list, *forks.rows[len(rows) :]])
        self._spare = Selection.of([])  # An interrupt must leave no row both spare and in use.
        self._assign(list(forks.rows[: len(rows)]))
        self._spare = spare

    def prefetch(self, ids: Ids) -> None:
        if arguments.is_tensor(ids) and not ids.is_cpu and not self.is_precomputed:
            self._prefetched[id(ids)] = devices.PendingRead(ids)

    def advance(self, token_ids: Ids, rows: Integers | None) -> None:
        selection = self.choose(rows)
        selection.advance(self._read(token_ids, len(selection.addresses)))
        self._prefetched.clear()

    def step(
        self,
        user: "MaskUser",
        token_ids: "Ids | None" = None,
        drafted: Drafted | None = None,
        rows: Integers | None = None,
    ) -> None:
        """Advance, and give `user` the masks of the rows and of their drafts."""
        count = len(self.list if rows is None else rows)
        positions = count + sum(drafted.counts.tolist()) if drafted else count
        if user.count != positions:
            raise ValueError(f"expected {positions} rows of logits, got {user.count}")
        if user.width != self.width or user.device != self.device:
            self._move_to(user.width, user.device)
        self._step(user, token_ids, drafted, rows)
        if self._prefetched and token_ids is not None:
            self._prefetched.clear()

    def with_drafts(
        self, rows: Selection, drafts: Integers, counts: Integers, total: int
    ) -> Selection:
        """Each row, and then a fork of it after each of its drafts. They last until the next call.

        `counts` is contiguous, and `total` is the number of rows and drafts together.
        """
        forks = self._draft_forks = self._with_room(self._draft_forks, total)
        positions = np.empty(total, np.int64)
        drafted = _DraftedRows(rows, forks, counts)
        given = MOVES, rows.addresses, drafts, counts, forks.addresses, positions
        position = 0
        while (position := batch_step.fork_drafts.run(*given, position)) != DONE:
            index, taken = drafted.locate(position)
            drafted[position].follow(drafts.item(index, taken - 1))
            position += 1
        return Selection(cast(list[GuidedRow], drafted), range(total), positions)

    def _step(
        self,
        user: "MaskUser",
        token_ids: "Ids | None",
        drafted: Drafted | None,
        rows: Integers | None,
    ) -> None:
        selection = self.all if rows is None else self.choose(rows)
        count = len(selection.addresses)
        tokens = NO_TOKENS if token_ids is None else self._read(token_ids, count)
        if drafted and count:
            drafts = self._read(drafted.ids, count, "drafts").reshape(count, -1)
            selection.advance(tokens)
            tokens = NO_TOKENS
            selection = self.with_drafts(selection, drafts, drafted.counts, user.count)
        if self._pool:
            selection.step(tokens, self._pool, user)
        else:
            user.leave_unmasked()

    def _admit(self, row: GuidedRow) -> None:
        """Get ready for a new guided row."""
        if row.compiler.vocabulary is not self.vocabulary:
            self.vocabulary = arguments.wider(row.compiler.vocabulary, self.vocabulary)
            self._find_pool()

    def _assign(self, rows: list[GuidedRow]) -> None:
        addresses = Selection.of([*rows, self._no_row]).addresses  # SKIPPED indexes the last.
        self.all = Selection(rows, range(len(rows)), addresses[:SKIPPED])
        self.list = rows
        self._addresses: Integers = addresses

    def _undo(self, index: int, count: int) -> None:
        if self.list[index].status != UNGUIDED:
            roll_back.run(self.list[index], count)

    def _with_room(self, forks: Selection, count: int) -> Selection:
        """These spare rows, with more if they are fewer than `count`."""
        if (missing := count - len(forks.rows)) <= 0:
            return forks
        return Selection.of([*forks.rows, *(GuidedRow(self.history) for _ in range(missing))])

    def _find_pool(self) -> None:
        if self.vocabulary and self.device:
            self._pool = devices.pool_of(self.vocabulary, self.device)
            self._pool.enlarge(len(self.list))

    def _rows_to_recompile(self, width: int) -> list[int]:
        return [index for index, row in enumerate(self.list) if needs_recompiling(row, width)]

    def _move_to(self, width: int, device: "torch.device") -> None:
        """Fit the rows to other logits. With a token that those lack, one could hit a dead end."""
        fitting = {
            index: replayed(self.current().at(index), self.history, width)
            for index in self._rows_to_recompile(width)
        }
        self.width = width
        self.device = device
        self._find_pool()
        for index, row in fitting.items():
            self.replace(index, row)

    def _read(self, ids: Ids, count: int, name: str = "token_ids") -> Integers:
        if self._prefetched and (read := self._prefetched.pop(id(ids), None)):
            ids = read.wait()
        is_ready = type(ids) is np.ndarray and ids.dtype is INT64
        tokens: Integers = ids if is_ready else arguments.integers(ids, name)  # type: ignore[assignment]
        if tokens.shape != (count,):
            arguments.check_shape(tokens.shape, count, name)
        return tokens


def needs_recompiling(row: GuidedRow, width: int) -> bool:
    """Whether the row's guide is compiled for other tokens than logits of this width have."""
    if row.status in (UNGUIDED, LIMIT_REACHED):
        return False
    return row.compiler.compile(row.compiled.stop_ids, width).engine is not row.compiled.engine


def replayed(source: GuidedRow, history: History, width: int | None) -> GuidedRow:
    """A new row with the guide, budget and tokens of another, for logits of this width."""
    row = _started(history, source.compiler, source.compiled.stop_ids, source.budget, width)
    Selection.of([row]).advance(source.tokens()[None])
    return row


def _started(
    history: History,
    compiler: Compiler,
    stop_ids: TokenIds,
    max_tokens: int | None,
    width: int | None,
) -> GuidedRow:
    """A row at the start of a guide. If starting it reaches a limit, it has ended."""
    row = GuidedRow(history)
    compiled = compiler.compile(stop_ids, width)
    try:
        row.start(compiler, compiled, max_tokens)
    except LimitError as error:
        row.end(error)
    return row
