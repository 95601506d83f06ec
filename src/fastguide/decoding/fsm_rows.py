"""A batch's rows as states of FSMs on a device.

The rows on the CPU remain the truth, but lag behind: the device logs the tokens that it takes, and
the CPU takes them too when something is asked that only it can answer. A row is *synced* while its
state on the device is current. A step on the CPU, a reset or a rollback ends that.
"""

import logging
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import torch

from fastguide.decoding import arguments
from fastguide.decoding.arguments import SKIPPED, Drafted, Ids, Integers
from fastguide.decoding.compiled import CompiledGuide
from fastguide.decoding.cpu_rows import CpuRows, Selection
from fastguide.decoding.row import GuidedRow
from fastguide.device import kernels, transfers
from fastguide.device.fsm_store import SharedStore, shared_store
from fastguide.device.kernels.fsm_arguments import STATE_ROW, Launch
from fastguide.device.logits import MaskUser
from fastguide.errors import LimitError, warn
from fastguide.fsm import layout
from fastguide.fsm.builder import Tables
from fastguide.locks import Rank, new_lock
from fastguide.masks.rows import LIMIT_REACHED, MAX_TOKEN, RUNNING, UNGUIDED

LOG_LENGTH = 8192

_ID_TYPES = (torch.int32, torch.int64)

logger = logging.getLogger("fastguide")

_worker_lock = new_lock(Rank.FSM_WORKER)
_worker = threading.Thread()


