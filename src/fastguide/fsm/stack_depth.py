"""How deep a grammar's frames can nest, known before any state is explored."""

from fastguide.automaton.arena import Arena, Node
from fastguide.ir import kinds
from fastguide.native import I64, Table, entry, kernel

FRAME_BITS = 24  # A measure counts frames above these bits, and in them, other unfinished parts.
RECURSIVE = 1 << 60
CAPTURES = 1 << 61


@kernel
def is_frame(node: Node) -> bool:
    """Whether none of its texts is the start of another, so that its end needs no lookahead."""
    if node.kind == kinds.TEXT or node.kind == kinds.PARTIAL:
        return node.low == kinds.QUOTED
    return node.kind == kinds.REPEAT and node.extra == kinds.FRAME


@kernel
def _measure(arena: Arena, measures: Table[I64], node: Node) -> int:
    """Compute a node's measure from the current measures of its operands."""
    if node.kind == kinds.RULE:
        return measures[arena.slots[node.low]]
    if node.kind == kinds.MEMBER and node.extra & kinds.DISTINCT:
        return CAPTURES
    left = measures[node.left]
    if left < RECURSIVE and (is_frame(node) or node.kind != kinds.UNION):
        is_last = node.kind == kinds.REPEAT and node.high == 1
        left += 1 << FRAME_BITS if is_frame(node) else int(not is_last)
    return max(left, measures[node.right])


@entry
def measure_nesting(arena: Arena, measures: Table[I64], start: int) -> int:
    """Return how deep the start state can nest, or at least RECURSIVE or CAPTURES.

    It iterates to a fixed point from zeros. What still grows after one pass for each rule grows for
    ever.
    """
    passes = 2
    has_changed = True
    for number in range(arena.slots.size):
        passes += arena.nodes[arena.slots[number]].kind == kinds.RULE
    while has_changed:
        passes = passes - 1
        has_changed = False
        for index in range(1, arena.nodes.size):
            measure = min(_measure(arena, measures, arena.nodes[index]), CAPTURES)
            if measure > measures[index]:
                measures[index] = measure if passes >= 0 else max(measure, RECURSIVE)
                has_changed = True
    return measures[start]
