"""The tokens that go on after a lexeme has ended, and what the next lexeme does with them."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, EPSILON, MISSING, Arena, Node, memo_get, memo_put
from fastguide.automaton.attributes import min_int
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.transitions import try_step
from fastguide.ir import kinds
from fastguide.masks.lexeme.tables import (
    TOKEN_END,
    Crossing,
    Group,
    LexemeCache,
    LexemeEntry,
    add_token,
    close_tokens,
    has_bit,
    new_entry,
    set_bit,
)
from fastguide.masks.trie.reachability import has_bytes
from fastguide.masks.trie.walk import read_bytes
from fastguide.native import (
    append,
    clear_words,
    count_bits,
    kernel,
    linked,
    lowest_bit,
    reserve,
    span,
)
from fastguide.vocabulary.trie import Trie


@kernel
def note_exit(cache: LexemeCache, token: int, start: int, position: int, length: int) -> None:
    if reserve(cache.arena, cache.found, 1):
        item = cache.found[append(cache.found)]
        item.token, item.start, item.position, item.length = token, start, position, length


@kernel
def _follow(cache: LexemeCache, state: int, token: int, position: int) -> int:
    """Read the rest of a token, and note each exit. Returns the last state."""
    start, end = position, cache.trie.token_start[token + 1]
    while position < end and state > EPSILON:
        state = try_step(cache.arena, state, cache.trie.spelling[position])
        position += 1
        if state == EPSILON or (position < end and cache.arena.nodes[state].nullable != 0):
            note_exit(cache, token, start, position, 0)
    return state if position == end else EMPTY


@kernel
def _byte_after(cache: LexemeCache, item: Crossing) -> int:
    is_last = item.position == cache.trie.token_start[item.token + 1]
    return TOKEN_END if is_last else cache.trie.spelling[item.position]


@kernel
def _copy_spelling(trie: Trie, item: Crossing) -> None:
    count = trie.token_start[item.token + 1] - item.position
    item.first_byte, item.rest_length = trie.spelling[item.start], min_int(count, 255)
    item.second_bytes = 0
    for offset in range(1, min_int(count, 5)):
        item.second_bytes |= trie.spelling[item.position + offset] << 8 * (offset - 1)


@kernel
def read_exit(arena: Arena, trie: Trie, state: int, item: Crossing) -> int:
    """The state after the rest of a token, from the state after that rest's first byte."""
    for offset in range(min_int(item.rest_length - 1, 4)):
        state = try_step(arena, state, item.second_bytes >> 8 * offset & 0xFF)
    if state == EMPTY or item.rest_length <= 5:
        return state
    return read_bytes(arena, trie, state, item.position + 5, trie.token_start[item.token + 1])


@linked
def store_exits(cache: LexemeCache, lexeme: LexemeEntry) -> None:
    """Move the exits in `found` to an entry, by a counting sort."""
    found, ends, exits, groups = cache.found, cache.group_ends, cache.exits, cache.groups
    lexeme.first_group = groups.size
    if not reserve(cache.arena, exits, found.size) or not reserve(
        cache.arena, groups, TOKEN_END + 1
    ):
        return
    clear_words(span(ends, 0), TOKEN_END + 1)
    for word in range(4):
        lexeme.next_bytes[word] = 0
    for position in range(found.size):
        ends[_byte_after(cache, found[position])] += 1
    for byte in range(TOKEN_END + 1):
        if ends[byte] or byte == TOKEN_END:
            group = groups[append(groups)]
            group.start, group.end = exits.size, exits.size + ends[byte]
            ends[byte], exits.size = group.start, group.end
            if byte != TOKEN_END:
                lexeme.next_bytes[byte >> 6] |= 1 << (byte & 63)
    for position in range(found.size):
        item = found[position]
        byte = _byte_after(cache, item)
        copy = exits[ends[byte]]
        copy.token, copy.position, copy.start = item.token, item.position, item.start
        copy.length = item.length
        _copy_spelling(cache.trie, copy)
        ends[byte] += 1
    lexeme.ends = groups.size - 1


@kernel
def next_exit_byte(lexeme: LexemeEntry, following: Node, byte: int) -> int:
    """The least byte from this one that follows an exit and may start a node, or TOKEN_END."""
    while byte < TOKEN_END:
        bits = (lexeme.next_bytes[byte >> 6] & following.first[byte >> 6]) >> (byte & 63)
        if bits:
            return byte + lowest_bit(bits)
        byte = (byte | 63) + 1
    return TOKEN_END


@kernel
def exits_before(cache: LexemeCache, lexeme: LexemeEntry, byte: int) -> Group:
    number = lexeme.first_group + count_bits(lexeme.next_bytes[byte >> 6] & ~(-1 << (byte & 63)))
    for word in range(byte >> 6):
        number += count_bits(lexeme.next_bytes[word])
    return cache.groups[number]


@kernel
def _drop_repeats(cache: LexemeCache) -> None:
    """A token can reach one exit from several earlier ones. `passed` is left clear."""
    found, passed, kept = cache.found, span(cache.passed, 0), 0
    for position in range(found.size):
        item = found[position]
        if not has_bit(passed, item.position):
            set_bit(passed, item.position)
            found[kept].token, found[kept].position = item.token, item.position
            found[kept].start = item.start
            kept += 1
    found.size = kept
    for position in range(kept):
        passed[found[position].position >> 5] = 0


@kernel
def _read_exits(cache: LexemeCache, earlier: LexemeEntry, head: int, lexeme: LexemeEntry) -> None:
    arena, node = cache.arena, cache.arena.nodes[head]
    byte = next_exit_byte(earlier, node, 0)
    while byte != TOKEN_END:
        group = exits_before(cache, earlier, byte)
        for position in range(group.start, group.end):
            item, count = cache.exits[position], cache.found.size
            state = _follow(cache, head, item.token, item.position)
            if state > EPSILON:
                add_token(cache, lexeme, item.token)
                cache.found.size = count
                lexeme.is_usable &= has_bytes(arena, cache.trie, state, HAS_SINGLE_BYTES)
        byte = next_exit_byte(earlier, node, byte + 1)


@linked
def next_lexeme_entry(cache: LexemeCache, earlier: int, head: int) -> int:
    """The entry for a lexeme of the cache's arena, over only the exits of an earlier entry."""
    arena = cache.arena
    number = memo_get(arena, head, memo_keys.NEXT_LEXEME | earlier)
    if number != MISSING or head == EMPTY or arena.status or not reserve(arena, cache.entries, 1):
        return number
    lexeme = new_entry(cache)
    _read_exits(cache, cache.entries[earlier], head, lexeme)
    if arena.nodes[head].kind != kinds.TEXT or arena.nodes[head].low != kinds.QUOTED:
        _drop_repeats(cache)  # Where a quoted text starts can matter, and it has only one exit.
    store_exits(cache, lexeme)
    close_tokens(cache, lexeme, True)
    memo_put(arena, head, memo_keys.NEXT_LEXEME | earlier, cache.entries.size)
    return MISSING if arena.status else append(cache.entries)
