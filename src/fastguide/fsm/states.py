"""Finding every state that bytes can reach, with its moves. `layout.py` defines the terms."""

from fastguide.automaton import memo_keys
from fastguide.automaton.arena import (
    EMPTY,
    EPSILON,
    MISSING,
    Arena,
    begin,
    descend,
    memo_get,
    memo_put,
    pop,
    push,
)
from fastguide.automaton.nodes import head_and_tail, pair
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.transitions import try_step
from fastguide.automaton.unordered import unfold
from fastguide.fsm import layout
from fastguide.fsm.counters import SEVERAL, Counts, counted_in, with_capped_count
from fastguide.fsm.stack_depth import is_frame
from fastguide.ir import kinds
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.masks.trie.reachability import has_bytes
from fastguide.masks.trie.walk import read_token, take_named
from fastguide.native import (
    I32,
    I64,
    Record,
    Table,
    append,
    entry,
    kernel,
    linked,
    long_entry,
    record,
    reserve,
    span,
)

RETURNING = ~0  # The first action is the one RETURN.


@record
class Action(Record):
    kind: I32
    entry: I32
    operand: I32


@record
class Graph(Record):
    """The FSM's states and moves so far. Its tables report to the status of the guide's arena."""

    guide: GuideTables
    counts: Counts
    start: I64
    explored: I64
    columns: I64  # A move for each byte, and then for each of `named`.
    stop_count: I64
    needs_counters: I64  # A frame needs more than one, so start again with the counts unrolled.
    named: Table[I32]  # The stop tokens come first.
    nodes: Table[I32]  # For each state.
    moves: Table[I32]
    actions: Table[Action]
    returns: Table[I32]
    byte_classes: Table[I32]  # For each byte, the least one that has had the same moves so far.


@kernel
def _memo_get_entry(arena: Arena, node: int, key: int) -> tuple[bool, int]:
    """Return whether an entry is stored, and the entry.

    An action is stored one lower than it is, because RETURNING equals MISSING.
    """
    answer = memo_get(arena, node, key)
    return answer != MISSING, answer + (answer < 0)


@linked
def _add_action(graph: Graph, kind: int, target: int, operand: int) -> int:
    """Append an action, and return its entry."""
    if graph.guide.arena.status or not reserve(graph.guide.arena, graph.actions, 1):
        return layout.DEAD
    action = graph.actions[append(graph.actions)]
    action.kind = kind
    action.entry = target
    action.operand = operand
    return -graph.actions.size


@kernel
def _is_call(guide: GuideTables, head: int, tail: int) -> bool:
    """Whether to enter `head` as a frame, and return to `tail`.

    Not if the vocabulary lacks bytes for either: the frame's masks could then depend on its caller.
    """
    arena = guide.arena
    trie = guide.cache.trie
    node = guide.arena.nodes[head]
    if not is_frame(node) or (tail == EPSILON and node.kind != kinds.REPEAT):
        return False
    return has_bytes(arena, trie, head, HAS_SINGLE_BYTES) and has_bytes(
        arena, trie, tail, HAS_SINGLE_BYTES
    )


@linked
def _without_last_key(arena: Arena, node: int) -> int:
    """Unfold an UNORDERED node that ends a concatenation.

    That node tells which member came last. Unfolded, it only tells which are left, so all the
    orders of the same keys share their states.
    """
    base = arena.stack.size
    last = node
    while arena.nodes[last].kind == kinds.CONCAT:
        push(arena, arena.nodes[last].left)
        last = arena.nodes[last].right
    if arena.nodes[last].kind == kinds.UNORDERED:
        node = unfold(arena, last)
        while arena.stack.size > base:
            node = pair(arena, pop(arena), node)
    arena.stack.size = base
    return node


@linked
def _return_place(graph: Graph, tail: int, target: int) -> int:
    """Return the index in `returns` for going on with `tail`, whose entry is `target`."""
    arena = graph.guide.arena
    place = memo_get(arena, tail, memo_keys.RETURN_PLACE)
    if place == MISSING and not arena.status and reserve(arena, graph.returns, 1):
        place = append(graph.returns)
        graph.returns[place] = target
        memo_put(arena, tail, memo_keys.RETURN_PLACE, place)
    return place


