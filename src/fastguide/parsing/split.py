"""Splitting a text among the parts of a grammar that was joined with `+`, `|` and `repeat`."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fastguide.automaton.automaton import Automaton
from fastguide.grammar.joins import Concat, Part, Repeat, Union
from fastguide.grammar.sources import TokenSource

ReadTokens = Callable[[Part, bytes], dict[int, bool]]


class Piece(NamedTuple):
    grammar: Part
    start: int
    end: int
    parts: tuple["Piece", ...] = ()
    is_open: bool = False  # The text ends within it, and may go on.


class Splitter:
    """Splits one text. Where there are several ways, earlier parts take as much as they can.

    Args:
        name_of: How a token that the grammar names is written in the text.
        read_tokens: `read_as_tokens`, for a part that needs it.
    """

    def __init__(
        self,
        data: bytes,
        is_partial: bool,
        name_of: Callable[[str | int], bytes],
        read_tokens: ReadTokens,
    ) -> None:
        self._data = data
        self._is_partial = is_partial
        self._name_of = name_of
        self._read_tokens = read_tokens
        self._automata: dict[int, Automaton] = {}

    def split(self, grammar: Part) -> Piece | None:
        return next((each for each in self._ways(grammar, 0) if each.end == len(self._data)), None)

    def _ways(self, grammar: Part, start: int) -> Iterator[Piece]:
        source = grammar.source
        if isinstance(source, Union):
            for option in source.parts:
                for piece in self._ways(option, start):
                    yield Piece(grammar, start, piece.end, (piece,), piece.is_open)
        elif isinstance(source, Concat):
            count = len(source.parts)
            yield from self._in_a_row(grammar, start, source.parts, count, count)
        elif isinstance(source, Repeat):
            yield from self._in_a_row(grammar, start, source.parts, source.at_least, source.at_most)
        elif isinstance(source, TokenSource):
            if self._data.startswith(name := self._name_of(source.token), start):
                yield Piece(grammar, start, start + len(name))
        elif grammar.language.needs_tokens:
            for length, may_end in reversed(self._read_tokens(grammar, self._data[start:]).items()):
                is_open = self._is_partial and start + length == len(self._data)
                if may_end or is_open:
                    yield Piece(grammar, start, start + length, is_open=is_open)
        else:
            yield from self._within(grammar, start)

    def _in_a_row(
        self, grammar: Part, start: int, parts: Sequence[Part], least: int, most: int | None
    ) -> Iterator[Piece]:
        """The ways through parts in a row. It does not recurse, since a repeat may be long."""
        taken: list[Piece] = []
        searches = [self._ways(parts[0], start) if most != 0 else iter(())]
        seen = {(0, start)}
        while searches:
            piece = next(searches[-1], None)
            if piece is None:
                end = taken[-1].end if taken else start
                is_open = self._is_partial and end == len(self._data)
                if len(taken) >= least or is_open:
                    yield Piece(grammar, start, end, tuple(taken), is_open)
                searches.pop()
                del taken[-1:]
                continue
            count = len(taken) + 1
            place = count if most is not None else min(count, least), piece.end
            if place not in seen:
                seen.add(place)
                taken.append(piece)
                is_last = count == most or piece.is_open
                searches.append(
                    iter(()) if is_last else self._ways(parts[count % len(parts)], piece.end)
                )

    def _within(self, grammar: Part, start: int) -> Iterator[Piece]:
        if id(grammar) not in self._automata:
            self._automata[id(grammar)] = grammar.language.automaton()
        automaton = self._automata[id(grammar)]
        data = self._data
        longest = automaton.read(automaton.start, data[start:])
        end = start + longest.length
        is_open = self._is_partial and end == len(data)
        if longest.may_end or is_open:
            yield Piece(grammar, start, end, is_open=is_open)
        progress = automaton.read(automaton.start, b"")
        ends = []
        for position in range(start, end):
            ends += [position] if progress.may_end else []
            progress = automaton.read(progress.state, data[position : position + 1])
        yield from (Piece(grammar, start, each) for each in reversed(ends))
