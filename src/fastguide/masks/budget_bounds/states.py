"""Quick bounds for expressions over bytes. Each is kept in its node's `bound`."""

from fastguide.automaton.arena import EPSILON, MISSING, Arena, Node, descend, push, spend
from fastguide.automaton.captures import is_forgotten, member_parts, seen_count
from fastguide.automaton.symbols import list_of
from fastguide.ir import kinds
from fastguide.masks.budget_bounds.texts import (
    COFINITE_LENGTH,
    UNKNOWN,
    partial_bound,
    pool_bound,
    text_bound,
)
from fastguide.masks.trie.walk import child_of
from fastguide.native import Words, inline, kernel, optional
from fastguide.vocabulary.trie import IS_TOKEN, NO_TOKEN, ROOT, Trie


@kernel
def _longest_matches(trie: Trie, spelling: Words, start: int, end: int) -> int:
    """Count the tokens of some bytes, taking the longest each time. Each byte must be a token."""
    count = 0
    while start < end:
        place = ROOT
        position = start
        while place != MISSING and position < end:
            place = child_of(trie, place, spelling[position])
            position = position + 1
            if place != MISSING and trie.token[place] != NO_TOKEN:
                start = position
        count += 1
    return count


@optional
def _words_bound(arena: Arena, trie: Trie, node: Node) -> int:
    """Bound the tokens that finish a WORDS node.

    Only words whose every byte is a token count. Of several, the shortest counts by bytes.
    """
    listed = list_of(arena, node)
    best = UNKNOWN
    if trie.is_complete and node.high - node.low > 1:
        return node.min_length
    spend(arena, (node.high - node.low) >> 4)
    for word in range(node.low, node.high):
        start = listed[word] + node.extra
        end = listed[word + 1]
        position = start
        while position < end and trie.byte_use[listed[position]] & IS_TOKEN:
            position += 1
        if position == end:
            is_alone = node.high - node.low == 1
            best = min(
                best, _longest_matches(trie, listed, start, end) if is_alone else end - start
            )
    return best


@inline
def _member_bound(arena: Arena, trie: Trie, member: int, values: int) -> int:
    """Return the bound of one use of a MEMBER, with at most `values` distinct ones by its end."""
    node = arena.nodes[member]
    if not node.extra & kinds.DISTINCT:
        return structural_bound(arena, trie, node.left)
    before, whole, after = member_parts(arena, member)
    around = structural_bound(arena, trie, before) + structural_bound(arena, trie, after)
    return min(around + pool_bound(arena, trie, whole, values), UNKNOWN)


@kernel
def _first_left(arena: Arena, node: Node) -> int:
    """Return the first MEMBER of an UNORDERED node's chain that is not ruled out by order."""
    member = node.left
    while member != node.extra and arena.nodes[member].extra & kinds.IN_ORDER:
        member = arena.nodes[member].right
    return member


@kernel
def _required_count(arena: Arena, node: Node) -> int:
    count = 0
    member = _first_left(arena, node)
    while member > EPSILON and spend(arena, 1):
        each = arena.nodes[member]
        count = count + max(each.low - (member == node.extra), 0)
        member = each.right
    return count


@inline
def _unordered_bound(arena: Arena, trie: Trie, node: Node, seen: int) -> int:
    """Take the required members, fill up to the least count with others, and close."""
    punctuation = arena.nodes[arena.nodes[node.right].right]
    separator = structural_bound(arena, trie, punctuation.left)
    required = _required_count(arena, node)
    missing = max(node.low - required, 0)
    total = dearest = 0
    cheapest = UNKNOWN
    member = _first_left(arena, node)
    while member > EPSILON and required + missing and not arena.status:
        each = arena.nodes[member]
        used = int(member == node.extra)
        low = max(each.low - used, 0)
        spare = each.high - used - low
        if low or (missing and spare):
            bound = separator + _member_bound(arena, trie, member, seen + required + missing)
            total = min(total + low * bound, UNKNOWN)
            dearest = max(dearest, bound if spare else 0)
            cheapest = min(cheapest, bound if spare >= missing else UNKNOWN)
        member = each.right
    # One member can fill up alone, or else any will do.
    total += missing * min(cheapest, dearest)
    return total + structural_bound(arena, trie, punctuation.right)


