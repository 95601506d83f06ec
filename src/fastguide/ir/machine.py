"""Deterministic automata over code points, for languages that have no short expression."""

import itertools
from array import array
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fastguide.ir import charset, kinds
from fastguide.ir import expression as ex
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression


class Machine(NamedTuple):
    """It starts in state 0. A move takes the number of a class, and no two classes overlap."""

    classes: Sequence[CharSet]
    moves: Sequence[dict[int, int]]
    accepting: Collection[int]

    def minimal(self) -> "Machine":
        """Without dead states, and with equivalent ones merged, by Moore's algorithm."""
        live = self._distances().keys() | {0}
        moves = {
            state: sorted(move for move in self.moves[state].items() if move[1] in live)
            for state in sorted(live)
        }
        blocks, count = {state: int(state in self.accepting) for state in moves}, 0
        while count < (count := len(set(blocks.values()))):
            numbers: dict[object, int] = {}
            blocks = {
                state: numbers.setdefault(
                    (blocks[state], *((symbol, blocks[target]) for symbol, target in ways)),
                    len(numbers),
                )
                for state, ways in moves.items()
            }
        merged = {blocks[s]: {symbol: blocks[t] for symbol, t in ways} for s, ways in moves.items()}
        accepting = {blocks[state] for state in moves if state in self.accepting}
        return Machine(self.classes, [merged[block] for block in range(len(merged))], accepting)

    def after(self, state: int) -> "Machine":
        """The texts, but the empty one, that lead from a state to an accepting one."""
        moves = [{symbol: target + 1 for symbol, target in each.items()} for each in self.moves]
        return Machine(self.classes, [moves[state], *moves], {each + 1 for each in self.accepting})

    def first_characters(self, state: int = 0) -> CharSet:
        return charset.union(*(self.classes[symbol] for symbol in self.moves[state]))

    def expression(self) -> Expression:
        """`kinds.TABLE` describes the data."""
        shortest, longest = self._distances(), self._longest()
        if 0 not in shortest:
            return ex.NOTHING
        rows = {state: self._row(state, shortest) for state in sorted(shortest)}
        sizes = (kinds.TABLE_HEADER + 2 * len(row) for row in rows.values())
        offsets = {-1: -1, **dict(zip(rows, itertools.accumulate(sizes, initial=0), strict=False))}
        data = array("i")
        for state, row in rows.items():
            data.extend((shortest[state], longest.get(state, kinds.UNBOUNDED), len(row)))
            data.extend(field for start, target in row for field in (start, offsets[target]))
        return Expression(kinds.TABLE, data=data.tobytes()) if longest.get(0, 1) else ex.BLANK

    def _row(self, state: int, live: Collection[int]) -> list[tuple[int, int]]:
        by_target: dict[int, list[CharSet]] = {}
        for symbol, target in self.moves[state].items():
            if target in live:
                by_target.setdefault(target, []).append(self.classes[symbol])
        spans = [
            (start, end, target)
            for target, sets in by_target.items()
            for start, end in charset.ranges(charset.union(*sets))
        ]
        targets = {0: -1} | {end: -1 for _, end, _ in spans}
        return sorted((targets | {start: target for start, _, target in spans}).items())

    def _sources(self) -> list[list[int]]:
        sources: list[list[int]] = [[] for _ in self.moves]
        for state, moves in enumerate(self.moves):
            for target in set(moves.values()):
                sources[target].append(state)
        return sources

    def _distances(self) -> dict[int, int]:
        """The length of the shortest text from each live state."""
        sources, distances = self._sources(), dict.fromkeys(self.accepting, 0)
        queue = list(distances)
        for state in queue:
            for source in sources[state]:
                if source not in distances:
                    distances[source] = distances[state] + 1
                    queue.append(source)
        return distances

    def _longest(self) -> dict[int, int]:
        """The length of the longest text from each live state that reaches no cycle."""
        sources, live = self._sources(), self._distances()
        targets = {state: live.keys() & self.moves[state].values() for state in live}
        waiting = {state: len(each) for state, each in targets.items()}
        queue = [state for state, count in waiting.items() if not count]
        longest: dict[int, int] = {}
        for state in queue:
            longest[state] = max((longest[target] + 1 for target in targets[state]), default=0)
            for source in sources[state]:
                waiting[source] -= 1
                queue += [] if waiting[source] else [source]
        return longest


def partition(sets: Sequence[CharSet]) -> tuple[list[CharSet], list[frozenset[int]]]:
    """The classes of characters that no set tells apart, and for each, the sets that hold it."""
    flips: dict[int, int] = {0: 0, kinds.UNICODE_END: 0}
    for number, members in enumerate(sets):
        for point in members:
            flips[point] = flips.get(point, 0) ^ 1 << number
    spans: dict[int, list[tuple[int, int]]] = {}
    holders = 0
    for start, end in itertools.pairwise(sorted(flips)):
        holders ^= flips[start]
        spans.setdefault(holders, []).append((start, end))
    classes = {
        bits: members for bits, each in spans.items() if (members := charset.from_ranges(each))
    }
    numbers = range(len(sets))
    return [*classes.values()], [frozenset(n for n in numbers if bits >> n & 1) for bits in classes]
