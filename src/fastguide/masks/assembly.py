"""Working out a state's recipe, from each of the ways in which its text can start."""

from fastguide.automaton.arena import (
    EMPTY,
    EPSILON,
    push,
    spend,
)
from fastguide.automaton.derivatives import openings
from fastguide.automaton.joins import push_members
from fastguide.automaton.nodes import head_and_tail
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.ir import kinds
from fastguide.masks.borrowing import add_lexeme, is_lexeme
from fastguide.masks.cache import (
    NO_ROW,
    new_row,
)
from fastguide.masks.loosening import is_guess, loosen
from fastguide.masks.recipes import DENIED, HEADER, Masks, add_item, write_mask
from fastguide.masks.spelling import can_finish, has_bytes
from fastguide.masks.walk import read_token, take_named
from fastguide.masks.words import add_walk, add_words
from fastguide.native import (
    kernel,
    linked,
    span,
)
from fastguide.vocabulary.trie import ROOT

_MAX_ITEMS = 2048  # Beyond this, copying a row is quicker than setting bits.


@kernel
def _push_loosened(masks: Masks, capture: int, tail: int) -> None:
    arena, trie, recipes = masks.arena, masks.cache.trie, masks.recipes
    looser, repeats = loosen(arena, capture, tail)
    kept, masks.is_loose = recipes.size, 1
    if repeats != EMPTY:
        add_walk(masks, ROOT, repeats)
    for position in range(kept, recipes.size):
        # The text alone settles most, and unlike the whole state, it is mostly as it was before.
        rest = read_token(arena, trie, arena.nodes[capture].left, recipes[position])
        if rest <= EPSILON or not has_bytes(arena, trie, rest, HAS_SINGLE_BYTES):
            recipes[kept] = recipes[position] | DENIED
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
        if 0 <= item < DENIED:
            successor = read_token(masks.arena, masks.cache.trie, state, item)
            if is_guess(masks.arena, successor):
                item |= DENIED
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
    elif not is_lexeme(arena.nodes[head]) or not add_lexeme(masks, head, tail):
        if arena.nodes[head].kind == kinds.WORDS:
            add_words(masks, arena.nodes[head], tail)
        elif not masks.cache.arena.status:
            add_walk(masks, ROOT, state)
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
    kept, base = recipe + HEADER, arena.stack.size
    for position in range(kept, recipes.size):
        item = recipes[position]
        if item < 0 and recipes[recipe + 1] == NO_ROW:
            recipes[recipe + 1] = masks.cache.entries[~item].row
            if recipes[recipe + 1] != NO_ROW:
                continue
        if item >= DENIED:
            if not _is_viable(masks, read_token(arena, masks.cache.trie, state, item - DENIED)):
                push(arena, item)
                continue
            item -= DENIED
        recipes[kept] = item
        kept += 1
    while arena.stack.size > base and not arena.status:
        arena.stack.size -= 1
        recipes[kept] = arena.stack[arena.stack.size]
        kept += 1
    recipes.size = kept
    recipes[recipe] = kept - recipe - HEADER


@linked
def new_recipe(masks: Masks, state: int) -> None:
    """Work out a state's mask and store it, unless a status is set."""
    arena, cache, recipes = masks.arena, masks.cache, masks.recipes
    recipe = recipes.size
    add_item(masks, 0)
    add_item(masks, NO_ROW)
    _add_openings(masks, state)
    for position in range(arena.named_tokens.size):
        if _is_viable(masks, take_named(arena, state, arena.named_tokens[position])):
            add_item(masks, arena.named_tokens[position])
    if not arena.status and not cache.arena.status:
        _tidy(masks, recipe, state)
        row = new_row(cache) if recipes[recipe] > _MAX_ITEMS and not arena.status else NO_ROW
        if row != NO_ROW:
            write_mask(masks, recipe, span(cache.rows, row))
            recipes[recipe], recipes[recipe + 1], recipes.size = 0, row, recipe + HEADER
    if arena.status or cache.arena.status:
        recipes.size = recipe
    else:
        arena.nodes[state].mask = recipe
