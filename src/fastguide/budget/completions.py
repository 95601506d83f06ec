"""Finding each state's *completion*: a short, real sequence of tokens to an accepting state.

A search finds a short text, one byte at a time. The state's *bound* is the fewest tokens that spell
that text, plus the stop token. A state may also share the completion of another, its *owner*, if
that text completes it too. A bound never rises, so a sequence that is within its budget can always
keep to it.
"""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import EMPTY, MISSING, Arena, memo_get, memo_put, push, spend
from fastguide.automaton.captures import BARRED
from fastguide.automaton.derivatives import linear_form
from fastguide.automaton.nodes import head_and_tail, split_off
from fastguide.automaton.search import (
    HAS_KNOWN_BYTES,
    HAS_SINGLE_BYTES,
    best_visit,
    drop_best,
    open_search,
    reach,
)
from fastguide.ir import kinds
from fastguide.masks.state.relaxation import erase_captures, has_captures
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.masks.trie.reachability import has_bytes
from fastguide.masks.trie.walk import child_of, read_token, walk
from fastguide.native import I32, I64, Record, Table, kernel, linked, record
from fastguide.vocabulary.trie import NO_TOKEN, ROOT, Trie

NEVER = kinds.UNBOUNDED  # The bound of a state that no tokens can finish.

_TRIED = 1  # In a visit's `next_symbol`, below the token that led to it.


@record
class Completions(Record):
    guide: GuideTables
    max_cost: I64  # This and the next three belong to the call of `token_costs.py` under way.
    left: I64
    row: I64
    search_work: I64  # Once none is left, a state with a structural bound gets no search.
    fillers: Table[I32]  # The named tokens, and then those of one byte, the best filler first.


@kernel
def reserve_at(arena: Arena, state: int) -> int:
    """The tokens that a grammar asks to have left at this point."""
    most = 0
    while state != MISSING:
        member, state = split_off(arena, state, kinds.UNION)
        head = arena.nodes[head_and_tail(arena, member)[0]]
        most = max(most, head.low if head.kind == kinds.BLANK else 0)
    return most


@kernel
def has_reserve_ahead(arena: Arena, state: int) -> bool:
    """Whether some way through a state leads to a reserve, as one inside a thought does."""
    state = linear_form(arena, state)
    while state != MISSING:
        rest, state = split_off(arena, state, kinds.UNION)
        while rest != MISSING and spend(arena, 1):
            part, rest = split_off(arena, rest, kinds.CONCAT)
            if arena.nodes[part].kind == kinds.BLANK and arena.nodes[part].low:
                return True
    return False


@linked
def sharing_key(completions: Completions, state: int) -> int:
    """Return what is left of a state if no more distinct values may come.

    States with the same key can share a completion, whatever they have captured. The key is EMPTY
    for a state that must not share.
    """
    arena = completions.guide.arena
    if not has_captures(arena, state) or reserve_at(arena, state):
        return EMPTY
    key, repeats = erase_captures(arena, state, BARRED)
    return key if repeats == EMPTY else EMPTY


@kernel
def completion_owner(arena: Arena, state: int) -> int:
    """Return the state whose own search found this state's completion."""
    owner = state
    while owner != MISSING:
        state = owner
        owner = memo_get(arena, owner, memo_keys.COMPLETION_OWNER)
    return state


@linked
def known_bound(arena: Arena, state: int) -> int:
    """Return a state's bound, or MISSING if no search has found it yet."""
    if arena.nodes[state].nullable:
        return max(reserve_at(arena, state), 1)
    return NEVER if state == EMPTY else memo_get(arena, state, memo_keys.BOUND)


@linked
def share_completion(arena: Arena, state: int, owner: int) -> None:
    """Let a state use the completion of `owner`, unless its own is as short."""
    own = known_bound(arena, state)
    bound = known_bound(arena, owner)
    if state != EMPTY and not arena.nodes[state].nullable and (own == MISSING or bound < own):
        memo_put(arena, state, memo_keys.COMPLETION_OWNER, completion_owner(arena, owner))
        memo_put(arena, state, memo_keys.BOUND, bound)


@kernel
def next_on_completion(arena: Arena, trie: Trie, state: int) -> tuple[int, int]:
    """Return the next token on the search's path from a state, and the state after it."""
    state = completion_owner(arena, state)
    if arena.nodes[state].nullable:
        return NO_TOKEN, EMPTY
    token = memo_get(arena, state, memo_keys.COMPLETION_STEP)
    return token, EMPTY if token == NO_TOKEN else read_token(arena, trie, state, token)


@kernel
def _is_named(arena: Arena, token: int) -> bool:
    """Whether the grammar asks for this token by name."""
    position = 0
    while position < arena.named_tokens.size and arena.named_tokens[position] != token:
        position += 1
    return position < arena.named_tokens.size


