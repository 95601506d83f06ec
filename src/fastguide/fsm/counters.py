"""Large counts, kept in a counter beside the state.

No token can tell apart the upper bounds from `far` up. So a state holds `far`, and the counter the
surplus. When the bound falls below `far` while there is a surplus, the FSM takes the twin state
that has `far` again. That works for one count at a time in each frame.
"""

from fastguide.automaton.arena import ANY_CHAR, EMPTY, OPAQUE, Arena, Node, descend
from fastguide.automaton.attributes import max_int, min_int
from fastguide.automaton.nodes import intern, with_length
from fastguide.fsm.stack_depth import is_frame
from fastguide.ir import kinds
from fastguide.ir.kinds import TABLE_HEADER, UNBOUNDED
from fastguide.native import I32, I64, Record, Table, append, entry, kernel, linked, record, reserve

SEVERAL = -1  # In place of a counted node: one counter will not do.
_MAX_OWED = 64


@record
class Fact(Record):
    counted: I32  # The REPEAT or LENGTH in it whose bound is at least `far - 1`, or EMPTY.
    owed: I32  # No prefix of its texts needs more than this to be completed.


@record
class Counts(Record):
    far: I64  # Or 0, to unroll every count.
    facts: Table[Fact]  # For each node of the arena.


@kernel
def _is_bounded(node: Node) -> bool:
    return (node.kind == kinds.REPEAT or node.kind == kinds.LENGTH) and node.high != UNBOUNDED


@entry
def choose_far(arena: Arena, longest_token: int) -> int:
    """A bound that none in the grammar is next to, so that none is mistaken for it; or 0."""
    far, greatest, index = longest_token + _MAX_OWED + 2, 0, 0
    while index < arena.nodes.size:
        high = arena.nodes[index].high if _is_bounded(arena.nodes[index]) else 0
        greatest, index = max_int(greatest, high), index + 1
        if far - 1 <= high <= far + 1:
            far, index = high + 2, 0
    return far if greatest > far else 0


@kernel
def _owed(arena: Arena, facts: Table[Fact], node: Node) -> int:
    left, right = facts[node.left].owed, facts[node.right].owed
    if node.kind == kinds.CONCAT or node.kind == kinds.UNION:
        return left + right if node.kind == kinds.CONCAT else max_int(left, right)
    if node.kind == kinds.REPEAT:
        return max_int(left - 1, 0) + max_int(node.low, 1) * arena.nodes[node.left].min_length
    if node.kind != kinds.TABLE:
        return node.max_length
    data, row, most = arena.nodes[node.left], 0, 0
    while row < data.high:
        most = max_int(most, arena.data[data.low + row])
        row += TABLE_HEADER + 2 * arena.data[data.low + row + 2]
    return most


@kernel
def _counted(arena: Arena, counts: Counts, index: int) -> int:
    node, facts = arena.nodes[index], counts.facts
    if _is_bounded(node) and node.high >= counts.far - 1:
        is_plain = node.low < counts.far - 1 and not arena.nodes[node.left].traits & OPAQUE
        is_plain = is_plain and (node.kind == kinds.REPEAT or facts[node.left].owed <= _MAX_OWED)
        return index if is_plain or node.high <= counts.far else SEVERAL
    left, right = facts[node.left].counted, facts[node.right].counted
    if node.kind == kinds.TEXT or node.kind == kinds.PARTIAL:
        return EMPTY if is_frame(node) else left
    if (node.kind != kinds.CONCAT and node.kind != kinds.UNION) or left == right == EMPTY:
        return EMPTY
    if node.traits & OPAQUE and (node.kind == kinds.UNION or node.left != ANY_CHAR):
        return SEVERAL
    if left == EMPTY or right == EMPTY:
        return left + right
    return left if left == right and node.kind == kinds.UNION else SEVERAL


@linked
def counted_in(arena: Arena, counts: Counts, state: int) -> int:
    """A frame hides its count, unless it is the whole state."""
    facts = counts.facts
    if not counts.far or not reserve(arena, facts, arena.nodes.size - facts.size):
        return EMPTY
    while facts.size < arena.nodes.size:
        index = append(facts)
        facts[index].counted = facts[index].owed = 0
        facts[index].owed = min_int(_owed(arena, facts, arena.nodes[index]), UNBOUNDED)
        facts[index].counted = _counted(arena, counts, index)
    node = arena.nodes[state]
    return facts[node.left if is_frame(node) and node.kind != kinds.REPEAT else state].counted


@linked
def at_far(arena: Arena, counts: Counts, index: int, counted: int) -> int:
    """A node with `far` for the bound of the counted node in it."""
    node = arena.nodes[index]
    if index == counted and node.kind == kinds.LENGTH:
        return with_length(arena, node.left, node.low, counts.far)
    if index == counted:
        return intern(arena, node.kind, node.left, EMPTY, node.low, counts.far, 0)
    if not descend(arena):
        return EMPTY
    left, right = node.left, node.right
    if counts.facts[left].counted == counted:
        left = at_far(arena, counts, left, counted)
    if counts.facts[right].counted == counted:
        right = at_far(arena, counts, right, counted)
    arena.depth_left += 1
    return intern(arena, node.kind, left, right, node.low, node.high, node.extra)