class FSMRows(CpuRows):
    """Takes a step on the device if each row in it has an FSM there, and otherwise on the CPU.

    A row of `_states` holds an FSM's state, then the count of its logged tokens, then those tokens.
    Only `current` reads from the device.
    """

    def __init__(
        self, width: int | None, device: torch.device | None, mode: Literal[True, "background"]
    ) -> None:
        if mode not in (True, "background"):
            raise ValueError(f'precompute must be True, False or "background", got {mode!r}')
        super().__init__(width, device)
        self.bases = np.zeros(0, np.int64)  # Of each row's FSM in the store, which keeps those.
        self._waits = mode != "background"
        self._is_captured = False  # Then steps go on without the CPU, and the states must not move.
        self._is_synced = np.zeros(0, bool)
        self._logged = np.zeros(0, np.int64)  # For each row, a bound on the length of its log.
        self._longest_log = 0  # A bound on those, which is quicker to keep than their maximum.
        self._store: SharedStore | None = None  # None until there is a device that can run FSMs.

    def current(self) -> Selection:
        if self._store and self.list and (self._is_captured or self._logged.any()):
            self._take_logged_tokens()
        return self.all

    def extend(self, rows: Sequence[GuidedRow]) -> None:
        self._reserve(len(self.list) + len(rows))
        super().extend(rows)
        self.bases = np.pad(self.bases, (0, len(rows)), constant_values=layout.UNGUIDED)
        self._is_synced = np.pad(self._is_synced, (0, len(rows)))
        self._logged = np.pad(self._logged, (0, len(rows)))
        self._after_change([])

    def replace(self, index: int, row: GuidedRow) -> None:
        super().replace(index, row)
        self._after_change([index])

    def rollback(self, counts: Mapping[int, int]) -> None:
        super().rollback(counts)
        self._after_change(list(counts))

    def select(self, rows: Integers) -> None:
        if self._store:  # Only the columns in use are copied.
            self._order.before_using(self._states)
            end = self._log + 1 + (LOG_LENGTH if self._is_captured else self._exact_longest_log())
            chosen = self._states[transfers.to_device(self._store.device, rows)[0], :end]
            self._reserve(len(rows))
            self._states[: len(rows), :end] = chosen
        self.bases = self.bases[rows]
        self._is_synced = self._is_synced[rows]
        self._logged = self._logged[rows]
        super().select(rows)

    def advance(self, token_ids: Ids, rows: Integers | None) -> None:
        if self._step_on_device(None, token_ids, None, rows):
            self._prefetched.clear()
        else:
            super().advance(token_ids, rows)

    def _step(
        self,
        user: MaskUser,
        token_ids: "Ids | None",
        drafted: Drafted | None,
        rows: Integers | None,
    ) -> None:
        if not self._step_on_device(user, token_ids, drafted, rows):
            super()._step(user, token_ids, drafted, rows)

    def _admit(self, row: GuidedRow) -> None:
        """Admit a row, and build its FSM if the batch waits for those."""
        if (self._waits or self._is_captured) and self._fsm_of(row) is None:
            self._refuse_if_captured("take a row whose FSM is not ready")
            cause = row.compiled.fsm if row.budget is None else "it has a budget"
            warn(f"a row is stepped on the host: {cause}", RuntimeWarning)
        super()._admit(row)

    def _move_to(self, width: int, device: torch.device) -> None:
        if self._is_captured and (device != self.device or self._rows_to_recompile(width)):
            self._refuse_if_captured("move to logits of another width or device")
        super()._move_to(width, device)
        self._after_change([])

    def _refuse_if_captured(self, action: str) -> None:
        """Raise if a step is in a CUDA graph, which would replay stale states."""
        if self._is_captured:
            raise RuntimeError(f"a step of this batch is in a graph, so it cannot {action}")

    def _after_change(self, rows: list[int]) -> None:
        """Catch up with rows that have changed on the CPU. The batch may have moved, too."""
        self._is_synced[rows] = False
        self._find_store()
        if self._waits or self._is_captured:
            self._sync(None)

    def _find_store(self) -> None:
        """Start anew on the device if that, or the vocabulary, has changed."""
        vocabulary = self.vocabulary
        if vocabulary is None or self.device is None:
            return
        if (
            self._store
            and self._store.vocabulary is vocabulary
            and self._store.device == self.device
        ):
            return
        self.current()
        self._is_synced[:] = False
        self.bases[:] = layout.UNGUIDED
        self._store = None
        self._is_captured = False
        if kernels.is_compiled_for(self.device):
            store = shared_store(vocabulary, self.device, self)
            self._log = store.row_length  # The column with the count.
            shape = max(len(self.list), 1), self._log + 1 + LOG_LENGTH
            self._states = transfers.allocate(shape, self.device)
            self._order = transfers.StreamOrder(self.device)
            self._store = store

    def _reserve(self, count: int) -> None:
        """Make room on the device for so many rows."""
        if self._store is None or count <= len(old := self._states):
            return
        self._refuse_if_captured("gain rows")
        self._order.before_using(old)
        larger = transfers.allocate((max(count, 2 * len(old)), old.shape[1]), self._store.device)
        larger[: len(old)] = old
        self._states = larger

    def _step_on_device(
        self,
        user: MaskUser | None,
        token_ids: "Ids | None",
        drafted: Drafted | None,
        rows: Integers | None,
    ) -> bool:
        """Take a step if every row in it has an FSM. If not, leave the rows ready for the CPU."""
        self.is_precomputed = False
        count = len(self.list if rows is None else rows)
        chosen = slice(None) if rows is None else rows[rows != SKIPPED]
        if self._sync(rows):
            tokens = None if token_ids is None else self._ids(token_ids, count, "token_ids")
            length = 0 if tokens is None else math.prod(tokens.shape[1:])
            if length <= LOG_LENGTH:
                drafts = self._ids(drafted.ids, count, "drafts") if drafted else None
                self._make_room_in_logs(length)
                self._logged[chosen] += length
                self._launch(count, user, tokens, drafts, drafted.counts if drafted else None, rows)
                self.is_precomputed = True
                return True
        self._refuse_if_captured("take a step on the host")
        self.current()
        self._is_synced[chosen] = False
        return False

    def _launch(
        self,
        count: int,
        user: MaskUser | None,
        tokens: torch.Tensor | Integers | None,
        drafts: torch.Tensor | Integers | None,
        draft_counts: Integers | None,
        rows: Integers | None,
    ) -> None:
        assert self._store
        device = self._store.device
        plan = None
        if rows is not None or isinstance(drafts, np.ndarray):
            plan = _plan(np.arange(count) if rows is None else rows, draft_counts)
        self._is_captured = self._is_captured or transfers.is_capturing(device)
        taken, drafting, planned = _on_device(device, tokens, drafts, plan)
        launch = Launch(count, self._states, taken, drafting, planned, LOG_LENGTH)
        with self._store.lock:
            self._before_using(self._store)
            self._store.launch(launch, user)

    def _make_room_in_logs(self, length: int) -> None:
        """See to it that every row's log can take so many more tokens, and count them in."""
        if self._longest_log + length > LOG_LENGTH:
            if self._exact_longest_log() + length > LOG_LENGTH:
                self.current()
            self._longest_log = self._exact_longest_log()
        self._longest_log += length

    def _exact_longest_log(self) -> int:
        return int(self._logged.max(initial=0))

    def _take_logged_tokens(self) -> None:
        """Empty the logs. The rows on the CPU take the tokens of those that are synced."""
        self._order.before_using(self._states)
        logs = self._states[: len(self.list), self._log :]
        longest = int(logs[:, 0].max()) if self._is_captured else self._exact_longest_log()
        read = logs[:, : 1 + min(longest, LOG_LENGTH)].cpu().numpy()
        counts = read[:, :1] * self._is_synced[:, None]
        tokens = np.where(np.arange(read.shape[1] - 1) < counts, read[:, 1:], SKIPPED)
        logs[:, 0].zero_()
        self._logged[:] = 0
        self.all.advance(tokens.astype(np.int64))
        for row in map(self.list.__getitem__, np.flatnonzero(counts > LOG_LENGTH)):
            if row.status == RUNNING:
                cause = (
                    f"a graph took more than {LOG_LENGTH:,} tokens, and the row's status was lost"
                )
                row.end(LimitError(cause, hint="read `is_finished` at least that often"))

    def _ids(self, ids: Ids, count: int, name: str) -> "torch.Tensor | Integers":
        """Checked ids. A tensor that is on the FSMs' device stays there."""
        result: torch.Tensor | Integers
        if arguments.is_tensor(ids) and ids.dtype in _ID_TYPES and ids.device == self.device:
            result = ids
        else:
            result = arguments.integers(ids, name)
        arguments.check_shape(result.shape, count, name)
        return result

    def _fsm_of(self, row: GuidedRow) -> Tables | None:
        if row.budget is not None or row.status in (LIMIT_REACHED, UNGUIDED):
            return None
        if self._store and row.compiler.vocabulary is not self._store.vocabulary:
            return None
        return fsm_of(row.compiled, self._waits)

    def _sync(self, rows: Integers | None) -> bool:
        """Bring these rows up to date on the device, if each of them can be there."""
        if (store := self._store) is None:
            return False
        if 0 not in self._is_synced.tobytes():  # Far quicker than `all`.
            return True
        stale = np.flatnonzero(~self._is_synced)
        if rows is not None:
            stale = stale[np.isin(stale, rows)]
        fsms = []
        for row in map(self.list.__getitem__, stale):
            fsms.append(self._fsm_of(row))
            if fsms[-1] is None and row.status != UNGUIDED:
                return False
        try:
            if fsms:
                self._place(store, stale, fsms)
        except LimitError:
            self._refuse_if_captured("hold more FSMs than fit in limits.FSM_BYTES")
            if self._waits:
                message = "the rows are stepped on the host: their FSMs exceed limits.FSM_BYTES"
                warn(message, RuntimeWarning)
            return False
        return True

    def _place(self, store: SharedStore, rows: Integers, fsms: Sequence[Tables | None]) -> None:
        """Start some rows on their FSMs, and let them take their tokens so far."""
        outputs = arguments.integers([self.list[row].tokens() for row in rows], "tokens")
        with store.lock:
            self._before_using(store)
            self.bases[rows] = layout.UNGUIDED
            for row, fsm in zip(rows.tolist(), fsms, strict=True):
                if fsm:
                    self.bases[row] = store.add(fsm, fsm.words, store.bases_in_use)
            starts = np.zeros((len(rows), self._log + 1), np.int32)
            starts[:, :-1] = list(map(store.start_row, fsms, self.bases[rows]))
            placed, tokens, plan = transfers.to_device(store.device, starts, outputs, _plan(rows))
            self._states[plan[:, STATE_ROW], : self._log + 1] = placed
            self._logged[rows] = 0
            if outputs.size:
                store.launch(Launch(len(rows), self._states, tokens, plan=plan))
        self._is_synced[rows] = True

    def _before_using(self, store: SharedStore) -> None:
        store.order.before_using(store.buffer)
        self._order.before_using(self._states)


