"""What every token does inside a text, worked out once for all the grammars on a vocabulary.

A lexeme is a TEXT or a PARTIAL. It holds no rule, and what a token does inside it does not depend
on what follows it. The cache has an arena of its own, and a lexeme is looked up by copying it
there: interning then compares its whole structure, not only its hash.
"""

from fastguide.automaton.arena import (
    EMPTY,
    EPSILON,
    MISSING,
    OPAQUE,
    Arena,
    Node,
    push,
    recall,
    remember,
)
from fastguide.automaton.facts import greater, lesser, repeats_one_set
from fastguide.automaton.liveness import length_after
from fastguide.automaton.nodes import intern, intern_data, repeat, text, with_length
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.ir import kinds
from fastguide.ir.kinds import UNBOUNDED
from fastguide.masks.spelling import has_bytes
from fastguide.masks.walk import Reached, walk
from fastguide.native import (
    I32,
    I64,
    U16,
    Record,
    Table,
    Words,
    append,
    clear_words,
    halfwords_at,
    kernel,
    linked,
    record,
    reserve,
    span,
)
from fastguide.vocabulary.trie import NO_TOKEN, ROOT, Trie

NO_ROW = -1
TOKEN_END = 256  # In place of an exit's byte: the token ends where the lexeme does.

# What an entry holds besides its tokens.
WITH_EXITS = 1
_WITH_NEEDS = 2

_LEXEME_QUESTION = 1 << 27
_ROW_QUESTION = 1 << 28
_MAX_LISTED_TOKENS = 96
_NEVER = 0x7FFF  # The need of a token that does not stay inside.
_CLAMP_DEPTH = 3


@record
class Exit(Record):
    """A place in the trie where the lexeme may end and a token goes on, or ends too."""

    byte: I32  # The first byte after the lexeme, or TOKEN_END.
    place: I32  # The trie node after that byte.
    end: I32  # The trie node before it.
    length: I32  # The code points that the lexeme has taken by then.
    next_group: I32  # The first exit with another byte.


@record
class Lexeme(Record):
    """The tokens that stay inside it, as a row or a short list, and its exits, sorted by byte."""

    is_usable: I32  # Not if some token inside leads to a state that takes a search to judge.
    row: I64
    first_token: I64
    end_token: I64
    first_exit: I64
    end_exit: I64
    low: I32  # Only the exits of `low` to `high` code points count.
    high: I32
    needs: I64  # Where each token's need starts, or MISSING: the shortest text that it can begin.
    greatest_need: I32


@record
class Lexemes(Record):
    """The cache. Its tables report to the status of its arena."""

    arena: Arena
    trie: Trie
    is_held: I64  # Python may be moving tables, so only the holder of the lock may run a kernel.
    epoch: I64  # Rises when the cache starts afresh, which voids every reference into it.
    entries: Table[Lexeme]
    exits: Table[Exit]
    tokens: Table[I32]
    rows: Table[I32]
    needs: Table[U16]
    reached: Table[Reached]
    group_ends: Table[I32]  # Scratch for sorting exits.


@kernel
def set_bit(row: Words, token: int) -> None:
    row[token >> 5] |= 1 << (token & 31)


@kernel
def new_row(cache: Lexemes) -> int:
    if not reserve(cache.arena, cache.rows, cache.trie.row_words):
        return NO_ROW
    row = cache.rows.size
    cache.rows.size += cache.trie.row_words
    clear_words(span(cache.rows, row), cache.trie.row_words)
    return row


@kernel
def _copy_to_cache(arena: Arena, shared: Arena, index: int) -> int:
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
def _store_tokens(cache: Lexemes, lexeme: Lexeme) -> None:
    trie, reached, tokens = cache.trie, cache.reached, cache.tokens
    lexeme.row = new_row(cache) if reached.size > 2 * _MAX_LISTED_TOKENS else NO_ROW
    lexeme.first_token = tokens.size
    for position in range(reached.size):
        item = reached[position]
        token = NO_TOKEN if item.state == EPSILON else trie.token[item.place]
        if token != NO_TOKEN and not trie.is_complete:
            lexeme.is_usable &= has_bytes(cache.arena, trie, item.state, HAS_SINGLE_BYTES)
        while token != NO_TOKEN:
            if lexeme.row != NO_ROW:
                set_bit(span(cache.rows, lexeme.row), token)
            elif reserve(cache.arena, tokens, 1):
                tokens[append(tokens)] = token
            token = trie.twin[token]
    lexeme.end_token = tokens.size


@kernel
def _store_needs(cache: Lexemes, lexeme: Lexeme) -> None:
    arena, trie, needs = cache.arena, cache.trie, cache.needs
    if lexeme.row == NO_ROW or not reserve(arena, needs, 32 * trie.row_words):
        return
    start = needs.size
    needs.size += 32 * trie.row_words
    for position in range(start, needs.size):
        needs[position] = _NEVER
    for position in range(cache.reached.size):
        item = cache.reached[position]
        token, node = trie.token[item.place], arena.nodes[item.state]
        if token != NO_TOKEN and item.state != EPSILON:
            need = item.length + arena.nodes[node.left].min_length
            if node.kind == kinds.PARTIAL:
                need = item.length + length_after(arena, node, 0)
            if need >= _NEVER:
                return
            lexeme.greatest_need = greater(lexeme.greatest_need, need)
            while token != NO_TOKEN:
                needs[start + token] = need
                token = trie.twin[token]
    lexeme.needs = start


