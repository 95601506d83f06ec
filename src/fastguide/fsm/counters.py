"""Large repeat counts, kept in a counter beside the state, so that they need not be unrolled.

No token can tell apart the upper bounds from some *cap* up. So a state holds the cap, and the
counter holds the surplus. When the bound falls below the cap while there is a surplus, the FSM
takes the twin state that has the cap again. That works for one count at a time in each frame.
"""

from fastguide.automaton.arena import ANY_CHAR, EMPTY, OPAQUE, Arena, Node, descend
from fastguide.automaton.nodes import intern, with_length
from fastguide.automaton.tables import longest_rest
from fastguide.fsm.stack_depth import is_frame
from fastguide.ir import kinds
from fastguide.native import I32, I64, Record, Table, append, entry, kernel, linked, record, reserve

SEVERAL = -1  # In place of a counted node: one counter will not do.
_MAX_OWED = 64


@record
class CountInfo(Record):
    counted: I32  # The REPEAT or LENGTH in it whose bound is at least `cap - 1`, or EMPTY.
    owed: I32  # No prefix of its texts needs more than this to be completed.


@record
class Counts(Record):
    cap: I64  # Or 0, to unroll every count.
    info: Table[CountInfo]  # For each node of the arena.


@kernel
def _is_bounded(node: Node) -> bool:
    return (node.kind == kinds.REPEAT or node.kind == kinds.LENGTH) and node.high != kinds.UNBOUNDED


@entry
def choose_cap(arena: Arena, longest_token: int) -> int:
    """Return a cap beyond the reach of any token, or 0 if no bound is large enough to need one.

    No bound in the grammar is within 1 of it, so none can be mistaken for a capped one.
    """
    cap = longest_token + _MAX_OWED + 2
    greatest = 0
    index = 0
    while index < arena.nodes.size:
        high = arena.nodes[index].high if _is_bounded(arena.nodes[index]) else 0
        greatest = max(greatest, high)
        index += 1
        if cap - 1 <= high <= cap + 1:  # Move the cap, and check every node again.
            cap = high + 2
            index = 0
    return cap if greatest > cap else 0


@kernel
def _owed(arena: Arena, info: Table[CountInfo], node: Node) -> int:
    """Compute a node's `CountInfo.owed` from that of its operands."""
    left = info[node.left].owed
    right = info[node.right].owed
    if node.kind == kinds.CONCAT or node.kind == kinds.UNION:
        return left + right if node.kind == kinds.CONCAT else max(left, right)
    if node.kind == kinds.REPEAT:
        return max(left - 1, 0) + max(node.low, 1) * arena.nodes[node.left].min_length
    return longest_rest(arena, node) if node.kind == kinds.TABLE else node.max_length


@kernel
def _counted(arena: Arena, counts: Counts, index: int) -> int:
    """Compute a node's `CountInfo.counted` from that of its operands."""
    node = arena.nodes[index]
    info = counts.info
    if _is_bounded(node) and node.high >= counts.cap - 1:
        is_plain = node.low < counts.cap - 1 and not arena.nodes[node.left].traits & OPAQUE
        is_plain = is_plain and (node.kind == kinds.REPEAT or info[node.left].owed <= _MAX_OWED)
        return index if is_plain or node.high <= counts.cap else SEVERAL
    left = info[node.left].counted
    right = info[node.right].counted
    if node.kind == kinds.TEXT or node.kind == kinds.PARTIAL:
        return EMPTY if is_frame(node) else left
    if (node.kind != kinds.CONCAT and node.kind != kinds.UNION) or left == right == EMPTY:
        return EMPTY
    if node.traits & OPAQUE and (node.kind == kinds.UNION or node.left != ANY_CHAR):
        return SEVERAL
    if left == EMPTY or right == EMPTY:
        return right if left == EMPTY else left
    return left if left == right and node.kind == kinds.UNION else SEVERAL


@linked
def counted_in(arena: Arena, counts: Counts, state: int) -> int:
    """Return the node in a state that needs the counter, or EMPTY, or SEVERAL.

    A frame has a counter of its own, so its count shows only when it is the whole state.
    """
    info = counts.info
    if not counts.cap or not reserve(arena, info, arena.nodes.size - info.size):
        return EMPTY
    while info.size < arena.nodes.size:
        index = append(info)
        info[index].counted = info[index].owed = 0
        info[index].owed = min(_owed(arena, info, arena.nodes[index]), kinds.UNBOUNDED)
        info[index].counted = _counted(arena, counts, index)
    node = arena.nodes[state]
    return info[node.left if is_frame(node) and node.kind != kinds.REPEAT else state].counted


@linked
def with_capped_count(arena: Arena, counts: Counts, index: int, counted: int) -> int:
    """Rebuild a node with the cap as the upper bound of the `counted` node in it."""
    node = arena.nodes[index]
    if index == counted and node.kind == kinds.LENGTH:
        return with_length(arena, node.left, node.low, counts.cap)
    if index == counted:
        return intern(arena, node.kind, node.left, EMPTY, node.low, counts.cap, 0)
    if not descend(arena):
        return EMPTY
    left = node.left
    right = node.right
    if counts.info[left].counted == counted:
        left = with_capped_count(arena, counts, left, counted)
    if counts.info[right].counted == counted:
        right = with_capped_count(arena, counts, right, counted)
    arena.depth_left += 1
    return intern(arena, node.kind, left, right, node.low, node.high, node.extra)
