"""The ignored text before a word. The two form one text, since tokens so often span both."""

from fastguide.grammar.input.work import spend
from fastguide.grammar.regex import assertions
from fastguide.ir import charset, expression as ex
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression
from fastguide.ir.machine import Machine


class Gaps:
    """`longest` bounds the characters of a gap, and with `is_single` it holds one match at most.

    With `is_ordered`, as in Lark, an ignored terminal never stops short of its whole match.
    """

    def __init__(
        self, ignored: list[Machine], longest: int | None, is_ordered: bool, is_single: bool
    ) -> None:
        self._ignored = ignored if longest != 0 else []
        self._longest = longest
        self._most_pieces = 1 if is_single else None
        starts = [machine.first_characters() for machine in self._ignored]
        self.first = charset.union(*starts)
        self.last = charset.union(*[machine.last_characters() for machine in self._ignored])
        self._longer = [_lengthening_characters(machine) for machine in self._ignored]
        spend(len(starts) * sum(map(len, starts)))
        self._may_split = [
            not is_ordered or _may_split(machine, self._longer[n], starts[:n] + starts[n + 1 :])
            for n, machine in enumerate(self._ignored)
        ]
        self._any_longer = charset.union(*self._longer)
        # Most gaps are a run of one class. These are such runs, by their fewest characters.
        self._runs: list[Expression] = []
        if not is_single and all(map(_is_one_class, self._ignored)) and all(self._may_split):
            self._runs = [ex.repeat(ex.chars(self.first), fewest, longest) for fewest in (0, 1)]
        self._pieces: dict[tuple[bool, ...], Expression] = {}

    def before(self, rest: Expression, following: CharSet, fewest: int = 0) -> Expression:
        """`fewest` pieces of ignored text or more, which is 0 or 1, and then the rest of a text.

        `following` has the first characters of the rest. It is empty at the end of the output.
        """
        if not self._ignored:
            return ex.NOTHING if fewest else rest
        spend(len(self._ignored))
        if self._runs and not charset.overlap(self._any_longer, following):
            return ex.concat(self._runs[fewest], rest)
        are_free = tuple(
            may_split and not charset.overlap(longer, following)
            for may_split, longer in zip(self._may_split, self._longer, strict=True)
        )
        pieces = self._piece(are_free, is_last=not following)
        whole = ex.concat(ex.repeat(pieces, fewest, self._most_pieces), rest)
        if self._longest is None:
            return whole
        # A length would hide the rest of the text from the lookaheads in it, so it stands apart.
        loose = ex.repeat(self._piece((True,) * len(are_free), is_last=False))
        return ex.intersection(whole, ex.concat(ex.with_length(loose, 0, self._longest), rest))

    def _piece(self, are_free: tuple[bool, ...], is_last: bool) -> Expression:
        key = (is_last, *are_free)
        if key not in self._pieces:
            self._pieces[key] = ex.union(
                *[
                    machine.expression() if is_free else _whole_match(machine, is_last)
                    for machine, is_free in zip(self._ignored, are_free, strict=True)
                ]
            )
        return self._pieces[key]


def _lengthening_characters(machine: Machine) -> CharSet:
    symbols = {symbol for state in machine.accepting for symbol in machine.moves[state]}
    return charset.union(*[machine.classes[symbol] for symbol in symbols])


def _may_split(machine: Machine, longer: CharSet, other_starts: list[CharSet]) -> bool:
    """Whether starting an ignored terminal afresh, after a match, is the same as going on."""
    fresh = machine.moves[0]
    moves = (move for state in machine.accepting for move in machine.moves[state].items())
    is_same = all(fresh.get(symbol, target) == target for symbol, target in moves)
    return is_same and not any(charset.overlap(longer, start) for start in other_starts)


def _is_one_class(machine: Machine) -> bool:
    """Whether it is `[...]` or `[...]+`, or as good as that in a repeat."""
    fresh = machine.moves[0]
    stays_inside = all(moves.keys() <= fresh.keys() for moves in machine.moves)
    return stays_inside and all(target in machine.accepting for target in fresh.values())


def _whole_match(machine: Machine, is_last: bool) -> Expression:
    """An ignored terminal, where the text after it cannot lengthen its match."""
    options = []
    for state in machine.accepting:
        spend(
            10 * sum(map(len, machine.moves)) + len(machine.moves) * sum(map(len, machine.classes))
        )
        longer = machine.after(state)
        barred = ex.concat(longer.expression(), ex.ANY_TEXT)
        if not is_last:  # The next terminal must settle it, since the one after is out of sight.
            unsettled = longer._replace(accepting=range(1, len(longer.moves)))
            barred = ex.union(barred, unsettled.expression())
        ending_here = machine._replace(accepting={state}).expression()
        options.append(ex.concat(ending_here, assertions.rest_is(ex.complement(barred))))
    return ex.union(*options)
