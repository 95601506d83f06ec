"""The texts that `re.match` consumes whole. Here laziness and the order of alternatives count.

A state is the list of ways in which the match can still go on, in the order in which `re` would try
them. Once one of them can end, those after it will never be tried.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from fastguide import limits
from fastguide.errors import GrammarError, LimitError, UnsupportedError
from fastguide.grammar.regex import python, unicode
from fastguide.ir import charset
from fastguide.ir.charset import CharSet
from fastguide.ir.machine import Machine, partition
from fastguide.native.caches import memoize

_Step: TypeAlias = "int | _Loop | _Branch | _Look"
"""An `int` is the number of a set of characters."""

_Way: TypeAlias = "tuple[_Step, _Way] | None"
"""The steps that remain, as a linked list."""

_END = -1  # In place of the class of the next character.
_REFUSALS = {
    "GROUPREF": "a back-reference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
}


class _Loop(NamedTuple):
    body: int  # The number of a sequence of steps.
    low: int
    high: int | None
    is_lazy: bool


class _Branch(NamedTuple):
    options: tuple[int, ...]


class _Look(NamedTuple):
    """A test of the characters before, or of the one after, against numbered sets."""

    sets: tuple[int, ...]
    is_ahead: bool
    is_negated: bool


@memoize(maxsize=512)
def whole_matches(pattern: str) -> Machine:
    try:
        parsed = python.parse(pattern)
    except (re.error, OverflowError) as error:
        raise GrammarError(f"is not a valid regex: {error}") from None
    return _Matcher(parsed).machine().minimal()


class _Matcher:
    def __init__(self, parsed: python.Parsed) -> None:
        self._sets: dict[CharSet, int] = {}
        self._sequences: list[list[_Step]] = []
        self._memory = 0  # How many characters a lookbehind needs.
        self._looks_ahead = False
        self._start = self._then(self._sequence(parsed, parsed.state.flags), None)
        self._classes, self._holders = partition(list(self._sets))

    def _set(self, members: CharSet) -> int:
        return self._sets.setdefault(members, len(self._sets))

    def _add(self, steps: list[_Step]) -> int:
        self._sequences.append(steps)
        return len(self._sequences) - 1

    def _sequence(self, items: python.Parsed, flags: int) -> int:
        return self._add([step for op, part in items for step in self._steps(op.name, part, flags)])

    def _steps(self, name: str, argument: python.Parsed, flags: int) -> list[_Step]:
        if (members := python.characters(name, argument, flags)) is not None:
            return [self._set(members)]
        match name:
            case "BRANCH":
                return [_Branch(tuple(self._sequence(option, flags) for option in argument[1]))]
            case "SUBPATTERN":
                return self._sequences[self._sequence(*python.group(argument, flags))]
            case "MAX_REPEAT" | "MIN_REPEAT":
                body = self._sequence(argument[2], flags)
                return [_Loop(body, *python.counts(argument), is_lazy=name == "MIN_REPEAT")]
            case "ASSERT" | "ASSERT_NOT":
                steps = self._sequences[self._sequence(argument[1], flags)]
                return [self._look(steps, argument[0] > 0, name == "ASSERT_NOT")]
            case "AT" if "BOUNDARY" in argument.name:
                word = [self._set(unicode.python_class("w", bool(flags & re.ASCII)))]
                is_boundary = argument.name == "AT_BOUNDARY"
                sides = ((self._look(word, False, n), n != is_boundary) for n in (False, True))
                return [_Branch(tuple(self._add([a, self._look(word, True, b)]) for a, b in sides))]
            case "FAILURE":
                return [self._set(charset.from_ranges([]))]
        raise UnsupportedError(f"has {_REFUSALS.get(name, 'an anchor')}")

    def _look(self, steps: Sequence[_Step], is_ahead: bool, is_negated: bool) -> _Look:
        sets = tuple(step for step in steps if isinstance(step, int))
        if len(sets) < len(steps) or (is_ahead and len(steps) != 1):
            what = (
                "lookahead for more than one character" if is_ahead else "lookbehind with choices"
            )
            raise UnsupportedError(f"has a {what}")
        self._memory = max(self._memory, 0 if is_ahead else len(steps))
        self._looks_ahead |= is_ahead
        return _Look(sets, is_ahead, is_negated)

    def _then(self, sequence: int, way: _Way) -> _Way:
        for step in reversed(self._sequences[sequence]):
            way = (step, way)
        return way

    def _passes(self, look: _Look, before: tuple[int, ...], after: int) -> bool:
        seen = (after,) if look.is_ahead else before[max(len(before) - len(look.sets), 0) :]
        pairs = zip(reversed(look.sets), reversed(seen), strict=False)
        matches = all(each != _END and number in self._holders[each] for number, each in pairs)
        if matches and len(seen) < len(look.sets):
            raise UnsupportedError("looks at the text before the terminal")
        return matches != look.is_negated

    def _ready(
        self, ways: tuple[_Way, ...], before: tuple[int, ...], after: int
    ) -> tuple[list[tuple[int, _Way]], bool]:
        """The ways that are about to take a character, and whether the match can end instead."""
        # With each way go the loops whose round began here: `re` starts none after an empty one.
        stack: list[tuple[_Way, frozenset[_Way]]] = [(way, frozenset()) for way in reversed(ways)]
        ready: list[tuple[int, _Way]] = []
        seen = set()
        while stack:
            way, begun = item = stack.pop()
            if way is None:
                return ready, True
            if item in seen:
                continue
            seen.add(item)
            step, rest = way
            if isinstance(step, int):
                ready.append((step, rest))
            elif isinstance(step, _Look):
                stack += [(rest, begun)] if self._passes(step, before, after) else []
            elif isinstance(step, _Branch):
                stack += [(self._then(option, rest), begun) for option in reversed(step.options)]
            elif step.high == 0 or way in begun:
                stack.append((rest, begun - {way}))
            else:
                high = step.high and step.high - 1
                again = (step._replace(low=max(step.low - 1, 0), high=high), rest)
                options = [(self._then(step.body, again), begun if step.low else begun | {again})]
                options += [] if step.low else [(rest, begun)]
                stack += options if step.is_lazy else reversed(options)
        return ready, False

    def machine(self) -> Machine:
        states: list[tuple[tuple[_Way, ...], tuple[int, ...]]] = [((self._start,), ())]
        numbers, moves, accepting = {states[0]: 0}, [], set()
        for number, (ways, before) in enumerate(states):
            ready, may_end = self._ready(ways, before, _END)
            accepting |= {number} if may_end else set()
            row = {}
            for symbol, holders in enumerate(self._holders):
                if self._looks_ahead:
                    ready, would_end = self._ready(ways, before, symbol)
                    if would_end != may_end:
                        raise UnsupportedError("looks at the text after the terminal")
                if rests := tuple(dict.fromkeys(rest for step, rest in ready if step in holders)):
                    state = (rests, (*before, symbol)[-self._memory :] if self._memory else ())
                    row[symbol] = numbers.setdefault(state, len(numbers))
                    states += [state] if len(numbers) > len(states) else []
            moves.append(row)
            if len(states) > limits.TERMINAL_STATES:
                raise LimitError("has too many states")
        return Machine(self._classes, moves, accepting)