@inline
def _capture_bound(arena: Arena, trie: Trie, node: Node) -> int:
    """Return the bound of what follows a CAPTURE's text, plus what erased values add to that."""
    unordered = arena.nodes[node.extra]
    seen = seen_count(arena, unordered) + 1
    text = structural_bound(arena, trie, node.left)
    if is_forgotten(arena, node):  # Once begun, it is cofinite, or the real state is asked instead.
        text = text + COFINITE_LENGTH if node.low else pool_bound(arena, trie, node.left, seen)
    return text + structural_bound(arena, trie, member_parts(arena, unordered.extra)[2])


@kernel
def _leaf_bound(arena: Arena, trie: Trie, index: int) -> int:
    node = arena.nodes[index]
    if node.kind == kinds.WORDS:
        return _words_bound(arena, trie, node)
    if node.kind == kinds.TEXT:
        return text_bound(arena, trie, index)
    if node.kind == kinds.PARTIAL:
        return partial_bound(arena, trie, index)
    if node.kind == kinds.BLANK or node.kind == kinds.REPEAT:  # A reserve, or no round at all.
        return node.low
    return 1 if node.kind == kinds.TOKEN or node.kind == kinds.TOKEN_SET else UNKNOWN


@kernel
def _has_operands(node: Node) -> bool:
    """Whether its bound follows from those of `left` and `right`."""
    if node.kind == kinds.REPEAT:
        return node.low > 0
    is_pair = node.kind == kinds.CONCAT or node.kind == kinds.UNION or node.kind == kinds.TRIE
    return is_pair or node.kind == kinds.RULE


@kernel
def _combine(arena: Arena, trie: Trie, node: Node) -> int:
    """Return a node's bound from that of `left`, or MISSING if that of `right` is needed first."""
    left = arena.nodes[node.left].bound
    right = arena.nodes[node.right]
    if node.kind == kinds.REPEAT or node.kind == kinds.RULE:  # A rule's `left` has a finite text.
        return left * node.low if node.kind == kinds.REPEAT else left
    if node.kind == kinds.UNION and left <= 1 and not right.nullable:
        return left
    if right.bound == MISSING:
        return MISSING
    if node.kind == kinds.TRIE:
        left = left + 1 if trie.byte_use[node.extra] & IS_TOKEN else UNKNOWN
    return left + right.bound if node.kind == kinds.CONCAT else min(left, right.bound)


@optional
def structural_bound(arena: Arena, trie: Trie, index: int) -> int:
    """Return a count of tokens that can finish a node, the stop token not included, or UNKNOWN."""
    if arena.nodes[index].bound != MISSING or not descend(arena):
        return max(arena.nodes[index].bound, 0)
    stack = arena.stack
    base = arena.stack.size
    push(arena, index)
    while stack.size > base and spend(arena, 1):
        top = stack[stack.size - 1]
        node = arena.nodes[top]
        bound = MISSING
        if node.kind == kinds.UNORDERED or node.kind == kinds.CAPTURE:
            is_open = node.kind == kinds.CAPTURE
            unordered = arena.nodes[node.extra] if is_open else node
            bound = _unordered_bound(arena, trie, unordered, seen_count(arena, unordered) + is_open)
            bound += _capture_bound(arena, trie, node) if is_open else 0
        elif not _has_operands(node):
            bound = _leaf_bound(arena, trie, top)
        elif arena.nodes[node.left].bound == MISSING:
            push(arena, node.left)
        else:
            bound = _combine(arena, trie, node)
            if bound == MISSING:
                push(arena, node.right)
        if bound != MISSING and not arena.status:
            node.bound = min(bound, UNKNOWN)
            stack.size -= 1
    stack.size = base
    arena.depth_left += 1
    return max(arena.nodes[index].bound, 0)
