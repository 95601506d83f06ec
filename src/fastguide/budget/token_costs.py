"""What each token costs in a state: the bound of the state after it."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import (
    EMPTY,
    MISSING,
    OPENS_WITH_CAPTURE,
    Arena,
    begin,
    memo_get,
    memo_put,
    push,
    spend,
)
from fastguide.automaton.captures import BARRED, FORGOTTEN
from fastguide.automaton.derivatives import linear_form
from fastguide.automaton.nodes import head_and_tail, split_off
from fastguide.budget.completions import (
    NEVER,
    Completions,
    completion_owner,
    find_completion,
    known_bound,
    next_on_completion,
    share_completion,
    sharing_key,
)
from fastguide.ir import kinds
from fastguide.masks.budget_bounds.states import structural_bound
from fastguide.masks.lexeme.tables import clear_bit, set_bit
from fastguide.masks.state.relaxation import erase_captures, has_captures, needs_exact_check
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.masks.trie.reachability import can_finish
from fastguide.masks.trie.sweep import FLAG_BITS, name_tokens, run_sweep
from fastguide.masks.trie.walk import read_token, walk
from fastguide.native import kernel, linked, long_entry, words_at
from fastguide.vocabulary.trie import NO_TOKEN, ROOT, twin_of

_ONE_BY_ONE = -1
_MAX_SEARCHED_LENGTH = 100_000  # A search makes a state for each byte. Beyond this, none is tried.
_VISITS_PER_TOKEN = 16  # Of the structural bound, which serves if a search has not ended by then.
_SPARE_VISITS = 1000
_SEARCH_WORK = 200_000  # For all the tokens of one state.


@kernel
def _is_ended_by(completions: Completions, key: int, owner: int) -> bool:
    arena = completions.guide.arena
    trie = completions.guide.cache.trie
    while key != EMPTY and not arena.nodes[owner].nullable and spend(arena, 1):
        token, owner = next_on_completion(arena, trie, owner)
        key = EMPTY if token == NO_TOKEN else read_token(arena, trie, key, token)
    return arena.nodes[key].nullable != 0


@kernel
def _quick_cost(completions: Completions, state: int) -> int:
    """The structural bound with the stop token. Where it is unknown, this is NEVER."""
    return min(
        structural_bound(completions.guide.arena, completions.guide.cache.trie, state) + 1, NEVER
    )


@linked
def _searched_bound(completions: Completions, state: int) -> int:
    """Return the bound of a state's completion, or NEVER if it has none, or none easy to find."""
    arena = completions.guide.arena
    cache = completions.guide.cache
    key = EMPTY if arena.nodes[state].nullable else sharing_key(completions, state)
    owner = MISSING if key == EMPTY else memo_get(arena, key, memo_keys.SHARED_COMPLETION)
    if owner != MISSING:
        share_completion(arena, state, owner)
    bound = known_bound(arena, state)
    if bound == MISSING:
        quick = _quick_cost(completions, state)
        if quick != NEVER and arena.nodes[state].min_length > _MAX_SEARCHED_LENGTH:
            return NEVER
        if not cache.trie.is_complete and not can_finish(arena, cache.trie, cache.reached, state):
            return NEVER
        work_left = arena.work_left
        bound = find_completion(completions, state, _SPARE_VISITS + _VISITS_PER_TOKEN * quick)
        completions.search_work -= work_left - arena.work_left
    if owner == MISSING and bound != NEVER and _is_ended_by(completions, key, state):
        memo_put(arena, key, memo_keys.SHARED_COMPLETION, state)
    return bound


@linked
def _cost(completions: Completions, state: int) -> int:
    """Return a state's bound. It must be no more than the structural one, which masks count on."""
    quick = _quick_cost(completions, state)
    if completions.search_work <= 0 and quick != NEVER:
        known = known_bound(completions.guide.arena, state)
        return quick if known == MISSING else min(known, quick)
    return min(_searched_bound(completions, state), quick)


@kernel
def _charge(completions: Completions, token: int, cost: int) -> None:
    completions.max_cost = max(completions.max_cost, 0 if cost == NEVER else cost)
    if cost >= completions.left and completions.row:
        clear_bit(words_at(completions.row), token)


@linked
def _charge_stacked(completions: Completions, state: int, base: int) -> None:
    """Pop tokens, and charge each for the very state that it leads to."""
    arena = completions.guide.arena
    trie = completions.guide.cache.trie
    while arena.stack.size > base and not arena.status:
        arena.stack.size -= 1
        token = arena.stack[arena.stack.size]
        _charge(completions, token, _cost(completions, read_token(arena, trie, state, token)))


@kernel
def _set_apart(guide: GuideTables, place: int) -> None:
    """Push the tokens at a node, and take them out of their class."""
    token = guide.cache.trie.token[place]
    guide.cache.sweep.marks[place] = 0
    while token != NO_TOKEN:
        push(guide.arena, token)
        token = twin_of(guide.cache.trie, token)


