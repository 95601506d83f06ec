"""A buffer on a device that holds FSMs, and the launch that runs rows of states on them."""

import weakref
from collections.abc import Callable, Collection
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.device import kernels, transfers
from fastguide.device.kernels.fsm_arguments import Launch, Machines
from fastguide.device.mask_user import MaskUser
from fastguide.errors import LimitError
from fastguide.fsm import layout
from fastguide.fsm.builder import Tables
from fastguide.vocabulary import Vocabulary

_Spelling: TypeAlias = tuple[torch.Tensor, torch.Tensor]  # Where each token starts, and the bytes.

_spellings: "weakref.WeakKeyDictionary[Vocabulary, dict[torch.device, _Spelling]]" = (
    weakref.WeakKeyDictionary()
)


class FSMMemory:
    """Its size and address never change. An FSM's offset in it is called its *base*."""

    def __init__(
        self, vocabulary: Vocabulary, device: transfers.Device, max_bytes: int, depth: int
    ) -> None:
        self.buffer = transfers.allocate((max(min(max_bytes // 4, 2**31 - 1), 1),), device)
        self.device = self.buffer.device
        self.frames = 1 << max(depth - 1, 1).bit_length()
        self.row_length = layout.STACK + 2 * self.frames
        self._ends: dict[int, int] = {}  # By base.
        trie, known = vocabulary.tables.trie, _spellings.setdefault(vocabulary, {})
        if self.device not in known:
            spelling = np.pad(trie.arrays["spelling"], (0, -trie.spelling.size % 4)).view(np.int32)
            starts, words = transfers.to_device(self.device, trie.arrays["token_start"], spelling)
            known[self.device] = starts, words.view(torch.uint8)
        self._machines = Machines(
            self.buffer, *known[self.device], len(vocabulary), self.frames, trie.longest_token
        )

    def allot(
        self, tables: Tables, length: int, bases_in_use: Callable[[], Collection[int]]
    ) -> int:
        """The base of room for an FSM. If there is none, that of the unused ones is taken back."""
        if tables.depth > self.frames:
            raise LimitError(f"this FSM needs an arena with max_depth={tables.depth - 2}")
        if (base := self._find_room(length)) is None:
            used = bases_in_use()
            self._ends = {base: end for base, end in self._ends.items() if base in used}
        if base is None and (base := self._find_room(length)) is None:
            raise LimitError(
                f"the arena lacks {4 * length:,} bytes; drop an FSM, or raise max_bytes"
            )
        self._ends[base] = base + length
        own = tables.longest_chain, tables.longest_list, int(tables.words[layout.NAMED_COUNT])
        chain, listed, named = map(max, self._machines[-3:], own)
        self._machines = self._machines._replace(
            longest_chain=chain, longest_list=listed, most_named=named
        )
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
        for base, end in [*sorted(self._ends.items()), (len(self.buffer), 0)]:
            if base - start >= length:
                return start
            start = end
        return None
