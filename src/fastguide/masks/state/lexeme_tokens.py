"""Adding to a sparse mask the tokens that the lexeme cache knows about.

Throughout, `tail` is the part of the state after the lexeme. `borrower` is the head that an entry
stands in for, as `shared_strings.py` describes, or is EMPTY.
"""

from fastguide.automaton.arena import EMPTY, MISSING, OPENS_WITH_LEXEME, Node, spend
from fastguide.automaton.attributes import may_start, next_start
from fastguide.automaton.copying import copy_node
from fastguide.automaton.derivatives import linear_form
from fastguide.automaton.nodes import head_and_tail, split_off
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.transitions import step, try_step
from fastguide.ir import kinds
from fastguide.masks.lexeme.crossings import (
    crossings_with_byte,
    first_crossing_from,
    next_crossing_byte,
    next_lexeme_entry,
    read_crossing,
)
from fastguide.masks.lexeme.entries import find_lexeme
from fastguide.masks.lexeme.tables import (
    NO_ROW,
    TOKEN_END,
    Crossing,
    LexemeCache,
    LexemeEntry,
    flags_before,
)
from fastguide.masks.state.capture_tokens import add_capture
from fastguide.masks.state.shared_strings import first_shared_lexeme, is_excluded, shared_lexeme
from fastguide.masks.state.sparse_mask import DENIED, GuideTables, add_item
from fastguide.masks.state.tokens_to_finish import last_step, note_successor, note_within
from fastguide.masks.trie.reachability import has_bytes
from fastguide.native import kernel, linked

_FEW_CROSSINGS = 40  # Reading so many is quicker than looking up what follows them.
_CROSSINGS_FOR_A_WORD = 300  # With more, a longer literal gets a cache entry too.
# An entry that is cut to a length lists the crossings of tokens that stay inside, too. Where what
# follows could take so many, a walk with the whole state is quicker.
_MAX_CUT = 32_768
_MAX_NEXT_LEXEMES = 3  # Overlapping lexemes multiply the entries at each level.


@kernel
def _has_bounds(entry: LexemeEntry) -> bool:
    return entry.low != 0 or entry.high != kinds.UNBOUNDED


@kernel
def _fits(entry: LexemeEntry, crossing: Crossing) -> bool:
    """Whether the lexeme's length at a crossing is within the entry's bounds."""
    return not _has_bounds(entry) or entry.low <= crossing.length <= entry.high


@kernel
def _add_ends(guide: GuideTables, entry: LexemeEntry, borrower: int) -> None:
    """Handle the tokens that end exactly where the lexeme does."""
    if not _has_bounds(entry) and borrower == EMPTY:
        return  # They all count as inside already.
    arena = guide.arena
    cache = guide.cache
    group = guide.cache.groups[entry.ends]
    for position in range(group.start, group.end):
        crossing = cache.crossings[position]
        if not _has_bounds(entry):
            if is_excluded(arena, cache.trie, crossing, borrower):
                add_item(guide, crossing.token | DENIED)
        elif _fits(entry, crossing) and not is_excluded(arena, cache.trie, crossing, borrower):
            add_item(guide, crossing.token)


@kernel
def _add_group(
    guide: GuideTables, entry: LexemeEntry, byte: int, state: int, borrower: int
) -> None:
    """Add the crossings that go on with a byte. `state` is the tail after that byte."""
    arena = guide.arena
    cache = guide.cache
    group = crossings_with_byte(guide.cache, entry, byte)
    position = group.start
    end = group.end
    node = arena.nodes[state]
    count = 0
    stepped = MISSING
    after_second = EMPTY
    while position < end:
        crossing = cache.crossings[position]
        successor = state
        second = crossing.second_bytes & 0xFF
        position = position + 1
        count = count + 1
        if second and not may_start(node, second):
            if end - position > _FEW_CROSSINGS:
                position = first_crossing_from(cache, position, end, next_start(node, second))
        elif _fits(entry, crossing):
            if crossing.rest_length == 2:
                successor = last_step(guide, state, second)
            elif crossing.rest_length > 2:
                if second != stepped:
                    stepped = second
                    after_second = try_step(arena, state, second)
                before, last = read_crossing(arena, cache.trie, after_second, crossing)
                successor = last_step(guide, before, last)
            if successor != EMPTY and not is_excluded(arena, cache.trie, crossing, borrower):
                add_item(guide, crossing.token)
                note_successor(guide, successor)
    spend(arena, count >> 3)


