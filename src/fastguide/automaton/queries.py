"""Counting the texts of a regular expression, so that distinct members never run out."""

from collections import Counter

from fastguide.automaton.automaton import Automaton
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import flatten
from fastguide.native.caches import memoize

_PLENTY = 1 << 24  # More distinct members than an automaton has memory for.
_MAX_VISITS = 4_096


@memoize(maxsize=256)
def count_texts(values: Expression) -> int | None:
    """None if there are plenty. Where counting would take too long, it counts too few."""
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
