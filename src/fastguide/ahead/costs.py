"""What each token costs in a state: the bound of the state after it."""

from fastguide.ahead.endings import (
    AFTER_FIRST,
    FIRST_TOKEN,
    NEVER,
    Endings,
    borrow,
    find_ending,
    known_bound,
    leader_of,
    next_on_ending,
    sharing_key,
)
from fastguide.ahead.forgetting import forget
from fastguide.automaton.arena import EMPTY, MISSING, begin, push, recall, remember, spend
from fastguide.automaton.captures import FORGOTTEN
from fastguide.automaton.facts import greater
from fastguide.ir import kinds
from fastguide.masks.cache import clear_bit, set_bit
from fastguide.masks.loosening import is_guess
from fastguide.masks.recipes import Masks
from fastguide.masks.spelling import can_finish
from fastguide.masks.sweep import FLAG_BITS, name_tokens, run_sweep
from fastguide.masks.walk import read_token, walk
from fastguide.native import entry, kernel, linked, long_entry, words_at
from fastguide.vocabulary.trie import NO_TOKEN, ROOT

# Memos on a sharing key: a model whose ending serves it, or else the bound of one of its states.
_SHARED_ENDING, _SAMPLE_BOUND = (1 << 29) + 6, (1 << 29) + 7
_ONE_BY_ONE = -1
_UNSHARED_SLACK = 4  # A value that takes a filler's place makes another filler longer.


@kernel
def _is_ended_by(endings: Endings, key: int, model: int) -> bool:
    arena, trie = endings.masks.arena, endings.masks.cache.trie
    while key != EMPTY and not arena.nodes[model].nullable and spend(arena, 1):
        token, model = next_on_ending(arena, trie, model)
        key = EMPTY if token == NO_TOKEN else read_token(arena, trie, key, token)
    return arena.nodes[key].nullable != 0


@linked
def _bound(endings: Endings, state: int) -> int:
    arena, cache = endings.masks.arena, endings.masks.cache
    bound = known_bound(arena, state)
    if bound != MISSING:
        return bound
    if not cache.trie.is_complete and not can_finish(arena, cache.trie, cache.reached, state):
        return NEVER
    key = sharing_key(endings, state)
    model = MISSING if key == EMPTY else recall(arena, key, _SHARED_ENDING)
    if model != MISSING:
        borrow(arena, state, model)
        return known_bound(arena, model)
    bound = find_ending(endings, state)
    if bound != NEVER and _is_ended_by(endings, key, state):
        remember(arena, key, _SHARED_ENDING, state)
    elif bound != NEVER and key != EMPTY:
        remember(arena, key, _SAMPLE_BOUND, bound)
    return bound


@linked
def _cost(endings: Endings, state: int, is_exact: bool) -> int:
    """The bound of a state or, unless `is_exact`, of any that differs from it only in its values.

    Where more distinct values are owed, each would need a search of its own, so one stands for all.
    """
    arena = endings.masks.arena
    if state == EMPTY or arena.nodes[state].nullable or not endings.has_captures:
        return _bound(endings, state)
    key = sharing_key(endings, state)
    bound = MISSING if key == EMPTY else recall(arena, key, _SAMPLE_BOUND)
    if bound == MISSING:
        bound = _bound(endings, state)
        if is_exact or bound == NEVER or _is_ended_by(endings, key, state):
            return bound
    return bound + _UNSHARED_SLACK


@kernel
def _charge(endings: Endings, token: int, cost: int) -> None:
    endings.worst = greater(endings.worst, 0 if cost == NEVER else cost)
    if cost >= endings.left and endings.row:
        clear_bit(words_at(endings.row), token)


@linked
def _charge_stacked(endings: Endings, state: int, base: int) -> None:
    """Pop tokens, and charge each for the very state that it leads to."""
    arena, trie = endings.masks.arena, endings.masks.cache.trie
    while arena.stack.size > base and not arena.status:
        arena.stack.size -= 1
        token = arena.stack[arena.stack.size]
        _charge(endings, token, _cost(endings, read_token(arena, trie, state, token), True))


