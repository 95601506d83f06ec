"""Making a lexeme's cache entry from a sweep of the trie."""

from fastguide.automaton.arena import EPSILON, MISSING, recall, remember
from fastguide.automaton.facts import greater, lesser
from fastguide.automaton.liveness import length_after
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.ir import kinds
from fastguide.masks.cache import (
    LEXEME_QUESTION,
    NO_ROW,
    WITH_EXITS,
    WITH_NEEDS,
    Lexeme,
    Lexemes,
    close_tokens,
    has_bit,
    new_entry,
    new_row,
    set_bit,
)
from fastguide.masks.leftovers import follow, store_exits
from fastguide.masks.ordinary import admits_ordinary_tokens
from fastguide.masks.spelling import has_bytes
from fastguide.masks.sweep import (
    ENDED_EARLIER,
    FIRST_OPEN,
    FLAG_BITS,
    MAY_END,
    OPEN_MARK,
    name_tokens,
    run_sweep,
)
from fastguide.native import (
    Words,
    append,
    copy_words,
    gather_at_least,
    kernel,
    linked,
    reserve,
    span,
)
from fastguide.vocabulary.trie import NO_TOKEN, ROOT, Trie

_NEVER = 0x7FFF  # The need of a token that does not stay inside.
_CHUNK = 256
_WIDE_SHARE = 8  # Beyond an eighth of the trie, asking each token beats reading the spans.


@kernel
def _gather_tokens(cache: Lexemes, row: Words) -> None:
    marks, places = span(cache.sweep.marks, 0), span(cache.trie.place, 0)
    for word in range(cache.trie.row_words):
        row[word] = gather_at_least(marks, places, 32 * word, OPEN_MARK)


