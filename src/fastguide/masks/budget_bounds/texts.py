"""Quick bounds for a TEXT or a PARTIAL. They spend a token on each byte."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import (
    ANY_TEXT,
    EMPTY,
    EPSILON,
    MISSING,
    WIDE,
    Arena,
    Node,
    memo_get,
    memo_put,
    push,
    spend,
)
from fastguide.automaton.attributes import MAX_WEIGHT, may_start, next_start
from fastguide.automaton.derivatives import derive
from fastguide.automaton.emptiness import is_live
from fastguide.automaton.encodings import (
    BACKSLASH,
    ESCAPE,
    LETTER_U,
    LONGEST_SPELLING,
    bytes_left,
    candidates,
)
from fastguide.automaton.lengths import has_exact_length, most_owed
from fastguide.automaton.nodes import split_off, text, with_length
from fastguide.automaton.symbols import ASCII_END, run_end
from fastguide.automaton.transitions import step
from fastguide.ir import kinds
from fastguide.masks.trie.sweep import end_of_like_bytes
from fastguide.native import kernel, optional
from fastguide.vocabulary.trie import IS_TOKEN, Trie

UNKNOWN = kinds.UNBOUNDED

COFINITE_LENGTH = 5
"""The plain texts of this length outnumber the words that an arena can hold."""

_MAX_MOVES = 100_000  # In one search for short texts. The result is then UNKNOWN.
_MAX_EXPLORING_WORK = 1_000_000  # Likewise, in finding one `_max_bound`.
_HUGE_TEXT_WORK = 100_000  # Such a text is seldom explored to its end, and each step has a new one.


@kernel
def is_cofinite(arena: Arena, inner: int) -> bool:
    """Whether an expression over code points matches every text but for some listed words."""
    while inner != MISSING and inner != ANY_TEXT:
        member, inner = split_off(arena, inner, kinds.AND)
        node = arena.nodes[member]
        listed = arena.nodes[node.left]
        is_list = node.left == EPSILON or listed.kind == kinds.WORDS or listed.kind == kinds.TRIE
        if node.kind != kinds.NOT or not is_list:
            return False
    return True


@kernel
def _is_plain(arena: Arena, trie: Trie, inner: Node) -> bool:
    """Whether its shortest text takes one token for each code point, and so do its derivatives'."""
    body = arena.nodes[inner.left] if inner.kind == kinds.LENGTH else inner
    return trie.has_common_bytes != 0 and has_exact_length(arena, inner) and not body.traits & WIDE


@kernel
def _closing(node: Node) -> int:
    return int(node.low == kinds.QUOTED)


@kernel
def _push_moves(arena: Arena, trie: Trie, state: int, ways: int, wanted: int) -> bool:
    """Push each successor of a TEXT by an ASCII token, with the ways to reach it, up to `wanted`.

    Return whether the text allows no other byte. Escapes repeat a value, so they count only where
    one text is wanted, and then only the short ones.
    """
    node = arena.nodes[state]
    is_all = node.low == kinds.UTF8 and next_start(node, ASCII_END) > 0xFF
    byte = next_start(node, 0)
    while byte < ASCII_END and not arena.status:
        end = end_of_like_bytes(arena, node, byte)
        tokens = 0
        for each in range(byte, end):
            tokens += trie.byte_use[each] & IS_TOKEN
        is_all = is_all and tokens == end - byte
        is_escape = byte == BACKSLASH and node.low == kinds.QUOTED and wanted > 1
        if tokens and not is_escape and not (byte == LETTER_U and node.kind == kinds.PARTIAL):
            push(arena, step(arena, state, byte))
            push(arena, min(ways * tokens, wanted))
        byte = end if end < ASCII_END and may_start(node, end) else next_start(node, end)
    return is_all


@kernel
def _gather_level(arena: Arena, base: int, start: int, wanted: int, stamp: int) -> None:
    """Move the pairs from `start` down to `base`, with one for each live state.

    Where one text is wanted, a state of an earlier level is of no use. Those carry the `stamp`.
    """
    stack = arena.stack
    kept = base
    for position in range(start, stack.size, 2):
        state = stack[position]
        ways = stack[position + 1]
        earlier = ~arena.nodes[state].stamp
        if base <= earlier < kept and (earlier - base) % 2 == 0 and stack[earlier] == state:
            stack[earlier + 1] = min(stack[earlier + 1] + ways, wanted)
        elif state != EMPTY and arena.nodes[state].stamp != stamp:
            arena.nodes[state].stamp = stamp if wanted == 1 else ~kept
            stack[kept] = state
            stack[kept + 1] = ways
            kept += 2
    stack.size = kept


