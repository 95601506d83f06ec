"""Tokens that cross the end of a lexeme, and what the next lexeme does with them.

An entry's crossings are grouped by the byte that follows the lexeme, so a state reads only the
groups whose byte it allows.
"""

import ctypes

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import (
    EMPTY,
    EPSILON,
    MISSING,
    Arena,
    Node,
    charge,
    memo_get,
    memo_put,
)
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
from fastguide.masks.trie.sweep import (
    FLAG_BITS,
    MAY_END,
    OPEN_MARK,
    first_mark,
    has_numbers_for,
    mark_after,
)
from fastguide.masks.trie.walk import read_bytes
from fastguide.native import (
    Table,
    append,
    clear_words,
    copy_words,
    count_bits,
    kernel,
    linked,
    lowest_bit,
    reserve,
    span,
)
from fastguide.vocabulary.trie import Trie

_CROSSING_WORDS = ctypes.sizeof(Crossing) // 4
_MAX_REST = 255
_COPIED_BYTES = 5  # Known without the spelling: the byte of the group, and four in `second_bytes`.


@kernel
def note_crossing(cache: LexemeCache, token: int, start: int, position: int, length: int) -> None:
    """Add a crossing to `found`, the scratch list of the entry that is being built."""
    if reserve(cache.arena, cache.found, 1):
        crossing = cache.found[append(cache.found)]
        crossing.token = token
        crossing.start = start
        crossing.position = position
        crossing.length = length


@kernel
def _follow(cache: LexemeCache, mark: int, crossing: Crossing) -> int:
    """Read the rest of a token from a sweep's mark, noting where the lexeme may end.

    Return the last state.
    """
    token = crossing.token
    position = crossing.position
    end = crossing.position + crossing.rest_length
    if crossing.rest_length == _MAX_REST:
        end = cache.trie.token_start[token + 1]
    copied = crossing.next_byte | crossing.second_bytes << 8
    while position < end and mark >= OPEN_MARK:
        is_copied = position < crossing.position + _COPIED_BYTES
        byte = copied & 0xFF if is_copied else cache.trie.spelling[position]
        copied = copied >> 8
        mark = mark_after(cache.arena, cache.sweep, mark, byte)
        position = position + 1
        if mark & MAY_END and (position < end or mark < OPEN_MARK):
            note_crossing(cache, token, crossing.position, position, 0)
    return cache.sweep.met[mark >> FLAG_BITS].state if position == end else EMPTY


@kernel
def _copy_spelling(trie: Trie, crossing: Crossing) -> None:
    """Copy into a crossing the bytes of its token that are read most often."""
    count = trie.token_start[crossing.token + 1] - crossing.position
    crossing.first_byte = trie.spelling[crossing.start]
    crossing.next_byte = trie.spelling[crossing.position] if count else 0
    crossing.rest_length = min(count, _MAX_REST)
    crossing.second_bytes = 0
    for offset in range(1, min(count, _COPIED_BYTES)):
        crossing.second_bytes |= trie.spelling[crossing.position + offset] << 8 * (offset - 1)


@kernel
def read_crossing(arena: Arena, trie: Trie, state: int, crossing: Crossing) -> tuple[int, int]:
    """Return the state before a token's last byte, and that byte.

    `state` is that after its first two bytes past the lexeme, neither of which may be its last.
    """
    last = crossing.rest_length - 2  # In `second_bytes`.
    for offset in range(1, min(last, _COPIED_BYTES - 1)):
        state = try_step(arena, state, crossing.second_bytes >> 8 * offset & 0xFF)
    if state == EMPTY or crossing.rest_length <= _COPIED_BYTES:
        return state, crossing.second_bytes >> 8 * min(last, _COPIED_BYTES) & 0xFF
    end = trie.token_start[crossing.token + 1] - 1
    return read_bytes(arena, trie, state, crossing.position + _COPIED_BYTES, end), trie.spelling[
        end
    ]


@kernel
def _key(crossing: Crossing, is_second: bool) -> int:
    if is_second:
        return crossing.second_bytes & 0xFF
    return crossing.next_byte if crossing.rest_length else TOKEN_END


@linked
def _sort(
    cache: LexemeCache, source: Table[Crossing], first: int, start: int, is_second: bool
) -> None:
    """A stable counting sort of `found.size` crossings, from `source[first]` to `crossings[start]`.

    It leaves in `group_ends` where each byte's crossings end.
    """
    ends = span(cache.group_ends, 0)
    count = cache.found.size
    clear_words(ends, TOKEN_END + 1)
    for position in range(first, first + count):
        ends[_key(source[position], is_second)] += 1
    for byte in range(TOKEN_END + 1):
        ends[byte], start = start, start + ends[byte]
    for position in range(first, first + count):
        byte = _key(source[position], is_second)
        copy_words(span(cache.crossings, ends[byte]), span(source, position), _CROSSING_WORDS)
        ends[byte] += 1