@kernel
def _class_cost(completions: Completions, state: int, relaxed: int, token: int) -> int:
    """Return a cost that holds for all the tokens that lead a relaxed state to the same place.

    They differ in the value that they leave behind. So a completion serves them all only if it
    writes no further distinct value. Otherwise the structural bound does, which only counts them.
    """
    arena = completions.guide.arena
    if needs_exact_check(arena, relaxed) or arena.nodes[relaxed].traits & OPENS_WITH_CAPTURE:
        return _ONE_BY_ONE
    successor = read_token(arena, completions.guide.cache.trie, state, token)
    if successor == relaxed or arena.nodes[successor].nullable:
        return _cost(completions, successor)
    cost = _quick_cost(completions, relaxed)
    if completions.search_work <= 0 and cost != NEVER:
        return cost
    _searched_bound(completions, successor)
    key = sharing_key(completions, successor)
    owner = MISSING if key == EMPTY else memo_get(arena, key, memo_keys.SHARED_COMPLETION)
    if owner != MISSING:
        cost = min(cost, known_bound(arena, owner))
    return _ONE_BY_ONE if cost == NEVER else cost


@kernel
def _charge_classes(completions: Completions, state: int) -> None:
    """Charge tokens by their class, and push those whose class has no one cost."""
    guide = completions.guide
    trie = completions.guide.cache.trie
    sweep = completions.guide.cache.sweep
    name_tokens(trie, sweep)
    sweep.met[EMPTY].value = 0
    is_settled = True
    for number in range(EMPTY + 1, sweep.met.size):
        met = sweep.met[number]
        met.value = (
            0 if met.token == NO_TOKEN else _class_cost(completions, state, met.state, met.token)
        )
        completions.max_cost = max(completions.max_cost, 0 if met.value == NEVER else met.value)
        is_settled = is_settled and met.value != _ONE_BY_ONE
    if is_settled and not completions.row:
        return
    for position in range(sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            cost = sweep.met[sweep.marks[place] >> FLAG_BITS].value
            token = trie.token[place] if cost >= completions.left else NO_TOKEN
            while token != NO_TOKEN:
                _charge(completions, token, cost)
                token = twin_of(trie, token)
            if cost == _ONE_BY_ONE:
                _set_apart(guide, place)


@kernel
def _hand_on_completion(completions: Completions, state: int) -> int:
    """The first token of a state's completion, which the state after it may then share."""
    arena = completions.guide.arena
    owner = completion_owner(completions.guide.arena, state)
    if arena.nodes[owner].nullable or arena.status:
        return NO_TOKEN
    token = memo_get(arena, owner, memo_keys.FIRST_TOKEN)
    successor = read_token(arena, completions.guide.cache.trie, state, token)
    share_completion(arena, successor, memo_get(arena, owner, memo_keys.AFTER_FIRST))
    return token


@long_entry
def least(guide: GuideTables, state: int, completions: Completions) -> int:
    """The bound of a state."""
    begin(guide.arena)
    completions.search_work = _SEARCH_WORK
    bound = _cost(completions, state)
    return guide.arena.status if guide.arena.status else bound


@kernel
def _owes_values(completions: Completions, state: int) -> bool:
    """Whether the completion writes further distinct values, so that no two tokens share one."""
    arena = completions.guide.arena
    if not has_captures(arena, state) or arena.nodes[state].nullable:
        return False
    return not _is_ended_by(completions, erase_captures(arena, state, BARRED)[0], state)


@kernel
def _takes_token_set(arena: Arena, state: int) -> bool:
    state = linear_form(arena, state)
    while state != MISSING:
        member, state = split_off(arena, state, kinds.UNION)
        if arena.nodes[head_and_tail(arena, member)[0]].kind == kinds.TOKEN_SET:
            return True
    return False


@kernel
def _charge_by_sweep(completions: Completions, state: int) -> None:
    """Charge tokens by the state that their bytes lead to, and push those that this cannot do."""
    guide = completions.guide
    arena = completions.guide.arena
    cache = completions.guide.cache
    relaxed = state
    repeats = EMPTY
    if has_captures(arena, state):
        relaxed, repeats = erase_captures(arena, state, FORGOTTEN)
    run_sweep(arena, cache.trie, cache.sweep, relaxed, 1 << ROOT)
    walk(arena, cache.trie, cache.reached, ROOT, repeats)
    for position in range(1, cache.reached.size):
        _set_apart(guide, cache.reached[position].place)
    for position in range(arena.named_tokens.size):
        token = arena.named_tokens[position]
        _set_apart(guide, cache.trie.place[token])
        push(arena, token)
    _charge_classes(completions, state)


@linked
def narrow(guide: GuideTables, state: int, completions: Completions, left: int, row: int) -> int:
    """The greatest cost of a token. Unless its address is 0, the state's mask in `row` loses the
    tokens that cost `left` or more.
    """
    arena = guide.arena
    cache = guide.cache
    begin(arena)
    completions.max_cost = 0
    completions.left = left
    completions.row = row
    bound = _searched_bound(completions, state)
    first = NO_TOKEN if bound == NEVER else _hand_on_completion(completions, state)
    is_hard = bound == NEVER or _owes_values(completions, state)
    completions.search_work = 0 if is_hard else _SEARCH_WORK
    if arena.named_tokens.size and _takes_token_set(arena, state):
        for token in range(cache.trie.twin.size):
            push(arena, token)
    else:
        _charge_by_sweep(completions, state)
    _charge_stacked(completions, state, 0)
    if row and first != NO_TOKEN and bound <= left:
        set_bit(words_at(row), first)
    return arena.status if arena.status else completions.max_cost
