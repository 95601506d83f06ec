"""What a drafter has learnt. It has a fixed size, and holds nothing of any one row."""

import numpy as np

from fastguide.automaton.arena import mix
from fastguide.drafts.splitting import SCRATCH_WORDS
from fastguide.drafts.structure import token_traits
from fastguide.drafts.token_classes import byte_classes, token_classes
from fastguide.masks.mask_table import MaskTable
from fastguide.native import F32, I32, I64, U8, U32, Record, Table, kernel, record
from fastguide.vocabulary.trie import Trie

WAYS = 4
"""The outcomes that one context can hold."""
MAX_HINTS = 12

_WEIGHTS = 1 << 17
_OUTCOMES = 1 << 16
_GUIDES = 1 << 12
_MASK_BYTES = 16 << 20
_MAX_MASKS = 1 << 12
_MAX_COUNT = 15  # Then a context's counts are halved, so that newer outputs count for more.


@record
class Weight(Record):
    value: F32
    squares: F32  # The sum of its gradients' squares, which slows its learning.


@record
class Outcome(Record):
    """A token that has come in a context."""

    context: U32
    token: I32
    count: I32  # 0 in a free slot.


@record
class MaskSummary(Record):
    digest: U32  # Places with equal masks are alike in any guide: in a string, say.
    kind: I32
    hint_count: I32


@record
class SeenGuide(Record):
    serial: I64
    number: I64  # In the order of their first use, so that it is the same in any process.


@record
class Memory(Record):
    """Each mask has its summary, and MAX_HINTS places in `hints`, under its own number."""

    trie: Trie
    masks: MaskTable
    summaries: Table[MaskSummary]
    hints: Table[I32]
    scratch: Table[I32]
    byte_classes: Table[U8]
    token_classes: Table[U8]
    token_traits: Table[U8]
    weights: Table[Weight]  # By the hash of a feature.
    outcomes: Table[Outcome]  # By the hash of a context, in sets of WAYS.
    guides: Table[SeenGuide]  # By serial.
    guide_count: I64
    vocab_size: I64
    learns_values: I64  # If not, it learns structure alone.

    def __init__(self, trie: Trie, learns_values: bool, taught_by: "Memory | None" = None) -> None:
        capacity = min(max(_MASK_BYTES // (4 * trie.row_words), 2), _MAX_MASKS)
        super().__init__(
            summaries=capacity,
            hints=MAX_HINTS * capacity,
            scratch=max(trie.row_words, SCRATCH_WORDS),
        )
        self.link("trie", trie)
        self.link("masks", MaskTable(trie.row_words, capacity))
        self.store("byte_classes", byte_classes())
        self.store("token_classes", token_classes(trie))
        self.store("token_traits", token_traits(trie))
        self.learns_values = learns_values
        self.vocab_size = self.token_classes.size
        self.attach("guides", np.zeros(_GUIDES, self.table_dtypes["guides"]))
        self.guide_count = taught_by.guide_count if taught_by else 0
        for name, size in (("weights", _WEIGHTS), ("outcomes", _OUTCOMES)):
            empty = np.zeros(size, self.table_dtypes[name])
            self.attach(name, taught_by.arrays[name].copy() if taught_by else empty)


@kernel
def guide_number(memory: Memory, serial: int) -> int:
    guide = memory.guides[serial & (_GUIDES - 1)]
    if guide.serial != serial:
        memory.guide_count += 1
        guide.serial = serial
        guide.number = memory.guide_count
    return guide.number


@kernel
def first_outcome(memory: Memory, context: int) -> int:
    return WAYS * mix(0, context) & (_OUTCOMES - 1)


@kernel
def weight_index(feature: int) -> int:
    return feature & (_WEIGHTS - 1)


@kernel
def count_outcome(memory: Memory, context: int, token: int) -> None:
    """Count a token that followed a context. A new one takes the place of the rarest."""
    first = first_outcome(memory, context)
    chosen = memory.outcomes[first]
    for way in range(WAYS):
        outcome = memory.outcomes[first + way]
        if outcome.context == context and outcome.token == token:
            chosen = outcome
            break
        if outcome.count < chosen.count:
            chosen = outcome
    if chosen.context != context or chosen.token != token:
        chosen.context = context
        chosen.token = token
        chosen.count = 0
    chosen.count += 1
    if chosen.count > _MAX_COUNT:
        for way in range(WAYS):
            memory.outcomes[first + way].count >>= 1
