"""Checking a family against further renders: its grammar must admit them, and read them back."""

import json
from collections.abc import Iterator
from typing import Any

from fastguide.errors import GrammarError
from fastguide.grammar.json_schema import Options
from fastguide.grammar.sources import ToolsSource
from fastguide.grammar.tools import definitions
from fastguide.grammar.tools.forms import Family
from fastguide.parsing.replies import read_reply
from fastguide.templates.derivation import Derivation, MismatchError
from fastguide.templates.probes import KEY, LATER_KEY, NAMES, TEXT, THOUGHT, TOOLS, VALUE, Turn
from fastguide.templates.turns import ONE_CALL, Turns

_RECORD = {"zqh": ["b", "c d"], "zqi": False, "zqj": 7}
_AWKWARD = 'It\'s "so",\nand \\ <b> & {é} [1]'
_ARGUMENTS: list[dict[str, Any]] = [
    {},
    {KEY: VALUE, LATER_KEY: "12", "zqc": -1.5, "zqd": True},
    {"zqd": False, "zqe": None},
    {"zqf": [_RECORD, {"zqh": []}], "zqg": {"zqj": None}},
    {KEY: _AWKWARD},
]


def check(family: Family, turns: Turns, derivation: Derivation) -> None:
    """Raises a `MismatchError` that shows the first render that does not come back."""
    options = Options(extra_keys=False)
    source = ToolsSource(definitions.read_tools(TOOLS), family, "auto", True, "auto", options)
    try:
        automaton = source.load()[0].automaton()
    except GrammarError as error:
        raise MismatchError(str(error)) from None
    drops_nulls = "zqe" not in (turns.answer(Turn(calls=[(NAMES[0], {"zqe": None})])) or "")
    for turn in _turns(family):
        text = turns.written(turn)
        if not text or not _shows_all_of(turn, text, derivation):
            continue
        text = text.removesuffix(derivation.calls_end if turn.calls else derivation.text_end)
        progress = automaton.read(automaton.start, data := text.encode())
        if progress.length < len(data) or not progress.may_end:
            if _is_unescaped(turn, text, family):
                continue
            raise MismatchError(f"it writes {text!r}, which the format found would not allow")
        reply = read_reply(source, text, is_partial=False)
        calls = [(call.name, call.arguments) for call in reply.calls]
        expected = [
            (name, _without_nulls(each) if drops_nulls else each) for name, each in turn.calls
        ]
        is_same = json.dumps(calls, sort_keys=True) == json.dumps(expected, sort_keys=True)
        readings = [(turn.text, turn.thought)]
        if turn.calls and not turn.thought:  # Harmony writes the text before a call as a thought.
            readings.append(("", turn.text))
        if not is_same or (reply.text, reply.reasoning or "") not in readings:
            raise MismatchError(f"it writes {text!r}, which would be read as {reply}")


def _turns(family: Family) -> Iterator[Turn]:
    yield from (Turn(calls=[(NAMES[1], each)]) for each in _ARGUMENTS)
    if family.separator is not None:
        yield Turn(calls=list(zip(NAMES, _ARGUMENTS[1::-1] + _ARGUMENTS[1:2], strict=True)))
    for thought in "", THOUGHT:
        yield Turn(TEXT, thought=thought)
        yield Turn("", ONE_CALL, thought)
        yield Turn(TEXT, ONE_CALL, thought)


def _shows_all_of(turn: Turn, text: str, derivation: Derivation) -> bool:
    """A template may drop the text, the thought or a call, or put the text in a later turn."""
    if not all(each in text for each in (turn.text, turn.thought, *dict(turn.calls))):
        return False
    end = derivation.text_end.strip()
    return not (turn.text and end and end in text.partition(VALUE)[2].rpartition(TEXT)[0])


def _is_unescaped(turn: Turn, text: str, family: Family) -> bool:
    """Some templates put quotes around a string and escape nothing, which no reader could undo."""
    has_quotes = family.style in ("json", "python", "pythonic")
    return (
        has_quotes and any(each.get(KEY) == _AWKWARD for _, each in turn.calls) and _AWKWARD in text
    )


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(each) for key, each in value.items() if each is not None}
