"""A batch's rows as states of FSMs on a device, each with a log of the tokens that it has taken."""

import weakref
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide import limits
from fastguide.device import transfers
from fastguide.device.fsm_memory import FSMMemory
from fastguide.device.kernels.fsm_arguments import Launch
from fastguide.device.mask_user import MaskUser
from fastguide.fsm import layout
from fastguide.fsm.builder import Tables
from fastguide.native.caches import alive, clearers
from fastguide.native.locks import Rank, new_lock
from fastguide.vocabulary import Vocabulary

Integers: TypeAlias = NDArray[np.int64]

LOG_LENGTH = 8192
_MAX_DEPTH = 32
_MAX_TOKEN = 2**31 - 1


class _SharedFSMs:
    """One vocabulary's FSMs on one device. Each stays there until its room is needed."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        self.lock = new_lock(Rank.DEVICE)
        self.memory = FSMMemory(vocabulary, device, limits.FSM_BYTES, _MAX_DEPTH)
        self.order = transfers.StreamOrder(device)
        self.users: weakref.WeakValueDictionary[int, FSMRows] = weakref.WeakValueDictionary()
        self._known: dict[int, tuple[Tables, int]] = {}  # By `id`, with their bases.

    def base_of(self, fsm: Tables | None) -> int:
        if fsm is None:
            return layout.UNGUIDED
        if id(fsm) not in self._known:
            base = self.memory.allot(fsm, len(fsm.words), self._keep_those_in_use)
            transfers.upload(self.memory.buffer[base : base + len(fsm.words)], fsm.words)
            self._known[id(fsm)] = fsm, base
        return self._known[id(fsm)][1]

    def _keep_those_in_use(self) -> set[int]:
        used = {base for user in alive(self.users.valuerefs()) for base in user.bases.tolist()}
        self._known = {key: entry for key, entry in self._known.items() if entry[1] in used}
        return used


_shared: "weakref.WeakKeyDictionary[Vocabulary, dict[torch.device, _SharedFSMs]]" = (
    weakref.WeakKeyDictionary()
)
clearers.append(_shared.clear)


class FSMRows:
    """Only `drain` reads from the device."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        self.vocabulary, self.device = vocabulary, device
        self.is_captured = False  # Then steps go on without the host, and the states must not move.
        self.bases = np.zeros(0, np.int64)
        self._logged = np.zeros(0, np.int64)  # With the next, a bound on each row's log.
        self._logged_by_all = 0
        self._most_logged = 0  # A bound on those, which is quicker to keep.
        known = _shared.setdefault(vocabulary, {})
        self._fsms = known.get(device) or known.setdefault(device, _SharedFSMs(vocabulary, device))
        self._fsms.users[id(self)] = self
        self._log = self._fsms.memory.row_length  # The column with the count.
        self._states = transfers.allocate((1, self._log + 1 + LOG_LENGTH), device)
        self._order = transfers.StreamOrder(device)

    def serves(self, vocabulary: Vocabulary, device: torch.device) -> bool:
        return vocabulary is self.vocabulary and device == self.device

    def has_room(self, tokens: int) -> bool:
        """Whether every row's log can take so many more."""
        if self._most_logged + tokens > LOG_LENGTH:
            self._most_logged = self._longest_log()
        return self._most_logged + tokens <= LOG_LENGTH

    def count_tokens(self, tokens: int, rows: Integers | None) -> None:
        """Note that some rows, or all, are about to be given so many."""
        self._most_logged += tokens
        if rows is None:
            self._logged_by_all += tokens
        else:
            self._logged[rows[rows >= 0]] += tokens

    def load(self, rows: Integers, fsms: Sequence[Tables | None]) -> None:
        """Bring the FSMs for some rows to the device. Raises `LimitError` if there is no room."""
        with self._fsms.lock:
            self._before_using()
            self.bases[rows] = layout.UNGUIDED
            for row, fsm in zip(rows.tolist(), fsms, strict=True):
                self.bases[row] = self._fsms.base_of(fsm)

    def place(self, rows: Integers, fsms: Sequence[Tables | None], outputs: Integers) -> None:
        """Start some rows on the FSMs loaded for them, and let them take their outputs so far."""
        with self._fsms.lock:
            self._before_using()
            starts = np.zeros((len(rows), self._log + 1), np.int32)
            starts[:, :-1] = list(map(self._fsms.memory.start_row, fsms, self.bases[rows]))
            placed, tokens, plan = transfers.to_device(self.device, starts, outputs, _plan(rows))
            self._states[plan[:, 0], : self._log + 1] = placed
            self._logged[rows] = -self._logged_by_all
            if outputs.size:
                self._fsms.memory.launch(Launch(len(rows), self._states, tokens, plan=plan))

    def step(
        self,
        count: int,
        user: MaskUser | None,
        tokens: torch.Tensor | Integers | None,
        drafted: tuple[torch.Tensor | Integers, Integers] | None,
        rows: Integers | None,
    ) -> None:
        """`drafted` holds the drafts, and how many each row has."""
        drafts, counts = drafted or (None, None)
        plan = None
        if rows is not None or (isinstance(drafts, np.ndarray) and counts is not None):
            plan = _plan(np.arange(count) if rows is None else rows, counts)
        self.is_captured = self.is_captured or transfers.is_capturing(self.device)
        taken, drafting, planned = self._on_device(tokens, drafts, plan)
        launch = Launch(count, self._states, taken, drafting, planned, LOG_LENGTH)
        with self._fsms.lock:
            self._before_using()
            self._fsms.memory.launch(launch, user)

    def drain(self, is_wanted: NDArray[np.bool_]) -> tuple[Integers, Integers] | None:
        """Empty the logs. Returns those of some rows, padded with -1, and which have overflowed."""
        if not (self.is_captured or self._longest_log()) or not len(is_wanted):
            return None
        self._order.before_using(self._states)
        logs = self._states[: min(len(self.bases), len(is_wanted)), self._log :]
        longest = int(logs[:, 0].max()) if self.is_captured else self._longest_log()
        read = logs[:, : 1 + min(longest, LOG_LENGTH)].cpu().numpy()
        counts = read[:, :1] * is_wanted[: len(read), None]
        tokens = np.where(np.arange(read.shape[1] - 1) < counts, read[:, 1:], -1).astype(np.int64)
        logs[:, 0].zero_()
        self._logged[:] = self._logged_by_all = 0
        return tokens, np.flatnonzero(counts > LOG_LENGTH)

    def select(self, rows: Integers) -> None:
        """Only the columns in use are copied."""
        self._order.before_using(self._states)
        end = self._log + 1 + (LOG_LENGTH if self.is_captured else self._longest_log())
        chosen = self._states[transfers.to_device(self.device, rows)[0], :end]
        bases, logged = self.bases[rows], self._logged[rows]
        self.resize(len(rows))
        self._states[: len(rows), :end] = chosen
        self.bases, self._logged = bases, logged

    def resize(self, count: int) -> None:
        """Make room for so many rows. New ones have yet to be placed."""
        if count > len(old := self._states):
            if self.is_captured:
                raise RuntimeError("a step of this batch is in a graph, so it cannot gain rows")
            self._order.before_using(old)
            larger = transfers.allocate((max(count, 2 * len(old)), old.shape[1]), self.device)
            larger[: len(old)] = old
            self._states = larger
        if more := max(count - len(self.bases), 0):
            self.bases = np.pad(self.bases, (0, more), constant_values=layout.UNGUIDED)
            self._logged = np.pad(self._logged, (0, more), constant_values=-self._logged_by_all)

    def _longest_log(self) -> int:
        return int((self._logged + self._logged_by_all).max(initial=0))

    def _before_using(self) -> None:
        self._fsms.order.before_using(self._fsms.memory.buffer)
        self._order.before_using(self._states)

    def _on_device(self, *values: torch.Tensor | Integers | None) -> list[torch.Tensor | None]:
        """Those that are on the host go over in one copy."""
        arrays = [each.clip(-1, _MAX_TOKEN) for each in values if isinstance(each, np.ndarray)]
        sent = iter(transfers.to_device(self.device, *arrays) if arrays else ())
        return [next(sent) if isinstance(each, np.ndarray) else each for each in values]


def _plan(rows: Integers, draft_counts: Integers | None = None) -> Integers:
    counts = np.zeros_like(rows) if draft_counts is None else draft_counts
    return np.stack([rows, np.cumsum(counts + 1) - counts - 1, counts], axis=1)
