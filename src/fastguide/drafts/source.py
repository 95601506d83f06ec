"""The text that a row's drafts may copy from: its prompt, and then its own output.

It is matched by bytes, since a model splits a word differently after a quote than after a space.
"""

import numpy as np
from numpy.typing import NDArray

from fastguide.automaton.arena import mix
from fastguide.drafts.memory import Memory
from fastguide.drafts.splitting import LONGEST_WORD, first_token
from fastguide.drafts.structure import Nesting, start_nesting
from fastguide.drafts.token_classes import NO_TEXT, UPPER
from fastguide.masks.history import NO_STEP
from fastguide.native import (
    F32,
    I32,
    I64,
    U8,
    ArrayObject,
    Record,
    Table,
    kernel,
    linked,
    longs_at,
    record,
    span,
)
from fastguide.native.addresses import array_entry
from fastguide.vocabulary.trie import NO_TOKEN, Trie

NOWHERE = -1
ROOT = -1
SHORT = 2
LONG = 5
"""Places are indexed by so many bytes before them."""
LONGEST_MATCH = 24
NEWLINE = ord("\n")

_UNKNOWN = -2
_LEAST_MESSAGE = 16  # Bytes. Less, between special tokens, is a template's name for a role.
_KEPT_DRAFTS = 32
_SPARE_BYTES = 1024


@record
class Place(Record):
    """A byte, and the place just before it."""

    byte: U8
    starts_token: U8
    is_copied: U8  # Whether a value has copied it.
    token: I32  # The one that copies the text from here on, or _UNKNOWN.
    short_link: I32  # The last earlier place that has the same hash of SHORT bytes before it.
    long_link: I32


@record
class Tail(Record):
    """How an output ends. Drafting extends a copy."""

    end: I64  # Of the text.
    last_in_guide: I64  # The last token, or HIDDEN if it is no structure.
    last: I64  # The same, but a key is HIDDEN too.
    before_last: I64
    last_class: I64
    anchor: I64  # A hash of the guide and of its state after the last token of structure.
    cursor: I64  # Where the last token was copied up to, or NOWHERE if it was not copied.
    value_cursor: I64  # The same for the last copied token of any value.
    key_cursor: I64  # And for the last of those that the grammar lists.
    kind: I64  # Of the last token's mask.
    run: I64  # How many tokens in a row have had that kind.
    indent: I64  # The last token with a line break, or 0.
    furthest: I64  # The end of all that values have copied from the message.
    nesting: Nesting

    def __init__(self) -> None:
        super().__init__()
        self.link("nesting", Nesting())


@record
class Drafted(Record):
    """A token, with what is needed to read it without ranking it again."""

    anchor: I64  # The tail's, before it.
    token: I32
    kind: I32  # Of its mask.
    place: I32  # Where it is copied from, or NOWHERE.
    is_sure: I32  # Whether its chance was so high that there is nothing to learn.
    parent: I32  # The draft before it, or ROOT.
    chance: F32  # That it and all before it are right.


@record
class CopySource(Record):
    """The first `places.size` places are indexed. Drafts are written after them."""

    prompt_end: I64
    message_start: I64  # The prompt's last message, from which values mostly come.
    message_end: I64
    last_line: I64  # Of that message. An instruction often comes before it.
    tail: Tail
    head: I64  # The last step of the row's history that it has read, of which it holds a use.
    length: I64  # The row's length there.
    drafts: Table[Drafted]  # The last ones, as far as they form one chain.
    drafted_at: I64  # The row's length then.
    places: Table[Place]
    newest: Table[I32]  # By hash, the last place: SHORT ones in the first half, then LONG ones.

    def __init__(self, trie: Trie, prompt: NDArray[np.int64]) -> None:
        starts = trie.arrays["token_start"]
        size = int((starts[prompt + 1] - starts[prompt]).sum()) + _SPARE_BYTES
        super().__init__(places=size, drafts=_KEPT_DRAFTS)
        self.store("newest", np.full(2 << size.bit_length(), NOWHERE, np.int32))
        self.link("tail", Tail())
        self.head = NO_STEP
        _read_prompt.run(self, trie, prompt)

    def make_room(self) -> None:
        """As `grow`, but it keeps the drafts too."""
        indexed = self.places.size
        self.places.size = self.places.capacity
        self.grow()
        self.places.size = indexed


