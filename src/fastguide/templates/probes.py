"""Rendering made-up turns through a chat template."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

Call: TypeAlias = tuple[str, Mapping[str, Any]]

# No template holds any of these words, and none of them starts another.
TEXT, THOUGHT, _QUESTION = "Zqtext", "Zqthought", "Zqquestion"
NAMES = "zyfirst", "zysecond", "zythird"
IDS = "zyidAAAAA", "zyidBBBBB", "zyidCCCCC"  # Mistral's templates want nine characters.
KEY, LATER_KEY, VALUE = "zqa", "zqb", "zyvalue"

NAMED_ID = "functions.{name}:{id}"  # Kimi's templates write no name, since the id holds it.

_SCALARS = {KEY: "string", LATER_KEY: "string", "zqc": "number", "zqd": "boolean"}
_TEXTS = {"type": "array", "items": {"type": "string"}}
_RECORD = {
    "type": "object",
    "properties": {"zqh": _TEXTS, "zqi": {"type": "boolean"}, "zqj": {"type": ["integer", "null"]}},
}
_PROPERTIES: dict[str, dict[str, Any]] = {key: {"type": each} for key, each in _SCALARS.items()} | {
    "zqe": {"type": "integer", "nullable": True},
    "zqf": {"type": "array", "items": _RECORD},
    "zqg": _RECORD,
}


def _tools(properties: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    described = {key: {**each, "description": "It."} for key, each in properties.items()}
    parameters = {"type": "object", "properties": described, "required": []}
    return [{"name": name, "description": "A tool.", "parameters": parameters} for name in NAMES]


TOOLS = _tools(_PROPERTIES)
# A template may trip over a rich schema, so it is only shown the scalars.
_SHOWN_TOOLS = _tools({key: _PROPERTIES[key] for key in _SCALARS})

_THOUGHT_KEYS = ("reasoning_content", "thinking", "reasoning", "thought", "tool_plan")
_THINKING_OPTIONS = ("enable_thinking", "thinking")


class Turn(NamedTuple):
    text: str = ""
    calls: Sequence[Call] = ()
    thought: str = ""


class _Dialect(NamedTuple):
    """How a template wants its messages."""

    has_text_arguments: bool  # As OpenAI sends them.
    no_text: str | None
    call_id: str
    has_parts: bool
    needs_thought: bool


class Template:
    """Each render starts after the user's words. It is None where the template raises."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._thought_key = _THOUGHT_KEYS[0]
        self._thought_options: dict[str, bool] = {}
        self.writes_calls = self._find_dialect()
        self.call_id = self._dialect.call_id
        self._find_thought_key()

    def prompt(self, is_thinking: bool | None = None) -> str | None:
        options = {} if is_thinking is None else dict.fromkeys(_THINKING_OPTIONS, is_thinking)
        return _after_the_question(self._render([], add_generation_prompt=True, **options))

    def whole_prompt(self) -> str:
        return self._render([], add_generation_prompt=True) or ""

    def turn(self, turn: Turn, ids: Sequence[str] = IDS) -> str | None:
        dialect = self._dialect
        message: dict[str, Any] = {"role": "assistant", "content": self._content(turn.text)}
        if turn.thought or dialect.needs_thought:
            message[self._thought_key] = turn.thought
        if turn.calls:
            message["tool_calls"] = [
                self._call(number, *call, ids[number]) for number, call in enumerate(turn.calls)
            ]
        options = self._thought_options if turn.thought else {}
        return _after_the_question(self._render([message], **options))

    def _call(self, number: int, name: str, arguments: Any, given_id: str) -> dict[str, Any]:
        if self._dialect.has_text_arguments:
            arguments = json.dumps(arguments, ensure_ascii=False)
        if self._dialect.call_id == NAMED_ID:
            given_id = NAMED_ID.format(name=name, id=number)
        function = {"name": name, "arguments": arguments}
        return {"id": given_id, "type": "function", "function": function}

    def _content(self, text: str) -> Any:
        if not text:
            return self._dialect.no_text
        return [{"type": "text", "text": text}] if self._dialect.has_parts else text

    def _render(self, later: list[dict[str, Any]], **options: Any) -> str | None:
        chat = [{"role": "user", "content": self._content(_QUESTION)}, *later]
        tools = [{"type": "function", "function": each} for each in _SHOWN_TOOLS]
        try:
            return str(
                self._tokenizer.apply_chat_template(chat, tools=tools, tokenize=False, **options)
            )
        except Exception:  # A template can raise anything.
            return None

    def _find_dialect(self) -> bool:
        """Take the plainest one in which a call shows."""
        no_or_yes = False, True
        choices = no_or_yes, ("", None), ("{id}", NAMED_ID), no_or_yes, no_or_yes
        dialects = [_Dialect(*each) for each in itertools.product(*choices)]
        plainest = dialects[0]
        dialects.sort(key=lambda each: sum(a != b for a, b in zip(each, plainest, strict=True)))
        for self._dialect in dialects:
            render = self.turn(Turn(calls=[(NAMES[0], {KEY: VALUE})])) or ""
            if NAMES[0] in render and VALUE in render:
                self._dialect = self._with_text_shown()
                return True
        self._dialect = plainest
        return False

    def _with_text_shown(self) -> _Dialect:
        found = self._dialect
        if self.turn(Turn(TEXT)) is None:
            return found._replace(needs_thought=True)
        return found

    def _find_thought_key(self) -> None:
        turns = Turn(TEXT, thought=THOUGHT), Turn(calls=[(NAMES[0], {})], thought=THOUGHT)
        settings: list[dict[str, bool]] = [{}, dict.fromkeys(_THINKING_OPTIONS, True)]
        for self._thought_options, self._thought_key in itertools.product(settings, _THOUGHT_KEYS):
            if any(THOUGHT in (self.turn(each) or "") for each in turns):
                return
        self._thought_options, self._thought_key = {}, _THOUGHT_KEYS[0]


def _after_the_question(render: str | None) -> str | None:
    """A template that takes no history may drop the user's words, and then all of it counts."""
    return None if render is None else render.rpartition(_QUESTION)[2]
