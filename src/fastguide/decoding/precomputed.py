"""The back end of a `Batch` that steps on FSMs.

The host's rows remain the truth, but lag behind: the device logs the tokens that it takes, and the
host takes them too when something is asked that only it can answer. A row is *placed* while its
state on the device is current. The host's own steps, resets and rollbacks end that.
"""

import math
import warnings
from typing import Literal

import numpy as np
import torch

from fastguide.decoding import arguments
from fastguide.decoding.arguments import Ids
from fastguide.decoding.fsm_worker import fsm_of
from fastguide.decoding.host_rows import SKIPPED, HostRows
from fastguide.decoding.host_step import Integers
from fastguide.decoding.sequence import Sequence
from fastguide.device import kernels
from fastguide.device.fsm_rows import LOG_LENGTH, FSMRows
from fastguide.device.mask_user import MaskUser
from fastguide.errors import LimitError
from fastguide.fsm.builder import Tables
from fastguide.masks.rows import LIMIT_REACHED, RUNNING, UNGUIDED
from fastguide.vocabulary import Vocabulary

_ID_TYPES = (torch.int32, torch.int64)
_OVERFLOW = (
    f"a graph took more than {LOG_LENGTH:,} tokens, and the row's status was lost; "
    "read `is_finished` at least that often"
)


class PrecomputedRows:
    def __init__(self, host: HostRows, mode: Literal[True, "background"]) -> None:
        if mode not in (True, "background"):
            raise ValueError(f'precompute must be True, False or "background", got {mode!r}')
        self.took_last_step = False
        self._host, self._waits = host, mode != "background"
        self._device: FSMRows | None = None
        self._is_placed = np.zeros(0, bool)

    def admit(self, sequence: Sequence) -> None:
        """Build the FSM of a new guided row, if the batch waits for those."""
        if (self._waits or self._is_captured) and self._fsm_of(sequence) is None:
            self.refuse_if_captured("take a row whose FSM is not ready")
            cause = sequence.compiled.fsm if sequence.budget is None else "it has a budget"
            warnings.warn(f"a row is stepped on the host: {cause}", RuntimeWarning, 4)

    def reserve(self, rows: int) -> None:
        if self._device:
            self._device.resize(rows)

    def refuse_if_captured(self, action: str) -> None:
        """A graph would go on replaying the states as they were."""
        if self._is_captured:
            raise RuntimeError(f"a step of this batch is in a graph, so it cannot {action}")

    @property
    def _is_captured(self) -> bool:
        return bool(self._device and self._device.is_captured)

    def note_change(
        self, rows: list[int], vocabulary: Vocabulary | None, device: torch.device | None
    ) -> None:
        """These rows are new or have changed on the host, and the batch may have moved."""
        self._is_placed = np.pad(
            self._is_placed, (0, len(self._host.sequences) - len(self._is_placed))
        )
        self._is_placed[rows] = False
        if vocabulary and device and not (self._device and self._device.serves(vocabulary, device)):
            self.catch_up()
            self._is_placed[:] = False
            self._device = FSMRows(vocabulary, device) if kernels.is_compiled_for(device) else None
        self.reserve(len(self._is_placed))
        if self._waits or self._is_captured:
            self._place(None)

    def step(
        self,
        user: MaskUser | None,
        token_ids: "Ids | None",
        drafted: "tuple[Ids, Integers] | None",
        rows: Integers | None,
    ) -> bool:
        """Take a step if every row in it has an FSM. If not, leave the rows ready for the host."""
        count = len(self._host.sequences if rows is None else rows)
        self.took_last_step = self._place(rows)
        if self._device and self.took_last_step:
            tokens = None if token_ids is None else self._ids(token_ids, count, "token_ids")
            length = 0 if tokens is None else math.prod(tokens.shape[1:])
            if not self._device.has_room(length):
                self.catch_up()
            if length <= LOG_LENGTH:
                drafts = drafted and (self._ids(drafted[0], count, "drafts"), drafted[1])
                self._device.count_tokens(length, rows)
                self._device.step(count, user, tokens, drafts, rows)
                return True
        self.refuse_if_captured("take a step on the host")
        self.catch_up()
        self._is_placed[slice(None) if rows is None else rows[rows != SKIPPED]] = False
        self.took_last_step = False
        return False

    def catch_up(self) -> None:
        """Read what the device has logged, if anything."""
        if self._device and (drained := self._device.drain(self._is_placed)):
            tokens, overflowed = drained
            self._host.choose(np.arange(len(tokens))).advance(tokens)
            for sequence in map(self._host.sequences.__getitem__, overflowed):
                if sequence.status == RUNNING:
                    sequence.end(LimitError(_OVERFLOW))

    def select(self, rows: Integers) -> None:
        if self._device:
            self._device.select(rows)
        self._is_placed = self._is_placed[rows]

    def _ids(self, ids: Ids, count: int, name: str) -> "torch.Tensor | Integers":
        """A tensor that is on the FSMs' device stays there."""
        assert self._device
        result: torch.Tensor | Integers
        if (
            arguments.is_tensor(ids)
            and ids.dtype in _ID_TYPES
            and ids.device == self._device.device
        ):
            result = ids
        else:
            result = arguments.integers(ids, name)
        arguments.check_shape(result.shape, count, name)
        return result

    def _fsm_of(self, sequence: Sequence) -> Tables | None:
        is_usable = sequence.budget is None and sequence.status not in (LIMIT_REACHED, UNGUIDED)
        if self._device and is_usable:
            is_usable = sequence.compiler.vocabulary is self._device.vocabulary
        return fsm_of(sequence.compiled, self._waits) if is_usable else None

    def _place(self, rows: Integers | None) -> bool:
        """Bring these rows up to date on the device, if each of them can be there."""
        if self._device is None:
            return False
        if 0 not in self._is_placed.tobytes():  # Far quicker than `all`.
            return True
        stale = np.flatnonzero(~self._is_placed)
        stale = stale if rows is None else stale[np.isin(stale, rows)]
        sequences, fsms = [self._host.sequences[row] for row in stale.tolist()], []
        for sequence in sequences:
            fsms.append(self._fsm_of(sequence))
            if fsms[-1] is None and sequence.status != UNGUIDED:
                return False
        try:
            self._device.load(stale, fsms)
        except LimitError:
            self.refuse_if_captured("hold more FSMs than fit in limits.FSM_BYTES")
            if self._waits:
                message = "the rows are stepped on the host: their FSMs exceed limits.FSM_BYTES"
                warnings.warn(message, RuntimeWarning, 4)
            return False
        if sequences:
            outputs = arguments.integers([each.tokens() for each in sequences], "tokens")
            self._device.place(stale, fsms, outputs)
            self._is_placed[stale] = True
        return True
