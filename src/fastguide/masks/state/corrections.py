"""The tokens for which a state inside a distinct text may differ from its relaxed state."""

from fastguide.automaton.arena import EMPTY, EPSILON, MISSING, spend
from fastguide.automaton.captures import FORGOTTEN
from fastguide.automaton.derivatives import linear_form
from fastguide.automaton.encodings import QUOTE
from fastguide.automaton.nodes import head_and_tail, split_off
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.ir import kinds
from fastguide.masks.budget_bounds.states import structural_bound
from fastguide.masks.budget_bounds.texts import COFINITE_LENGTH
from fastguide.masks.state.relaxation import has_room, relax
from fastguide.masks.state.sparse_mask import DENIED, HEADER, ITEM_COUNT, GuideTables, add_item
from fastguide.masks.trie.reachability import has_bytes
from fastguide.masks.trie.walk import read_token, walk
from fastguide.native import kernel, linked
from fastguide.vocabulary.slices import REST
from fastguide.vocabulary.trie import NO_TOKEN, ROOT, Trie, twin_of


@kernel
def _list_below(guide: GuideTables, capture: int, repeats: int, candidates: Trie, root: int) -> int:
    """List the tokens below a root that might repeat a value. Return the others' greatest bound."""
    arena = guide.arena
    trie = guide.cache.trie
    reached = guide.cache.reached
    walk(arena, candidates, reached, root, repeats)
    most = 0
    for position in range(1, reached.size):
        token = candidates.token[reached[position].place]
        while token != NO_TOKEN:
            # The text alone settles most tokens, and unlike the whole state, it has memos already.
            rest = read_token(arena, trie, arena.nodes[capture].left, token)
            if rest <= EPSILON or not has_bytes(arena, trie, rest, HAS_SINGLE_BYTES):
                add_item(guide, token | DENIED)
            elif guide.has_budgets:
                most = max(most, structural_bound(arena, trie, rest))
            token = twin_of(candidates, token)
    return most


@kernel
def _list_repeats(guide: GuideTables, capture: int, tail: int) -> int:
    """List the tokens that might repeat a value. Return what the others may add to the bound."""
    arena = guide.arena
    trie = guide.cache.trie
    slices = guide.cache.slices
    repeats = arena.nodes[relax(arena, capture, tail, FORGOTTEN)].right
    if repeats == EMPTY:
        return 0
    if not has_room(arena, capture) or not trie.has_common_bytes:
        return _list_below(guide, capture, repeats, trie, ROOT)
    # In a cofinite text only a quote can go wrong. A token with one starts so, or is in no slice.
    most = _list_below(guide, capture, repeats, slices.forest, REST)
    for number in range(slices.slices.size):
        if slices.slices[number].lead == QUOTE:
            most = max(most, _list_below(guide, capture, repeats, slices.forest, REST + 1 + number))
    return max(most, COFINITE_LENGTH)


@linked
def list_corrections(guide: GuideTables, state: int, relaxed_mask: int) -> None:
    """List, for an exact check, the tokens that the relaxed state's mask cannot decide."""
    arena = guide.arena
    items = guide.sparse_masks
    position = relaxed_mask + HEADER + items[relaxed_mask + ITEM_COUNT]
    while position > relaxed_mask + HEADER and items[position - 1] >= DENIED:
        position -= 1
        add_item(guide, items[position])
    rest = linear_form(arena, state)
    added = 0
    while rest != MISSING and spend(arena, 1):
        member, rest = split_off(arena, rest, kinds.UNION)
        head, tail = head_and_tail(arena, member)
        if arena.nodes[head].kind == kinds.CAPTURE:
            added = max(added, _list_repeats(guide, head, tail))
    guide.max_tokens_to_finish += added
