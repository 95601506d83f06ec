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
from fastguide.masks.cache import (
    LEXEME_QUESTION,
    MAX_LISTED,
    NO_ROW,
    WITH_EXITS,
    WITH_NEEDS,
    Lexeme,
    Lexemes,
    has_bit,
    new_entry,
    new_row,
    set_bit,
)
from fastguide.masks.leftovers import follow, store_exits
from fastguide.masks.spelling import has_bytes
from fastguide.masks.walk import walk
from fastguide.native import (
    append,
    kernel,
    linked,
    reserve,
    span,
)
from fastguide.vocabulary.trie import NO_TOKEN

_NEVER = 0x7FFF  # The need of a token that does not stay inside.


@kernel
def _store_tokens(cache: Lexemes, lexeme: Lexeme) -> None:
    trie, reached, tokens = cache.trie, cache.reached, cache.tokens
    lexeme.row = new_row(cache) if reached.size > MAX_LISTED else NO_ROW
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
def _list_exits_below(cache: Lexemes, head: int, place: int, row: int, wanted: int) -> None:
    """Tokens that stay inside need no exits, unless a length bound may cut them short."""
    trie, start, end = cache.trie, place, place + 1
    keeps_all = wanted & WITH_NEEDS != 0
    while start < end:
        for below in range(start, end):
            token = trie.token[below]
            while token != NO_TOKEN:
                if keeps_all or row == NO_ROW or not has_bit(span(cache.rows, row), token):
                    follow(cache, head, token, trie.token_start[token], place)
                token = trie.twin[token]
        start, end = (
            trie.first_child[start],
            trie.first_child[end if wanted & WITH_EXITS else start],
        )


@kernel
def _list_exits(cache: Lexemes, head: int, lexeme: Lexeme, wanted: int) -> None:
    for position in range(1, cache.reached.size):
        item = cache.reached[position]
        is_first_end = not item.could_end_earlier and cache.arena.nodes[item.state].nullable != 0
        if is_first_end if wanted & WITH_EXITS else item.state == EPSILON:
            _list_exits_below(cache, head, item.place, lexeme.row, wanted)
    store_exits(cache, lexeme)


@linked
def walk_lexeme(cache: Lexemes, head: int, wanted: int) -> int:
    """The entry for a lexeme of the cache's arena, from a walk of the trie."""
    arena = cache.arena
    number = recall(arena, head, LEXEME_QUESTION | wanted)
    if number != MISSING or arena.status or not reserve(arena, cache.entries, 1):
        return number
    sizes = cache.rows.size, cache.needs.size, cache.exits.size
    lexeme = new_entry(cache)
    walk(arena, cache.trie, cache.reached, head)
    _store_tokens(cache, lexeme)
    _list_exits(cache, head, lexeme, wanted)
    if wanted & WITH_NEEDS:
        _store_needs(cache, lexeme)
    remember(arena, head, LEXEME_QUESTION | wanted, cache.entries.size)
    if arena.status:
        cache.rows.size, cache.needs.size, cache.exits.size = sizes
        return MISSING
    return append(cache.entries)