@kernel
def _store_tokens(cache: Lexemes, lexeme: Lexeme) -> None:
    trie, sweep, tokens = cache.trie, cache.sweep, cache.tokens
    if _WIDE_SHARE * sweep.visited > trie.label.size:
        lexeme.row = new_row(cache)
        if lexeme.row != NO_ROW:
            _gather_tokens(cache, span(cache.rows, lexeme.row))
        return
    for position in range(sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            token = trie.token[place] if sweep.marks[place] >= OPEN_MARK else NO_TOKEN
            while token != NO_TOKEN and reserve(cache.arena, tokens, 1):
                tokens[append(tokens)] = token
                token = trie.twin[token]
    close_tokens(cache, lexeme)


@kernel
def _store_with_ordinary_tokens(cache: Lexemes, lexeme: Lexeme) -> None:
    trie, sweep = cache.odd_trie, cache.sweep
    lexeme.row = new_row(cache)
    if lexeme.row == NO_ROW:
        return
    row = span(cache.rows, lexeme.row)
    copy_words(row, span(cache.ordinary, 0), trie.row_words)
    for position in range(sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            token = trie.token[place] if sweep.marks[place] >= OPEN_MARK else NO_TOKEN
            while token != NO_TOKEN:
                set_bit(row, token)
                token = trie.twin[token]


@kernel
def _check_spelling(cache: Lexemes, lexeme: Lexeme) -> None:
    name_tokens(cache.trie, cache.sweep)
    for number in range(FIRST_OPEN, cache.sweep.met.size):
        met = cache.sweep.met[number]
        if met.token != NO_TOKEN:
            lexeme.is_usable &= has_bytes(cache.arena, cache.trie, met.state, HAS_SINGLE_BYTES)


@kernel
def _count_code_points(cache: Lexemes) -> None:
    """For each node, the code points begun on the way to it. The lexeme is a TEXT."""
    trie, sweep, lengths = cache.trie, cache.sweep, cache.lengths
    for number in range(sweep.met.size):
        met = sweep.met[number]
        met.value = cache.arena.nodes[met.state].kind != kinds.PARTIAL
    lengths[ROOT] = 0
    for position in range(sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            parent = trie.parent[place]
            lengths[place] = lengths[parent] + sweep.met[sweep.marks[parent] >> FLAG_BITS].value


@kernel
def _store_needs(cache: Lexemes, lexeme: Lexeme) -> None:
    arena, trie, sweep, needs = cache.arena, cache.trie, cache.sweep, cache.needs
    if lexeme.row == NO_ROW or not reserve(arena, needs, 32 * trie.row_words):
        return
    _count_code_points(cache)
    for number in range(FIRST_OPEN, sweep.met.size):
        node = arena.nodes[sweep.met[number].state]
        is_partial = node.kind == kinds.PARTIAL
        rest = length_after(arena, node, 0) if is_partial else arena.nodes[node.left].min_length
        sweep.met[number].value = lesser(rest, _NEVER)
    start, greatest = needs.size, 0
    for token in range(32 * trie.row_words):
        place = trie.place[token]
        number = sweep.marks[place] >> FLAG_BITS
        need = cache.lengths[place] + sweep.met[number].value
        needs[start + token] = need if number >= FIRST_OPEN else _NEVER
        greatest = greater(greatest, need if number >= FIRST_OPEN else 0)
    if greatest < _NEVER:
        lexeme.needs, lexeme.greatest_need = start, greatest
        needs.size += 32 * trie.row_words


@linked
def _list_exits_below(
    cache: Lexemes, trie: Trie, head: int, place: int, row: int, wanted: int
) -> None:
    """Tokens that stay inside need no exits, unless a length bound may cut them short."""
    start, end = place, place + 1
    keeps_all = wanted & WITH_NEEDS != 0
    while start < end:
        for below in range(start, end):
            token = trie.token[below]
            while token != NO_TOKEN:
                if keeps_all or row == NO_ROW or not has_bit(span(cache.rows, row), token):
                    follow(cache, head, token, cache.trie.token_start[token])
                token = trie.twin[token]
        start, end = (
            trie.first_child[start],
            trie.first_child[end if wanted & WITH_EXITS else start],
        )


@kernel
def _list_exits(cache: Lexemes, trie: Trie, head: int, lexeme: Lexeme, wanted: int) -> None:
    sweep, marks = cache.sweep, span(cache.sweep.marks, 0)
    bits = MAY_END | ENDED_EARLIER if wanted & WITH_EXITS else ~ENDED_EARLIER
    sought = MAY_END if wanted & WITH_EXITS else EPSILON << FLAG_BITS | MAY_END
    for position in range(sweep.spans.size):
        for start in range(sweep.spans[position].start, sweep.spans[position].end, _CHUNK):
            end, count = lesser(start + _CHUNK, sweep.spans[position].end), 0
            for place in range(start, end):  # This loop becomes vector code.
                count += marks[place] & bits == sought
            for place in range(start, end if count else start):
                if marks[place] & bits == sought:
                    _list_exits_below(cache, trie, head, place, lexeme.row, wanted)
    store_exits(cache, lexeme)


@linked
def walk_lexeme(cache: Lexemes, head: int, wanted: int) -> int:
    """The entry for a lexeme of the cache's arena, from a sweep of the trie."""
    arena = cache.arena
    number = recall(arena, head, LEXEME_QUESTION | wanted)
    if number != MISSING or arena.status or not reserve(arena, cache.entries, 1):
        return number
    sizes = cache.rows.size, cache.needs.size, cache.exits.size, cache.tokens.size
    lexeme = new_entry(cache)
    is_open = cache.trie.is_complete != 0 and not wanted & WITH_NEEDS
    is_open = is_open and admits_ordinary_tokens(arena, arena.nodes[head], cache.trie.longest_token)
    trie = cache.odd_trie if is_open else cache.trie
    run_sweep(arena, trie, cache.sweep, head)
    if is_open:
        _store_with_ordinary_tokens(cache, lexeme)
    else:
        _store_tokens(cache, lexeme)
    if not cache.trie.is_complete:
        _check_spelling(cache, lexeme)
    _list_exits(cache, trie, head, lexeme, wanted)
    if wanted & WITH_NEEDS:
        _store_needs(cache, lexeme)
    remember(arena, head, LEXEME_QUESTION | wanted, cache.entries.size)
    if arena.status:
        cache.rows.size, cache.needs.size, cache.exits.size, cache.tokens.size = sizes
        return MISSING
    return append(cache.entries)