@kernel
def _settle(arena: Arena, trie: Trie, state: int, step: int) -> None:
    """Store a state's bound and first token. Its path goes on by `step` to a state with a bound.

    The path has mostly one byte for each step. So this follows it down the trie, and picks the
    token along it that leaves the lowest bound.
    """
    here = read_token(arena, trie, state, step)
    # The best choice so far.
    best = known_bound(arena, here)
    first = step
    after = here
    place = ROOT
    reserve = 0
    while step != NO_TOKEN and place != MISSING and not _is_named(arena, step) and not arena.status:
        start = trie.token_start[step]
        end = trie.token_start[step + 1]
        while start < end and place != MISSING:
            place = child_of(trie, place, trie.spelling[start])
            start = start + 1
        bound = max(known_bound(arena, here), reserve)
        if place != MISSING and trie.token[place] != NO_TOKEN and bound <= best:
            best = bound
            first = trie.token[place]
            after = here
        reserve = max(reserve, reserve_at(arena, here))
        step, here = next_on_completion(arena, trie, here)
    memo_put(arena, state, memo_keys.FIRST_TOKEN, first)
    memo_put(arena, state, memo_keys.AFTER_FIRST, after)
    memo_put(arena, state, memo_keys.BOUND, max(best + 1, reserve_at(arena, state)))


@kernel
def _push_steps(completions: Completions, state: int) -> int:
    """Push the tokens to try, and return what `has_bytes` must say of the states after them."""
    arena = completions.guide.arena
    cache = completions.guide.cache
    if has_bytes(arena, cache.trie, state, HAS_SINGLE_BYTES):
        for position in range(completions.fillers.size):
            push(arena, completions.fillers[position])
        return HAS_SINGLE_BYTES
    for position in range(arena.named_tokens.size):
        push(arena, arena.named_tokens[position])
    walk(arena, cache.trie, cache.reached, ROOT, state)
    for position in range(cache.reached.size):
        if cache.trie.token[cache.reached[position].place] != NO_TOKEN:
            push(arena, cache.trie.token[cache.reached[position].place])
    return HAS_KNOWN_BYTES


@kernel
def _is_new_kind(completions: Completions, stamp: int, state: int) -> bool:
    """Whether this search has not yet met a state with the same sharing key.

    Each captured text is a state of its own, so a search that took them all would not end.
    """
    arena = completions.guide.arena
    key = sharing_key(completions, state)
    if key == EMPTY or key == state or arena.nodes[state].nullable:
        return True
    is_new = memo_get(arena, key, memo_keys.LAST_SEARCH) != stamp
    memo_put(arena, key, memo_keys.LAST_SEARCH, stamp)
    return is_new


@kernel
def _expand(completions: Completions, stamp: int, heap: int, number: int) -> None:
    """Add successors of a visit to the search.

    The first time, add only one that is nearer the end. If the search comes back, add them all.
    """
    arena = completions.guide.arena
    trie = completions.guide.cache.trie
    base = arena.stack.size
    visit = arena.visits[number]
    state = visit.node
    is_greedy = not visit.next_symbol & _TRIED
    visit.next_symbol |= _TRIED
    if not is_greedy:
        drop_best(arena, heap)
    claim = _push_steps(completions, state)
    for position in range(base, arena.stack.size):
        token = arena.stack[position]
        count = arena.visits.size
        successor = read_token(arena, trie, state, token)
        is_nearer = arena.nodes[successor].min_length < arena.nodes[state].min_length
        is_wanted = successor != EMPTY and (
            is_nearer if is_greedy else _is_new_kind(completions, stamp, successor)
        )
        if is_wanted and has_bytes(arena, trie, successor, claim):
            reach(arena, stamp, heap, successor, number)
        if arena.visits.size > count:
            arena.visits[count].next_symbol = token << 1
            if is_greedy:
                break
    arena.stack.size = base


@linked
def find_completion(completions: Completions, state: int, max_visits: int) -> int:
    """Search for a completion of a state that has none yet, and return its bound.

    The search stops at any state with a known bound. The path to that is then settled backwards.
    One that gives up after `max_visits` returns NEVER.
    """
    arena = completions.guide.arena
    trie = completions.guide.cache.trie
    stamp, heap, first = open_search(arena, state)
    number = best_visit(arena, heap)
    while number != MISSING and known_bound(arena, arena.visits[number].node) == MISSING:
        _expand(completions, stamp, heap, number)
        number = best_visit(arena, heap) if arena.visits.size - first < max_visits else MISSING
    while number > first and not arena.status:
        step = arena.visits[number].next_symbol >> 1
        number = arena.visits[number].parent
        if known_bound(arena, arena.visits[number].node) == MISSING:
            memo_put(arena, arena.visits[number].node, memo_keys.COMPLETION_STEP, step)
            _settle(arena, trie, arena.visits[number].node, step)
    arena.frontier.size = heap
    arena.visits.size = first
    return NEVER if number == MISSING or arena.status else known_bound(arena, state)
