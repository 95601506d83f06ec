"""The mask of a state, as a recipe: some rows of the lexeme cache, and a short list of tokens.

A recipe is the count of its items, the row to start from (or NO_ROW), and the items. An item is a
token, `~row` for a further row or, last of all, `_DENIED | token` to take a token out. A recipe
holds no stop token.
"""

from fastguide.automaton.arena import (
    ANY_CHAR,
    ANY_TEXT,
    EMPTY,
    EPSILON,
    MISSING,
    OPAQUE,
    OPENS_WITH_LEXEME,
    Arena,
    Node,
    push,
    spend,
)
from fastguide.automaton.derivatives import openings
from fastguide.automaton.facts import may_start
from fastguide.automaton.joins import push_members
from fastguide.automaton.nodes import head_and_tail, pair, split_off, text
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.transitions import step
from fastguide.ir import kinds
from fastguide.ir.kinds import UNBOUNDED
from fastguide.masks.cache import (
    NO_ROW,
    TOKEN_END,
    WITH_EXITS,
    Lexeme,
    Lexemes,
    clear_bit,
    new_row,
    set_bit,
)
from fastguide.masks.leftovers import find_sequel, read_exit
from fastguide.masks.lexemes import copy_to_cache, find_lexeme
from fastguide.masks.loosening import is_guess, loosen
from fastguide.masks.spelling import can_finish, has_bytes
from fastguide.masks.walk import read_bytes, read_token, take_named, walk
from fastguide.native import (
    I32,
    I64,
    Record,
    Table,
    Words,
    append,
    clear_words,
    copy_words,
    kernel,
    linked,
    record,
    reserve,
    span,
)
from fastguide.vocabulary.trie import NO_TOKEN

_HEADER = 2
_DENIED = 1 << 30  # While a recipe is being made, it marks a token that is only in doubt.
_MAX_ITEMS = 2048  # Beyond this, copying a row is quicker than setting bits.
_FEW_EXITS = 24  # Reading so many is quicker than looking up what follows them.
_SEQUEL_LEVELS = 3  # Overlapping lexemes multiply the entries at each level.


@record
class Masks(Record):
    """One guide's masks. Its table reports to the status of the guide's arena."""

    arena: Arena
    cache: Lexemes
    generation: I64  # Rises when the arena starts afresh.
    is_busy: I64  # The holder of the lock is using the arena.
    epoch: I64  # The cache's epoch that the recipes, and the nodes' copies, belong to.
    is_loose: I64  # The recipe being made has a state from `loosen`.
    recipes: Table[I32]  # Position 0 is unused, since it stands for no mask.


@kernel
def _add_item(masks: Masks, item: int) -> None:
    if reserve(masks.arena, masks.recipes, 1):
        masks.recipes[append(masks.recipes)] = item


@linked
def _add_walk(masks: Masks, state: int) -> None:
    trie, reached = masks.cache.trie, masks.cache.reached
    walk(masks.arena, trie, reached, state)
    for position in range(reached.size):
        token = trie.token[reached[position].place]
        while token != NO_TOKEN:
            _add_item(masks, token)
            token = trie.twin[token]


@linked
def _add_exits(masks: Masks, lexeme: Lexeme, tail: int, excluded: int) -> None:
    """`excluded` holds the texts that the lexeme may not end with, or is EMPTY."""
    arena, cache, trie = masks.arena, masks.cache, masks.cache.trie
    for number in range(lexeme.first_group, lexeme.end_group):
        group = cache.groups[number]
        state = EPSILON if group.byte == TOKEN_END else EMPTY
        if group.byte != TOKEN_END and may_start(arena.nodes[tail], group.byte):
            state = step(arena, tail, group.byte)
        for position in range(group.start, group.end if state != EMPTY else 0):
            found = cache.exits[position]
            fits = lexeme.low <= found.length <= lexeme.high
            fits = fits and read_exit(arena, trie, state, found) != EMPTY
            if fits and may_start(arena.nodes[excluded], found.first_byte):
                fits = read_bytes(arena, trie, excluded, found.start, found.position) != EPSILON
            if fits:
                _add_item(masks, found.token)


