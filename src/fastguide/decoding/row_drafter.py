"""The Python side of drafting: it owns the memory, and does what the kernel declines."""

import contextlib
import ctypes
import weakref
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fastguide.caches import clearers
from fastguide.decoding.arguments import NO_TOKENS, Integers
from fastguide.decoding.batch import Batch
from fastguide.decoding.cpu_rows import MOVES, CpuRows
from fastguide.decoding.guide import Guide
from fastguide.decoding.row import GuidedRow
from fastguide.drafts import primer, proposals
from fastguide.drafts.memory import Memory
from fastguide.drafts.source import CopySource
from fastguide.grammar import Grammar
from fastguide.locks import Rank, new_lock
from fastguide.masks.batch_step import DONE
from fastguide.masks.forced_tokens import tokenize
from fastguide.native import address_of
from fastguide.vocabulary import Vocabulary
from fastguide.vocabulary.trie import Trie

NO_COSTS: NDArray[np.float32] = np.zeros(0, np.float32)

_lock = new_lock(Rank.DRAFTS)
# Each by vocabulary, and then by whether the memory learns values.
_primed: "weakref.WeakKeyDictionary[Vocabulary, dict[bool, Memory]]" = weakref.WeakKeyDictionary()
_shared: "weakref.WeakKeyDictionary[Vocabulary, dict[bool, Memory]]" = weakref.WeakKeyDictionary()
clearers.append(_shared.clear)


class Drafts(NamedTuple):
    """What `Drafter.propose` returns.

    Row `i` has `counts[i]` drafts. After them, its ids are -1 and its chances 0.

    Examples:
        >>> Drafts.empty(1, 2).token_ids.tolist()
        [[-1, -1]]
    """

    token_ids: NDArray[np.int64]
    chances: NDArray[np.float32]  # That a draft and all before it are right.
    counts: NDArray[np.int64]
    parents: NDArray[np.int64]  # The column of the draft before it, or -1 for a first draft.

    @classmethod
    def empty(cls, rows: int, width: int) -> "Drafts":
        """Room for `width` drafts in each row, and none in it."""
        shape = rows, width
        token_ids, parents = np.full((2, *shape), -1, np.int64)
        return cls(token_ids, np.zeros(shape, np.float32), np.zeros(rows, np.int64), parents)


class RowDrafter:
    """A `Drafter` that checks no argument. Its arrays are as `proposals.propose` takes them."""

    def __init__(self, rows: CpuRows, memory: Memory) -> None:
        self._rows = rows
        self._trie = cast(Trie, memory.links["trie"])
        self._vocab_size = memory.vocab_size
        self._fork = GuidedRow(rows.history)
        self._walk = proposals.Walk(memory, MOVES, self._fork)
        self._mask = np.empty(self._trie.row_words, np.int32)
        self._sources: list[CopySource] = []
        self._addresses = NO_TOKENS

    def start(self, row: int, prompt: Integers) -> None:
        self._add_sources()
        source = CopySource(self._trie, prompt[(prompt >= 0) & (prompt < self._vocab_size)])
        proposals.let_go.run(self._sources[row], self._fork)
        self._sources[row] = source
        self._addresses[row] = ctypes.addressof(source)

    def propose(
        self,
        rows: Integers,
        limits: Integers,
        min_chance: float,
        costs: NDArray[np.float32],
        drafts: Drafts,
        branches: bool = False,
    ) -> None:
        """Fill the first rows of `drafts`."""
        if len(self._sources) < len(self._rows.list):
            self._add_sources()
        walk = self._walk
        addresses = self._rows.all.addresses, self._addresses
        given = *addresses, rows, limits, min_chance, branches, costs, *drafts
        goes_on = False
        while True:
            with _lock:
                need = proposals.propose.run(walk, goes_on, *given)
            if need == DONE:
                return
            goes_on = True
            row = rows.item(walk.index)
            if need == proposals.NEEDS_ROOM:
                walk.grow()
                self._sources[row].make_room()
                continue
            self._fork.stand_in_for(self._rows.list[row])
            if need == proposals.NEEDS_TAKE:
                self._fork.follow(walk.token)
            else:
                self._fork.write_or_end(address_of(self._mask), len(self._mask))
                walk.written = address_of(self._mask)

    def learn(self, rows: Integers) -> None:
        self.propose(rows, rows, 1.0, NO_COSTS, Drafts.empty(len(rows), 0))

    def _add_sources(self) -> None:
        if (missing := len(self._rows.list) - len(self._sources)) > 0:
            self._sources += [CopySource(self._trie, NO_TOKENS) for _ in range(missing)]
            self._addresses = np.array([*map(ctypes.addressof, self._sources)], np.int64)


def memory_for(vocabulary: Vocabulary, is_shared: bool, learns_values: bool = True) -> Memory:
    """The one that the process shares, or a new one. Each starts with what the primer teaches."""
    memories = _shared.setdefault(vocabulary, {}) if is_shared else {}
    if learns_values not in memories:
        primed = _primed_memory(vocabulary, learns_values)
        memories.setdefault(learns_values, Memory(vocabulary.tables.trie, learns_values, primed))
    return memories[learns_values]


def _primed_memory(vocabulary: Vocabulary, learns_values: bool) -> Memory:
    """Return a memory that has learnt the lessons which the vocabulary can spell.

    It never changes.
    """
    memories = _primed.setdefault(vocabulary, {})
    if learns_values not in memories:
        memory = Memory(vocabulary.tables.trie, learns_values)
        for lesson in primer.lessons():
            with contextlib.suppress(ValueError):
                _teach(memory, vocabulary, lesson)
        memories[learns_values] = memory
    return memories[learns_values]


def _teach(memory: Memory, vocabulary: Vocabulary, lesson: primer.Lesson) -> None:
    """Have a memory learn one lesson.

    Without a stop token of the vocabulary's own, any other serves.
    """
    stop = min(vocabulary.eos_token_ids, default=len(vocabulary) - 1)

    def message(text: str) -> list[int]:
        return [*tokenize(vocabulary, b"", text.encode()), stop]

    grammar = Grammar.json(lesson.schema, extra_keys=False) if lesson.schema else Grammar.text()
    guide = Guide(grammar, vocabulary, eos_token_ids=stop)
    batch = Batch([guide])
    drafter = RowDrafter(batch.rows, memory)
    for turn in lesson.turns:
        batch.reset(0, guide)
        drafter.start(0, np.concatenate([*map(message, turn.messages)]))
        batch.advance([message(turn.answer)])
        drafter.learn(np.zeros(1, np.int64))
