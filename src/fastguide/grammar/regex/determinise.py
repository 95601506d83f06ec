"""Building a regex's automaton in full, for what no lazy expression can say.

A state lists the *threads* by which a match can go on, in the order in which `re` tries them. A
thread is an instruction and its *conditions*: the lookaheads that it has passed, and that the text
has not yet settled. A condition holds threads of its own.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from fastguide import limits
from fastguide.errors import LimitError, UnsupportedError
from fastguide.grammar.input.work import spend
from fastguide.grammar.regex import nfa
from fastguide.grammar.regex.nfa import MATCH, MATCHED, Nfa
from fastguide.grammar.regex.tree import Node, unite
from fastguide.ir import charset
from fastguide.ir.charset import CharSet
from fastguide.ir.machine import Machine, partition

_Thread: TypeAlias = "tuple[int, _Conditions]"
_Conditions: TypeAlias = "frozenset[tuple[bool, frozenset[_Thread]]]"
"""Each lookahead is whether it is negated, and its threads."""

_Behind: TypeAlias = tuple[int, int]
"""The lookbehinds' bits that the text so far surely reaches, and those that it may reach."""

AT_START = -1
UNKNOWN = -2
"""In place of the code point before the text."""

_NONE: "_Conditions" = frozenset()
_SUCCESS: "_Thread" = (MATCH, _NONE)
_STATE_WORK = 20  # With its share of minimising the automaton and of writing its table.
_MOVE_WORK = 4
_MOST_EXAMPLES = 8
_MOST_ENDINGS = 2  # Each one multiplies the rules that a terminal can end.


class Side(NamedTuple):
    """What may stand next to a text: one of some characters, or the edge of the whole output."""

    characters: CharSet
    is_edge: bool


ANY_SIDE = Side(charset.EVERYTHING, True)


class LooksOutsideError(Exception):
    """A lookbehind needs more of the preceding text than is known."""


class TooManyStatesError(LimitError):
    pass