@kernel
def _list_exits(cache: Lexemes, with_exits: bool, is_counting: bool, closing: int) -> None:
    """One pass of a counting sort: count each byte's exits, or put each exit in its place."""
    trie, ends = cache.trie, cache.group_ends
    for position in range(1, cache.reached.size):
        item = cache.reached[position]
        if not cache.arena.nodes[item.state].nullable:
            continue
        first = trie.first_child[item.place]
        end = trie.first_child[item.place + 1] if with_exits else first
        ends_here = item.state == EPSILON and trie.token[item.place] != NO_TOKEN
        for child in range(first, end + ends_here):
            byte = trie.label[child] if child < end else TOKEN_END
            if not is_counting:
                found = cache.exits[ends[byte]]
                found.byte, found.place = byte, child if child < end else item.place
                found.end, found.length = item.place, item.length - closing
            ends[byte] += 1


@kernel
def _store_exits(cache: Lexemes, lexeme: Lexeme, with_exits: bool, closing: int) -> None:
    ends, exits = cache.group_ends, cache.exits
    clear_words(span(ends, 0), TOKEN_END + 1)
    _list_exits(cache, with_exits, True, closing)
    lexeme.first_exit = lexeme.end_exit = exits.size
    for byte in range(TOKEN_END + 1):
        ends[byte], lexeme.end_exit = lexeme.end_exit, lexeme.end_exit + ends[byte]
    if reserve(cache.arena, exits, lexeme.end_exit - exits.size):
        _list_exits(cache, with_exits, False, closing)
        exits.size = lexeme.end_exit
        for position in range(lexeme.first_exit, lexeme.end_exit):
            exits[position].next_group = ends[exits[position].byte]


@linked
def _walked(cache: Lexemes, head: int, wanted: int) -> int:
    """The entry for a lexeme of the cache's arena, from a walk of the trie."""
    arena = cache.arena
    number = recall(arena, head, _LEXEME_QUESTION | wanted)
    if number != MISSING or arena.status or not reserve(arena, cache.entries, 1):
        return number
    sizes = cache.rows.size, cache.needs.size, cache.exits.size
    lexeme = cache.entries[cache.entries.size]
    lexeme.is_usable, lexeme.low, lexeme.high = 1, 0, UNBOUNDED
    lexeme.needs, lexeme.greatest_need = MISSING, 0
    walk(arena, cache.trie, cache.reached, ROOT, head)
    _store_tokens(cache, lexeme)
    # The walk counts a closing quote as a code point.
    closing = 1 if arena.nodes[head].low == kinds.QUOTED else 0
    _store_exits(cache, lexeme, wanted & WITH_EXITS != 0, closing)
    if wanted & _WITH_NEEDS:
        _store_needs(cache, lexeme)
    remember(arena, head, _LEXEME_QUESTION | wanted, cache.entries.size)
    if arena.status:
        cache.rows.size, cache.needs.size, cache.exits.size = sizes
        return MISSING
    return append(cache.entries)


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
    return bounds.low == 0 and not body.traits & OPAQUE and cache.trie.is_complete != 0


@kernel
def _counted(cache: Lexemes, head: int, wanted: int) -> int:
    """The entry for a text with length bounds, cut from that for the text without, or MISSING."""
    arena, node = cache.arena, cache.arena.nodes[head]
    bounds = arena.nodes[node.left]
    if node.kind != kinds.TEXT or not _is_countable(cache, bounds):
        return MISSING
    unbounded = text(arena, bounds.left, node.low)
    number = _walked(cache, unbounded, wanted | _WITH_NEEDS)
    if number == MISSING or cache.entries[number].needs == MISSING:
        return MISSING
    base = cache.entries[number]
    row = _row_within(cache, unbounded, base, bounds.high)
    is_usable = base.is_usable and has_bytes(arena, cache.trie, head, HAS_SINGLE_BYTES)
    if arena.status or not reserve(arena, cache.entries, 1):
        return MISSING
    lexeme = cache.entries[cache.entries.size]
    lexeme.is_usable, lexeme.row, lexeme.needs = is_usable, row, MISSING
    lexeme.first_token = lexeme.end_token = 0
    lexeme.first_exit, lexeme.end_exit = base.first_exit, base.end_exit
    lexeme.low, lexeme.high = bounds.low, bounds.high
    return append(cache.entries)


@kernel
def _clamp_counts(arena: Arena, index: int, longest: int, depth: int) -> int:
    """No token can tell apart counts above its own length, so those share one entry."""
    node = arena.nodes[index]
    if node.traits & OPAQUE or depth == 0:
        return index
    if node.kind == kinds.CONCAT or node.kind == kinds.UNION:
        left = _clamp_counts(arena, node.left, longest, depth - 1)
        right = _clamp_counts(arena, node.right, longest, depth - 1)
        return intern(arena, node.kind, left, right, 0, 0, 0)
    if node.kind != kinds.REPEAT and node.kind != kinds.LENGTH or node.high <= longest:
        return index
    low = lesser(node.low, longest + 1)
    if node.kind == kinds.REPEAT:
        return repeat(arena, node.left, low, UNBOUNDED)
    return with_length(arena, node.left, low, UNBOUNDED)


@linked
def find_lexeme(cache: Lexemes, arena: Arena, index: int, wanted: int) -> int:
    """The number of the entry for a lexeme of a guide's arena, or MISSING if a status is set."""
    shared = cache.arena
    head = _copy_to_cache(arena, shared, index)
    if head == EMPTY:
        return MISSING
    number = recall(shared, head, _LEXEME_QUESTION | wanted)
    if number == MISSING:
        number = _counted(cache, head, wanted)
        if number == MISSING:
            node = shared.nodes[head]
            inner = _clamp_counts(shared, node.left, cache.trie.longest_token, _CLAMP_DEPTH)
            clamped = intern(shared, node.kind, inner, EMPTY, node.low, node.high, node.extra)
            number = _walked(cache, clamped, wanted)
        remember(shared, head, _LEXEME_QUESTION | wanted, number)
    return number
