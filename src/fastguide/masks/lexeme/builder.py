"""Building a lexeme's cache entry: from the slices that it admits, and a sweep of the others."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EPSILON, MISSING, memo_get, memo_put
from fastguide.automaton.emptiness import length_after
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.ir import kinds
from fastguide.masks.lexeme.crossings import note_crossing, store_crossings
from fastguide.masks.lexeme.slices import admit_slices
from fastguide.masks.lexeme.tables import (
    FOR_BOUNDS,
    NO_ROW,
    WITH_CROSSINGS,
    LexemeCache,
    LexemeEntry,
    add_token,
    close_tokens,
    is_left_out,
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
from fastguide.vocabulary.trie import NO_TOKEN, ROOT, twin_of

_CHUNK = 256
_WIDE_SHARE = 6  # Beyond this part of the forest, asking each token beats reading the spans.


@kernel
def _gather_tokens(cache: LexemeCache, entry: LexemeEntry) -> None:
    """Fill the entry's row by looking up the mark of every token, 32 at a time."""
    marks = span(cache.sweep.marks, 0)
    places = span(cache.slices.forest.place, 0)
    if entry.row == NO_ROW:
        entry.row = new_row(cache)
    if entry.row != NO_ROW:
        row = span(cache.rows, entry.row)
        for word in range(cache.trie.row_words):
            row[word] |= gather_at_least(marks, places, 32 * word, OPEN_MARK)


