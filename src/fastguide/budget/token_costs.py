"""What each token costs in a state: the bound of the state after it."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, begin, memo_get, memo_put, push, spend
from fastguide.automaton.captures import FORGOTTEN
from fastguide.budget.capture_erasure import erase_captures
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
from fastguide.masks.lexeme.tables import clear_bit, set_bit
from fastguide.masks.state.relaxation import needs_exact_check
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.masks.trie.reachability import can_finish
from fastguide.masks.trie.sweep import FLAG_BITS, name_tokens, run_sweep
from fastguide.masks.trie.walk import read_token, walk
from fastguide.native import entry, kernel, linked, long_entry, words_at
from fastguide.vocabulary.trie import NO_TOKEN, ROOT

_ONE_BY_ONE = -1
_UNSHARED_SLACK = 4  # A value that takes a filler's place makes another filler longer.


@kernel
def _is_ended_by(completions: Completions, key: int, owner: int) -> bool:
    arena, trie = completions.guide.arena, completions.guide.cache.trie
    while key != EMPTY and not arena.nodes[owner].nullable and spend(arena, 1):
        token, owner = next_on_completion(arena, trie, owner)
        key = EMPTY if token == NO_TOKEN else read_token(arena, trie, key, token)
    return arena.nodes[key].nullable != 0


@linked
def _bound(completions: Completions, state: int) -> int:
    arena, cache = completions.guide.arena, completions.guide.cache
    bound = known_bound(arena, state)
    if bound != MISSING:
        return bound
    if not cache.trie.is_complete and not can_finish(arena, cache.trie, cache.reached, state):
        return NEVER
    key = sharing_key(completions, state)
    owner = MISSING if key == EMPTY else memo_get(arena, key, memo_keys.SHARED_COMPLETION)
    if owner != MISSING:
        share_completion(arena, state, owner)
        return known_bound(arena, owner)
    bound = find_completion(completions, state)
    if bound != NEVER and _is_ended_by(completions, key, state):
        memo_put(arena, key, memo_keys.SHARED_COMPLETION, state)
    elif bound != NEVER and key != EMPTY:
        memo_put(arena, key, memo_keys.SAMPLE_BOUND, bound)
    return bound


@linked
def _cost(completions: Completions, state: int, is_exact: bool) -> int:
    """The bound of a state or, unless `is_exact`, of any that differs from it only in its values.

    Where more distinct values are owed, each would need a search of its own, so one stands for all.
    """
    arena = completions.guide.arena
    if state == EMPTY or arena.nodes[state].nullable or not completions.has_captures:
        return _bound(completions, state)
    key = sharing_key(completions, state)
    bound = MISSING if key == EMPTY else memo_get(arena, key, memo_keys.SAMPLE_BOUND)
    if bound == MISSING:
        bound = _bound(completions, state)
        if is_exact or bound == NEVER or _is_ended_by(completions, key, state):
            return bound
    return bound + _UNSHARED_SLACK


@kernel
def _charge(completions: Completions, token: int, cost: int) -> None:
    completions.max_cost = max(completions.max_cost, 0 if cost == NEVER else cost)
    if cost >= completions.left and completions.row:
        clear_bit(words_at(completions.row), token)


@linked
def _charge_stacked(completions: Completions, state: int, base: int) -> None:
    """Pop tokens, and charge each for the very state that it leads to."""
    arena, trie = completions.guide.arena, completions.guide.cache.trie
    while arena.stack.size > base and not arena.status:
        arena.stack.size -= 1
        token = arena.stack[arena.stack.size]
        _charge(completions, token, _cost(completions, read_token(arena, trie, state, token), True))


@kernel
def _set_apart(guide: GuideTables, place: int) -> None:
    """Push the tokens at a node, and take them out of their class."""
    token = guide.cache.trie.token[place]
    guide.cache.sweep.marks[place] = 0
    while token != NO_TOKEN:
        push(guide.arena, token)
        token = guide.cache.trie.twin[token]


@kernel
def _class_cost(completions: Completions, state: int, relaxed: int, token: int) -> int:
    """One token stands for all those that lead a relaxed state to the same place."""
    arena = completions.guide.arena
    if needs_exact_check(arena, relaxed):
        return _ONE_BY_ONE
    successor = read_token(arena, completions.guide.cache.trie, state, token)
    return _cost(completions, successor, successor == relaxed)


@kernel
def _charge_classes(completions: Completions, state: int) -> None:
    """Tokens whose class has no one cost are pushed instead."""
    guide, trie, sweep = (
        completions.guide,
        completions.guide.cache.trie,
        completions.guide.cache.sweep,
    )
    name_tokens(trie, sweep)
    sweep.met[EMPTY].value, is_settled = 0, True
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
                token = trie.twin[token]
            if cost == _ONE_BY_ONE:
                _set_apart(guide, place)


@kernel
def _hand_on_completion(completions: Completions, state: int) -> int:
    """The first token of a state's completion, which the state after it may then share."""
    arena, owner = completions.guide.arena, completion_owner(completions.guide.arena, state)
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
    bound = _bound(completions, state)
    return guide.arena.status if guide.arena.status else bound


@linked
def narrow(guide: GuideTables, state: int, completions: Completions, left: int, row: int) -> int:
    """The greatest cost of a token. Unless its address is 0, the state's mask in `row` loses the
    tokens that cost `left` or more.
    """
    arena, cache = guide.arena, guide.cache
    begin(arena)
    completions.max_cost, completions.left, completions.row = 0, left, row
    bound = _bound(completions, state)
    first = NO_TOKEN if bound == NEVER else _hand_on_completion(completions, state)
    relaxed, repeats = (
        erase_captures(arena, state, FORGOTTEN) if completions.has_captures else (state, EMPTY)
    )
    run_sweep(arena, cache.trie, cache.sweep, relaxed, 1 << ROOT)
    walk(arena, cache.trie, cache.reached, ROOT, repeats)
    for position in range(1, cache.reached.size):
        _set_apart(guide, cache.reached[position].place)
    for position in range(arena.named_tokens.size):
        token = arena.named_tokens[position]
        cache.sweep.marks[cache.trie.place[token]] = 0
        push(arena, token)
    _charge_classes(completions, state)
    _charge_stacked(completions, state, 0)
    if row and first != NO_TOKEN:
        set_bit(words_at(row), first)
    return arena.status if arena.status else completions.max_cost


@entry
def count_distinct_members(guide: GuideTables) -> int:
    count = 0
    for index in range(guide.arena.nodes.size):
        node = guide.arena.nodes[index]
        count += node.kind == kinds.MEMBER and node.extra & kinds.DISTINCT != 0
    return count
