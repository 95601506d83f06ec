"""Looking a lexeme up in the cache, so that those that differ only in counts share one walk."""

from fastguide.automaton.arena import (
    EMPTY,
    MISSING,
    OPAQUE,
    Arena,
    Node,
    push,
    recall,
    remember,
)
from fastguide.automaton.facts import lesser, repeats_one_set
from fastguide.automaton.nodes import intern, intern_data, repeat, text, with_length
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.tables import accepts_every_prefix
from fastguide.ir import kinds
from fastguide.ir.kinds import UNBOUNDED
from fastguide.masks.cache import (
    LEXEME_QUESTION,
    NO_ROW,
    WITH_NEEDS,
    Lexeme,
    Lexemes,
    new_entry,
    new_row,
)
from fastguide.masks.scan import walk_lexeme
from fastguide.masks.spelling import has_bytes
from fastguide.native import (
    append,
    halfwords_at,
    kernel,
    linked,
    reserve,
    span,
)

_ROW_QUESTION = 1 << 28
_CLAMP_DEPTH = 3


@linked
def copy_to_cache(arena: Arena, shared: Arena, index: int) -> int:
    base = arena.stack.size
    if arena.nodes[index].copy == EMPTY:
        push(arena, index)
    while arena.stack.size > base and not arena.status and not shared.status:
        node = arena.nodes[arena.stack[arena.stack.size - 1]]
        left, right = arena.nodes[node.left].copy, arena.nodes[node.right].copy
        if node.left != EMPTY and left == EMPTY:
            push(arena, node.left)
        elif node.right != EMPTY and right == EMPTY:
            push(arena, node.right)
        else:
            arena.stack.size -= 1
            if node.kind == kinds.DATA:
                node.copy = intern_data(shared, span(arena.data, node.low), node.high)
            else:
                node.copy = intern(shared, node.kind, left, right, node.low, node.high, node.extra)
    arena.stack.size = base
    return arena.nodes[index].copy


@kernel
def _row_within(cache: Lexemes, head: int, lexeme: Lexeme, limit: int) -> int:
    """The row of the tokens that need at most `limit` code points."""
    if limit >= lexeme.greatest_need:
        return lexeme.row
    row = recall(cache.arena, head, _ROW_QUESTION | limit)
    if row == MISSING:
        row = new_row(cache)
        if row != NO_ROW:
            words, needs = span(cache.rows, row), halfwords_at(cache.needs.data + 2 * lexeme.needs)
            for word in range(cache.trie.row_words):
                bits = 0
                for bit in range(32):
                    bits |= (needs[32 * word + bit] <= limit) << bit
                words[word] = bits
            remember(cache.arena, head, _ROW_QUESTION | limit, row)
    return row


@kernel
def _is_countable(cache: Lexemes, bounds: Node) -> bool:
    """Whether a token fits a LENGTH exactly when its need in the body is within the upper bound."""
    if bounds.kind != kinds.LENGTH:
        return False
    body = cache.arena.nodes[bounds.left]
    if repeats_one_set(cache.arena, body) and body.low == 0 and body.high == UNBOUNDED:
        return True
    if bounds.low > 0 or body.traits & OPAQUE:
        return False
    # Needs come from the shortest texts, which some vocabularies cannot spell.
    is_free = body.kind == kinds.TABLE and accepts_every_prefix(cache.arena, body)
    return is_free or cache.trie.is_complete != 0


@kernel
def _counted(cache: Lexemes, head: int, wanted: int) -> int:
    """The entry for a text with length bounds, cut from that for the text without, or MISSING."""
    arena, node = cache.arena, cache.arena.nodes[head]
    bounds = arena.nodes[node.left]
    if node.kind != kinds.TEXT or not _is_countable(cache, bounds):
        return MISSING
    unbounded = text(arena, bounds.left, node.low)
    number = walk_lexeme(cache, unbounded, wanted | WITH_NEEDS)
    if number == MISSING or cache.entries[number].needs == MISSING:
        return MISSING
    base = cache.entries[number]
    row = _row_within(cache, unbounded, base, bounds.high)
    is_usable = base.is_usable and has_bytes(arena, cache.trie, head, HAS_SINGLE_BYTES)
    if arena.status or not reserve(arena, cache.entries, 1):
        return MISSING
    lexeme = new_entry(cache)
    lexeme.is_usable, lexeme.row = is_usable, row
    lexeme.first_group, lexeme.end_group = base.first_group, base.end_group
    lexeme.low, lexeme.high = bounds.low, bounds.high
    return append(cache.entries)


@linked
def _clamp_counts(arena: Arena, index: int, longest: int, depth: int) -> int:
    """No token can tell apart counts above its own length, so those share one entry."""
    node = arena.nodes[index]
    if node.traits & OPAQUE or depth == 0:
        return index
    if node.kind == kinds.CONCAT or node.kind == kinds.UNION:
        left = _clamp_counts(arena, node.left, longest, depth - 1)
        right = _clamp_counts(arena, node.right, longest, depth - 1)
        return intern(arena, node.kind, left, right, 0, 0, 0)
    if (node.kind != kinds.REPEAT and node.kind != kinds.LENGTH) or node.high <= longest:
        return index
    low = lesser(node.low, longest + 1)
    if node.kind == kinds.REPEAT:
        return repeat(arena, node.left, low, UNBOUNDED)
    return with_length(arena, node.left, low, UNBOUNDED)


@linked
def find_lexeme(cache: Lexemes, arena: Arena, index: int, wanted: int) -> int:
    """The number of the entry for a lexeme of a guide's arena, or MISSING if a status is set."""
    shared = cache.arena
    head = copy_to_cache(arena, shared, index)
    if head == EMPTY:
        return MISSING
    number = recall(shared, head, LEXEME_QUESTION | wanted)
    cache.lexemes_asked += 1
    if number == MISSING:
        cache.lexemes_made += 1
        number = _counted(cache, head, wanted)
        if number == MISSING:
            node = shared.nodes[head]
            inner = _clamp_counts(shared, node.left, cache.trie.longest_token, _CLAMP_DEPTH)
            clamped = intern(shared, node.kind, inner, EMPTY, node.low, node.high, node.extra)
            number = walk_lexeme(cache, clamped, wanted)
        remember(shared, head, LEXEME_QUESTION | wanted, number)
    return number
