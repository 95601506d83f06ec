"""Reading a TABLE: a deterministic automaton whose state is `low`, the offset of a row of data."""

from fastguide.automaton.arena import Arena, Node, bisect_right
from fastguide.ir.kinds import TABLE_HEADER, UNICODE_END
from fastguide.native import kernel


@kernel
def run_at(arena: Arena, table: Node, symbol: int) -> tuple[int, int]:
    """Return the row that a symbol leads to, or a negative number, and the end of its run."""
    row = arena.nodes[table.left].low + table.low
    count = arena.data[row + 2]
    runs = row + TABLE_HEADER  # Each run is its first code point, and then its target.
    next_run = bisect_right(arena.data, runs, 2, 1, count, symbol)
    run_end = arena.data[runs + 2 * next_run] if next_run < count else UNICODE_END
    return arena.data[runs + 2 * next_run - 1], run_end


@kernel
def longest_rest(arena: Arena, table: Node) -> int:
    """Return the most code points that any state of the table needs, to reach an accepting one."""
    data = arena.nodes[table.left]
    row = data.low
    most = 0
    while row < data.low + data.high:
        most = max(most, arena.data[row])
        row += TABLE_HEADER + 2 * arena.data[row + 2]
    return most


@kernel
def lengths_from(arena: Arena, data: int, offset: int) -> tuple[int, int]:
    """Return the lengths of the shortest and the longest text from the row at `offset`."""
    row = arena.nodes[data].low + offset
    return arena.data[row], arena.data[row + 1]