def _plan(rows: Integers, draft_counts: Integers | None = None) -> Integers:
    counts = np.zeros_like(rows) if draft_counts is None else draft_counts
    return np.stack([rows, np.cumsum(counts + 1) - counts - 1, counts], axis=1)


def _on_device(
    device: torch.device, *values: torch.Tensor | Integers | None
) -> list[torch.Tensor | None]:
    """The values as tensors. Those that are on the CPU go over in one copy."""
    arrays = [each.clip(SKIPPED, MAX_TOKEN) for each in values if isinstance(each, np.ndarray)]
    sent = iter(transfers.to_device(device, *arrays) if arrays else ())
    return [next(sent) if isinstance(each, np.ndarray) else each for each in values]


def fsm_of(compiled: CompiledGuide, waits: bool) -> Tables | None:
    """A guide's FSM, or None if it has none. Without `waits`, another thread builds it.

    Only one is built at a time, and nothing is queued, so none is built for a request that has
    gone. Ask again at each step.
    """
    global _worker
    if compiled.fsm is None and waits:
        _build(compiled)
    elif compiled.fsm is None:
        with _worker_lock:
            if not _worker.is_alive():
                _worker = threading.Thread(target=_build, args=(compiled,), name="fastguide-fsm")
                _worker.start()
    return None if isinstance(compiled.fsm, Exception) else compiled.fsm


def _build(compiled: CompiledGuide) -> None:
    try:
        compiled.fsm = compiled.fsm or compiled.build_fsm()
    except Exception as error:
        compiled.fsm = error.with_traceback(None)
        level = logging.DEBUG if isinstance(error, LimitError) else logging.WARNING
        logger.log(level, "a guide stays on the host: %s", error)
