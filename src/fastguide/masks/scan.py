"""Making a lexeme's cache entry from a walk of the whole trie."""

from fastguide.automaton.arena import (
    EPSILON,
    MISSING,
    recall,
    remember,
)
from fastguide.automaton.facts import greater
from fastguide.automaton.liveness import length_after
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.ir import kinds
from fastguide.ir.kinds import UNBOUNDED
from fastguide.masks.cache import (
    LEXEME_QUESTION,
    NO_ROW,
    TOKEN_END,
    WITH_EXITS,
    WITH_NEEDS,
    Lexeme,
    Lexemes,
    new_row,
    set_bit,
)
from fastguide.masks.spelling import has_bytes
from fastguide.masks.walk import walk
from fastguide.native import (
    append,
    clear_words,
    kernel,
    linked,
    reserve,
    span,
)
from fastguide.vocabulary.trie import NO_TOKEN, ROOT

_MAX_LISTED_NODES = 192  # A lexeme that reaches more of the trie gets a row.
_NEVER = 0x7FFF  # The need of a token that does not stay inside.


@kernel
def _store_tokens(cache: Lexemes, lexeme: Lexeme) -> None:
    trie, reached, tokens = cache.trie, cache.reached, cache.tokens
    lexeme.row = new_row(cache) if reached.size > _MAX_LISTED_NODES else NO_ROW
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
def walk_lexeme(cache: Lexemes, head: int, wanted: int) -> int:
    """The entry for a lexeme of the cache's arena, from a walk of the trie."""
    arena = cache.arena
    number = recall(arena, head, LEXEME_QUESTION | wanted)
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
    if wanted & WITH_NEEDS:
        _store_needs(cache, lexeme)
    remember(arena, head, LEXEME_QUESTION | wanted, cache.entries.size)
    if arena.status:
        cache.rows.size, cache.needs.size, cache.exits.size = sizes
        return MISSING
    return append(cache.entries)
