"""The dead-end check: whether an expression over code points matches anything at all."""

from fastguide.automaton.arena import EMPTY, MISSING, OPAQUE, Arena, Node, spend
from fastguide.automaton.attributes import excludes_few
from fastguide.automaton.derivatives import derive
from fastguide.automaton.encodings import candidates
from fastguide.automaton.search import (
    HAS_TEXT,
    best_visit,
    close_search,
    disproved,
    drop_best,
    open_search,
    proved,
    reach,
)
from fastguide.automaton.symbols import run_end
from fastguide.ir import kinds
from fastguide.ir.kinds import SURROGATES_END, SURROGATES_START, UNBOUNDED, UNICODE_END
from fastguide.native import kernel, linked


@kernel
def _is_known_live(arena: Arena, index: int) -> bool:
    """Whether the node's structure, or an earlier search, shows that it matches some text."""
    node = arena.nodes[index]
    has_lone_bound = node.kind == kinds.LENGTH and (node.low == 0 or node.high == UNBOUNDED)
    if has_lone_bound and not arena.nodes[node.left].traits & OPAQUE:
        return True  # The body's lengths are exact, so its shortest or its longest text fits.
    if excludes_few(arena, node):
        return True
    return index != EMPTY and (not node.traits & OPAQUE or proved(node, HAS_TEXT))


@kernel
def _search(arena: Arena, index: int) -> bool:
    """Search the derivatives for one that is known to be live, one run of code points at a time."""
    stamp, heap, first = open_search(arena, index)
    number = best_visit(arena, heap)
    while number != MISSING:
        visit = arena.visits[number]
        symbol = visit.next_symbol
        if symbol == UNICODE_END:
            drop_best(arena, heap)
        elif SURROGATES_START <= symbol < SURROGATES_END:
            visit.next_symbol = SURROGATES_END
        else:
            visit.next_symbol = run_end(arena, visit.node, symbol)
            successor = derive(arena, visit.node, symbol)
            if _is_known_live(arena, successor):
                break
            if not disproved(arena.nodes[successor], HAS_TEXT):
                reach(arena, stamp, heap, successor, number)
        number = best_visit(arena, heap)
    return close_search(arena, HAS_TEXT, heap, first, number)


@kernel
def _decide(arena: Arena, index: int) -> bool:
    if _is_known_live(arena, index):
        return True
    return not disproved(arena.nodes[index], HAS_TEXT) and _search(arena, index)


@linked
def is_live(arena: Arena, index: int) -> bool:
    """Whether an expression over code points matches at least one text."""
    node = arena.nodes[index]
    # A dead body is found once, and not again at every count.
    if node.kind == kinds.LENGTH and not _decide(arena, node.left):
        return False
    return _decide(arena, index)


@linked
def length_after(arena: Arena, partial: Node, enough: int) -> int:
    """The fewest code points that must follow the one that a PARTIAL is in the middle of.

    UNBOUNDED if no code point fits there. Stops looking at a length of `enough` or less.
    """
    symbol, end, other_start, other_end = candidates(partial.extra, partial.high)
    shortest = UNBOUNDED
    while symbol < end and shortest > enough and spend(arena, 1):
        rest = derive(arena, partial.left, symbol)
        if is_live(arena, rest):
            shortest = min(shortest, arena.nodes[rest].min_length)
        symbol = run_end(arena, partial.left, symbol)
        if symbol >= end:  # Go on to the second range, once.
            symbol = other_start
            end = other_end
            other_end = 0
    return shortest
