"""Adding to a recipe the tokens that the lexeme cache knows about."""

from fastguide.automaton.arena import (
    ANY_CHAR,
    ANY_TEXT,
    EMPTY,
    EPSILON,
    MISSING,
    OPAQUE,
    OPENS_WITH_LEXEME,
    Node,
)
from fastguide.automaton.attributes import may_start
from fastguide.automaton.derivatives import openings
from fastguide.automaton.nodes import head_and_tail, pair, split_off, text
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.transitions import step
from fastguide.ir import kinds
from fastguide.ir.kinds import UNBOUNDED
from fastguide.masks.lexeme.crossings import (
    exits_before,
    next_exit_byte,
    next_lexeme_entry,
    read_exit,
)
from fastguide.masks.lexeme.lookup import copy_to_cache, find_lexeme
from fastguide.masks.lexeme.tables import (
    NO_ROW,
    TOKEN_END,
    WITH_EXITS,
    Crossing,
    LexemeCache,
    LexemeEntry,
)
from fastguide.masks.state.sparse_mask import DENIED, GuideTables, add_item
from fastguide.masks.trie.reachability import has_bytes
from fastguide.masks.trie.walk import read_bytes
from fastguide.native import kernel, linked

_FEW_EXITS = 24  # Reading so many is quicker than looking up what follows them.
_EXITS_FOR_A_WORD = 300
_SEQUEL_LEVELS = 3  # Overlapping lexemes multiply the entries at each level.


@kernel
def _has_bounds(lexeme: LexemeEntry) -> bool:
    return lexeme.low != 0 or lexeme.high != UNBOUNDED


@kernel
def _is_excluded(masks: GuideTables, found: Crossing, excluded: int) -> bool:
    if not may_start(masks.arena.nodes[excluded], found.first_byte):
        return False
    end = read_bytes(masks.arena, masks.cache.trie, excluded, found.start, found.position)
    return end == EPSILON


@kernel
def _fits(lexeme: LexemeEntry, found: Crossing) -> bool:
    return not _has_bounds(lexeme) or lexeme.low <= found.length <= lexeme.high


@kernel
def _add_ends(masks: GuideTables, lexeme: LexemeEntry, excluded: int) -> None:
    """Unless there are bounds, these tokens count as inside already."""
    group = masks.cache.groups[lexeme.ends]
    for position in range(group.start, group.end if _has_bounds(lexeme) or excluded else 0):
        found = masks.cache.exits[position]
        if _has_bounds(lexeme) and _fits(lexeme, found):
            add_item(masks, found.token)
        if _is_excluded(masks, found, excluded):
            add_item(masks, found.token | DENIED)


@linked
def _add_exits(masks: GuideTables, lexeme: LexemeEntry, tail: int, excluded: int) -> None:
    """`excluded` holds the texts that the lexeme may not end with, or is EMPTY."""
    arena, cache = masks.arena, masks.cache
    byte = next_exit_byte(lexeme, arena.nodes[tail], 0)
    while byte != TOKEN_END:
        group, state = exits_before(cache, lexeme, byte), step(arena, tail, byte)
        for position in range(group.start, group.end if state != EMPTY else 0):
            found = cache.exits[position]
            fits = _fits(lexeme, found) and read_exit(arena, cache.trie, state, found) != EMPTY
            if fits and not _is_excluded(masks, found, excluded):
                add_item(masks, found.token)
        byte = next_exit_byte(lexeme, arena.nodes[tail], byte + 1)


@kernel
def _has_more_exits(cache: LexemeCache, lexeme: LexemeEntry, following: Node, count: int) -> bool:
    """Of those whose next byte may start a node."""
    byte = next_exit_byte(lexeme, following, 0)
    while byte != TOKEN_END and count >= 0:
        group = exits_before(cache, lexeme, byte)
        count, byte = count - (group.end - group.start), next_exit_byte(lexeme, following, byte + 1)
    return count < 0


