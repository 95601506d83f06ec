"""How many code points a text may still need, as far as its structure shows."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import (
    MISSING,
    OPAQUE,
    Arena,
    Node,
    descend,
    memo_get,
    memo_put,
    spend,
)
from fastguide.automaton.tables import longest_rest
from fastguide.ir import kinds
from fastguide.native import kernel, linked


@kernel
def has_exact_length(arena: Arena, node: Node) -> bool:
    """Whether `min_length` is the length of a real text, in this node and in its derivatives."""
    has_only_a_maximum = node.kind == kinds.LENGTH and node.low == 0
    return not (arena.nodes[node.left] if has_only_a_maximum else node).traits & OPAQUE


@linked
def most_owed(arena: Arena, index: int) -> int:
    """Return the greatest `min_length` after one code point or more. Its length must be exact."""
    most = memo_get(arena, index, memo_keys.OWED)
    if most != MISSING or not descend(arena):
        return most
    node = arena.nodes[index]
    most = 0
    while (node.kind == kinds.CONCAT or node.kind == kinds.UNION) and spend(arena, 1):
        following = arena.nodes[node.right].min_length if node.kind == kinds.CONCAT else 0
        most = max(most, most_owed(arena, node.left) + following)
        node = arena.nodes[node.right]
    if node.kind == kinds.REPEAT or node.kind == kinds.LENGTH:
        round_length = arena.nodes[node.left].min_length if node.kind == kinds.REPEAT else 1
        most = max(most, most_owed(arena, node.left) + max(node.low - 1, 0) * round_length)
    elif node.kind == kinds.TABLE:
        most = max(most, longest_rest(arena, node))
    else:
        most = max(most, node.max_length - 1)
    arena.depth_left += 1
    most = min(most, kinds.UNBOUNDED)
    memo_put(arena, index, memo_keys.OWED, most)
    return most
