"""Finding every state that bytes can reach, with its moves."""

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
)
from fastguide.automaton.nodes import head_and_tail
from fastguide.automaton.search import HAS_SINGLE_BYTES
from fastguide.automaton.transitions import try_step
from fastguide.fsm import layout
from fastguide.fsm.counters import SEVERAL, Counts, at_far, counted_in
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
    """Its tables report to the status of the guide's arena."""

    masks: GuideTables
    counts: Counts
    start: I64
    explored: I64
    columns: I64  # A move for each byte, and then for each of `named`.
    stop_count: I64
    needs_counters: I64  # More than one in a frame, so the tables are void.
    named: Table[I32]  # The stop tokens come first.
    nodes: Table[I32]  # For each state.
    moves: Table[I32]
    actions: Table[Action]
    returns: Table[I32]
    leaders: Table[I32]  # For each byte, the least one that has had the same moves so far.


@kernel
def _recall_entry(arena: Arena, node: int, question: int) -> tuple[bool, int]:
    """An action is stored one lower, to keep clear of MISSING."""
    answer = memo_get(arena, node, question)
    return answer != MISSING, answer + (answer < 0)


@linked
def _add_action(graph: Graph, kind: int, target: int, operand: int) -> int:
    if graph.masks.arena.status or not reserve(graph.masks.arena, graph.actions, 1):
        return layout.DEAD
    action = graph.actions[append(graph.actions)]
    action.kind, action.entry, action.operand = kind, target, operand
    return -graph.actions.size


@kernel
def _is_call(masks: GuideTables, head: int, tail: int) -> bool:
    """Where tokens are lacking, a frame's masks could depend on more than its suffixes."""
    arena, trie, node = masks.arena, masks.cache.trie, masks.arena.nodes[head]
    if not is_frame(node) or (tail == EPSILON and node.kind != kinds.REPEAT):
        return False
    return has_bytes(arena, trie, head, HAS_SINGLE_BYTES) and has_bytes(
        arena, trie, tail, HAS_SINGLE_BYTES
    )


@linked
def _return_place(graph: Graph, tail: int, target: int) -> int:
    arena = graph.masks.arena
    place = memo_get(arena, tail, memo_keys.RETURN_PLACE)
    if place == MISSING and not arena.status and reserve(arena, graph.returns, 1):
        place = append(graph.returns)
        graph.returns[place] = target
        memo_put(arena, tail, memo_keys.RETURN_PLACE, place)
    return place


@linked
def _enter(graph: Graph, node: int, counted_before: int) -> int:
    """The entry for a node. `counted_before` is the last state's node at `far`, or EMPTY, or
    MISSING if the counter already belongs to this node.
    """
    arena, counts = graph.masks.arena, graph.counts
    if node <= EPSILON or arena.status:
        return RETURNING if node == EPSILON else layout.DEAD
    counted = EMPTY if counted_before == MISSING else counted_in(arena, counts, node)
    graph.needs_counters |= counted == SEVERAL and counted_before != EMPTY
    question, kind, high = memo_keys.PLACED, layout.RETURN, 0
    if counted > EMPTY:
        now, before, high = (
            arena.nodes[counted],
            arena.nodes[counted_before],
            arena.nodes[counted].high,
        )
        goes_on = now.kind == before.kind and (now.kind == kinds.LENGTH or now.left == before.left)
        if high > counts.far or goes_on == (high < counts.far):
            question, kind = memo_keys.RECOUNTED, layout.COUNT if high < counts.far else layout.SET
    is_known, result = _recall_entry(arena, node, question)
    if is_known or not descend(arena):
        return result
    head, tail = head_and_tail(arena, node)
    if question == memo_keys.RECOUNTED:
        result = _enter(graph, at_far(arena, counts, node, counted), MISSING)
        if kind == layout.SET:
            result = _add_action(graph, kind, result, high - counts.far)
        else:
            result = _add_action(graph, kind, _enter(graph, node, MISSING), result)
    elif _is_call(graph.masks, head, tail):
        is_wrapped = arena.nodes[head].kind == kinds.REPEAT
        result = _enter(graph, arena.nodes[head].left if is_wrapped else head, EMPTY)
        if tail != EPSILON:
            place = _return_place(graph, tail, _enter(graph, tail, MISSING))
            result = _add_action(graph, layout.CALL, result, place)
    elif not arena.status and reserve(arena, graph.nodes, 1):
        result = append(graph.nodes)
        graph.nodes[result] = node
    arena.depth_left += 1
    memo_put(arena, node, question, result - (result < 0))
    return result


@kernel
def _far_node(graph: Graph, node: int) -> int:
    counted = counted_in(graph.masks.arena, graph.counts, node)
    is_far = counted > EMPTY and graph.masks.arena.nodes[counted].high == graph.counts.far
    return counted if is_far else EMPTY


@kernel
def _named_move(graph: Graph, node: int, position: int, counted: int) -> int:
    arena, trie, token = graph.masks.arena, graph.masks.cache.trie, graph.named[position]
    if position < graph.stop_count:
        return layout.DONE if arena.nodes[node].nullable else layout.DEAD
    if take_named(arena, node, token) == EMPTY:
        return layout.BY_BYTES
    has_text = trie.token_start[token] < trie.token_start[token + 1]
    graph.needs_counters |= has_text and counted != EMPTY  # It may count more than once.
    return _enter(graph, read_token(arena, trie, node, token), counted)


@kernel
def _split_classes(graph: Graph, start: int) -> None:
    moves, leaders = span(graph.moves, start), span(graph.leaders, 0)
    for byte in range(255, 0, -1):
        old = leader = leaders[byte]
        while leaders[leader] != old or moves[leader] != moves[byte]:
            leader += 1
        leaders[byte] = leader


@kernel
def _explore_state(graph: Graph, state: int) -> None:
    arena, node, start = graph.masks.arena, graph.nodes[state], state * graph.columns
    graph.moves.size = start
    if not reserve(arena, graph.moves, graph.columns):
        return
    moves, counted = span(graph.moves, start), _far_node(graph, node)
    previous, target = EMPTY, layout.DEAD
    for byte in range(256):
        successor = try_step(arena, node, byte)
        if successor != previous:
            previous, target = successor, _enter(graph, successor, counted)
        moves[byte] = target
    for position in range(graph.named.size):
        moves[256 + position] = _named_move(graph, node, position, counted)
    for column in range(graph.columns if state < layout.COMPLETE else 0):
        moves[column] = state
    if not arena.status:
        _split_classes(graph, start)
        graph.moves.size += graph.columns


@entry
def enter_start(masks: GuideTables, graph: Graph, start: int) -> int:
    begin(masks.arena)
    graph.start = _enter(graph, start, EMPTY)
    return masks.arena.status


@long_entry
def explore(masks: GuideTables, graph: Graph, end: int) -> int:
    """Explore the states up to `end`, or all that there are."""
    while graph.explored < graph.nodes.size and graph.explored < end and not graph.needs_counters:
        begin(masks.arena)
        _explore_state(graph, graph.explored)
        if masks.arena.status:
            return masks.arena.status
        graph.explored += 1
    return 0
