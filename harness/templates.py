"""Round trips through real chat templates. Nothing here shares code with `fastguide.templates`.

The templates are not kept in the repository. Each folder in `chat_templates/` of the data folder
has one set of them, as `.jinja` files: `trl/chat_templates/` and llama.cpp's `models/templates/`.
"""

import copy
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastguide import Grammar, GrammarError, Guide


def _tool(name: str, required: list[str], **properties: dict[str, Any]) -> dict[str, Any]:
    described = {key: each | {"description": key} for key, each in properties.items()}
    parameters = {"type": "object", "properties": described, "required": required}
    function = {"name": name, "description": name, "parameters": parameters}
    return {"type": "function", "function": function}


_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}
_STOP = {"type": "object", "properties": {"town": _STRING, "nights": _INTEGER}}
TOOLS = [
    _tool("get_weather", ["city"], city=_STRING, days=_INTEGER, metric={"type": "boolean"}),
    _tool(
        "plan_trip",
        ["stops"],
        stops={"type": "array", "items": _STOP},
        budget={"type": "number", "nullable": True},
        tags={"type": "array", "items": _STRING},
    ),
    _tool("get_time", []),
]
_WEATHER = "get_weather", {"city": "Oslo", "days": 3, "metric": True}
_STOPS = [{"town": "Bodø", "nights": 2}, {"town": "St. John"}]
_TRIP = "plan_trip", {"stops": _STOPS, "budget": 12.5, "tags": []}
_STRINGS = ("42", "null", "a <b> & {c} [d]", "東京 😀", 'say "hi"', "it's", "one\ntwo", "C:\\new")
_DRY = "It is dry."
_QUESTION = {"role": "user", "content": "Will it rain?"}
_MARKER = re.compile(r"\s*(?:<[^<>\s]+>|\[e~\[|\[/?[A-Z_]+\])")


class Turn(NamedTuple):
    text: str = ""
    calls: tuple[tuple[str, dict[str, Any]], ...] = ()
    thought: str = ""


TURNS = [
    Turn(calls=(_WEATHER,)),
    Turn(calls=(_TRIP,)),
    Turn(calls=(("plan_trip", {"stops": [], "budget": None}),)),
    Turn(calls=(("get_time", {}),)),
    Turn(calls=(_WEATHER, ("get_time", {}), _TRIP)),
    *(Turn(calls=(("get_weather", {"city": each}),)) for each in _STRINGS),
    Turn(_DRY),
    Turn("Let me look.", (_WEATHER,)),
    Turn(_DRY, thought="No tool is needed."),
    Turn("", (_WEATHER,), "I need the forecast."),
]


class Verdict(NamedTuple):
    outcome: str  # "round trip", "refused", "wrong", or "no calls" if the template renders none.
    detail: str = ""


def judge(template: str, tokenizer: Any) -> Verdict:
    tokenizer = copy.copy(tokenizer)
    tokenizer.chat_template = template
    if not any(_written(tokenizer, TURNS[0], as_text) for as_text in (False, True)):
        return Verdict("no calls")
    as_text = not _written(tokenizer, TURNS[0], as_text=False)
    try:
        guides = [
            Guide(Grammar.tools(TOOLS, reasoning=each), tokenizer) for each in (False, "auto")
        ]
    except GrammarError as error:
        return Verdict("refused", error.cause)
    end = (_written(tokenizer, Turn(_DRY), as_text) or "").partition(_DRY)[2]
    for turn in TURNS:
        text = _within_its_turn(_written(tokenizer, turn, as_text) or "", turn, end)
        if text and not all(_comes_back(turn, text, each) for each in guides[bool(turn.thought) :]):
            return Verdict("wrong", repr(text))
    call = _within_its_turn(_written(tokenizer, TURNS[0], as_text) or "", TURNS[0], end)
    required = Guide(Grammar.tools(TOOLS, choice="required"), tokenizer)
    if not _comes_back(TURNS[0], call, required):
        return Verdict("wrong", f"a required call is rejected: {call!r}")
    whole = [each for each in _without_stop_tokens(call) if _parsed(each, guides[0]) == TURNS[0]]
    if any(guides[0].accepts(each.replace("city", "town")) for each in whole):
        return Verdict("wrong", f"the arguments are not enforced: {call!r}")
    return Verdict("round trip")


