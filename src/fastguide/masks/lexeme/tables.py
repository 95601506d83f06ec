"""The lexeme cache: what each token does inside a lexeme, for all grammars on a vocabulary.

A *lexeme* is a TEXT, a PARTIAL or some WORDS, such as the inside of a JSON string. It holds no
rule, so what a token does inside it does not depend on what follows it. A token that runs past the
lexeme's end, as `",` does, is recorded as a *crossing*, and checked later against the state.

The cache has an arena of its own, and a lexeme is looked up by copying it there. Interning then
compares its whole structure, not only its hash.
"""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EPSILON, Arena, Node, memo_get, memo_put, mix
from fastguide.ir.kinds import BLANK, UNBOUNDED
from fastguide.masks.trie.sweep import Sweep
from fastguide.masks.trie.walk import Reached
from fastguide.native import (
    I32,
    I64,
    U8,
    U32,
    Bits256,
    Record,
    Table,
    Words,
    append,
    clear_words,
    kernel,
    linked,
    record,
    reserve,
    span,
)
from fastguide.vocabulary.lengths import Lengths
from fastguide.vocabulary.slices import Slices
from fastguide.vocabulary.trie import Trie

NO_ROW = -1
_MAX_LISTED = 192  # An entry with more tokens gets a row.
TOKEN_END = 256  # In place of a crossing's next byte: the token ends where the lexeme does.

# What the holder of the lock is doing, which says what other threads may do.
FREE = 0
WRITING = 1  # A kernel is adding to the tables. What is in them can be read.
MOVING = 2  # Python may be moving them.

# Flags for what an entry holds besides its tokens. They are part of its memo key.
WITH_CROSSINGS = 1
FOR_BOUNDS = 2  # It serves the same text with length bounds, so its crossings have lengths.
# Most crossings go on with a letter or a digit. Each of these leaves out one kind of those.
_NO_DIGITS = 4
_NO_CAPITALS = 8
_NO_SMALL_LETTERS = 16
_ONLY_ASCII = 32

_DIGITS, _CAPITALS, _SMALL_LETTERS = 0x3FF << 48, 0x3FFFFFF << 1, 0x3FFFFFF << 33  # In a first set.


@record
class Crossing(Record):
    """A place in a token where the lexeme may end, and the token goes on or ends too."""

    token: I32
    position: I32  # Where the rest of the token starts, in `trie.spelling`.
    start: I32  # Where the lexeme starts.
    length: I32  # The code points that the lexeme has taken by then.
    # The fields below copy parts of the spelling, to save a cache miss when it is read.
    first_byte: U8  # Of the lexeme.
    next_byte: U8  # The first of the rest.
    rest_length: U8  # Capped.
    second_bytes: U32  # The four after the first of the rest, the earliest lowest.


@record
class Group(Record):
    """A range of `LexemeCache.crossings`: those of one entry that have the same next byte."""

    start: I32
    end: I32


@record
class LexemeEntry(Record):
    """The tokens that stay inside one lexeme, and the crossings of those that leave it.

    The tokens inside are a bitmask row if `row` is not NO_ROW, and otherwise a short list. Without
    length bounds, a token that ends where the lexeme does counts as inside, and has a crossing too.
    """

    is_usable: I32  # Not if some token inside leads to a state that takes a search to judge.
    row: I64
    first_token: I64
    end_token: I64
    next_bytes: Bits256  # The bytes that follow a crossing. Each has a group, in order.
    first_group: I64
    ends: I64  # The group of the tokens that end where the lexeme does.
    reach: I32  # The most bytes that a crossing has after the lexeme.
    low: I32  # Only the crossings after `low` to `high` code points count.
    high: I32
    greatest_rest: I32  # With FOR_BOUNDS: the most code points that a token leaves to be read.


@record
class LexemeCache(Record):
    """The cache. Its tables report to the status of its arena."""

    arena: Arena
    trie: Trie
    slices: Slices
    token_lengths: Lengths
    sweep: Sweep
    access: I64
    masks_written: I64  # This and the next three are for `cache_info`.
    masks_made: I64
    lexemes_asked: I64
    lexemes_made: I64
    version: I64  # Rises when the cache is cleared, which voids every reference into it.
    entries: Table[LexemeEntry]
    crossings: Table[Crossing]
    groups: Table[Group]
    tokens: Table[I32]
    rows: Table[I32]
    reached: Table[Reached]
    lengths: Table[I32]  # Scratch, with an item for each node of the forest.
    found: Table[Crossing]  # This and the rest are scratch for listing crossings.
    group_ends: Table[I32]
    passed: Table[I32]  # A bit for each position in `trie.spelling`.


