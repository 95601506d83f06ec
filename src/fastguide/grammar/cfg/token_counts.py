"""A rule with `max_tokens=`: the texts of a regex, each written in at most so many tokens.

The regex becomes a DFA over bytes. The tokens that lead from one of its states to another are a
set, and the rule is a path through such sets. So no token reaches past either end of the rule.
"""

import numpy as np
from numpy.typing import NDArray

from fastguide.automaton.queries import byte_dfa
from fastguide.errors import LimitError
from fastguide.grammar.cfg.graph import OpaqueLeaf
from fastguide.grammar.input.work import spend
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression, Passage, TokenSet

_MAX_STATES = 32  # There is a set for each pair of them.
_MAX_EXPLORED = 2_000
_MOVE_WORK = 5  # With its share of loading.
_CONTINUATION_BYTES = slice(0x80, 0xC0)


class Counted(OpaqueLeaf):
    """Unlike other sealed parts, it stands for a terminal, so ignored text may precede it."""

    __slots__ = ()


def within(texts: Expression, most_tokens: int) -> Expression:
    """Limit `texts`, which is over code points, to a number of tokens."""
    if dfa := byte_dfa(texts, _MAX_EXPLORED):
        moves, is_final = dfa
        states = list(range(1, len(moves)))
        if len(states) > _MAX_STATES:  # As under `\w`. Each token then holds whole characters.
            states = [each for each in states if not moves[each, _CONTINUATION_BYTES].any()]
    if not dfa or len(states) > _MAX_STATES:
        raise LimitError(
            "it has max_tokens= on a regex with too many states",
            hint="remove its counts, or keep them and remove max_tokens=",
        )
    if not states:
        return ex.NOTHING
    table = moves.tobytes()
    sets = {
        state: {
            end: TokenSet([Passage(table, state, end)]) for end in _reached(moves, state, states)
        }
        for state in states
    }
    spend(_MOVE_WORK * most_tokens * sum(map(len, sets.values())))
    stops = {state: ex.BLANK if is_final[state] else ex.NOTHING for state in states}
    rests = stops
    taken = ex.NOTHING
    for _ in range(most_tokens):
        onward = {
            state: ex.union(*[ex.concat(tokens, rests[end]) for end, tokens in ways.items()])
            for state, ways in sets.items()
        }
        rests = {state: ex.union(stops[state], onward[state]) for state in states}
        taken = onward[1]
    return ex.union(stops[1], ex.NOTHING if taken is ex.NOTHING else Counted(taken))


def _reached(moves: NDArray[np.int32], start: int, among: list[int]) -> list[int]:
    """The states that one byte or more can lead to."""
    reached = set[int]()
    latest = {start}
    while latest := set(moves[list(latest)].ravel().tolist()) - reached:
        reached |= latest
    return [state for state in among if state in reached]
