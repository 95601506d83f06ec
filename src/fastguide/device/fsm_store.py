"""A buffer on a device that holds FSMs, and the launch that runs rows of states on them."""

import weakref
from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide import limits
from fastguide.caches import alive, clearers
from fastguide.device import kernels, transfers
from fastguide.device.kernels.fsm_arguments import Launch, Machines
from fastguide.device.logits import MaskUser
from fastguide.errors import LimitError
from fastguide.fsm import layout
from fastguide.fsm.builder import Tables
from fastguide.locks import Rank, new_lock
from fastguide.vocabulary import Vocabulary

_Spelling: TypeAlias = tuple[torch.Tensor, torch.Tensor]  # Where each token starts, and the bytes.

_spellings: "weakref.WeakKeyDictionary[Vocabulary, dict[torch.device, _Spelling]]" = (
    weakref.WeakKeyDictionary()
)


_SHARED_DEPTH = 32


class _Stored(NamedTuple):
    fsm: Tables  # Kept, so that no other takes its `id`.
    base: int
    end: int


class FSMStore:
    """Its size and address never change. An FSM's offset in it is called its *base*."""

    def __init__(
        self, vocabulary: Vocabulary, device: transfers.Device, max_bytes: int, depth: int
    ) -> None:
        self.device = transfers.resolve(device)
        self.buffer = transfers.allocate((max(min(max_bytes // 4, 2**31 - 1), 1),), device)
        self.frames = 1 << max(depth - 1, 1).bit_length()
        self.row_length = layout.STACK + 2 * self.frames
        self._stored: dict[int, _Stored] = {}  # By the `id` of the FSM.
        trie = vocabulary.tables.trie
        known = _spellings.setdefault(vocabulary, {})
        if self.device not in known:
            spelling = np.pad(trie.arrays["spelling"], (0, -trie.spelling.size % 4)).view(np.int32)
            starts, words = transfers.to_device(self.device, trie.arrays["token_start"], spelling)
            known[self.device] = starts, words.view(torch.uint8)
        self._machines = Machines(self.buffer, *known[self.device], len(vocabulary), self.frames)

    def add(
        self,
        fsm: Tables,
        words: NDArray[np.int32] | torch.Tensor,
        bases_in_use: Callable[[], Collection[int]],
    ) -> int:
        """Copy an FSM's words in, unless they are there, and return its base.

        If there is no room, that of the FSMs that are not in use is taken back.
        """
        if known := self._stored.get(id(fsm)):
            return known.base
        if fsm.depth > self.frames:
            raise LimitError(f"this FSM needs an arena with max_depth={fsm.depth - 2}")
        if (base := self._find_room(len(words))) is None:
            used = bases_in_use()
            self._stored = {key: each for key, each in self._stored.items() if each.base in used}
            base = self._find_room(len(words))
        if base is None:
            cause = f"the arena lacks {4 * len(words):,} bytes"
            raise LimitError(cause, hint="drop an FSM, or raise max_bytes")
        room = self.buffer[base : base + len(words)]
        if isinstance(words, np.ndarray) or words.is_cpu:
            transfers.upload(room, np.asarray(words))
        else:
            room.copy_(words)
        self._stored[id(fsm)] = _Stored(fsm, base, base + len(words))
        return base

    def start_row(self, tables: Tables | None, base: int) -> NDArray[np.int32]:
        row = np.zeros(self.row_length, np.int32)
        row[layout.BASE] = base
        if tables:
            row[layout.STATE], row[layout.COUNTER], places, saved = tables.start
            row[layout.DEPTH] = len(places)
            row[layout.STACK :].reshape(2, -1)[:, : len(places)] = places, saved
        return row

    def launch(self, launch: Launch, user: MaskUser | None = None) -> None:
        """Take a step, and give the rows' masks to `user`."""
        if not launch.rows:
            return
        if not kernels.is_compiled_for(self.device):
            raise RuntimeError(
                f"FSMs run only on a CPU, or through Triton on CUDA and ROCm, and not on "
                f"{self.device}; use a Batch there"
            )
        step = kernels.version_for("fsm", self.device).step
        if user is None:
            step(self._machines, launch)
            return
        words = (self._machines.vocab_size + 31) // 32
        memory = self.buffer.new_empty(user.count * (words + 1))
        masks = memory[user.count :].view(user.count, words)
        step(self._machines, launch._replace(masks=masks, numbers=memory))
        user.mask(masks, memory)

    def _find_room(self, length: int) -> int | None:
        start = 0
        taken = sorted((each.base, each.end) for each in self._stored.values())
        for base, end in [*taken, (len(self.buffer), 0)]:
            if base - start >= length:
                return start
            start = end
        return None


class _User(Protocol):
    bases: NDArray[np.int64]


class SharedStore(FSMStore):
    """The FSMs of all the batches on one vocabulary and device. Hold `lock` to use it."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        super().__init__(vocabulary, device, limits.FSM_BYTES, _SHARED_DEPTH)
        self.lock = new_lock(Rank.DEVICE)
        self.order = transfers.StreamOrder(device)
        self.users: weakref.WeakValueDictionary[int, _User] = weakref.WeakValueDictionary()
        self._vocabulary = weakref.ref(vocabulary)  # It is the key under which this is kept.

    @property
    def vocabulary(self) -> Vocabulary | None:
        return self._vocabulary()

    def bases_in_use(self) -> set[int]:
        return {base for user in alive(self.users.valuerefs()) for base in user.bases.tolist()}


_shared: "weakref.WeakKeyDictionary[Vocabulary, dict[torch.device, SharedStore]]" = (
    weakref.WeakKeyDictionary()
)
clearers.append(_shared.clear)


def shared_store(vocabulary: Vocabulary, device: torch.device, user: _User) -> SharedStore:
    """The store for a batch. It keeps the FSMs at `user.bases` for as long as that lives."""
    known = _shared.setdefault(vocabulary, {})
    store = known.get(device) or known.setdefault(device, SharedStore(vocabulary, device))
    store.users[id(user)] = user
    return store