@kernel
def _set_apart(masks: Masks, place: int) -> None:
    """Push the tokens at a node, and take them out of their class."""
    token = masks.cache.trie.token[place]
    masks.cache.sweep.marks[place] = 0
    while token != NO_TOKEN:
        push(masks.arena, token)
        token = masks.cache.trie.twin[token]


@kernel
def _class_cost(endings: Endings, state: int, looser: int, token: int) -> int:
    """One token stands for all those that lead a looser state to the same place."""
    arena = endings.masks.arena
    if is_guess(arena, looser):
        return _ONE_BY_ONE
    successor = read_token(arena, endings.masks.cache.trie, state, token)
    return _cost(endings, successor, successor == looser)


@kernel
def _charge_classes(endings: Endings, state: int) -> None:
    """Tokens whose class has no one cost are pushed instead."""
    masks, trie, sweep = endings.masks, endings.masks.cache.trie, endings.masks.cache.sweep
    name_tokens(trie, sweep)
    sweep.met[EMPTY].value, is_settled = 0, True
    for number in range(EMPTY + 1, sweep.met.size):
        met = sweep.met[number]
        met.value = (
            0 if met.token == NO_TOKEN else _class_cost(endings, state, met.state, met.token)
        )
        endings.worst = greater(endings.worst, 0 if met.value == NEVER else met.value)
        is_settled = is_settled and met.value != _ONE_BY_ONE
    for position in range(0 if is_settled and not endings.row else sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            cost = sweep.met[sweep.marks[place] >> FLAG_BITS].value
            token = trie.token[place] if cost >= endings.left else NO_TOKEN
            while token != NO_TOKEN:
                _charge(endings, token, cost)
                token = trie.twin[token]
            if cost == _ONE_BY_ONE:
                _set_apart(masks, place)


@kernel
def _hand_on_ending(endings: Endings, state: int) -> int:
    """The first token of a state's ending, which the state after that token may then borrow."""
    arena, leader = endings.masks.arena, leader_of(endings.masks.arena, state)
    if arena.nodes[leader].nullable or arena.status:
        return NO_TOKEN
    token = recall(arena, leader, FIRST_TOKEN)
    successor = read_token(arena, endings.masks.cache.trie, state, token)
    borrow(arena, successor, recall(arena, leader, AFTER_FIRST))
    return token


@long_entry
def least(masks: Masks, state: int, endings: Endings) -> int:
    """The bound of a state."""
    begin(masks.arena)
    bound = _bound(endings, state)
    return masks.arena.status if masks.arena.status else bound


@long_entry
def narrow(masks: Masks, state: int, endings: Endings, left: int, row: int) -> int:
    """The greatest cost of a token. Unless its address is 0, the state's mask in `row` loses the
    tokens that cost `left` or more.
    """
    arena, cache = masks.arena, masks.cache
    begin(arena)
    endings.worst, endings.left, endings.row = 0, left, row
    bound = _bound(endings, state)
    first = NO_TOKEN if bound == NEVER else _hand_on_ending(endings, state)
    looser, repeats = forget(arena, state, FORGOTTEN) if endings.has_captures else (state, EMPTY)
    run_sweep(arena, cache.trie, cache.sweep, looser, 1 << ROOT)
    walk(arena, cache.trie, cache.reached, ROOT, repeats)
    for position in range(1, cache.reached.size):
        _set_apart(masks, cache.reached[position].place)
    for position in range(arena.named_tokens.size):
        token = arena.named_tokens[position]
        cache.sweep.marks[cache.trie.place[token]] = 0
        push(arena, token)
    _charge_classes(endings, state)
    _charge_stacked(endings, state, 0)
    if row and first != NO_TOKEN:
        set_bit(words_at(row), first)
    return arena.status if arena.status else endings.worst


@entry
def count_distinct_members(masks: Masks) -> int:
    count = 0
    for index in range(masks.arena.nodes.size):
        node = masks.arena.nodes[index]
        count += node.kind == kinds.MEMBER and node.extra & kinds.DISTINCT != 0
    return count
