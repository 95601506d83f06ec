"""What the front ends may ask about an expression. They import nothing else from this package."""

from collections import Counter
from collections.abc import Callable

from fastguide.automaton.automaton import Automaton
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import flatten
from fastguide.native.caches import memoize

_PLENTY = 1 << 24  # More distinct members than an automaton has memory for.
_MAX_VISITS = 4_096


def check_emptiness(grammar: Expression, work_limit: int = 0) -> tuple[bool, int]:
    """Whether an expression over bytes has no text, and the work that it took to find out."""
    automaton = Automaton(flatten(grammar), work_limit)
    return automaton.matches_nothing, automaton.load_work


def matcher_of(values: Expression) -> Callable[[str], bool]:
    """A test of strings against an expression over code points. It is not thread-safe."""
    return Automaton(flatten(ex.text(values))).accepts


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
