"""A table that gives each distinct mask a number, so that a step sends numbers and not masks.

Masks are only ever appended, until the table is full and is cleared as a whole. A number is good
for as long as its caller holds the table's lock.
"""

import ctypes

import numpy as np

from fastguide.automaton.arena import mix
from fastguide.masks.locking import DECLINED
from fastguide.masks.rows import NOT_NARROWED, UNGUIDED, Row, budget_mask_of, write_row
from fastguide.native import (
    I32,
    I64,
    OK,
    U32,
    Record,
    Table,
    Words,
    clear_words,
    copy_words,
    kernel,
    linked,
    prefetch_lanes,
    record,
    span,
    words_at,
)

UNMASKED = -1
"""The number for a row of logits that is left alone."""

_KEYS_PER_MASK = 32
_MAX_KEYS = 1 << 18
_FREE = 0
_ANY_BUDGET = -1


@record
class Key(Record):
    """What decides a row's mask, and the number of that mask."""

    serial: I64  # _FREE in a free slot.
    state: I64
    tokens_left: I32  # _ANY_BUDGET where the budget masks nothing.
    number: I32


@record
class Digest(Record):
    hash: U32
    ordinal: I32  # The mask's number plus one, or _FREE.


_KEY_WORDS = ctypes.sizeof(Key) // 4
_DIGEST_WORDS = ctypes.sizeof(Digest) // 4


@record
class MaskTable(Record):
    """`keys` and `digests` are hash tables, each at most half full."""

    words: I64  # In one mask.
    capacity: I64
    count: I64
    uploaded: I64  # The first so many masks are on the device too.
    asked: I64
    missed: I64
    keys: Table[Key]
    digests: Table[Digest]
    masks: Table[I32]
    numbers: Table[I32]  # The last step's, for each of its rows.

    def __init__(self, words: int, capacity: int) -> None:
        super().__init__(masks=capacity * words, numbers=capacity)
        self.words = words
        self.capacity = capacity
        slots = 2 << capacity.bit_length()
        self.attach("digests", np.zeros(slots, self.table_dtypes["digests"]))
        keys = min(_KEYS_PER_MASK * slots, _MAX_KEYS)
        self.attach("keys", np.zeros(keys, self.table_dtypes["keys"]))


@kernel
def make_room(table: MaskTable, rows: int) -> None:
    """Ensure that each of so many rows could bring a new mask, before any is given a number."""
    is_full = table.count + rows > table.capacity
    if is_full:
        clear_words(words_at(table.digests.data), _DIGEST_WORDS * table.digests.capacity)
        table.count = table.uploaded = 0
    if is_full or 2 * table.keys.size >= table.keys.capacity:
        clear_words(words_at(table.keys.data), _KEY_WORDS * table.keys.capacity)
        table.keys.size = 0


@kernel
def prefetch_key(table: MaskTable, row: Row) -> None:
    slot = mix(mix(row.serial, _ANY_BUDGET), row.state)
    prefetch_lanes(span(table.keys, slot & (table.keys.capacity - 1)), 0)


@kernel
def _find_key(keys: Table[Key], serial: int, state: int, tokens_left: int) -> Key:
    slot = mix(mix(serial, tokens_left), state)
    while True:
        key = keys[slot & (keys.capacity - 1)]
        is_same = key.serial == serial and key.state == state and key.tokens_left == tokens_left
        if is_same or key.serial == _FREE:
            return key
        slot += 1


@kernel
def _are_equal(first: Words, second: Words, words: int) -> bool:
    differences = 0
    for word in range(words):  # Without an early exit, it becomes vector code.
        differences |= first[word] ^ second[word]
    return differences == 0


@linked
def _number_new_mask(table: MaskTable) -> int:
    """The number for the mask that has been written after the last. It stays if it is new."""
    words = table.words
    mask = span(table.masks, table.count * table.words)
    total = 0
    for word in range(words):
        total += mask[word] * ((word * word * 0x9E3779B1 + word & 0x7FFFFFFF) | 1)
    slot = hashed = mix(total >> 32, total)
    while True:
        digest = table.digests[slot & (table.digests.capacity - 1)]
        if digest.ordinal == _FREE:
            table.count += 1
            digest.hash = hashed
            digest.ordinal = table.count
            return table.count - 1
        number = digest.ordinal - 1
        if digest.hash == hashed and _are_equal(mask, span(table.masks, number * words), words):
            return number
        slot += 1


@kernel
def number_of(table: MaskTable, row: Row, written: int) -> int:
    """The number of a row's mask, or DECLINED if the mask takes the engine lock.

    The caller may then write it somewhere, and pass that address as `written`; otherwise it is 0.
    """
    if row.status == UNGUIDED:
        return UNMASKED
    budget_mask = budget_mask_of(row, False)
    tokens_left = _ANY_BUDGET if budget_mask == NOT_NARROWED else row.max_tokens - row.length
    key = _find_key(table.keys, row.serial, row.state, tokens_left)
    table.asked += 1
    if key.serial != _FREE:
        return key.number
    table.missed += 1
    address = table.masks.data + 4 * table.count * table.words
    if written:
        copy_words(words_at(address), words_at(written), table.words)
    elif write_row(row, address, table.words, False) != OK:
        return DECLINED
    number = _number_new_mask(table)
    if 2 * table.keys.size < table.keys.capacity:
        table.keys.size += 1
        key.serial = row.serial
        key.state = row.state
        key.tokens_left = tokens_left
        key.number = number
    return number
