"""A mask's `MAX_TOKENS_TO_FINISH`: the greatest structural bound after any of its tokens.

It is found as the mask is built. While more tokens than that are left, a budget masks nothing.
"""

from fastguide.automaton.arena import EMPTY
from fastguide.automaton.attributes import is_first_exact, may_start
from fastguide.automaton.copying import copy_node
from fastguide.automaton.encodings import LONGEST_SPELLING
from fastguide.automaton.transitions import step
from fastguide.ir import kinds
from fastguide.masks.budget_bounds.states import structural_bound
from fastguide.masks.budget_bounds.texts import COFINITE_LENGTH, UNKNOWN, bound_within, is_cofinite
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.native import kernel, optional


@kernel
def last_step(guide: GuideTables, state: int, byte: int) -> int:
    """Return the state after a token's last byte, or EMPTY.

    Only a budget needs to know which state that is, so without budgets any other may be returned.
    """
    if not may_start(guide.arena.nodes[state], byte):
        return EMPTY
    if is_first_exact(guide.arena.nodes[state], byte) and not guide.has_budgets:
        return state
    return step(guide.arena, state, byte)


@kernel
def note_successor(guide: GuideTables, state: int) -> None:
    """Account for a token that leads to a state, or to a union that includes it."""
    if guide.has_budgets and state != EMPTY:
        guide.max_tokens_to_finish = max(
            guide.max_tokens_to_finish, structural_bound(guide.arena, guide.cache.trie, state)
        )


@optional
def _bound_within(guide: GuideTables, head: int) -> int:
    """A text that has to be explored is explored in the cache's arena, once for all guides."""
    arena = guide.arena
    shared = guide.cache.arena
    if not is_cofinite(arena, arena.nodes[head].left):
        head = copy_node(arena, shared, head)
        arena = shared
    return UNKNOWN if head == EMPTY else bound_within(arena, guide.cache.trie, arena.nodes[head])


@kernel
def note_within_capture(guide: GuideTables, opening: int, lexeme: int) -> None:
    """Account for the tokens that end within, or with, the distinct text that starts an opening.

    `lexeme` is that text, or EMPTY if it is cofinite.
    """
    if guide.has_budgets:
        bound = structural_bound(guide.arena, guide.cache.trie, opening)
        rest = (
            COFINITE_LENGTH + LONGEST_SPELLING if lexeme == EMPTY else _bound_within(guide, lexeme)
        )
        guide.max_tokens_to_finish = max(guide.max_tokens_to_finish, bound + rest)


@optional
def _note_within(guide: GuideTables, head: int, tail: int) -> None:
    arena = guide.arena
    trie = guide.cache.trie
    node = guide.arena.nodes[head]
    if node.kind == kinds.TEXT or node.kind == kinds.PARTIAL:
        rest = _bound_within(guide, head)
    else:
        rest = node.max_length - 1
    guide.max_tokens_to_finish = max(
        guide.max_tokens_to_finish, rest + structural_bound(arena, trie, tail)
    )


@kernel
def note_within(guide: GuideTables, head: int, tail: int) -> None:
    """Account for the tokens that end within a head. Single bytes must be able to finish it."""
    if guide.has_budgets:
        _note_within(guide, head, tail)
