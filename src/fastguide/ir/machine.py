"""Deterministic automata over code points, for languages that have no short expression."""

import itertools
from array import array
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fastguide.ir import charset, expression as ex, kinds
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression


class Machine(NamedTuple):
    """It starts in state 0. A move takes the number of a class, and no two classes overlap."""

    classes: Sequence[CharSet]
    moves: Sequence[dict[int, int]]
    accepting: Collection[int]

    def minimal(self) -> "Machine":
        """Drop dead states, merge equivalent ones, and number them as they are reached."""
        block_of = self._equivalence_classes()
        if 0 not in block_of:
            return Machine(self.classes, [{}], ())
        numbers = {block_of[0]: 0}
        queue = [0]
        moves = []
        for state in queue:
            row = {}
            for symbol, target in sorted(self.moves[state].items()):
                if target in block_of:
                    if block_of[target] not in numbers:
                        numbers[block_of[target]] = len(queue)
                        queue.append(target)
                    row[symbol] = numbers[block_of[target]]
            moves.append(row)
        accepting = {number for number, state in enumerate(queue) if state in self.accepting}
        return Machine(self.classes, moves, accepting)

    def _equivalence_classes(self) -> dict[int, int]:
        """The number of each live state's class, by Hopcroft's algorithm."""
        block_of = {state: int(state in self.accepting) for state in self._distances()}
        blocks = [{state for state, block in block_of.items() if block == n} for n in (0, 1)]
        arrivals: dict[int, list[tuple[int, int]]] = {state: [] for state in block_of}
        for state in block_of:
            for symbol, target in self.moves[state].items():
                if target in arrivals:
                    arrivals[target].append((symbol, state))
        waiting = {0, 1}
        while waiting:
            symbols_into: dict[int, int] = {}  # For each source, a bit for each symbol.
            for target in blocks[waiting.pop()]:
                for symbol, source in arrivals[target]:
                    symbols_into[source] = symbols_into.get(source, 0) | 1 << symbol
            groups: dict[tuple[int, int], set[int]] = {}
            for source, symbols in symbols_into.items():
                groups.setdefault((block_of[source], symbols), set()).add(source)
            for (old, _), group in groups.items():
                if len(group) < len(blocks[old]):
                    blocks[old] -= group
                    is_smaller = len(group) < len(blocks[old])
                    waiting.add(len(blocks) if is_smaller or old in waiting else old)
                    block_of.update(dict.fromkeys(group, len(blocks)))
                    blocks.append(group)
        return block_of

    def accepts(self, text: str) -> bool:
        state = 0
        for point in map(ord, text):
            moves = self.moves[state].items()
            targets = [to for symbol, to in moves if charset.contains(self.classes[symbol], point)]
            if not targets:
                return False
            state = targets[0]
        return state in self.accepting

    def after(self, state: int) -> "Machine":
        """The texts, but the empty one, that lead from a state to an accepting one."""
        moves = [{symbol: target + 1 for symbol, target in each.items()} for each in self.moves]
        return Machine(self.classes, [moves[state], *moves], {each + 1 for each in self.accepting})

    def first_characters(self, state: int = 0) -> CharSet:
        return charset.union(*(self.classes[symbol] for symbol in self.moves[state]))

    def last_characters(self) -> CharSet:
        moves = (move for each in self.moves for move in each.items())
        symbols = {symbol for symbol, target in moves if target in self.accepting}
        return charset.union(*(self.classes[symbol] for symbol in symbols))

    def expression(self) -> Expression:
        """Return the machine as a TABLE, whose data `kinds.TABLE` describes."""
        shortest = self._distances()
        longest = self._longest()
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
        sources = self._sources()
        distances = dict.fromkeys(self.accepting, 0)
        queue = list(distances)
        for state in queue:
            for source in sources[state]:
                if source not in distances:
                    distances[source] = distances[state] + 1
                    queue.append(source)
        return distances

    def _longest(self) -> dict[int, int]:
        """The length of the longest text from each live state that reaches no cycle."""
        sources = self._sources()
        live = self._distances()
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


def partition(sets: Sequence[CharSet]) -> tuple[list[CharSet], list[int]]:
    """The classes that no set tells apart, and for each, a bit for every set that holds it."""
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
    return [*classes.values()], [*classes]
