"""Reading a TABLE: a deterministic automaton whose state is `low`, the offset of a row of data."""

from fastguide.automaton.arena import Arena, Node
from fastguide.ir.kinds import TABLE_HEADER, UNICODE_END
from fastguide.native import kernel


@kernel
def run_at(arena: Arena, table: Node, symbol: int) -> tuple[int, int]:
    """Where a symbol leads, which is negative for nowhere, and the end of the run that it is in."""
    row = arena.nodes[table.left].low + table.low
    runs, count = row + TABLE_HEADER, arena.data[row + 2]
    start, end = 1, count
    while start < end:
        middle = (start + end) >> 1
        if arena.data[runs + 2 * middle] <= symbol:
            start = middle + 1
        else:
            end = middle
    run_end = arena.data[runs + 2 * start] if start < count else UNICODE_END
    return arena.data[runs + 2 * start - 1], run_end


@kernel
def accepts_every_prefix(arena: Arena, table: Node) -> bool:
    data = arena.nodes[table.left]
    row = data.low
    while row < data.low + data.high and arena.data[row] == 0:
        row += TABLE_HEADER + 2 * arena.data[row + 2]
    return row == data.low + data.high


@kernel
def lengths_from(arena: Arena, data: int, offset: int) -> tuple[int, int]:
    row = arena.nodes[data].low + offset
    return arena.data[row], arena.data[row + 1]