def _written(tokenizer: Any, turn: Turn, as_text: bool) -> str | None:
    """What follows the prompt in a render. It is None if the template leaves any of a turn out."""
    calls = [
        {
            "id": f"call0000{number}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(each) if as_text else each},
        }
        for number, (name, each) in enumerate(turn.calls)
    ]
    message: dict[str, Any] = {"role": "assistant", "content": turn.text}
    message |= {"tool_calls": calls} if calls else {}
    message |= (
        dict.fromkeys(("reasoning_content", "thinking"), turn.thought) if turn.thought else {}
    )
    options: dict[str, Any] = {"tools": TOOLS, "tokenize": False}
    options |= {"enable_thinking": True, "thinking": True} if turn.thought else {}
    try:
        prompt = tokenizer.apply_chat_template([_QUESTION], add_generation_prompt=True, **options)
        whole = tokenizer.apply_chat_template([_QUESTION, message], **options)
    except Exception:
        return None
    prompt, whole = (each.rpartition(_QUESTION["content"])[2] for each in (prompt, whole))
    differences = (at for at, (a, b) in enumerate(zip(prompt, whole, strict=False)) if a != b)
    shared = prompt[: next(differences, len(whole))]
    text = whole.removeprefix(re.sub(r"<[^<>\s]*\Z", "", shared))
    text = (
        text.removeprefix(["", *_MARKER.findall(prompt)][-1].strip()) if shared != prompt else text
    )
    words = [turn.text, turn.thought]
    words += [word for name, arguments in turn.calls for word in (name, *arguments)]
    return str(text) if all(word in text for word in words) and not _is_lossy(turn, text) else None


def _within_its_turn(text: str, turn: Turn, end: str) -> str:
    """A model cannot write past what ends a turn of text. So nothing may be left for after it."""
    last_call = text.rfind(turn.calls[-1][0]) if turn.calls else 0
    if end.strip() and (cut := text.find(end.strip(), last_call)) >= 0:
        return text[:cut] if turn.text in text[:cut] else ""
    later_turns = end[len(_MARKER.split(end)[0]) + len("".join(_MARKER.findall(end)[:1])) :]
    return text.removesuffix(later_turns)


def _is_lossy(turn: Turn, text: str) -> bool:
    """Whether a string stands between quotes with no escapes, though it needs some."""
    strings = [
        each for _, arguments in turn.calls for each in arguments.values() if each in _STRINGS
    ]
    return any(
        f"{quote}{each}{quote}" in text and {quote, "\n", "\\"} & {*each}
        for each in strings
        for quote in "'\""
    )


def _comes_back(turn: Turn, text: str, guide: Guide) -> bool:
    # Harmony's template writes the text before a call as a thought.
    as_a_thought = Turn("", turn.calls, turn.text) if "analysis" in text else turn
    return any(_parsed(each, guide) in (turn, as_a_thought) for each in _without_stop_tokens(text))


def _parsed(text: str, guide: Guide) -> Turn | None:
    try:
        reply = guide.parse(text)
    except ValueError:
        return None
    calls = tuple((call.name, call.arguments) for call in reply.calls)
    return Turn(reply.text, calls, reply.reasoning or "")


def _without_stop_tokens(text: str) -> Iterator[str]:
    """No template says which marker stops its model, so this tries each of the last ones."""
    yield text.rstrip()
    markers = reversed(list(_MARKER.finditer(text)))
    yield from (text[: each.start()] for each in itertools.islice(markers, 6))
