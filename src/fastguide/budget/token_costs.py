"""What each token costs in a state: the bound of the state after it."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, begin, memo_get, memo_put, push, spend
from fastguide.automaton.attributes import max_int
from fastguide.automaton.captures import FORGOTTEN
from fastguide.budget.capture_erasure import erase_captures
from fastguide.budget.completions import (
    NEVER,
    Completions,
    completion_owner,
    find_ending,
    known_bound,
    next_on_ending,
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
def _is_ended_by(completions: Completions, key: int, model: int) -> bool:
    arena, trie = completions.masks.arena, completions.masks.cache.trie
    while key != EMPTY and not arena.nodes[model].nullable and spend(arena, 1):
        token, model = next_on_ending(arena, trie, model)
        key = EMPTY if token == NO_TOKEN else read_token(arena, trie, key, token)
    return arena.nodes[key].nullable != 0


@linked
def _bound(completions: Completions, state: int) -> int:
    arena, cache = completions.masks.arena, completions.masks.cache
    bound = known_bound(arena, state)
    if bound != MISSING:
        return bound
    if not cache.trie.is_complete and not can_finish(arena, cache.trie, cache.reached, state):
        return NEVER
    key = sharing_key(completions, state)
    model = MISSING if key == EMPTY else memo_get(arena, key, memo_keys.SHARED_COMPLETION)
    if model != MISSING:
        share_completion(arena, state, model)
        return known_bound(arena, model)
    bound = find_ending(completions, state)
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
    arena = completions.masks.arena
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
    completions.worst = max_int(completions.worst, 0 if cost == NEVER else cost)
    if cost >= completions.left and completions.row:
        clear_bit(words_at(completions.row), token)


@linked
def _charge_stacked(completions: Completions, state: int, base: int) -> None:
    """Pop tokens, and charge each for the very state that it leads to."""
    arena, trie = completions.masks.arena, completions.masks.cache.trie
    while arena.stack.size > base and not arena.status:
        arena.stack.size -= 1
        token = arena.stack[arena.stack.size]
        _charge(completions, token, _cost(completions, read_token(arena, trie, state, token), True))


@kernel
def _set_apart(masks: GuideTables, place: int) -> None:
    """Push the tokens at a node, and take them out of their class."""
    token = masks.cache.trie.token[place]
    masks.cache.sweep.marks[place] = 0
    while token != NO_TOKEN:
        push(masks.arena, token)
        token = masks.cache.trie.twin[token]


@kernel
def _class_cost(completions: Completions, state: int, relaxed: int, token: int) -> int:
    """One token stands for all those that lead a looser state to the same place."""
    arena = completions.masks.arena
    if needs_exact_check(arena, relaxed):
        return _ONE_BY_ONE
    successor = read_token(arena, completions.masks.cache.trie, state, token)
    return _cost(completions, successor, successor == relaxed)


@kernel
def _charge_classes(completions: Completions, state: int) -> None:
    """Tokens whose class has no one cost are pushed instead."""
    masks, trie, sweep = (
        completions.masks,
        completions.masks.cache.trie,
        completions.masks.cache.sweep,
    )
    name_tokens(trie, sweep)
    sweep.met[EMPTY].value, is_settled = 0, True
    for number in range(EMPTY + 1, sweep.met.size):
        met = sweep.met[number]
        met.value = (
            0 if met.token == NO_TOKEN else _class_cost(completions, state, met.state, met.token)
        )
        completions.worst = max_int(completions.worst, 0 if met.value == NEVER else met.value)
        is_settled = is_settled and met.value != _ONE_BY_ONE
    for position in range(0 if is_settled and not completions.row else sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            cost = sweep.met[sweep.marks[place] >> FLAG_BITS].value
            token = trie.token[place] if cost >= completions.left else NO_TOKEN
            while token != NO_TOKEN:
                _charge(completions, token, cost)
                token = trie.twin[token]
            if cost == _ONE_BY_ONE:
                _set_apart(masks, place)


@kernel
def _hand_on_ending(completions: Completions, state: int) -> int:
    """The first token of a state's ending, which the state after that token may then borrow."""
    arena, leader = completions.masks.arena, completion_owner(completions.masks.arena, state)
    if arena.nodes[leader].nullable or arena.status:
        return NO_TOKEN
    token = memo_get(arena, leader, memo_keys.FIRST_TOKEN)
    successor = read_token(arena, completions.masks.cache.trie, state, token)
    share_completion(arena, successor, memo_get(arena, leader, memo_keys.AFTER_FIRST))
    return token


@long_entry
def least(masks: GuideTables, state: int, completions: Completions) -> int:
    """The bound of a state."""
    begin(masks.arena)
    bound = _bound(completions, state)
    return masks.arena.status if masks.arena.status else bound


@long_entry
def narrow(masks: GuideTables, state: int, completions: Completions, left: int, row: int) -> int:
    """The greatest cost of a token. Unless its address is 0, the state's mask in `row` loses the
    tokens that cost `left` or more.
    """
    arena, cache = masks.arena, masks.cache
    begin(arena)
    completions.worst, completions.left, completions.row = 0, left, row
    bound = _bound(completions, state)
    first = NO_TOKEN if bound == NEVER else _hand_on_ending(completions, state)
    relaxed, repeats = (
        erase_captures(arena, state, FORGOTTEN) if completions.has_captures else (state, EMPTY)
    )
    run_sweep(arena, cache.trie, cache.sweep, relaxed, 1 << ROOT)
    walk(arena, cache.trie, cache.reached, ROOT, repeats)
    for position in range(1, cache.reached.size):
        _set_apart(masks, cache.reached[position].place)
    for position in range(arena.named_tokens.size):
        token = arena.named_tokens[position]
        cache.sweep.marks[cache.trie.place[token]] = 0
        push(arena, token)
    _charge_classes(completions, state)
    _charge_stacked(completions, state, 0)
    if row and first != NO_TOKEN:
        set_bit(words_at(row), first)
    return arena.status if arena.status else completions.worst


@entry
def count_distinct_members(masks: GuideTables) -> int:
    count = 0
    for index in range(masks.arena.nodes.size):
        node = masks.arena.nodes[index]
        count += node.kind == kinds.MEMBER and node.extra & kinds.DISTINCT != 0
    return count