@kernel
def _drop_longer(arena: Arena, start: int, room: int) -> bool:
    """Turn the states from `start` that cannot end within `room` into dead ends. Were there any?"""
    has_dropped = False
    for position in range(start, arena.stack.size, 2):
        if arena.stack[position] != EMPTY and arena.nodes[arena.stack[position]].min_length > room:
            arena.stack[position] = EMPTY
            has_dropped = True
    return has_dropped


@optional
def _length_within(arena: Arena, trie: Trie, state: int, wanted: int, most: int) -> int:
    """As `_ascii_length`, or MISSING if that needs texts of more than `most` bytes."""
    arena.searches += 1
    stack = arena.stack
    base = arena.stack.size
    stamp = arena.searches
    push(arena, state)
    push(arena, 1)
    length = found = moves = 0
    is_all = True
    has_dropped = False
    while stack.size > base and moves < _MAX_MOVES and not arena.status:
        level_end = stack.size
        for position in range(base, level_end, 2):
            found += stack[position + 1] if arena.nodes[stack[position]].nullable else 0
        if found >= wanted:
            break
        for position in range(base, level_end, 2):
            is_all &= _push_moves(arena, trie, stack[position], stack[position + 1], wanted)
        moves += (stack.size - base) // 2
        if spend(arena, (stack.size - base) // 2):
            has_dropped |= _drop_longer(arena, level_end, most - length - 1)
            _gather_level(arena, base, level_end, wanted, stamp)
        length += stack.size > base
    is_exhausted = stack.size == base
    stack.size = base
    if found < wanted and is_exhausted and has_dropped:
        return MISSING
    return length if found >= wanted or (found > 0 and is_all and is_exhausted) else UNKNOWN


@kernel
def _ascii_length(arena: Arena, trie: Trie, state: int, wanted: int) -> int:
    """Return the length within which a TEXT has `wanted` texts in ASCII tokens, or all it has.

    Short texts are tried first, since a wide expression has very many states on the way to others.
    """
    length = MISSING
    slack = 0
    while length == MISSING and not arena.status:
        length = _length_within(arena, trie, state, wanted, arena.nodes[state].min_length + slack)
        slack = 2 * slack + 1
    return UNKNOWN if length == MISSING else length


@kernel
def _wide_bound(trie: Trie, node: Node, length: int) -> int:
    """A bound for a TEXT that so many code points can finish, whichever they are."""
    return min(LONGEST_SPELLING * length + _closing(node), UNKNOWN) if trie.is_complete else UNKNOWN


@optional
def text_bound(arena: Arena, trie: Trie, index: int) -> int:
    """Return the structural bound of a TEXT, or of the EPSILON that an exhausted one turns into."""
    node = arena.nodes[index]
    inner = arena.nodes[node.left]
    if node.nullable or node.bound != MISSING:
        return 0 if node.nullable else node.bound
    if _is_plain(arena, trie, inner):
        return inner.min_length + _closing(node)
    bound = _ascii_length(arena, trie, index, 1)
    if has_exact_length(arena, inner):
        bound = min(bound, _wide_bound(trie, node, inner.min_length))
    node.bound = MISSING if arena.status else bound
    return bound


@optional
def partial_bound(arena: Arena, trie: Trie, index: int) -> int:
    """Return the bound of a PARTIAL: that of its best code point, or of a short escape."""
    node = arena.nodes[index]
    by_escape = _ascii_length(arena, trie, index, 1) if node.extra == ESCAPE else UNKNOWN
    symbol, end, other_start, other_end = candidates(node.extra, node.high)
    best = UNKNOWN
    while symbol < end and best > _closing(node) and trie.has_common_bytes and spend(arena, 1):
        rest = derive(arena, node.left, symbol)
        if is_live(arena, rest):
            best = min(best, text_bound(arena, trie, text(arena, rest, node.low)))
        symbol = run_end(arena, node.left, symbol)
        if symbol >= end:  # Go on to the second range, once.
            symbol = other_start
            end = other_end
            other_end = 0
    return min(best + bytes_left(node.extra), by_escape)


@optional
def pool_bound(arena: Arena, trie: Trie, index: int, count: int) -> int:
    """Return a bound for a value of a TEXT that must differ from fewer than `count` others.

    Of its `count` shortest values, one is still free.
    """
    count = min(count, memo_keys.MAX_POOL_COUNT)
    bound = memo_get(arena, index, memo_keys.POOL_BOUND | count)
    if bound == MISSING:
        node = arena.nodes[index]
        bound = _wide_bound(trie, node, arena.nodes[node.left].max_length)
        if count < memo_keys.MAX_POOL_COUNT:
            bound = min(bound, _ascii_length(arena, trie, index, count))
        memo_put(arena, index, memo_keys.POOL_BOUND | count, bound)
    return bound


@kernel
def _evident_max_bound(arena: Arena, trie: Trie, index: int) -> int:
    """As `_max_bound`, where that takes no exploration, and otherwise MISSING."""
    node = arena.nodes[index]
    if index == EPSILON:
        return 0
    inner = arena.nodes[node.left]
    if is_cofinite(arena, node.left):
        return (0 if node.left == ANY_TEXT else COFINITE_LENGTH) + _closing(node)
    if has_exact_length(arena, inner):
        owed = most_owed(arena, node.left)
        if owed == 0 or _is_plain(arena, trie, inner):
            return min(owed + _closing(node), UNKNOWN)
    return memo_get(arena, index, memo_keys.OWED)


@kernel
def _wide_max_bound(arena: Arena, trie: Trie, node: Node) -> int:
    """A loose `_max_bound`, from the TEXT's structure alone."""
    is_exact = has_exact_length(arena, arena.nodes[node.left])
    return _wide_bound(trie, node, most_owed(arena, node.left)) if is_exact else UNKNOWN


@optional
def _explore(arena: Arena, trie: Trie, index: int, work: int, loose: int) -> int:
    """Find the `_max_bound` of a TEXT by visiting its states. It holds for each of them too."""
    arena.searches += 1
    stack = arena.stack
    stamp = arena.searches
    encoding = arena.nodes[index].low
    position = base = stack.size
    push(arena, index)
    most = 0
    floor = arena.work_left - work
    while position < stack.size and most < UNKNOWN and not arena.status:
        inner = arena.nodes[stack[position]].left
        symbol = 0
        position += 1
        while symbol < kinds.UNICODE_END and most < UNKNOWN and spend(arena, 1):
            rest = derive(arena, inner, symbol)
            symbol = run_end(arena, inner, symbol)
            state = text(arena, rest, encoding) if is_live(arena, rest) else EMPTY
            if state != EMPTY and memo_get(arena, state, memo_keys.LAST_SEARCH) != stamp:
                memo_put(arena, state, memo_keys.LAST_SEARCH, stamp)
                max_bound = _evident_max_bound(arena, trie, state)
                most = max(most, max_bound, text_bound(arena, trie, state))
                if max_bound == MISSING:
                    push(arena, state)
            most = most if arena.work_left > floor else UNKNOWN
    most = min(most, loose)
    for position in range(base, stack.size):
        memo_put(arena, stack[position], memo_keys.OWED, most)
    stack.size = base
    return most


@optional
def _max_bound(arena: Arena, trie: Trie, index: int) -> int:
    """Return the greatest bound of a TEXT after whole code points, at most a token's."""
    max_bound = _evident_max_bound(arena, trie, index)
    if max_bound != MISSING or arena.status:
        return max_bound
    node = arena.nodes[index]
    inner = arena.nodes[node.left]
    if inner.kind == kinds.LENGTH and inner.high != kinds.UNBOUNDED:
        # A maximum changes nothing if the shortest texts are plain, or if it is out of reach.
        unbounded = with_length(arena, inner.left, inner.low, kinds.UNBOUNDED)
        max_bound = _max_bound(arena, trie, text(arena, unbounded, node.low))
        is_far = max_bound + trie.longest_token <= inner.high
        if max_bound == UNKNOWN or is_far or _is_plain(arena, trie, arena.nodes[inner.left]):
            return max_bound
    loose = _wide_max_bound(arena, trie, node)
    is_huge = node.weight == MAX_WEIGHT and loose != UNKNOWN
    work = _HUGE_TEXT_WORK if is_huge else _MAX_EXPLORING_WORK
    has_taken_long = arena.work_limit - arena.work_left > work  # A mask can have many such texts.
    return loose if has_taken_long else _explore(arena, trie, index, work, loose)


@optional
def bound_within(arena: Arena, trie: Trie, head: Node) -> int:
    """Return the greatest bound of a TEXT or PARTIAL after any token that stays in it."""
    whole = text(arena, head.left, head.low)
    if not trie.has_common_bytes or arena.status:
        return UNKNOWN
    unfinished = LONGEST_SPELLING - 1 if head.low == kinds.QUOTED else 3  # Of a code point.
    return min(_max_bound(arena, trie, whole) + unfinished, UNKNOWN)