@kernel
def is_lexeme(node: Node) -> bool:
    """Punctuation counts, since many tokens start like ` "name` or `(name`."""
    if node.kind == kinds.WORDS:
        return node.traits & OPENS_WITH_LEXEME != 0 and not node.nullable
    return node.kind == kinds.TEXT or node.kind == kinds.PARTIAL


@linked
def _split_exclusion(masks: GuideTables, head: int) -> tuple[int, int]:
    """Any quoted text but a few is a plain one up to its quote. Returns that, and the few."""
    arena, node = masks.arena, masks.arena.nodes[head]
    inner = arena.nodes[node.left]
    if node.kind != kinds.TEXT or node.low != kinds.QUOTED or inner.kind != kinds.NOT:
        return head, EMPTY
    if inner.left != EPSILON and arena.nodes[inner.left].kind != kinds.WORDS:
        return head, EMPTY
    longer = text(arena, pair(arena, ANY_CHAR, ANY_TEXT), kinds.QUOTED)
    if not has_bytes(arena, masks.cache.trie, longer, HAS_SINGLE_BYTES):
        return head, EMPTY
    return text(arena, ANY_TEXT, kinds.QUOTED), text(arena, inner.left, kinds.QUOTED)


@kernel
def _is_worth_sharing(masks: GuideTables, lexeme: LexemeEntry, head: Node) -> bool:
    """Longer words are seldom met twice, but many tokens start as ` true` or ` null` does."""
    if is_lexeme(head):
        return not masks.arena.nodes[head.left].traits & OPAQUE
    is_word = head.kind == kinds.WORDS and not head.nullable
    return is_word and _has_more_exits(masks.cache, lexeme, head, _EXITS_FOR_A_WORD)


@linked
def _add_entry(masks: GuideTables, number: int, tail: int, excluded: int, levels: int) -> None:
    """Add an entry's tokens, and those that go on in `tail`. The cache knows most of those too."""
    arena, cache, lexeme = masks.arena, masks.cache, masks.cache.entries[number]
    if lexeme.row != NO_ROW or lexeme.end_token > lexeme.first_token:
        add_item(masks, ~number)
    _add_ends(masks, lexeme, excluded)
    is_whole = excluded == EMPTY and not _has_bounds(lexeme)
    if not (is_whole and levels and _has_more_exits(cache, lexeme, arena.nodes[tail], _FEW_EXITS)):
        _add_exits(masks, lexeme, tail, excluded)
        return
    rest = openings(arena, tail)
    while rest != MISSING and not arena.status and not cache.arena.status:
        opening, rest = split_off(arena, rest, kinds.UNION)
        head, tail = head_and_tail(arena, opening)
        head, excluded = _split_exclusion(masks, head)
        sequel, is_shared = MISSING, _is_worth_sharing(masks, lexeme, arena.nodes[head])
        if is_shared and has_bytes(arena, cache.trie, tail, HAS_SINGLE_BYTES):
            sequel = next_lexeme_entry(cache, number, copy_to_cache(arena, cache.arena, head))
        if sequel != MISSING and cache.entries[sequel].is_usable:
            _add_entry(masks, sequel, tail, excluded, levels - 1)
        else:
            _add_exits(masks, lexeme, opening, EMPTY)


@kernel
def add_lexeme(masks: GuideTables, head: int, tail: int) -> bool:
    """Add the tokens that start inside a lexeme, if the cache can tell them."""
    arena, cache = masks.arena, masks.cache
    if not has_bytes(arena, cache.trie, tail, HAS_SINGLE_BYTES):
        return False
    head, excluded = _split_exclusion(masks, head)
    number = MISSING
    if not arena.status:
        number = find_lexeme(cache, arena, head, 0 if tail == EPSILON else WITH_EXITS)
    is_usable = number != MISSING and cache.entries[number].is_usable != 0
    if is_usable:
        _add_entry(masks, number, tail, excluded, _SEQUEL_LEVELS)
    return is_usable