@kernel
def _add_inside(masks: Masks, lexeme: Lexeme) -> None:
    if lexeme.row != NO_ROW:
        _add_item(masks, ~lexeme.row)
    for position in range(lexeme.first_token, lexeme.end_token):
        _add_item(masks, masks.cache.tokens[position])


@kernel
def _has_many_exits(cache: Lexemes, lexeme: Lexeme, following: Node) -> bool:
    count = 0
    for number in range(lexeme.first_group, lexeme.end_group):
        group = cache.groups[number]
        count += group.end - group.start if may_start(following, group.byte) else 0
    return count > _FEW_EXITS


@kernel
def _is_lexeme(node: Node) -> bool:
    """Punctuation counts, since many tokens start like ` "name` or `(name`."""
    if node.kind == kinds.WORDS:
        return node.traits & OPENS_WITH_LEXEME != 0 and not node.nullable
    return node.kind == kinds.TEXT or node.kind == kinds.PARTIAL


@linked
def _split_exclusion(masks: Masks, head: int) -> tuple[int, int]:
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


@linked
def _add_entry(masks: Masks, number: int, tail: int, excluded: int, levels: int) -> None:
    """Add an entry's tokens, and those that go on in `tail`. The cache knows most of those too."""
    arena, cache, lexeme = masks.arena, masks.cache, masks.cache.entries[number]
    _add_inside(masks, lexeme)
    is_whole = excluded == EMPTY and lexeme.low == 0 and lexeme.high == UNBOUNDED
    if not (is_whole and levels and _has_many_exits(cache, lexeme, arena.nodes[tail])):
        _add_exits(masks, lexeme, tail, excluded)
        return
    _add_exits(masks, lexeme, EPSILON, EMPTY)
    rest = openings(arena, tail)
    while rest != MISSING and not arena.status and not cache.arena.status:
        opening, rest = split_off(arena, rest, kinds.UNION)
        head, tail = head_and_tail(arena, opening)
        head, excluded = _split_exclusion(masks, head)
        sequel = MISSING
        is_shared = (
            _is_lexeme(arena.nodes[head])
            and not arena.nodes[arena.nodes[head].left].traits & OPAQUE
        )
        if is_shared and has_bytes(arena, cache.trie, tail, HAS_SINGLE_BYTES):
            sequel = find_sequel(cache, number, copy_to_cache(arena, cache.arena, head))
        if sequel != MISSING and cache.entries[sequel].is_usable:
            _add_entry(masks, sequel, tail, excluded, levels - 1)
        else:
            _add_exits(masks, lexeme, opening, EMPTY)


@kernel
def _add_lexeme(masks: Masks, head: int, tail: int) -> bool:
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


@kernel
def _push_loosened(masks: Masks, capture: int, tail: int) -> None:
    arena, trie, recipes = masks.arena, masks.cache.trie, masks.recipes
    looser, repeats = loosen(arena, capture, tail)
    kept, masks.is_loose = recipes.size, 1
    if repeats != EMPTY:
        _add_walk(masks, repeats)
    for position in range(kept, recipes.size):
        # The text alone settles most, and unlike the whole state, it is mostly as it was before.
        rest = read_token(arena, trie, arena.nodes[capture].left, recipes[position])
        if rest <= EPSILON or not has_bytes(arena, trie, rest, HAS_SINGLE_BYTES):
            recipes[kept] = recipes[position] | _DENIED
            kept += 1
    recipes.size = kept
    push_members(arena, openings(arena, looser), kinds.UNION)


@kernel
def _is_viable(masks: Masks, state: int) -> bool:
    cache = masks.cache
    if cache.trie.is_complete:
        return state != EMPTY
    return can_finish(masks.arena, cache.trie, cache.reached, state)