@linked
def store_crossings(cache: LexemeCache, entry: LexemeEntry) -> None:
    """Move the crossings in `found` to an entry, grouped by next byte.

    A group is sorted by the byte after that, so that a state can skip those that it refuses.
    """
    arena = cache.arena
    found = cache.found
    crossings = cache.crossings
    groups = cache.groups
    entry.first_group = groups.size
    start = crossings.size
    if not reserve(arena, crossings, 2 * found.size) or not reserve(arena, groups, TOKEN_END + 1):
        return
    charge(arena, found.size >> 1)
    for position in range(found.size):
        _copy_spelling(cache.trie, found[position])
        entry.reach = max(entry.reach, found[position].rest_length)
    entry.reach = cache.trie.longest_token if entry.reach == _MAX_REST else entry.reach
    _sort(cache, found, 0, start + found.size, True)
    _sort(cache, crossings, start + found.size, start, False)
    for word in range(4):
        entry.next_bytes[word] = 0
    for byte in range(TOKEN_END + 1):
        if cache.group_ends[byte] > crossings.size or byte == TOKEN_END:
            group = groups[append(groups)]
            group.start = crossings.size
            group.end = cache.group_ends[byte]
            crossings.size = group.end
            if byte != TOKEN_END:
                entry.next_bytes[byte >> 6] |= 1 << (byte & 63)
    entry.ends = groups.size - 1


@kernel
def next_crossing_byte(entry: LexemeEntry, following: Node, byte: int) -> int:
    """Return the least byte, from `byte` on, that follows a crossing and may start `following`.

    The result is TOKEN_END if there is none.
    """
    while byte < TOKEN_END:
        bits = (entry.next_bytes[byte >> 6] & following.first[byte >> 6]) >> (byte & 63)
        if bits:
            return byte + lowest_bit(bits)
        byte = (byte | 63) + 1
    return TOKEN_END


@kernel
def crossings_with_byte(cache: LexemeCache, entry: LexemeEntry, byte: int) -> Group:
    """Return the group of crossings that go on with `byte`, which must be in `next_bytes`."""
    number = entry.first_group + count_bits(entry.next_bytes[byte >> 6] & ~(-1 << (byte & 63)))
    for word in range(byte >> 6):
        number += count_bits(entry.next_bytes[word])
    return cache.groups[number]


@kernel
def first_crossing_from(cache: LexemeCache, start: int, end: int, second: int) -> int:
    """Of some crossings of one group, return the first whose second byte is at least `second`."""
    while start < end:
        middle = (start + end) >> 1
        is_before = cache.crossings[middle].second_bytes & 0xFF < second
        start, end = (middle + 1, end) if is_before else (start, middle)
    return start


@kernel
def _drop_duplicates(cache: LexemeCache) -> None:
    """Keep one of each crossing, since several earlier ones can lead to it.

    `passed` is all zeros before and after.
    """
    found = cache.found
    passed = span(cache.passed, 0)
    kept = 0
    for position in range(found.size):
        crossing = found[position]
        if not has_bit(passed, crossing.position):
            set_bit(passed, crossing.position)
            found[kept].token = crossing.token
            found[kept].position = crossing.position
            found[kept].start = crossing.start
            kept += 1
    found.size = kept
    for position in range(kept):
        passed[found[position].position >> 5] = 0


@kernel
def _read_crossings(
    cache: LexemeCache, earlier: LexemeEntry, head: int, entry: LexemeEntry
) -> None:
    """Read the rest of each token that leaves `earlier` with the next lexeme, `head`."""
    arena = cache.arena
    node = cache.arena.nodes[head]
    byte = next_crossing_byte(earlier, node, 0)
    mark = first_mark(arena, cache.sweep, head)
    while byte != TOKEN_END:
        group = crossings_with_byte(cache, earlier, byte)
        charge(arena, (group.end - group.start) >> 1)
        for position in range(group.start, group.end):
            crossing = cache.crossings[position]
            count = cache.found.size
            if not has_numbers_for(cache.sweep, earlier.reach):
                mark = first_mark(arena, cache.sweep, head)
            state = _follow(cache, mark, crossing)
            if state > EPSILON:
                add_token(cache, entry, crossing.token)
                cache.found.size = count
                entry.is_usable &= has_bytes(arena, cache.trie, state, HAS_SINGLE_BYTES)
        byte = next_crossing_byte(earlier, node, byte + 1)


@linked
def next_lexeme_entry(cache: LexemeCache, earlier: int, head: int) -> int:
    """Return the entry for the lexeme `head` over only the crossings of an earlier entry.

    `head` is a node of the cache's arena. The result is MISSING if a status is set.
    """
    arena = cache.arena
    number = memo_get(arena, head, memo_keys.NEXT_LEXEME | earlier)
    if number != MISSING or head == EMPTY or arena.status or not reserve(arena, cache.entries, 1):
        return number
    entry = new_entry(cache)
    _read_crossings(cache, cache.entries[earlier], head, entry)
    if arena.nodes[head].kind != kinds.TEXT or arena.nodes[head].low != kinds.QUOTED:
        _drop_duplicates(cache)  # Not for a quoted text: it ends once, and its start matters.
    store_crossings(cache, entry)
    close_tokens(cache, entry, True)
    memo_put(arena, head, memo_keys.NEXT_LEXEME | earlier, cache.entries.size)
    return MISSING if arena.status else append(cache.entries)
