"""Each state's mask and suffixes, and each return's verdicts. See `layout.py`."""

from fastguide.automaton.arena import Arena, begin, push
from fastguide.fsm import layout
from fastguide.fsm.states import RETURNING, Graph
from fastguide.masks.entry_points import Stops, fill_row
from fastguide.masks.lexeme.tables import set_bit
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.masks.trie.reachability import can_finish
from fastguide.native import (
    I32,
    I64,
    U8,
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


@record
class Info(Record):
    mask_start: I32
    list_start: I32
    list_length: I32
    settled: I32


@record
class Slot(Record):
    start: I32
    length: I32  # 0 where the slot is free.
    code: I64


@record
class Description(Record):
    """Its tables report to the status of the guide's arena."""

    graph: Graph
    stops: Stops
    in_frame: Table[U8]  # For each state, and then each action.
    is_closing: Table[U8]  # For each byte, whether a frame can end with it.
    suffix_starts: Table[I32]  # Positions in the trie's spelling that follow such a byte, sorted.
    suffix_tokens: Table[I32]
    candidates: Table[I32]  # The tokens that have a suffix, sorted by their first byte.
    candidate_ends: Table[I32]  # For each byte.
    mask_slots: Table[Slot]  # Hash tables, with room for every state.
    list_slots: Table[Slot]
    info: Table[Info]
    rows: Table[I32]
    lists: Table[I32]
    verdicts: Table[I32]


@kernel
def _flood(arena: Arena, description: Description, target: int) -> None:
    index = target if target >= 0 else description.graph.nodes.size + ~target
    if not description.in_frame[index]:
        description.in_frame[index] = 1
        push(arena, target)


@entry
def find_frames(masks: GuideTables, description: Description) -> int:
    """Mark what can be reached inside a call, and the bytes that end one."""
    arena, graph = masks.arena, description.graph
    begin(arena)
    for index in range(description.in_frame.size):
        description.in_frame[index] = 0
    for number in range(graph.actions.size):
        if graph.actions[number].kind == layout.CALL:
            _flood(arena, description, graph.actions[number].entry)
    while arena.stack.size and not arena.status:
        arena.stack.size -= 1
        target = arena.stack[arena.stack.size]
        for byte in range(256 if target >= 0 else 0):
            move = graph.moves[target * graph.columns + byte]
            description.is_closing[byte] |= move == RETURNING
            _flood(arena, description, move)
        if target < RETURNING:
            action = graph.actions[~target]
            _flood(arena, description, action.entry)
            if action.kind == layout.CALL:
                _flood(arena, description, graph.returns[action.operand])
            elif action.kind == layout.COUNT:
                _flood(arena, description, action.operand)
    return arena.status


@kernel
def _suffix_at(description: Description, position: int) -> int:
    start, end = 0, description.suffix_starts.size
    while end - start > 1:
        middle = (start + end) >> 1
        start, end = (
            (middle, end) if description.suffix_starts[middle] <= position else (start, middle)
        )
    return start


@linked
def _judge(description: Description, target: int, token: int, position: int) -> int:
    """The verdict for the rest of a token, from an entry. It is too short to use up a counter."""
    graph, arena, trie = (
        description.graph,
        description.graph.masks.arena,
        description.graph.masks.cache.trie,
    )
    end, stack = trie.token_start[token + 1], arena.stack
    stack.size = 0
    while target != layout.DEAD and (target < 0 or position < end):
        if target >= 0:
            target = graph.moves[target * graph.columns + trie.spelling[position]]
            position += 1
        elif target != RETURNING:
            if graph.actions[~target].kind == layout.CALL:
                push(arena, graph.returns[graph.actions[~target].operand])
            target = graph.actions[~target].entry
        elif stack.size:
            stack.size -= 1
            target = stack[stack.size]
        else:
            return layout.FITS if position == end else _suffix_at(description, position)
    is_live = target != layout.DEAD
    if is_live and not trie.is_complete:
        is_live = can_finish(arena, trie, graph.masks.cache.reached, graph.nodes[target])
    return layout.FITS if is_live else layout.FAILS


@linked
def _keep_once(slots: Table[Slot], words: Table[I32], length: int) -> int:
    """Where the words just beyond the table's end are stored. They are kept if they are new."""
    new, code = span(words, words.size), 0
    for position in range(length):
        code += (new[position] + position) * (new[position] ^ 0x2545F491 * (position + 1))
    index = (code * 0x2545F4914F6CDD1D) >> 32
    while True:
        slot = slots[index & (slots.capacity - 1)]
        if slot.length == 0:
            slot.start, slot.length, slot.code = words.size, length, code
            words.size += length
            return slot.start
        if slot.code == code and slot.length == length:
            old, differences = span(words, slot.start), 0
            for position in range(length):
                differences |= old[position] ^ new[position]
            if not differences:
                return slot.start
        index += 1


@kernel
def _list_suffixes(description: Description, state: int) -> int:
    """Write them beyond the end of `lists`, and allow their tokens in the row beyond `rows`."""
    graph, trie = description.graph, description.graph.masks.cache.trie
    found, count = span(description.lists, description.lists.size), 0
    for byte in range(256):
        is_open = graph.moves[state * graph.columns + byte] != layout.DEAD
        start = description.candidate_ends[byte - 1] if byte else 0
        for position in range(start, description.candidate_ends[byte] if is_open else 0):
            token = description.candidates[position]
            suffix = _judge(description, state, token, trie.token_start[token])
            if suffix >= 0:
                set_bit(span(description.rows, description.rows.size), token)
                found[count], count = suffix, count + 1
    return count


@kernel
def _describe_state(masks: GuideTables, description: Description, state: int) -> int:
    arena, cache, rows, lists = masks.arena, masks.cache, description.rows, description.lists
    node, words = description.graph.nodes[state], cache.trie.row_words
    begin(arena)
    if not reserve(arena, rows, words) or not reserve(
        arena, lists, description.candidates.size + 1
    ):
        return arena.status
    is_live = cache.trie.is_complete != 0 or can_finish(arena, cache.trie, cache.reached, node)
    if arena.status:
        return arena.status
    status = fill_row(masks, node, description.stops, rows.data + 4 * rows.size, words)
    count = _list_suffixes(description, state) if description.in_frame[state] and not status else 0
    if not status and not arena.status:
        info = description.info[append(description.info)]
        info.mask_start = _keep_once(description.mask_slots, rows, words)
        info.list_start = _keep_once(description.list_slots, lists, count) if count else 0
        info.list_length, info.settled = count, state if is_live else layout.DEAD
    return status if status else arena.status


@long_entry
def describe_states(masks: GuideTables, description: Description, end: int) -> int:
    status = 0
    while description.info.size < end and not status:
        status = _describe_state(masks, description, description.info.size)
    return status


@long_entry
def judge_suffixes(masks: GuideTables, description: Description) -> int:
    graph, verdicts, count = description.graph, description.verdicts, description.suffix_starts.size
    while verdicts.size < verdicts.capacity:
        begin(masks.arena)
        target = graph.returns[verdicts.size // count]
        for suffix in range(count):
            token, position = description.suffix_tokens[suffix], description.suffix_starts[suffix]
            verdicts[verdicts.size + suffix] = _judge(description, target, token, position)
        if masks.arena.status:
            return masks.arena.status
        verdicts.size += count
    return 0