@kernel
def _review(masks: Masks, start: int, state: int) -> None:
    """Of the tokens listed for a state, drop the dead ends and doubt the guesses."""
    recipes, kept = masks.recipes, start
    for position in range(start, recipes.size):
        item = recipes[position]
        if 0 <= item < _DENIED:
            successor = read_token(masks.arena, masks.cache.trie, state, item)
            if is_guess(masks.arena, successor):
                item |= _DENIED
            elif not _is_viable(masks, successor):
                continue
        recipes[kept] = item
        kept += 1
    recipes.size = kept


@kernel
def _add_opening(masks: Masks, state: int) -> None:
    arena, start = masks.arena, masks.recipes.size
    head, tail = head_and_tail(arena, state)
    if arena.nodes[head].kind == kinds.CAPTURE:
        _push_loosened(masks, head, tail)
    elif not _is_lexeme(arena.nodes[head]) or not _add_lexeme(masks, head, tail):
        _add_walk(masks, EMPTY if masks.cache.arena.status else state)
    if masks.is_loose or not masks.cache.trie.is_complete:
        _review(masks, start, state)


@kernel
def _add_openings(masks: Masks, state: int) -> None:
    arena, base = masks.arena, masks.arena.stack.size
    masks.is_loose = 0
    push_members(arena, openings(arena, state), kinds.UNION)
    while arena.stack.size > base and spend(arena, 1) and not masks.cache.arena.status:
        arena.stack.size -= 1
        _add_opening(masks, arena.stack[arena.stack.size])


@kernel
def _tidy(masks: Masks, recipe: int, state: int) -> None:
    """Choose the row to start from, and settle the tokens that are in doubt."""
    arena, recipes = masks.arena, masks.recipes
    kept, base = recipe + _HEADER, arena.stack.size
    for position in range(kept, recipes.size):
        item = recipes[position]
        if item < 0 and recipes[recipe + 1] == NO_ROW:
            recipes[recipe + 1] = ~item
            continue
        if item >= _DENIED:
            if not _is_viable(masks, read_token(arena, masks.cache.trie, state, item - _DENIED)):
                push(arena, item)
                continue
            item -= _DENIED
        recipes[kept] = item
        kept += 1
    while arena.stack.size > base and not arena.status:
        arena.stack.size -= 1
        recipes[kept] = arena.stack[arena.stack.size]
        kept += 1
    recipes.size = kept
    recipes[recipe] = kept - recipe - _HEADER


@kernel
def write_mask(masks: Masks, recipe: int, target: Words) -> None:
    rows, words = masks.cache.rows, masks.cache.trie.row_words
    fields = span(masks.recipes, recipe)
    if fields[1] == NO_ROW:
        clear_words(target, words)
    else:
        copy_words(target, span(rows, fields[1]), words)
    for position in range(_HEADER, _HEADER + fields[0]):
        item = fields[position]
        if 0 <= item < _DENIED:
            set_bit(target, item)
        elif item >= 0:
            clear_bit(target, item - _DENIED)
        else:
            row = span(rows, ~item)
            for word in range(words):
                target[word] |= row[word]


@linked
def new_recipe(masks: Masks, state: int) -> None:
    """Work out a state's mask and store it, unless a status is set."""
    arena, cache, recipes = masks.arena, masks.cache, masks.recipes
    recipe = recipes.size
    _add_item(masks, 0)
    _add_item(masks, NO_ROW)
    _add_openings(masks, state)
    for position in range(arena.named_tokens.size):
        if _is_viable(masks, take_named(arena, state, arena.named_tokens[position])):
            _add_item(masks, arena.named_tokens[position])
    if not arena.status and not cache.arena.status:
        _tidy(masks, recipe, state)
        row = new_row(cache) if recipes[recipe] > _MAX_ITEMS and not arena.status else NO_ROW
        if row != NO_ROW:
            write_mask(masks, recipe, span(cache.rows, row))
            recipes[recipe], recipes[recipe + 1], recipes.size = 0, row, recipe + _HEADER
    if arena.status or cache.arena.status:
        recipes.size = recipe
    else:
        arena.nodes[state].mask = recipe
