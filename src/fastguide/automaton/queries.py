"""What the front ends may ask about an expression. They import nothing else from this package."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastguide.automaton.automaton import Automaton
from fastguide.caches import memoize
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import flatten

_PLENTY = 1 << 24  # More distinct members than an automaton has memory for.
_MAX_VISITS = 4_096


def check_emptiness(grammar: Expression, work_limit: int = 0) -> tuple[bool, int]:
    """Whether an expression over bytes has no text, and the work that it took to find out."""
    automaton = Automaton(flatten(grammar), work_limit)
    return automaton.matches_nothing, automaton.load_work


def matcher_of(values: Expression) -> Callable[[str], bool]:
    """A test of strings against an expression over code points. It is not thread-safe."""
    return Automaton(flatten(ex.text(values))).accepts


def byte_dfa(
    values: Expression, max_states: int
) -> tuple[NDArray[np.int32], NDArray[np.bool_]] | None:
    """The smallest DFA of the UTF-8 texts: its moves, and which states are final.

    State 0 is the dead end, and 1 the start. Returns None if exploring needs too many states.
    """
    automaton = Automaton(flatten(ex.text(values)))
    states = list(dict.fromkeys([0, automaton.start]))
    numbers = {state: number for number, state in enumerate(states)}
    rows = [[0] * 256]
    finals = [False]
    while len(rows) < len(states) <= max_states:
        successors, may_end = automaton.successors(states[len(rows)])
        for state in dict.fromkeys(successors):
            if numbers.setdefault(state, len(states)) == len(states):
                states.append(state)
        rows.append([numbers[state] for state in successors])
        finals.append(may_end)
    if len(states) > max_states:
        return None
    moves = np.array(rows, np.int32)
    is_final = np.array(finals)
    groups = is_final.astype(np.int32)
    while True:  # Moore's algorithm. Groups are numbered in the order of their first members.
        seen: dict[bytes, int] = {}
        signatures = np.column_stack((groups, groups[moves]))
        finer = np.array(
            [seen.setdefault(row.tobytes(), len(seen)) for row in signatures], np.int32
        )
        if np.array_equal(finer, groups):
            firsts = np.unique(groups, return_index=True)[1]
            return groups[moves[firsts]], is_final[firsts]
        groups = finer


@memoize(maxsize=256)
def count_texts(values: Expression) -> int | None:
    """How many strings an expression over code points has, or None if there are plenty.

    Where counting would take too long, it counts too few, so distinct members never run out.
    """
    automaton = Automaton(flatten(ex.text(values)))
    edges: dict[int, tuple[Counter[int], bool]] = {}
    prefixes = Counter({automaton.start: 1} if automaton.start else {})
    complete = visits = 0
    while prefixes and visits < _MAX_VISITS:  # Each prefix leads on to a text of its own.
        if complete + prefixes.total() >= _PLENTY:
            return None
        longer: Counter[int] = Counter()
        for state, count in prefixes.items():
            if state not in edges:
                successors, may_end = automaton.successors(state)
                edges[state] = Counter(filter(None, successors)), may_end
            ways, may_end = edges[state]
            complete += count * may_end
            for successor, bytes_to_it in ways.items():
                longer[successor] += count * bytes_to_it
        visits += len(prefixes)
        prefixes = longer
    return complete + prefixes.total()