@linked
def _add_crossings(guide: GuideTables, entry: LexemeEntry, tail: int, borrower: int) -> None:
    """Add each token that crosses the lexeme's end and whose remaining bytes `tail` can read."""
    arena = guide.arena
    byte = next_crossing_byte(entry, arena.nodes[tail], 0)
    while byte != TOKEN_END and not arena.status:
        state = step(arena, tail, byte)
        if state != EMPTY:
            _add_group(guide, entry, byte, state, borrower)
        byte = next_crossing_byte(entry, arena.nodes[tail], byte + 1)


@kernel
def _has_more_crossings(
    cache: LexemeCache, entry: LexemeEntry, following: Node, count: int
) -> bool:
    """Whether more than `count` crossings have a next byte that may start `following`."""
    byte = next_crossing_byte(entry, following, 0)
    while byte != TOKEN_END and count >= 0:
        group = crossings_with_byte(cache, entry, byte)
        count -= group.end - group.start
        byte = next_crossing_byte(entry, following, byte + 1)
    return count < 0


@kernel
def is_lexeme(node: Node) -> bool:
    """Whether the cache handles this head. Punctuation counts: many tokens start like `(name`."""
    if node.kind == kinds.WORDS:
        return node.traits & OPENS_WITH_LEXEME != 0 and not node.nullable
    return node.kind == kinds.TEXT or node.kind == kinds.PARTIAL


@kernel
def _is_worth_sharing(guide: GuideTables, entry: LexemeEntry, head: Node) -> bool:
    """Whether to cache what the next head does with an entry's crossings.

    Longer words are seldom met twice, but many tokens start as ` true` or ` null` does.
    """
    if is_lexeme(head) or head.kind != kinds.WORDS or head.nullable:
        return is_lexeme(head)
    return _has_more_crossings(guide.cache, entry, head, _CROSSINGS_FOR_A_WORD)


@linked
def _add_entry(guide: GuideTables, number: int, tail: int, borrower: int, levels: int) -> None:
    """Add the tokens inside an entry, and those that cross into `tail`.

    A few crossings are read one by one. Where there are many, the cache is asked what the next
    lexeme does with them, and so on for up to `levels` lexemes.
    """
    arena = guide.arena
    cache = guide.cache
    entry = guide.cache.entries[number]
    if entry.row != NO_ROW or entry.end_token > entry.first_token:
        add_item(guide, ~number)
    _add_ends(guide, entry, borrower)
    is_whole = borrower == EMPTY and not _has_bounds(entry)
    if not (
        is_whole and levels and _has_more_crossings(cache, entry, arena.nodes[tail], _FEW_CROSSINGS)
    ):
        _add_crossings(guide, entry, tail, borrower)
        return
    rest = linear_form(arena, tail)
    while rest != MISSING and not arena.status and not cache.arena.status:
        opening, rest = split_off(arena, rest, kinds.UNION)
        whole_head, tail = head_and_tail(arena, opening)
        head = shared_lexeme(arena, cache.trie, whole_head, entry.reach)
        next_number = MISSING
        is_shared = _is_worth_sharing(guide, entry, arena.nodes[head])
        if is_shared and has_bytes(arena, cache.trie, tail, HAS_SINGLE_BYTES):
            next_number = next_lexeme_entry(cache, number, copy_node(arena, cache.arena, head))
        if next_number != MISSING and cache.entries[next_number].is_usable:
            note_within(guide, whole_head, tail)
            borrower = EMPTY if head == whole_head else whole_head
            _add_entry(guide, next_number, tail, borrower, levels - 1)
        elif not add_capture(guide, number, opening):
            _add_crossings(guide, entry, opening, EMPTY)


@kernel
def add_lexeme(guide: GuideTables, head: int, tail: int) -> bool:
    """Add the tokens that can start `head . tail`. Return False if the cache cannot tell them."""
    arena = guide.arena
    cache = guide.cache
    if not has_bytes(arena, cache.trie, tail, HAS_SINGLE_BYTES):
        return False
    shared = first_shared_lexeme(arena, cache.trie, head)
    flags = flags_before(arena.nodes[tail])
    number = MISSING if arena.status else find_lexeme(cache, arena, shared, flags)
    is_cut = number != MISSING and _has_bounds(cache.entries[number])
    if is_cut and _has_more_crossings(cache, cache.entries[number], arena.nodes[tail], _MAX_CUT):
        return False
    is_usable = number != MISSING and cache.entries[number].is_usable != 0
    if is_usable:
        note_within(guide, head, tail)
        _add_entry(guide, number, tail, EMPTY if shared == head else head, _MAX_NEXT_LEXEMES)
    return is_usable
