"""Making a lexeme's cache entry: from the slices that it admits, and a sweep of the others."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EPSILON, MISSING, memo_get, memo_put
from fastguide.automaton.attributes import max_int, min_int
from fastguide.automaton.emptiness import length_after
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.ir import kinds
from fastguide.masks.lexeme.crossings import note_exit, store_exits
from fastguide.masks.lexeme.slices import admit_slices
from fastguide.masks.lexeme.tables import (
    FOR_BOUNDS,
    NO_ROW,
    WITH_EXITS,
    LexemeCache,
    LexemeEntry,
    add_token,
    close_tokens,
    new_entry,
    new_row,
)
from fastguide.masks.trie.reachability import has_bytes
from fastguide.masks.trie.sweep import (
    ENDED_EARLIER,
    FIRST_OPEN,
    FLAG_BITS,
    MAY_END,
    OPEN_MARK,
    name_tokens,
    run_sweep,
)
from fastguide.native import append, gather_at_least, kernel, linked, reserve, span
from fastguide.vocabulary.slices import REST
from fastguide.vocabulary.trie import NO_TOKEN, ROOT

_CHUNK = 256
_WIDE_SHARE = 6  # Beyond this part of the forest, asking each token beats reading the spans.


@kernel
def _gather_tokens(cache: LexemeCache, lexeme: LexemeEntry) -> None:
    marks, places = span(cache.sweep.marks, 0), span(cache.slices.forest.place, 0)
    if lexeme.row == NO_ROW:
        lexeme.row = new_row(cache)
    row = span(cache.rows, lexeme.row)
    for word in range(0 if lexeme.row == NO_ROW else cache.trie.row_words):
        row[word] |= gather_at_least(marks, places, 32 * word, OPEN_MARK)


@kernel
def _add_tokens(cache: LexemeCache, lexeme: LexemeEntry) -> None:
    forest, sweep = cache.slices.forest, cache.sweep
    if _WIDE_SHARE * sweep.visited > forest.label.size:
        _gather_tokens(cache, lexeme)
        return
    for position in range(sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            token = forest.token[place] if sweep.marks[place] >= OPEN_MARK else NO_TOKEN
            while token != NO_TOKEN:
                add_token(cache, lexeme, token)
                token = forest.twin[token]


@kernel
def _check_spelling(cache: LexemeCache, lexeme: LexemeEntry) -> None:
    name_tokens(cache.slices.forest, cache.sweep)
    for number in range(FIRST_OPEN, cache.sweep.met.size):
        met = cache.sweep.met[number]
        if met.token != NO_TOKEN:
            lexeme.is_usable &= has_bytes(cache.arena, cache.trie, met.state, HAS_SINGLE_BYTES)


@kernel
def _measure(cache: LexemeCache, lexeme: LexemeEntry) -> None:
    """For each node, count the code points begun on the way to it. The lexeme is a TEXT."""
    arena, forest, sweep, lengths = cache.arena, cache.slices.forest, cache.sweep, cache.lengths
    for number in range(sweep.met.size):
        node = arena.nodes[sweep.met[number].state]
        is_whole = node.kind != kinds.PARTIAL
        sweep.met[number].value = is_whole
        if number >= FIRST_OPEN:
            rest = arena.nodes[node.left].min_length if is_whole else length_after(arena, node, 0)
            lexeme.greatest_rest = max_int(lexeme.greatest_rest, rest)
    for position in range(sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            parent = forest.parent[place]
            lengths[place] = lengths[parent] + sweep.met[sweep.marks[parent] >> FLAG_BITS].value


@kernel
def _note_exits_of(cache: LexemeCache, token: int, place: int, top: int, closing: int) -> None:
    """Those from a token's node up to `top`. The last `closing` bytes are no code points."""
    start, end = cache.trie.token_start[token], cache.trie.token_start[token + 1]
    position = end
    while place >= top:
        mark = cache.sweep.marks[place]
        if mark & MAY_END and (position < end or mark < OPEN_MARK):
            note_exit(cache, token, start, position, cache.lengths[place] - closing)
        place, position = cache.slices.forest.parent[place], position - 1


@linked
def _note_exits_below(cache: LexemeCache, top: int, closing: int, wanted: int) -> None:
    """Tokens that stay inside need no exits, unless a length bound may cut them short."""
    forest, start, end = cache.slices.forest, top, top + 1
    while start < end:
        for place in range(start, end):
            is_needed = wanted & FOR_BOUNDS != 0 or cache.sweep.marks[place] < OPEN_MARK
            token = forest.token[place] if is_needed else NO_TOKEN
            while token != NO_TOKEN:
                _note_exits_of(cache, token, place, top, closing)
                token = forest.twin[token]
        end = forest.first_child[end if wanted & WITH_EXITS else start]
        start = forest.first_child[start]


@kernel
def _note_exits(cache: LexemeCache, closing: int, wanted: int) -> None:
    """Start from each node where the lexeme can first end or, without a tail, where it must."""
    sweep, marks = cache.sweep, span(cache.sweep.marks, 0)
    bits = MAY_END | ENDED_EARLIER if wanted & WITH_EXITS else ~ENDED_EARLIER
    sought = MAY_END if wanted & WITH_EXITS else EPSILON << FLAG_BITS | MAY_END
    for position in range(sweep.spans.size):
        for start in range(sweep.spans[position].start, sweep.spans[position].end, _CHUNK):
            end, count = min_int(start + _CHUNK, sweep.spans[position].end), 0
            for place in range(start, end):  # This loop becomes vector code.
                count += marks[place] & bits == sought
            for place in range(start, end if count else start):
                if marks[place] & bits == sought:
                    _note_exits_below(cache, place, closing, wanted)


@linked
def walk_lexeme(cache: LexemeCache, head: int, wanted: int) -> int:
    """The entry for a lexeme of the cache's arena."""
    arena, forest, node = cache.arena, cache.slices.forest, cache.arena.nodes[head]
    number = memo_get(arena, head, memo_keys.LEXEME | wanted)
    if number != MISSING or arena.status or not reserve(arena, cache.entries, 1):
        return number
    sizes = cache.rows.size, cache.exits.size, cache.tokens.size
    lexeme = new_entry(cache)
    roots = (1 << forest.first_child[ROOT + 1]) - (1 << REST)  # A bit for each child of the root.
    is_quoted = node.kind == kinds.TEXT and node.low == kinds.QUOTED
    if is_quoted or wanted != WITH_EXITS | FOR_BOUNDS:  # Or else tokens inside have exits too.
        roots &= ~admit_slices(cache, head, lexeme)
    run_sweep(arena, forest, cache.sweep, head, roots)
    _add_tokens(cache, lexeme)
    if not cache.trie.is_complete:
        _check_spelling(cache, lexeme)
    if wanted & FOR_BOUNDS:
        _measure(cache, lexeme)
    _note_exits(cache, int(is_quoted), wanted)
    store_exits(cache, lexeme)
    close_tokens(cache, lexeme, not wanted & FOR_BOUNDS)
    memo_put(arena, head, memo_keys.LEXEME | wanted, cache.entries.size)
    if arena.status:
        cache.rows.size, cache.exits.size, cache.tokens.size = sizes
        return MISSING
    return append(cache.entries)
