"""What every token does inside a text, worked out once for all the grammars on a vocabulary.

A lexeme is a TEXT, a PARTIAL or some WORDS. It holds no rule, and what a token does inside it does
not depend on what follows it. The cache has an arena of its own, and a lexeme is looked up by
copying it there: interning then compares its whole structure, not only its hash.
"""

from fastguide.automaton.arena import Arena
from fastguide.ir.kinds import UNBOUNDED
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
TOKEN_END = 256  # In place of an exit's byte: the token ends where the lexeme does.

# What the holder of the lock is doing, which says what other threads may do.
FREE = 0
WRITING = 1  # A kernel is adding to the tables. What is in them can be read.
MOVING = 2  # Python may be moving them.

# What an entry holds besides its tokens. An entry is a memo on its lexeme, under these bits.
WITH_EXITS = 1
FOR_BOUNDS = 2  # It serves the same text with length bounds, so its exits have lengths.


@record
class Crossing(Record):
    """A place in a token where the lexeme may end, and the token goes on or ends too."""

    token: I32
    position: I32  # Where the rest of the token starts, in `trie.spelling`.
    start: I32  # Where the lexeme starts.
    length: I32  # The code points that the lexeme has taken by then.
    # The rest repeats the spelling, which is far away in memory.
    first_byte: U8  # Of the lexeme.
    rest_length: U8  # Capped.
    second_bytes: U32  # The four after the first of the rest, the earliest lowest.


@record
class Group(Record):
    """Some exits in a row."""

    start: I32
    end: I32


@record
class LexemeEntry(Record):
    """The tokens that stay inside it, as a row or a short list, and the exits of the others.

    Without length bounds, the tokens that end where it does count as inside, and have exits too.
    """

    is_usable: I32  # Not if some token inside leads to a state that takes a search to judge.
    row: I64
    first_token: I64
    end_token: I64
    next_bytes: Bits256  # Those that follow an exit. Each has a group, in order, from the first.
    first_group: I64
    ends: I64  # The group of the tokens that end where the lexeme does.
    low: I32  # Only the exits of `low` to `high` code points count.
    high: I32
    greatest_rest: I32  # With FOR_BOUNDS: the most code points that a token can leave owing.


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
    version: I64  # Rises when the cache starts afresh, which voids every reference into it.
    entries: Table[LexemeEntry]
    exits: Table[Crossing]
    groups: Table[Group]
    tokens: Table[I32]
    rows: Table[I32]
    reached: Table[Reached]
    lengths: Table[I32]  # Scratch, with an item for each node of the forest.
    found: Table[Crossing]  # This and the rest are scratch for listing exits.
    group_ends: Table[I32]
    passed: Table[I32]  # A bit for each position in `trie.spelling`.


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
def new_entry(cache: LexemeCache) -> LexemeEntry:
    """The next entry, for which there is room. It counts only once it is appended."""
    lexeme = cache.entries[cache.entries.size]
    lexeme.is_usable, lexeme.low, lexeme.high = 1, 0, UNBOUNDED
    lexeme.row, lexeme.greatest_rest = NO_ROW, 0
    lexeme.first_token = lexeme.end_token = cache.tokens.size
    cache.found.size = 0
    return lexeme


@kernel
def new_row(cache: LexemeCache) -> int:
    if not reserve(cache.arena, cache.rows, cache.trie.row_words):
        return NO_ROW
    row = cache.rows.size
    cache.rows.size += cache.trie.row_words
    clear_words(span(cache.rows, row), cache.trie.row_words)
    return row


@kernel
def add_token(cache: LexemeCache, lexeme: LexemeEntry, token: int) -> None:
    """Count a token as inside the entry that is being made."""
    if lexeme.row != NO_ROW:
        set_bit(span(cache.rows, lexeme.row), token)
    elif reserve(cache.arena, cache.tokens, 1):
        cache.tokens[append(cache.tokens)] = token


@linked
def close_tokens(cache: LexemeCache, lexeme: LexemeEntry, adds_ends: bool) -> None:
    """End an entry's list of tokens, once its exits are stored. A long one becomes a row."""
    tokens = cache.tokens
    if adds_ends and not cache.arena.status:
        for position in range(cache.groups[lexeme.ends].start, cache.groups[lexeme.ends].end):
            add_token(cache, lexeme, cache.exits[position].token)
    if tokens.size - lexeme.first_token > _MAX_LISTED:
        lexeme.row = new_row(cache)
    while lexeme.row != NO_ROW and tokens.size > lexeme.first_token:
        tokens.size -= 1
        set_bit(span(cache.rows, lexeme.row), tokens[tokens.size])
    lexeme.end_token = tokens.size