@kernel
def is_left_out(byte: int, flags: int) -> bool:
    """Whether an entry has no crossings that go on with this byte."""
    kind = _NO_DIGITS * (0x30 <= byte <= 0x39) | _NO_CAPITALS * (0x41 <= byte <= 0x5A)
    kind |= _NO_SMALL_LETTERS * (0x61 <= byte <= 0x7A) | _ONLY_ASCII * (byte >= 0x80)
    return flags & kind != 0


@kernel
def flags_before(tail: Node) -> int:
    """Return the flags of the smallest entry that has the crossings into a tail."""
    if tail.kind == BLANK:
        return 0
    flags = WITH_CROSSINGS | (0 if tail.first[0] & _DIGITS else _NO_DIGITS)
    flags |= 0 if tail.first[1] & _CAPITALS else _NO_CAPITALS
    flags |= 0 if tail.first[1] & _SMALL_LETTERS else _NO_SMALL_LETTERS
    return flags | (0 if tail.first[2] | tail.first[3] else _ONLY_ASCII)


@kernel
def set_bit(row: Words, token: int) -> None:
    row[token >> 5] |= 1 << (token & 31)


@kernel
def clear_bit(row: Words, token: int) -> None:
    row[token >> 5] &= ~(1 << (token & 31))


@kernel
def has_bit(row: Words, token: int) -> bool:
    return row[token >> 5] >> (token & 31) & 1 != 0


@kernel
def add_row(target: Words, row: Words, words: int) -> None:
    for word in range(words):
        target[word] |= row[word]


@kernel
def add_inside(cache: LexemeCache, entry: LexemeEntry, target: Words) -> None:
    if entry.row != NO_ROW:
        add_row(target, span(cache.rows, entry.row), cache.trie.row_words)
    tokens = span(cache.tokens, 0)
    for position in range(entry.first_token, entry.end_token):
        set_bit(target, tokens[position])


@kernel
def new_entry(cache: LexemeCache) -> LexemeEntry:
    """Initialise the next entry, which the caller has reserved, and appends once it is complete."""
    entry = cache.entries[cache.entries.size]
    entry.is_usable = 1
    entry.low = 0
    entry.high = UNBOUNDED
    entry.row = NO_ROW
    entry.greatest_rest = 0
    entry.reach = 0
    entry.first_token = entry.end_token = cache.tokens.size
    cache.found.size = 0
    return entry


@kernel
def new_row(cache: LexemeCache) -> int:
    """Allocate an empty bitmask in `rows`. Return its offset, or NO_ROW if there is no room."""
    if not reserve(cache.arena, cache.rows, cache.trie.row_words):
        return NO_ROW
    row = cache.rows.size
    cache.rows.size += cache.trie.row_words
    clear_words(span(cache.rows, row), cache.trie.row_words)
    return row


@linked
def shared_row(cache: LexemeCache, row: int) -> int:
    """Return an earlier row that equals the newest, which is then dropped, or else that row.

    Many lexemes allow the same tokens, and a new row's memory takes long to reach.
    """
    words = cache.trie.row_words
    bits = span(cache.rows, row)
    code = 0
    for word in range(words):
        code += bits[word] * (2 * word + 1)
    key = memo_keys.ROW | mix(code >> 32, code & 0xFFFFFFFF) & memo_keys.MAX_ROW_HASH
    earlier = memo_get(cache.arena, EPSILON, key)
    if not 0 <= earlier < row:  # An entry that was cut short may have given its row back.
        memo_put(cache.arena, EPSILON, key, row)
        return row
    others = span(cache.rows, earlier)
    differences = 0
    for word in range(words):
        differences |= bits[word] ^ others[word]
    if differences:
        return row
    cache.rows.size = row
    return earlier


@kernel
def add_token(cache: LexemeCache, entry: LexemeEntry, token: int) -> None:
    """Count a token as inside the entry that is being made."""
    if entry.row != NO_ROW:
        set_bit(span(cache.rows, entry.row), token)
    elif reserve(cache.arena, cache.tokens, 1):
        cache.tokens[append(cache.tokens)] = token


@linked
def close_tokens(cache: LexemeCache, entry: LexemeEntry, adds_ends: bool) -> None:
    """End an entry's list of tokens, once its crossings are stored. A long list becomes a row.

    With `adds_ends`, the tokens that end where the lexeme does are added first.
    """
    tokens = cache.tokens
    if adds_ends and not cache.arena.status:
        for position in range(cache.groups[entry.ends].start, cache.groups[entry.ends].end):
            add_token(cache, entry, cache.crossings[position].token)
    if entry.row == NO_ROW and tokens.size - entry.first_token > _MAX_LISTED:
        entry.row = new_row(cache)
    if entry.row != NO_ROW:
        row = span(cache.rows, entry.row)
        listed = span(tokens, 0)
        for position in range(entry.first_token, tokens.size):
            set_bit(row, listed[position])
        entry.row = shared_row(cache, entry.row)
        tokens.size = entry.first_token
    entry.end_token = tokens.size
