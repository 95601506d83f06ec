"""From the text of a reply to its reasoning, its text and its calls."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import regex
from pydantic_core import to_jsonable_python

from fastguide.caches import memoize
from fastguide.grammar.json_schema import Options
from fastguide.grammar.json_schema.styles import braces_reader
from fastguide.grammar.json_schema.styles.bare_values import Children, Types
from fastguide.grammar.json_schema.styles.cursor import Cursor, without_start_of
from fastguide.grammar.json_schema.styles.markup import MARKUPS
from fastguide.grammar.json_schema.styles.markup_reader import read_elements
from fastguide.grammar.json_schema.syntax import spell
from fastguide.grammar.sources import ToolsSource
from fastguide.grammar.tools import definitions
from fastguide.grammar.tools.forms import Either, Family, Form, Pattern, Slot
from fastguide.grammar.tools.tool_calls import Request

READERS = {
    "json": braces_reader.read_json,
    "json_line": braces_reader.read_json,
    "gemma": braces_reader.read_gemma,
    "python": braces_reader.read_python,
    "pythonic": braces_reader.read_keywords,
}


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool.

    Attributes:
        name: The tool's name.
        arguments: The arguments by name. Those of a Python function have the types of its
            annotations, and include its defaults. All others are plain JSON values.
        id: The call's id, in the formats where the model writes one.

    Examples:
        >>> def weather(city: str): ...
        >>> guide = Guide(Grammar.tools([weather], format="pythonic"), tokenizer)
        >>> guide.parse('[weather(city="Oslo")]').calls
        [ToolCall(name='weather', arguments={'city': 'Oslo'}, id=None)]
    """

    name: str
    arguments: dict[str, Any]
    id: str | None = None


@dataclass(frozen=True)
class Reply:
    """What `guide.parse` and `Generator` return for `Grammar.tools`.

    Attributes:
        text: What the model wrote for the user, without the space around it. It may be empty.
        calls: The calls, in order.
        reasoning: What the model thought first, or None if it did not.

    Examples:
        >>> def weather(city: str): ...
        >>> guide = Guide(Grammar.tools([weather], reasoning=True), tokenizer)
        >>> guide.parse("<think>No tool fits.</think>Hello!")
        Reply(text='Hello!', calls=[], reasoning='No tool fits.')
    """

    text: str
    calls: list[ToolCall]
    reasoning: str | None = None

    def to_message(self) -> dict[str, Any]:
        """The reply as an assistant's message, to be added to a chat.

        A call without an id gets one, which a tool's result can name as its `tool_call_id`.

        Examples:
            >>> Reply("Hello!", []).to_message()
            {'role': 'assistant', 'content': 'Hello!'}
        """
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        # Harmony's templates read another key, and refuse it beside both text and calls.
        if self.reasoning and not (self.text and self.calls):
            message["thinking"] = self.reasoning
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": call.id
                    or f"call{number:05}",  # Mistral's templates want nine characters.
                    "type": "function",
                    "function": {
                        "name": call.name,
                        "arguments": to_jsonable_python(call.arguments),
                    },
                }
                for number, call in enumerate(self.calls)
            ]
        return message


def read_reply(source: ToolsSource, text: str, is_partial: bool) -> Reply:
    """Read a text that is in the grammar, or is the start of one that is.

    So wherever something that must come is missing, the text has ended there, and each reader
    returns what it has so far.
    """
    cursor = Cursor(text, is_partial)
    reader = _Reader(source.request, source.options, cursor)
    thought = reader.thought()
    reader.read_answer()
    return Reply("".join(reader.texts).strip(), reader.calls, thought)


class _Call(NamedTuple):
    """The regexes of one way to write a call."""

    first: regex.Pattern[str]  # From the start of a block up to the arguments.
    next: regex.Pattern[str]  # The same, from the end of an earlier call.
    tail: str
    has_arguments: bool


