"""Each state's mask and suffixes, and each return's verdicts. See `layout.py`."""

from fastguide.automaton.arena import Arena, begin, bisect_right, pop, push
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
    """A slot of a hash table whose keys are runs of words in another table."""

    start: I32
    length: I32  # 0 where the slot is free.
    code: I64


@record
class StateMasks(Record):
    """The FSM's masks so far. Its tables report to the status of the guide's arena."""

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
def _mark_in_frame(arena: Arena, masks: StateMasks, target: int) -> None:
    """Mark an entry as reachable inside a frame, and push it if that is new."""
    index = target if target >= 0 else masks.graph.nodes.size + ~target
    if not masks.in_frame[index]:
        masks.in_frame[index] = 1
        push(arena, target)


@entry
def find_frames(guide: GuideTables, masks: StateMasks) -> int:
    """Mark what can be reached inside a call, and the bytes that end one."""
    arena = guide.arena
    graph = masks.graph
    begin(arena)
    for index in range(masks.in_frame.size):
        masks.in_frame[index] = 0
    for number in range(graph.actions.size):
        if graph.actions[number].kind == layout.CALL:
            _mark_in_frame(arena, masks, graph.actions[number].entry)
    while arena.stack.size and not arena.status:
        target = pop(arena)
        if target >= 0:
            for byte in range(256):
                move = graph.moves[target * graph.columns + byte]
                masks.is_closing[byte] |= move == RETURNING
                _mark_in_frame(arena, masks, move)
        elif target != RETURNING:
            action = graph.actions[~target]
            _mark_in_frame(arena, masks, action.entry)
            if action.kind == layout.CALL:
                _mark_in_frame(arena, masks, graph.returns[action.operand])
            elif action.kind == layout.COUNT:
                _mark_in_frame(arena, masks, action.operand)
    return arena.status


@kernel
def _suffix_at(masks: StateMasks, position: int) -> int:
    """Return the number of the suffix that starts at a position in the trie's spelling."""
    return bisect_right(masks.suffix_starts, 0, 1, 1, masks.suffix_starts.size, position) - 1


@linked
def _judge(masks: StateMasks, target: int, token: int, position: int) -> int:
    """Run the FSM from an entry over the rest of a token, and return the verdict.

    That is FITS, FAILS, or the suffix that is left when the token leaves the frame. A token is too
    short to use up a counter, so counters are ignored.
    """
    graph = masks.graph
    arena = graph.guide.arena
    trie = graph.guide.cache.trie
    end = trie.token_start[token + 1]
    stack = arena.stack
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
            target = pop(arena)
        else:
            return layout.FITS if position == end else _suffix_at(masks, position)
    is_live = target != layout.DEAD and (
        trie.is_complete != 0
        or can_finish(arena, trie, graph.guide.cache.reached, graph.nodes[target])
    )
    return layout.FITS if is_live else layout.FAILS


@linked
def _keep_once(slots: Table[Slot], words: Table[I32], length: int) -> int:
    """Intern the `length` words just beyond the end of `words`, and return their offset.

    The table grows to include them only if it has no equal run already.
    """
    new = span(words, words.size)
    code = 0
    for position in range(length):
        code += (new[position] + position) * (new[position] ^ 0x2545F491 * (position + 1))
    index = (code * 0x2545F4914F6CDD1D) >> 32
    while True:
        slot = slots[index & (slots.capacity - 1)]
        if slot.length == 0:
            slot.start = words.size
            slot.length = length
            slot.code = code
            words.size += length
            return slot.start
        if slot.code == code and slot.length == length:
            old = span(words, slot.start)
            differences = 0
            for position in range(length):
                differences |= old[position] ^ new[position]
            if not differences:
                return slot.start
        index += 1


@kernel
def _list_suffixes(masks: StateMasks, state: int) -> int:
    """List the suffixes of the tokens that leave a state's frame, and return their count.

    They are written just beyond the end of `lists`, and their tokens are allowed in the row just
    beyond the end of `rows`.
    """
    graph = masks.graph
    trie = masks.graph.guide.cache.trie
    found = span(masks.lists, masks.lists.size)
    count = 0
    for byte in range(256):
        if graph.moves[state * graph.columns + byte] == layout.DEAD:
            continue
        start = masks.candidate_ends[byte - 1] if byte else 0
        for position in range(start, masks.candidate_ends[byte]):
            token = masks.candidates[position]
            suffix = _judge(masks, state, token, trie.token_start[token])
            if suffix >= 0:
                set_bit(span(masks.rows, masks.rows.size), token)
                found[count] = suffix
                count = count + 1
    return count


@kernel
def _compute_mask(guide: GuideTables, masks: StateMasks, state: int) -> int:
    """Append a state's info, with its mask and its suffixes. Return the status."""
    arena = guide.arena
    cache = guide.cache
    rows = masks.rows
    lists = masks.lists
    node = masks.graph.nodes[state]
    words = cache.trie.row_words
    begin(arena)
    if not reserve(arena, rows, words) or not reserve(arena, lists, masks.candidates.size + 1):
        return arena.status
    is_live = cache.trie.is_complete != 0 or can_finish(arena, cache.trie, cache.reached, node)
    if arena.status:
        return arena.status
    status = fill_row(guide, node, masks.stops, rows.data + 4 * rows.size, words)
    count = _list_suffixes(masks, state) if masks.in_frame[state] and not status else 0
    if not status and not arena.status:
        info = masks.info[append(masks.info)]
        info.mask_start = _keep_once(masks.mask_slots, rows, words)
        info.list_start = _keep_once(masks.list_slots, lists, count) if count else 0
        info.list_length = count
        info.settled = state if is_live else layout.DEAD
    return status if status else arena.status


@long_entry
def compute_masks(guide: GuideTables, masks: StateMasks, end: int) -> int:
    """Compute the masks of the states up to `end`. Return the status."""
    status = 0
    while masks.info.size < end and not status:
        status = _compute_mask(guide, masks, masks.info.size)
    return status


@long_entry
def judge_suffixes(guide: GuideTables, masks: StateMasks) -> int:
    """Fill `verdicts`, with one for each place to return to and each suffix. Return the status."""
    graph = masks.graph
    verdicts = masks.verdicts
    count = masks.suffix_starts.size
    while verdicts.size < verdicts.capacity:
        begin(guide.arena)
        target = graph.returns[verdicts.size // count]
        for suffix in range(count):
            token = masks.suffix_tokens[suffix]
            position = masks.suffix_starts[suffix]
            verdicts[verdicts.size + suffix] = _judge(masks, target, token, position)
        if guide.arena.status:
            return guide.arena.status
        verdicts.size += count
    return 0
