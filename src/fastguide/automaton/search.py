"""The bookkeeping of a best-first search for a way from a node to the end of its text.

The node that looks closest to the end comes first, so the search ends quickly where there is a
way, even among infinitely many states. Searches may nest: each owns the tops of `arena.visits`
and `arena.frontier`, from the sizes that they had when it began.

A search decides a *claim*, one of the HAS_ constants. The result is kept in `Node.verdicts`: the
claim's own bit means proved, and the next bit means disproved.
"""

from fastguide.automaton.arena import EMPTY, MISSING, Arena, Node, spend
from fastguide.native import OK, append, kernel, linked, reserve

HAS_TEXT = 1  # It matches some text.
HAS_SINGLE_BYTES = 4  # It matches a text whose every byte is a token.
HAS_KNOWN_BYTES = 16  # It matches a text whose every byte occurs in a token.
HAS_TOKENS = 64  # It matches a sequence of tokens.

# A heap key holds, from the top: the node's `min_length`, its weight, and the visit's number.
_MAX_KEY_LENGTH = (1 << 22) - 1
_VISIT_BITS = 25
_SEARCH_STEP_WORK = 8


@kernel
def proved(node: Node, claim: int) -> bool:
    """Whether the claim is known to hold. The empty text satisfies every claim."""
    return node.nullable != 0 or node.verdicts & claim != 0


@kernel
def disproved(node: Node, claim: int) -> bool:
    return node.verdicts & (claim << 1) != 0


@linked
def reach(arena: Arena, stamp: int, heap: int, index: int, parent: int) -> None:
    """Add a node to the heap that starts at `heap`, unless this search has seen it."""
    node = arena.nodes[index]
    frontier = arena.frontier
    if index == EMPTY or node.stamp == stamp or not spend(arena, _SEARCH_STEP_WORK):
        return
    if not reserve(arena, arena.visits, 1) or not reserve(arena, frontier, 1):
        return
    node.stamp = stamp
    number = append(arena.visits)
    visit = arena.visits[number]
    visit.node = index
    visit.parent = parent
    visit.next_symbol = 0
    key = (min(node.min_length, _MAX_KEY_LENGTH) << 16 | node.weight) << _VISIT_BITS | number
    hole = append(frontier) - heap
    while hole > 0 and frontier[heap + (hole - 1) // 2] > key:
        frontier[heap + hole] = frontier[heap + (hole - 1) // 2]
        hole = (hole - 1) // 2
    frontier[heap + hole] = key


@kernel
def open_search(arena: Arena, index: int) -> tuple[int, int, int]:
    """Start a search at a node. Return its stamp, the start of its heap, and its first visit."""
    arena.searches += 1
    stamp = arena.searches
    heap = arena.frontier.size
    first = arena.visits.size
    reach(arena, stamp, heap, index, MISSING)
    return stamp, heap, first


@kernel
def best_visit(arena: Arena, heap: int) -> int:
    """The most promising visit, or MISSING when the search is over."""
    if arena.frontier.size == heap or not spend(arena, 1):
        return MISSING
    return arena.frontier[heap] & ((1 << _VISIT_BITS) - 1)


@linked
def drop_best(arena: Arena, heap: int) -> None:
    """Remove the most promising visit from the heap."""
    frontier = arena.frontier
    frontier.size -= 1
    key = frontier[frontier.size]
    hole = heap
    child = heap + 1
    while child < frontier.size:
        if child + 1 < frontier.size and frontier[child + 1] < frontier[child]:
            child += 1
        if key < frontier[child]:
            break
        frontier[hole] = frontier[child]
        hole = child
        child = 2 * child - heap + 1
    frontier[hole] = key


@linked
def close_search(arena: Arena, claim: int, heap: int, first: int, winner: int) -> bool:
    """End a search, record its verdicts, and return whether it succeeded.

    The claim holds along the path to the `winner` visit. If that is MISSING, it fails for every
    node visited.
    """
    found = winner != MISSING
    if arena.status == OK:
        while winner != MISSING:
            arena.nodes[arena.visits[winner].node].verdicts |= claim
            winner = arena.visits[winner].parent
        if not found:
            for number in range(first, arena.visits.size):
                arena.nodes[arena.visits[number].node].verdicts |= claim << 1
    arena.frontier.size = heap
    arena.visits.size = first
    return found