@kernel
def _add_tokens(cache: LexemeCache, entry: LexemeEntry) -> None:
    """Add to the entry each token after which the sweep was still inside the lexeme."""
    forest = cache.slices.forest
    sweep = cache.sweep
    if _WIDE_SHARE * sweep.visited > forest.label.size:
        _gather_tokens(cache, entry)
        return
    if not reserve(cache.arena, cache.tokens, sweep.visited + 1):
        return
    listed = span(cache.tokens, 0)
    marks = span(sweep.marks, 0)
    tokens = span(forest.token, 0)
    first = size = cache.tokens.size
    for position in range(sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            listed[size] = tokens[place]  # It is kept or overwritten, without a branch to predict.
            size += (marks[place] >= OPEN_MARK) & (tokens[place] != NO_TOKEN)
    cache.tokens.size = size
    for position in range(first, size if forest.has_twins else first):
        token = twin_of(forest, listed[position])
        while token != NO_TOKEN:
            add_token(cache, entry, token)
            token = twin_of(forest, token)


@kernel
def _check_spelling(cache: LexemeCache, entry: LexemeEntry) -> None:
    """Mark the entry unusable if single-byte tokens cannot finish the lexeme after some token."""
    name_tokens(cache.slices.forest, cache.sweep)
    for number in range(FIRST_OPEN, cache.sweep.met.size):
        met = cache.sweep.met[number]
        if met.token != NO_TOKEN:
            entry.is_usable &= has_bytes(cache.arena, cache.trie, met.state, HAS_SINGLE_BYTES)


@kernel
def _measure(cache: LexemeCache, entry: LexemeEntry) -> None:
    """Count the code points begun on the way to each trie node, and set `greatest_rest`.

    The lexeme must be a TEXT.
    """
    arena = cache.arena
    forest = cache.slices.forest
    sweep = cache.sweep
    lengths = cache.lengths
    for number in range(sweep.met.size):
        node = arena.nodes[sweep.met[number].state]
        is_whole = node.kind != kinds.PARTIAL
        sweep.met[number].value = is_whole
        if number >= FIRST_OPEN:
            rest = arena.nodes[node.left].min_length if is_whole else length_after(arena, node, 0)
            entry.greatest_rest = max(entry.greatest_rest, rest)
    for position in range(sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            parent = forest.parent[place]
            lengths[place] = lengths[parent] + sweep.met[sweep.marks[parent] >> FLAG_BITS].value


@kernel
def _note_crossings_of(
    cache: LexemeCache, token: int, place: int, top: int, closing: int, flags: int
) -> None:
    """Note each place where the lexeme may end in a token, from its trie node up to `top`.

    The last `closing` bytes of the lexeme, its quote, are not counted as code points.
    """
    forest = cache.slices.forest
    starts = cache.trie.token_start
    rest = 0
    is_wanted = cache.sweep.marks[place] < OPEN_MARK
    while place >= top:
        if is_wanted and cache.sweep.marks[place] & MAY_END:
            length = cache.lengths[place] - closing if flags & FOR_BOUNDS else 0
            note_crossing(cache, token, starts[token], starts[token + 1] - rest, length)
        is_wanted = not is_left_out(forest.label[place], flags)
        place = forest.parent[place]
        rest = rest + 1


@kernel
def _note_crossings_at(cache: LexemeCache, place: int, top: int, closing: int, flags: int) -> None:
    token = cache.slices.forest.token[place]
    while token != NO_TOKEN:
        _note_crossings_of(cache, token, place, top, closing, flags)
        token = twin_of(cache.slices.forest, token)


@linked
def _note_crossings_below(cache: LexemeCache, top: int, closing: int, flags: int) -> None:
    """Note the crossings of the tokens at and below the trie node `top`.

    Tokens that stay inside need none, unless a length bound may cut them short. An item of the
    queue is a node, and whether the lexeme may end above it before a byte that is not left out.
    """
    forest = cache.slices.forest
    marks = cache.sweep.marks
    queue = cache.reached
    queue[0].place = top
    queue[0].state = False
    count = 1
    done = 0
    while done < count:
        place = queue[done].place
        has_crossed = queue[done].state
        mark = marks[place]
        done = done + 1
        is_inside = mark >= OPEN_MARK and not flags & FOR_BOUNDS
        if not is_inside and (has_crossed or mark & MAY_END):
            _note_crossings_at(cache, place, top, closing, flags)
        last = forest.first_child[place + 1] if flags & WITH_CROSSINGS else 0
        for child in range(forest.first_child[place], last):
            crosses = has_crossed | mark & MAY_END & (not is_left_out(forest.label[child], flags))
            queue[count].place = child
            queue[count].state = crosses
            count += crosses | (marks[child] >= 1 << FLAG_BITS)


@kernel
def _note_crossings(cache: LexemeCache, closing: int, flags: int) -> None:
    """Find the trie nodes where the lexeme can first end, and note the crossings below them.

    Without WITH_CROSSINGS nothing follows the lexeme, so only the nodes where it must end count.
    """
    sweep = cache.sweep
    marks = span(cache.sweep.marks, 0)
    bits = MAY_END | ENDED_EARLIER if flags & WITH_CROSSINGS else ~ENDED_EARLIER
    sought = MAY_END if flags & WITH_CROSSINGS else EPSILON << FLAG_BITS | MAY_END
    for position in range(sweep.spans.size):
        for start in range(sweep.spans[position].start, sweep.spans[position].end, _CHUNK):
            end = min(start + _CHUNK, sweep.spans[position].end)
            count = 0
            for place in range(start, end):  # This loop becomes vector code.
                count += marks[place] & bits == sought
            if count:
                for place in range(start, end):
                    if marks[place] & bits == sought:
                        _note_crossings_below(cache, place, closing, flags)


@linked
def build_lexeme_entry(cache: LexemeCache, head: int, flags: int) -> int:
    """Return the entry for a lexeme of the cache's arena, sweeping the vocabulary if it is new.

    The result is the entry's number, or MISSING if a status is set.
    """
    arena = cache.arena
    forest = cache.slices.forest
    node = cache.arena.nodes[head]
    number = memo_get(arena, head, memo_keys.LEXEME | flags)
    if number != MISSING or arena.status or not reserve(arena, cache.entries, 1):
        return number
    sizes = cache.rows.size, cache.crossings.size, cache.tokens.size
    entry = new_entry(cache)
    roots = (1 << forest.first_child[ROOT + 1]) - (1 << REST)  # A bit for each child of the root.
    is_quoted = node.kind == kinds.TEXT and node.low == kinds.QUOTED
    if is_quoted or not (flags & WITH_CROSSINGS and flags & FOR_BOUNDS):  # Or tokens inside cross.
        roots &= ~admit_slices(cache, head, entry)
    run_sweep(arena, forest, cache.sweep, head, roots)
    _add_tokens(cache, entry)
    if not cache.trie.is_complete:
        _check_spelling(cache, entry)
    if flags & FOR_BOUNDS:
        _measure(cache, entry)
    _note_crossings(cache, int(is_quoted), flags)
    store_crossings(cache, entry)
    close_tokens(cache, entry, not flags & FOR_BOUNDS)
    memo_put(arena, head, memo_keys.LEXEME | flags, cache.entries.size)
    if arena.status:
        cache.rows.size, cache.crossings.size, cache.tokens.size = sizes
        return MISSING
    return append(cache.entries)
