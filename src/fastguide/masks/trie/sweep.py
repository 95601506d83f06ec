"""Running the automaton down the whole trie, for states that allow much of the vocabulary.

`walk` takes a branch for each trie node, and most are mispredicted. A sweep numbers the states
that it meets, keeps their moves in a dense table, and runs over spans of neighbouring nodes.

A node's *mark* is its state's number above two flags. Outside the spans, every mark is 0.
"""

import numpy as np

from fastguide.automaton.arena import EMPTY, EPSILON, MISSING, Arena, Node
from fastguide.automaton.attributes import max_int, may_start, min_int, next_start
from fastguide.automaton.encodings import end_of_plain_bytes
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

MAY_END = 1
ENDED_EARLIER = 2
FLAG_BITS = 2
FIRST_OPEN = 2  # EMPTY and EPSILON have their own numbers, and nothing follows either.
OPEN_MARK = FIRST_OPEN << FLAG_BITS

_TABLED = 1023  # Later states share one row of moves, which stays unknown.
_CHUNK = 32
_ROOT_BITS = 63


@record
class Span(Record):
    start: I32
    end: I32


@record
class Met(Record):
    state: I32
    token: I32  # One that leads to it, or NO_TOKEN. `name_tokens` sets it.
    value: I32  # For the caller's use.


@record
class Sweep(Record):
    """Its tables have room for any sweep of a trie with the nodes that it was made for."""

    visited: I64
    marks: Table[I32]
    spans: Table[Span]
    met: Table[Met]
    moves: Table[I32]


def new_sweep(nodes: int) -> Sweep:
    sweep = Sweep(spans=nodes + 1, met=nodes + FIRST_OPEN + 1, moves=256 * (_TABLED + 1))
    sweep.store("marks", np.zeros(nodes, np.int32))
    sweep.arrays["moves"][: 256 * FIRST_OPEN] = 0
    sweep.arrays["moves"][256 * _TABLED :] = MISSING
    return sweep


@kernel
def _meet(arena: Arena, sweep: Sweep, state: int) -> int:
    """A state's number. It is kept in the stamp, which a search may overwrite at no harm."""
    node = arena.nodes[state]
    number = ~node.stamp
    if not 0 <= number < sweep.met.size or sweep.met[number].state != state:
        number = append(sweep.met)
        sweep.met[number].state, sweep.met[number].token = state, NO_TOKEN
        node.stamp = ~number
        if FIRST_OPEN <= number < _TABLED:
            moves = span(sweep.moves, number << 8)
            for byte in range(256):
                moves[byte] = MISSING
    return number


@kernel
def _end_of_like_bytes(arena: Arena, node: Node, byte: int) -> int:
    """The bytes from this one up to the result have the same move."""
    if node.kind != kinds.TEXT or byte >= 0x80:
        return byte + 1
    end = min_int(run_end(arena, node.left, byte), 0x80)
    return min_int(end, end_of_plain_bytes(byte)) if node.low == kinds.QUOTED else end


@linked
def _learn(arena: Arena, sweep: Sweep, number: int, byte: int) -> int:
    node, state = arena.nodes[sweep.met[number].state], sweep.met[number].state
    if may_start(node, byte):
        state, end = step(arena, state, byte), _end_of_like_bytes(arena, node, byte)
    else:
        state, end = EMPTY, next_start(node, byte)
    mark = state if state <= EPSILON else _meet(arena, sweep, state)
    mark = mark << FLAG_BITS | arena.nodes[state].nullable & MAY_END
    for each in range(byte, end if number < _TABLED else 0):
        sweep.moves[number << 8 | each] = mark
    return mark


@kernel
def _add_children(trie: Trie, sweep: Sweep, first: int, last: int, done: int) -> None:
    start, end, spans = trie.first_child[first], trie.first_child[last + 1], sweep.spans
    if spans.size > done and spans[spans.size - 1].end == start:
        spans[spans.size - 1].end = end
    elif start < end:
        added = spans[append(spans)]
        added.start, added.end = start, end


@kernel
def _mark_chunk(arena: Arena, trie: Trie, sweep: Sweep, start: int, end: int, done: int) -> None:
    marks, moves, parents = span(sweep.marks, 0), span(sweep.moves, 0), span(trie.parent, 0)
    first, last = end, MISSING
    for place in range(start, end):
        above, byte = marks[parents[place]], trie.label[place]
        mark = moves[min_int(above >> FLAG_BITS, _TABLED) << 8 | byte]
        if mark == MISSING:
            mark = _learn(arena, sweep, above >> FLAG_BITS, byte)
        marks[place] = mark | (above | above << 1) & ENDED_EARLIER
        first = min_int(first, place if mark >= OPEN_MARK else end)
        last = place if mark >= OPEN_MARK else last
    if last != MISSING:
        _add_children(trie, sweep, first, last, done)


@linked
def run_sweep(arena: Arena, trie: Trie, sweep: Sweep, state: int, roots: int) -> None:
    """Mark every node that a state can read from some of the first, which keep a mark of 0.

    `roots` has a bit for each of those.
    """
    spans, done = sweep.spans, 0
    for position in range(spans.size):
        old = spans[position]
        clear_words(span(sweep.marks, old.start), old.end - old.start)
    spans.size = sweep.met.size = sweep.visited = 0
    _meet(arena, sweep, EMPTY)
    _meet(arena, sweep, EPSILON)
    for root in range(_ROOT_BITS):
        if roots >> root & 1:
            sweep.marks[root] = _meet(arena, sweep, state) << FLAG_BITS
            _add_children(trie, sweep, root, root, 0)
    while done < spans.size and not arena.status:
        start, end = spans[done].start, spans[done].end
        done += 1
        sweep.visited += end - start
        for chunk in range(start, end, _CHUNK):
            _mark_chunk(arena, trie, sweep, chunk, min_int(chunk + _CHUNK, end), done)
    for root in range(_ROOT_BITS):
        if roots >> root & 1:
            sweep.marks[root] = 0


@linked
def name_tokens(trie: Trie, sweep: Sweep) -> None:
    for position in range(sweep.spans.size):
        for place in range(sweep.spans[position].start, sweep.spans[position].end):
            met = sweep.met[sweep.marks[place] >> FLAG_BITS]
            met.token = max_int(met.token, trie.token[place])