class _Reader:
    def __init__(self, request: Request, options: Options, cursor: Cursor) -> None:
        tools, family = request.tools, request.family
        self._request = request
        self._family = family
        self._options = options
        self._cursor = cursor
        self._tools = {tool.name: tool for tool in tools}
        self._names = {spelling: name for name in self._tools for spelling in (spell(name), name)}
        self._ways = _ways_to_call(family, tuple(self._tools)) if tools else []
        self.texts: list[str] = []
        self.calls: list[ToolCall] = []

    def thought(self) -> str | None:
        cursor = self._cursor
        thought = self._family.thought
        if thought is None:
            return None
        thinking = self._request.thinking
        may_be_empty = thinking.skips and thought.empty is not None
        if may_be_empty and cursor.take(
            _regex((thought.empty or "", thought.closing, thought.after))
        ):
            return None
        is_opened = self._has_own_thought() and cursor.take(
            _regex((thought.before, thought.opening))
        )
        if not is_opened and not self._is_in_the_prompts_thought():
            return None
        text, is_closed = cursor.take_until(thought.closing)
        cursor.take(_regex(thought.after))
        return (text if is_closed else without_start_of([thought.opening], text)).strip()

    def _has_own_thought(self) -> bool:
        """In a lenient family, text may start as a thought does. A call in that is a real one."""
        if self._request.thinking.opens:
            return True
        before, is_closed = self._before_closing()
        has_call = any(each in before for each in self._family.triggers)
        return self._family.is_lenient and (is_closed or self._cursor.is_partial) and not has_call

    def _is_in_the_prompts_thought(self) -> bool:
        thinking = self._request.thinking
        if not (thinking.goes_on and thinking.skips):
            return thinking.goes_on
        before, is_closed = self._before_closing()
        thought = self._family.thought
        may_close = self._cursor.is_partial and thought and thought.usual_state == "open"
        return bool(is_closed or may_close) and not any(
            map(before.__contains__, self._request.barred)
        )

    def _before_closing(self) -> tuple[str, bool]:
        assert self._family.thought is not None
        before, closing, _ = self._cursor.text.partition(self._family.thought.closing)
        return before, bool(closing)

    def read_answer(self) -> None:
        cursor = self._cursor
        family = self._family
        cursor.take(_regex(family.before_text))
        while not cursor.is_at_end:
            found = self._find_block()
            if found is None:
                self._add_text(cursor.take_rest(), is_open=cursor.is_partial)
                return
            self._add_text(cursor.text[cursor.position : found[0].start()], is_open=False)
            while found and not found[0].partial:
                self._read_call(*found)
                found = self._first_of([(way.next.match, way) for way in self._ways])
            if found or not cursor.take(_regex(family.closing)):
                return

    def _find_block(self) -> tuple[regex.Match[str], _Call] | None:
        may_skip = self._family.text_may_precede
        return self._first_of(
            [(way.first.search if may_skip else way.first.match, way) for way in self._ways]
        )

    def _first_of(self, finders: list[tuple[Any, _Call]]) -> tuple[regex.Match[str], _Call] | None:
        cursor = self._cursor
        found = [
            (match, way)
            for find, way in finders
            if (match := find(cursor.text, cursor.position, partial=cursor.is_partial))
            and match.start() < len(cursor.text)
        ]
        return min(found, key=lambda each: (each[0].start(), each[0].partial), default=None)

    def _add_text(self, text: str, is_open: bool) -> None:
        """Add text to the reply.

        No text holds a marker, so it ends at the first, which is the frame around it.
        """
        family = self._family
        markers = list(family.markers)
        for marker in markers:
            text = text.partition(marker)[0]
        markers += [family.thought.opening, family.thought.closing] if family.thought else []
        self.texts.append(without_start_of(markers, text) if is_open else text)

    def _read_call(self, head: regex.Match[str], way: _Call) -> None:
        self._cursor.position = head.end()
        found = head.groupdict()
        arguments = self._arguments(found.get("name")) if way.has_arguments else {}
        tail = self._cursor.need(way.tail)
        found |= {group: each for group, each in (tail.groupdict() if tail else {}).items() if each}
        if not found.get("name"):  # It follows the arguments, and has not come yet.
            return
        name = self._names[found["name"]]
        call_id = (
            self._family.call_id.format(name=name, id=found["id"]) if found.get("id") else None
        )
        is_absent = arguments is braces_reader.ABSENT
        self.calls.append(ToolCall(name, {} if is_absent else arguments, call_id))

    def _arguments(self, spelled_name: str | None) -> Any:
        style = self._family.style
        if isinstance(style, str) and style in READERS:
            return READERS[style](self._cursor)
        markup = MARKUPS[style] if isinstance(style, str) else style
        written = read_elements(self._cursor, markup)
        if not isinstance(written, Children):
            return written
        assert spelled_name is not None
        _, schema, is_python_type = self._tools[self._names[spelled_name]]
        options = replace(self._options, is_python_type=is_python_type)
        schema = definitions.ANY_INPUT if isinstance(schema, tuple) else schema
        return Types(schema, options, markup).arguments(written)


@memoize(maxsize=64)
def _ways_to_call(family: Family, names: tuple[str, ...]) -> list[_Call]:
    def filled(part: Form) -> str:
        if not isinstance(part, Slot):
            return _regex(part)
        spellings = sorted(map(spell, names) if part is Slot.JSON_NAME else names, key=len)
        return f"(?P<name>{'|'.join(map(regex.escape, reversed(spellings)))})(?![-.\\w])"

    ways = []
    for form in family.calls:
        has_arguments = Slot.ARGUMENTS in form
        cut = form.index(Slot.ARGUMENTS) if has_arguments else len(form)
        head = "".join(map(filled, form[:cut]))
        tail = r"\s*?" * has_arguments + "".join(map(filled, form[cut + 1 :]))
        opened = regex.compile(_regex(family.opening) + head)
        separated = regex.compile(_regex(family.separator or "") + head)
        ways.append(_Call(opened, separated, tail, has_arguments))
    return sorted(ways, key=lambda way: way.has_arguments)  # The other may be the start of one.


def _regex(form: Form) -> str:
    if isinstance(form, str):
        return str(regex.escape(form))
    if isinstance(form, Either):  # The longer first, since nothing may follow to decide.
        return f"(?:{'|'.join(sorted(map(_regex, form.options), key=len, reverse=True))})"
    if isinstance(form, Pattern):
        return f"(?P<id>{form.regex})" if form.is_id else f"(?:{form.regex})"
    assert isinstance(form, tuple)
    return "".join(map(_regex, form))
