"""A batch's rows on the host. They share one history, so a fork costs the same at any length."""

import ctypes
import functools
from typing import cast

import numpy as np

from fastguide.decoding.compiled import CompiledGuide, Compiler
from fastguide.decoding.host_step import MOVES, Integers, Selection
from fastguide.decoding.sequence import Sequence
from fastguide.errors import LimitError
from fastguide.masks.batch_step import DONE, copy_rows, fork_drafts
from fastguide.masks.history import History
from fastguide.masks.rows import LIMIT_REACHED, UNGUIDED, roll_back

SKIPPED = -1
"""In place of a token or of a row. As a row, it indexes an unguided one after the last."""


class _DraftedRows:
    """The rows and forks of `with_drafts`. A fork is made ready only if Python has work for it."""

    def __init__(self, rows: Selection, forks: Selection, counts: Integers) -> None:
        self._rows = rows
        self._forks = forks
        self._counts = counts

    def locate(self, position: int) -> tuple[int, int]:
        """Its row's index, and how many drafts it has taken."""
        starts = np.cumsum(self._counts + 1) - self._counts - 1
        index = int(np.searchsorted(starts, position, side="right")) - 1
        return index, position - int(starts[index])

    def __getitem__(self, position: int) -> Sequence:
        index, taken = self.locate(position)
        if not taken:
            return self._rows.at(index)
        fork = self._forks.at(position)
        fork.stand_in_for(self._rows.at(index))
        return fork


class HostRows:
    def __init__(self) -> None:
        self.history = History()
        self._no_row = Sequence(self.history)
        self._spare = Selection.of([])  # For the next `select`.
        self._draft_forks = Selection.of([])
        self.assign([])

    def assign(self, sequences: list[Sequence]) -> None:
        self.sequences = sequences
        self._addresses = Selection.of([*sequences, self._no_row]).addresses
        self.all = Selection(sequences, range(len(sequences)), self._addresses[:SKIPPED])

    def choose(self, rows: Integers | None) -> Selection:
        return self.all if rows is None else Selection(self.sequences, rows, self._addresses[rows])

    def new(self, compiler: Compiler, compiled: CompiledGuide, max_tokens: int | None) -> Sequence:
        sequence = Sequence(self.history)
        try:
            sequence.start(compiler, compiled, max_tokens)
        except LimitError as error:
            sequence.end(error)
        return sequence

    def replace(self, row: int, sequence: Sequence) -> None:
        self.roll_back(row, self.sequences[row].length)  # That frees its steps.
        self.sequences[row], self._addresses[row] = sequence, ctypes.addressof(sequence)

    def roll_back(self, row: int, count: int) -> None:
        if self.sequences[row].status != UNGUIDED:
            roll_back.run(self.sequences[row], count)

    def misfits(self, width: int) -> dict[int, Sequence]:
        """A new sequence for each row whose guide is compiled for other tokens than the logits'."""
        fitting, compile_for = {}, functools.cache(lambda each, stops: each.compile(stops, width))
        for row, old in enumerate(self.sequences):
            if old.status not in (UNGUIDED, LIMIT_REACHED):
                compiled = compile_for(old.compiler, old.compiled.stop_ids)
                if compiled.engine is not old.compiled.engine:
                    fitting[row] = self.new(old.compiler, compiled, old.budget)
        return fitting

    def select(self, rows: Integers) -> None:
        forks = list(self._fork(rows).sequences)
        self._spare = Selection.of([*self.sequences, *forks[len(rows) :]])
        self.assign(forks[: len(rows)])

    def with_drafts(
        self, rows: Selection, drafts: Integers, counts: Integers, total: int
    ) -> Selection:
        """Each row, and then a fork of it after each of its drafts. They last until the next call.

        `counts` is contiguous, and `total` is the number of rows and drafts together.
        """
        forks = self._draft_forks
        if (missing := total - len(forks.sequences)) > 0:
            more = [Sequence(self.history) for _ in range(missing)]
            forks = self._draft_forks = Selection.of([*forks.sequences, *more])
        positions = np.empty(total, np.int64)
        drafted = _DraftedRows(rows, forks, counts)
        given = MOVES, rows.addresses, drafts, counts, forks.addresses, positions
        position = 0
        while (position := fork_drafts.run(*given, position)) != DONE:
            index, taken = drafted.locate(position)
            drafted[position].follow(drafts.item(index, taken - 1))
            position += 1
        return Selection(cast(list[Sequence], drafted), range(total), positions)

    def _fork(self, rows: Integers) -> Selection:
        """Copies of some rows, in the first of the spare ones."""
        if more := [Sequence(self.history) for _ in range(len(self._spare.sequences), len(rows))]:
            self._spare = Selection.of([*self._spare.sequences, *more])
        forks = self._spare._replace(addresses=self._spare.addresses[: len(rows)])
        copy_rows.run(self._addresses[rows], forks.addresses)
        for fork, row in zip(forks.sequences, rows.tolist(), strict=False):
            if fork.status != UNGUIDED:
                parent = self.sequences[row]
                fork.compiler, fork.compiled = parent.compiler, parent.compiled
                fork.error = parent.error
        return forks
