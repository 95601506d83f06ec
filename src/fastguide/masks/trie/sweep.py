"""Running the automaton down the whole trie, for states that allow much of the vocabulary.

`walk` takes a branch for each trie node, and most are mispredicted. A sweep numbers the states
that it meets, keeps their moves in a dense table, and runs over spans of neighbouring nodes.

A node's *mark* is its state's number above two flags. Outside the spans, every mark is 0.
"""

import numpy as np

from fastguide.automaton.arena import EMPTY, EPSILON, MISSING, Arena, Node, charge
from fastguide.automaton.attributes import may_start, next_start
from fastguide.automaton.encodings import INVALID, end_of_like_leads, end_of_plain_bytes, read_byte
from fastguide.automaton.symbols import run_end
from fastguide.automaton.transitions import step
from fastguide.ir import kinds
from fastguide.native import (
    I32,
    I64,
    Record,
    Table,
    append,
    clear_words,
    kernel,
    linked,
    record,
    span,
)
from fastguide.vocabulary.trie import NO_TOKEN, Trie

MAY_END = 1  # The state is accepting.
ENDED_EARLIER = 2  # So was the state at some node above.
FLAG_BITS = 2
FIRST_OPEN = 2  # EMPTY and EPSILON have their own numbers, and nothing follows either.
OPEN_MARK = FIRST_OPEN << FLAG_BITS  # From this mark up, more bytes can follow.

_TABLED = 1023  # Later states share one row of moves, which stays unknown.
_CHUNK = 32
_CONTINUATIONS_END = 0xC0
_ROOT_BITS = 63  # The usable bits of `roots`.


@record
class Span(Record):
    """A range of trie nodes that the sweep visited."""

    start: I32
    end: I32


@record
class Met(Record):
    """A state that the sweep has met. Its index in `Sweep.met` is the number in the marks."""

    state: I32
    token: I32  # One that leads to it, or NO_TOKEN. `name_tokens` sets it.
    value: I32  # For the caller's use.


@record
class Sweep(Record):
    """The results of the last sweep. The tables have room for any sweep, so they never grow."""

    visited: I64
    marks: Table[I32]
    spans: Table[Span]
    met: Table[Met]
    moves: Table[I32]


def new_sweep(nodes: int) -> Sweep:
    sweep = Sweep(spans=nodes + 1, met=nodes + FIRST_OPEN + 1, moves=256 * (_TABLED + 1))
    # `zeros` would leave the first sweep to fault its pages in.
    sweep.store("marks", np.full(nodes, 0, np.int32))
    sweep.arrays["moves"][: 256 * FIRST_OPEN] = 0
    sweep.arrays["moves"][256 * _TABLED :] = MISSING
    return sweep


@kernel
def _meet(arena: Arena, sweep: Sweep, state: int) -> int:
    """Return a state's number, giving it one if it is new.

    The number is kept in the node's stamp. If a search overwrites that, the state just gets
    another.
    """
    node = arena.nodes[state]
    number = ~node.stamp
    if not 0 <= number < sweep.met.size or sweep.met[number].state != state:
        number = append(sweep.met)
        sweep.met[number].state = state
        sweep.met[number].token = NO_TOKEN
        node.stamp = ~number
        if FIRST_OPEN <= number < _TABLED:
            moves = span(sweep.moves, number << 8)
            for byte in range(256):
                moves[byte] = MISSING
    return number


@kernel
def _end_of_like_blocks(arena: Arena, node: Node, byte: int) -> int:
    """Return where the run of bytes that a node treats alike ends.

    For the bytes of UTF-8 beyond ASCII, each of which stands for a block of code points.
    """
    remaining, start = read_byte(node.low, node.extra, node.high, byte)
    if remaining == INVALID:
        return byte + 1
    valid_end = kinds.SURROGATES_START if start < kinds.SURROGATES_START else kinds.UNICODE_END
    blocks = (min(run_end(arena, node.left, start), valid_end) - start) >> 6 * remaining
    limit = _CONTINUATIONS_END if byte < _CONTINUATIONS_END else end_of_like_leads(byte)
    return min(byte + max(blocks, 1), limit)


@kernel
def end_of_like_bytes(arena: Arena, node: Node, byte: int) -> int:
    """Return the end of a run of bytes, from `byte` on, that all lead to the same state."""
    if byte >= 0x80 and (node.kind == kinds.TEXT or node.kind == kinds.PARTIAL):
        return _end_of_like_blocks(arena, node, byte)
    if node.kind != kinds.TEXT:
        return byte + 1
    end = min(run_end(arena, node.left, byte), 0x80)
    return min(end, end_of_plain_bytes(byte)) if node.low == kinds.QUOTED else end


