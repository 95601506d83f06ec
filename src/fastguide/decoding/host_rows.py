"""A batch's rows on the host. They share one history, so a fork costs the same at any length."""

import ctypes
import functools

import numpy as np

from fastguide.decoding.compiled import CompiledGuide, Compiler
from fastguide.decoding.host_step import Integers, Selection
from fastguide.decoding.sequence import Sequence
from fastguide.errors import LimitError
from fastguide.masks.batch_step import copy_rows
from fastguide.masks.history import History
from fastguide.masks.rows import LIMIT_REACHED, UNGUIDED, roll_back

SKIPPED = -1
"""In place of a token or of a row. As a row, it indexes an unguided one after the last."""


class HostRows:
    def __init__(self) -> None:
        self.history = History()
        self._no_row = Sequence(self.history)
        self._spare = Selection.of([])  # For drafts, and for the next `select`.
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
        self, rows: Integers | None, drafts: Integers, counts: Integers
    ) -> tuple[Selection, Integers]:
        """A row for each row of logits, and its drafts to take. Those that take any are forks."""
        owners = np.repeat(np.arange(len(counts)), counts + 1)
        offsets = np.arange(len(owners)) - np.searchsorted(owners, owners)
        is_taken = np.arange(drafts.shape[1]) < offsets[:, None]
        indices, is_fork = owners if rows is None else rows[owners], offsets > 0
        tokens = np.where(is_taken, drafts[owners], SKIPPED)
        forks, addresses = self._fork(indices[is_fork]), self._addresses[indices]
        addresses[is_fork] = forks.addresses
        indices[is_fork] = len(self.sequences) + np.arange(len(forks.addresses))
        return Selection([*self.sequences, *forks.sequences], indices, addresses), tokens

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