@kernel
def slot_of_bytes(source: CopySource, packed: int, order: int) -> int:
    half = source.newest.size >> 1
    return (mix(order, packed) & (half - 1)) + (half if order == LONG else 0)


@kernel
def slot_of(source: CopySource, place: int, order: int) -> int:
    """Return the slot in `newest` for the `order` bytes before a place, which has so many."""
    packed = 0
    for position in range(place - order, place):
        packed = packed << 8 | source.places[position].byte
    return slot_of_bytes(source, packed, order)


@linked
def write_token(source: CopySource, trie: Trie, end: int, token: int) -> int:
    """Spell a token at `end`, where there is room, and return the new end."""
    start = trie.token_start[token]
    for offset in range(trie.token_start[token + 1] - start):
        place = source.places[end]
        place.byte = trie.spelling[start + offset]
        place.starts_token = offset == 0
        place.is_copied = False
        place.token = _UNKNOWN if offset else token
        end += 1
    return end


@linked
def index_up_to(source: CopySource, end: int) -> None:
    """Make `end` places the indexed ones, whether that is more or fewer."""
    for position in range(source.places.size - 1, end - 1, -1):
        if position >= SHORT:
            source.newest[slot_of(source, position, SHORT)] = source.places[position].short_link
        if position >= LONG:
            source.newest[slot_of(source, position, LONG)] = source.places[position].long_link
    for position in range(source.places.size, end):
        if position >= SHORT:
            slot = slot_of(source, position, SHORT)
            source.places[position].short_link = source.newest[slot]
            source.newest[slot] = position
        if position >= LONG:
            slot = slot_of(source, position, LONG)
            source.places[position].long_link = source.newest[slot]
            source.newest[slot] = position
    source.places.size = end


@kernel
def start_tail(tail: Tail, end: int) -> None:
    tail.end = end
    tail.last_in_guide = tail.last = tail.before_last = NO_TOKEN
    tail.last_class = NO_TEXT
    start_nesting(tail.nesting)
    tail.cursor = tail.value_cursor = tail.key_cursor = NOWHERE
    tail.kind = tail.run = tail.indent = tail.furthest = tail.anchor = 0


@array_entry
def _read_prompt(source: CopySource, trie: Trie, prompt: ArrayObject) -> None:
    end = start = 0
    for index in range(longs_at(prompt.shape)[0]):
        before = end
        end = write_token(source, trie, end, longs_at(prompt.address)[index])
        if end == before:
            start = end
        elif (
            end - start >= _LEAST_MESSAGE
            or source.message_end == 0
            or source.message_start == start
        ):
            source.message_start = start
            source.message_end = end
    for position in range(source.message_start, source.message_end - _LEAST_MESSAGE):
        if source.places[position].byte == NEWLINE:
            source.last_line = position
    index_up_to(source, end)
    source.prompt_end = end
    start_tail(source.tail, end)


@kernel
def match_length(source: CopySource, place: int, end: int) -> int:
    """How many bytes before a place are those before `end`."""
    length = 0
    most = min(place, LONGEST_MATCH)
    while length < most:
        if source.places[place - length - 1].byte != source.places[end - length - 1].byte:
            break
        length += 1
    return length


@linked
def token_at(memory: Memory, source: CopySource, position: int) -> int:
    """The token that copies the source from an indexed place on, or NO_TOKEN."""
    first = source.places[position]
    if first.token == _UNKNOWN:
        word = span(memory.scratch, 0)
        word[0] = first.byte
        length = 1
        while length < LONGEST_WORD and position + length < source.places.size:
            place = source.places[position + length]
            is_letter = (
                max(memory.byte_classes[place.byte], memory.byte_classes[first.byte]) <= UPPER
            )
            if place.starts_token and not is_letter:
                break
            word[length] = place.byte
            length += 1
        first.token = first_token(memory.trie, word, length)
    return first.token