@linked
def _enter(graph: Graph, node: int, counted_before: int) -> int:
    """Return the entry for a node, adding the states and actions that it needs.

    `counted_before` is the capped node of the state that this move leaves, or EMPTY if it has none.
    It is MISSING if the counter already belongs to this node.
    """
    arena = graph.guide.arena
    counts = graph.counts
    node = _without_last_key(arena, node)
    if node <= EPSILON or arena.status:
        return RETURNING if node == EPSILON else layout.DEAD
    counted = EMPTY if counted_before == MISSING else counted_in(arena, counts, node)
    graph.needs_counters |= counted == SEVERAL and counted_before != EMPTY
    key = memo_keys.PLACED
    high = 0
    if counted > EMPTY:
        now = arena.nodes[counted]
        before = arena.nodes[counted_before]
        high = now.high
        goes_on = now.kind == before.kind and (now.kind == kinds.LENGTH or now.left == before.left)
        # The counter changes if a running count falls below the cap, or a new count starts.
        if high > counts.cap or goes_on == (high < counts.cap):
            key = memo_keys.RECOUNTED
    is_known, result = _memo_get_entry(arena, node, key)
    if is_known or not descend(arena):
        return result
    head, tail = head_and_tail(arena, node)
    if key == memo_keys.RECOUNTED:
        result = _enter(graph, with_capped_count(arena, counts, node, counted), MISSING)
        if high >= counts.cap:
            result = _add_action(graph, layout.SET, result, high - counts.cap)
        else:
            result = _add_action(graph, layout.COUNT, _enter(graph, node, MISSING), result)
    elif _is_call(graph.guide, head, tail):
        is_wrapped = arena.nodes[head].kind == kinds.REPEAT
        result = _enter(graph, arena.nodes[head].left if is_wrapped else head, EMPTY)
        if tail != EPSILON:
            place = _return_place(graph, tail, _enter(graph, tail, MISSING))
            result = _add_action(graph, layout.CALL, result, place)
    elif not arena.status and reserve(arena, graph.nodes, 1):
        result = append(graph.nodes)
        graph.nodes[result] = node
    arena.depth_left += 1
    memo_put(arena, node, key, result - (result < 0))
    return result


@kernel
def _capped_node(graph: Graph, node: int) -> int:
    """Return the counted node in a state if its bound is at the cap, and otherwise EMPTY."""
    counted = counted_in(graph.guide.arena, graph.counts, node)
    is_capped = counted > EMPTY and graph.guide.arena.nodes[counted].high == graph.counts.cap
    return counted if is_capped else EMPTY


@kernel
def _named_move(graph: Graph, node: int, position: int, counted: int) -> int:
    """Return the entry after the stop token or named token at `position` in `named`."""
    arena = graph.guide.arena
    trie = graph.guide.cache.trie
    token = graph.named[position]
    if position < graph.stop_count:
        return layout.DONE if arena.nodes[node].nullable else layout.DEAD
    if take_named(arena, node, token) == EMPTY:
        return layout.BY_BYTES
    has_text = trie.token_start[token] < trie.token_start[token + 1]
    graph.needs_counters |= has_text and counted != EMPTY  # It may count more than once.
    return _enter(graph, read_token(arena, trie, node, token), counted)


@kernel
def _split_classes(graph: Graph, start: int) -> None:
    """Split the byte classes, so that the bytes of each agree in the row of moves at `start`."""
    moves = span(graph.moves, start)
    byte_classes = span(graph.byte_classes, 0)
    for byte in range(255, 0, -1):
        old = least = byte_classes[byte]
        while byte_classes[least] != old or moves[least] != moves[byte]:
            least += 1
        byte_classes[byte] = least


@kernel
def _explore_state(graph: Graph, state: int) -> None:
    """Fill in a state's row of moves. New states join the end of `nodes`."""
    arena = graph.guide.arena
    node = graph.nodes[state]
    start = state * graph.columns
    graph.moves.size = start
    if not reserve(arena, graph.moves, graph.columns):
        return
    moves = span(graph.moves, start)
    counted = _capped_node(graph, node)
    previous = EMPTY
    target = layout.DEAD
    for byte in range(256):
        successor = try_step(arena, node, byte)
        if successor != previous:
            previous = successor
            target = _enter(graph, successor, counted)
        moves[byte] = target
    for position in range(graph.named.size):
        moves[256 + position] = _named_move(graph, node, position, counted)
    if state < layout.COMPLETE:  # Nothing leaves DEAD or DONE.
        for column in range(graph.columns):
            moves[column] = state
    if not arena.status:
        _split_classes(graph, start)
        graph.moves.size += graph.columns


@entry
def enter_start(guide: GuideTables, graph: Graph, start: int) -> int:
    begin(guide.arena)
    graph.start = _enter(graph, start, EMPTY)
    return guide.arena.status


@long_entry
def explore(guide: GuideTables, graph: Graph, end: int) -> int:
    """Explore the states up to `end`, or all that there are."""
    while graph.explored < graph.nodes.size and graph.explored < end and not graph.needs_counters:
        begin(guide.arena)
        _explore_state(graph, graph.explored)
        if guide.arena.status:
            return guide.arena.status
        graph.explored += 1
    return 0