class Determiniser:
    """With `is_ordered`, a text counts only if the first match that `re` finds takes all of it."""

    def __init__(self, root: Node, is_ordered: bool) -> None:
        self.nfa = Nfa(root)
        self.looks_too_far = False  # Whether a lookahead needs two characters after the text.
        self._is_ordered = is_ordered
        sets = list(self.nfa.sets)
        spend(sum(map(len, sets)) * 2)
        self._classes, holders = partition(sets)
        spend(len(holders) * (len(sets) + len(self.nfa.behind_sets)) // 8)
        self._symbols = [
            frozenset(symbol for symbol, bits in enumerate(holders) if bits >> number & 1)
            for number in range(len(sets))
        ]
        self._behind_bits = [
            sum(1 << bit for bit, number in enumerate(self.nfa.behind_sets) if bits >> number & 1)
            for bits in holders
        ]
        self._taken: set[int] = set()
        self._advanced: dict[object, _Conditions | None] = {}

    def preceding_classes(self) -> list[CharSet]:
        """The classes of characters that the lookbehinds tell apart."""
        sets = list(self.nfa.sets)
        return partition([sets[number] for number in set(self.nfa.behind_sets)])[0]

    def machines(self, previous: int, most_states: int = 0) -> dict[Side, Machine]:
        """The texts after the code point `previous`, by what may follow them."""
        moves, endings = self._explore(self._first_behind(previous), most_states)
        widths = [len(members) for members in self._classes]
        machines = {}
        for ending, states in _fewer(endings, len(self._classes)).items():
            machine = Machine(self._classes, moves, states).minimal()
            spend(len(moves) + sum(widths[each] for row in machine.moves for each in row) // 2)
            characters = unite([self._classes[symbol] for symbol in ending if symbol >= 0])
            machines[Side(characters, -1 in ending)] = machine
        return machines

    def lost_text(self, machine: Machine) -> str | None:
        """A text that takes a part of the regex which `re` never gets to, if there is one."""
        takes = (n for n, instruction in enumerate(self.nfa.code) if instruction[0] == nfa.TAKE)
        for number in [each for each in takes if each not in self._taken][:_MOST_EXAMPLES]:
            if (text := self.nfa.text_through(number)) and not machine.accepts(text):
                return text
        return None

    def _first_behind(self, previous: int) -> _Behind:
        if previous < 0:
            return 0, (1 << len(self.nfa.behind_sets)) - 1 if previous == UNKNOWN else 0
        symbol = next(n for n, each in enumerate(self._classes) if charset.contains(each, previous))
        return self.nfa.behind_starts & self._behind_bits[symbol], self._behind_bits[symbol]

    def _behind_after(self, behind: _Behind, symbol: int) -> _Behind:
        starts = self.nfa.behind_starts
        bits = self._behind_bits[symbol]
        return (behind[0] << 1 | starts) & bits, (behind[1] << 1 | starts) & bits

    def _explore(
        self, behind: _Behind, most_states: int
    ) -> tuple[list[dict[int, int]], dict[frozenset[int], set[int]]]:
        """The moves, and the accepting states by the symbols that may follow; -1 is the end."""
        states = [(self._closure([(self.nfa.start, _NONE)], behind, self._is_ordered), behind)]
        numbers = {states[0]: 0}
        targets: dict[object, int] = {}  # The same, before the closure.
        moves: list[dict[int, int]] = []
        endings: dict[frozenset[int], set[int]] = {}
        anything = frozenset(range(-1, len(self._classes)))
        for number, (threads, behind) in enumerate(states):
            spend(_STATE_WORK)
            row = {}
            for symbol, moved in self._moves(threads, behind).items():
                key = (tuple(moved), after := self._behind_after(behind, symbol))
                if key not in targets:
                    state = (self._closure(moved, after, self._is_ordered), after)
                    targets[key] = numbers.setdefault(state, len(states))
                    states += [state] if len(numbers) > len(states) else []
                row[symbol] = targets[key]
            moves.append(row)
            if stops := [thread for thread in threads if thread[0] in (MATCH, MATCHED)]:
                ending = anything if stops[0] == _SUCCESS else self._ending(threads, behind)
                if ending:
                    endings.setdefault(ending, set()).add(number)
            if len(states) > (most_states or limits.TERMINAL_STATES):
                raise TooManyStatesError(
                    "it needs an automaton with too many states",
                    hint="lower its counts, or raise fastguide.limits.TERMINAL_STATES",
                )
        return moves, endings

    def _closure(
        self, threads: Iterable[_Thread], behind: _Behind, is_ordered: bool
    ) -> tuple[_Thread, ...]:
        """Follow the threads until each stops, or is about to take a character."""
        # With each goes the set of loops whose round began here: `re` stops after an empty round.
        stack = [(*thread, frozenset[int]()) for thread in threads][::-1]
        ready: dict[_Thread, None] = {}
        seen = set()
        while stack:
            number, conditions, begun = item = stack.pop()
            if item in seen:
                continue
            seen.add(item)
            spend(2)
            operation, argument, following = self.nfa.code[number]
            if operation <= nfa.TAKE:
                ready[number, conditions] = None
                if is_ordered and operation == nfa.STOP and not conditions:
                    break  # `re` would never try the rest.
            elif operation == nfa.FORK:
                stack += [(target, conditions, begun) for target in reversed(following)]
            elif operation == nfa.ROUND:
                stack.append((following[0], conditions, begun | {argument}))
            elif operation == nfa.ROUND_END:
                stack.append((following[argument in begun], conditions, begun - {argument}))
            elif (added := self._look(operation, argument[0], argument[1], behind)) is not None:
                stack.append((following[0], conditions | added, begun))
        return tuple(ready if is_ordered else sorted(ready, key=lambda thread: thread[0]))

    def _look(
        self, operation: int, is_negated: bool, body: int, behind: _Behind
    ) -> "_Conditions | None":
        """The conditions that a lookaround adds, or None if it fails."""
        if operation == nfa.AHEAD:
            return _settled(is_negated, self._closure([(body, _NONE)], behind, False))
        if behind[1] & body and not behind[0] & body:
            raise LooksOutsideError
        return _NONE if bool(behind[0] & body) != is_negated else None

    def _moves(self, threads: tuple[_Thread, ...], behind: _Behind) -> dict[int, list[_Thread]]:
        moves: dict[int, list[_Thread]] = {}
        for number, conditions in threads:
            operation, argument, following = self.nfa.code[number]
            if operation == nfa.TAKE:
                self._taken.add(number)
                symbols = self._symbols[argument]
                target = following[0]
            elif self._is_ordered and conditions:  # If they come true, it ends the later threads.
                symbols = frozenset(range(len(self._classes)))
                target = MATCHED
            else:
                continue
            spend(_MOVE_WORK * len(symbols))
            for symbol in symbols:
                rest = self._advance(conditions, behind, symbol) if conditions else conditions
                if rest is not None:
                    moves.setdefault(symbol, []).append((target, rest))
        return moves

    def _advance(
        self, conditions: _Conditions, behind: _Behind, symbol: int
    ) -> "_Conditions | None":
        """The conditions that one more character leaves open, or None if it breaks one."""
        key = (conditions, behind, symbol)
        if key not in self._advanced:
            remaining: _Conditions | None = _NONE
            for is_negated, threads in conditions:
                spend(_MOVE_WORK + len(threads) // 4)
                moved = []
                for number, inner in threads:
                    _, argument, following = self.nfa.code[number]
                    if number == MATCH or symbol in self._symbols[argument]:
                        rest = self._advance(inner, behind, symbol) if inner else inner
                        if rest is not None:
                            moved.append((following[0] if following else MATCH, rest))
                after = self._closure(moved, self._behind_after(behind, symbol), False)
                still_open = _settled(is_negated, after)
                remaining = None if None in (remaining, still_open) else remaining | still_open  # type: ignore[operator]
            self._advanced[key] = remaining
        return self._advanced[key]

    def _ending(self, threads: tuple[_Thread, ...], behind: _Behind) -> frozenset[int]:
        """The next symbols that prove a match to end here. What needs more of them is left out."""
        symbols = {-1} if self._ends_before(-1, threads, behind, False) else set()
        # Lark tries a text that is shorter than the match on its own, as if nothing followed it.
        must_be_first = self._is_ordered and not symbols
        for symbol in range(len(self._classes)):
            if self._ends_before(symbol, threads, behind, must_be_first):
                symbols.add(symbol)
        return frozenset(symbols)

    def _ends_before(
        self, symbol: int, threads: tuple[_Thread, ...], behind: _Behind, must_be_first: bool
    ) -> bool:
        spend(len(threads))
        goes_on = is_unsettled = False
        for number, conditions in threads:
            operation, argument, _ = self.nfa.code[number]
            if operation == nfa.TAKE and symbol not in self._symbols[argument]:
                continue
            if symbol < 0:
                rest = _NONE if _hold_at_the_end(conditions) else None
            else:
                rest = self._advance(conditions, behind, symbol)
            if rest is None:
                continue
            if operation == nfa.TAKE:
                goes_on = True
            elif rest:
                is_unsettled = True
                if number == MATCHED:
                    break
            elif number == MATCHED or not (goes_on and must_be_first):
                return number == MATCH
            elif not all(is_negated for is_negated, _ in conditions):
                raise UnsupportedError(
                    "it can run on over the character that it looks ahead for",
                    hint="leave that character out of its repeat, or make the repeat lazy",
                )
        self.looks_too_far |= is_unsettled and not self._can_take(symbol, threads)
        return False

    def _can_take(self, symbol: int, threads: tuple[_Thread, ...]) -> bool:
        steps = (self.nfa.code[number] for number, _ in threads)
        return any(step[0] == nfa.TAKE and symbol in self._symbols[step[1]] for step in steps)


def _fewer(endings: dict[frozenset[int], set[int]], count: int) -> dict[frozenset[int], set[int]]:
    """Where many endings each bar some next symbols, make one that bars them all.

    A name that starts a keyword bars that keyword's next letter, so each would have its own.
    """
    barring = [ending for ending in endings if -1 in ending and len(ending) <= count]
    if len(barring) > _MOST_ENDINGS:
        states = set[int]().union(*map(endings.pop, barring))
        endings[frozenset.intersection(*barring)] = states
    return endings


def _settled(is_negated: bool, threads: tuple[_Thread, ...]) -> "_Conditions | None":
    if threads and _SUCCESS not in threads:
        return frozenset([(is_negated, frozenset(threads))])
    return _NONE if bool(threads) != is_negated else None


def _hold_at_the_end(conditions: _Conditions) -> bool:
    return all(
        is_negated != any(number == MATCH and _hold_at_the_end(inner) for number, inner in threads)
        for is_negated, threads in conditions
    )