@linked
def _learn(arena: Arena, sweep: Sweep, number: int, byte: int) -> int:
    """Compute a move that the table lacks, store it for its run of bytes, and return its mark."""
    state = sweep.met[number].state
    node = arena.nodes[state]
    if may_start(node, byte):
        state = step(arena, state, byte)
        end = end_of_like_bytes(arena, node, byte)
    else:
        state = EMPTY
        end = next_start(node, byte)
    mark = state if state <= EPSILON else _meet(arena, sweep, state)
    mark = mark << FLAG_BITS | arena.nodes[state].nullable & MAY_END
    if number < _TABLED:
        for each in range(byte, end):
            sweep.moves[number << 8 | each] = mark
    return mark


@kernel
def first_mark(arena: Arena, sweep: Sweep, state: int) -> int:
    """Number the states afresh, which voids the last sweep, and return the mark to start from."""
    sweep.met.size = 0
    _meet(arena, sweep, EMPTY)
    _meet(arena, sweep, EPSILON)
    return _meet(arena, sweep, state) << FLAG_BITS


@kernel
def has_numbers_for(sweep: Sweep, length: int) -> bool:
    """Whether `mark_after` may read so many more bytes. Each can meet a new state."""
    return sweep.met.size + length <= sweep.met.capacity


@kernel
def mark_after(arena: Arena, sweep: Sweep, mark: int, byte: int) -> int:
    """Return the mark after a byte, without ENDED_EARLIER."""
    known = sweep.moves[min(mark >> FLAG_BITS, _TABLED) << 8 | byte]
    return _learn(arena, sweep, mark >> FLAG_BITS, byte) if known == MISSING else known


@kernel
def _add_children(trie: Trie, sweep: Sweep, first: int, last: int, done: int) -> None:
    """Queue the children of the nodes `first` to `last`, extending a waiting span if they touch."""
    start = trie.first_child[first]
    end = trie.first_child[last + 1]
    spans = sweep.spans
    if spans.size > done and spans[spans.size - 1].end == start:
        spans[spans.size - 1].end = end
    elif start < end:
        added = spans[append(spans)]
        added.start = start
        added.end = end


@kernel
def _mark_chunk(arena: Arena, trie: Trie, sweep: Sweep, start: int, end: int, done: int) -> None:
    """Mark some nodes from their parents' marks, and queue the children of those still open.

    This is the hot loop. It is written with selects, so that its only branch is a rare one.
    """
    marks = span(sweep.marks, 0)
    moves = span(sweep.moves, 0)
    parents = span(trie.parent, 0)
    first = end
    last = MISSING
    for place in range(start, end):
        above = marks[parents[place]]
        byte = trie.label[place]
        mark = moves[min(above >> FLAG_BITS, _TABLED) << 8 | byte]
        if mark == MISSING:
            mark = _learn(arena, sweep, above >> FLAG_BITS, byte)
        marks[place] = mark | (above | above << 1) & ENDED_EARLIER
        first = min(first, place if mark >= OPEN_MARK else end)
        last = place if mark >= OPEN_MARK else last
    if last != MISSING:
        _add_children(trie, sweep, first, last, done)


@linked
def run_sweep(arena: Arena, trie: Trie, sweep: Sweep, state: int, roots: int) -> None:
    """Mark every trie node that `state` can read from some roots.

    `roots` has a bit for each of the first nodes to start from. Those keep a mark of 0.
    """
    spans = sweep.spans
    done = 0
    for position in range(spans.size):
        old = spans[position]
        clear_words(span(sweep.marks, old.start), old.end - old.start)
    spans.size = sweep.visited = 0
    mark = first_mark(arena, sweep, state)
    for root in range(_ROOT_BITS):
        if roots >> root & 1:
            sweep.marks[root] = mark
            _add_children(trie, sweep, root, root, 0)
    while done < spans.size and not arena.status:
        start = spans[done].start
        end = spans[done].end
        done += 1
        sweep.visited += end - start
        for chunk in range(start, end, _CHUNK):
            _mark_chunk(arena, trie, sweep, chunk, min(chunk + _CHUNK, end), done)
    for root in range(_ROOT_BITS):
        if roots >> root & 1:
            sweep.marks[root] = 0
    charge(arena, sweep.visited >> 4)


@linked
def name_tokens(trie: Trie, sweep: Sweep) -> None:
    """Give each state that the sweep met one token that leads to it."""
    for position in range(sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            met = sweep.met[sweep.marks[place] >> FLAG_BITS]
            met.token = max(met.token, trie.token[place])
