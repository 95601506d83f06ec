"""The finite automata of the `interegular` package."""

from typing import Any

from fastguide.errors import UnsupportedError
from fastguide.ir import charset
from fastguide.ir.machine import Machine


def read_fsm(fsm: Any) -> Machine:
    if not all(hasattr(fsm, name) for name in ("alphabet", "initial", "finals", "map")):
        raise TypeError(f"expected an interegular.FSM, got {type(fsm).__name__}")
    characters = [symbol for symbol in fsm.alphabet if isinstance(symbol, str)]
    if any(len(character) != 1 for character in characters):
        raise UnsupportedError(
            "the FSM has symbols of several characters", hint="use one over characters"
        )
    others = charset.complement(charset.of(characters))  # What `anything_else` stands for.
    classes = {
        key: charset.union(*(charset.of(s) if isinstance(s, str) else others for s in symbols))
        for key, symbols in fsm.alphabet.by_transition.items()
    }
    symbols = {key: number for number, key in enumerate(key for key in classes if classes[key])}
    states = {
        state: number for number, state in enumerate(dict.fromkeys([fsm.initial, *fsm.states]))
    }
    moves = [
        {symbols[key]: states[to] for key, to in fsm.map.get(state, {}).items() if key in symbols}
        for state in states
    ]
    return Machine([classes[key] for key in symbols], moves, {states[each] for each in fsm.finals})
