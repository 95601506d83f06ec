"""From the text of a reply to its reasoning, its text and its calls."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import regex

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
from fastguide.grammar.tools.definitions import Tool
from fastguide.grammar.tools.families import FAMILIES, Either, Family, Form, Pattern, Slot
from fastguide.grammar.tools.tool_calls import Reasoning

_READERS = {
    "json": braces_reader.read_json,
    "json_line": braces_reader.read_json,
    "gemma": braces_reader.read_gemma,
    "pythonic": braces_reader.read_keywords,
}
_AFTER_NAME = r"(?=[\s<{(])"  # Where the arguments follow at once. One name may start another.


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


def read_reply(source: ToolsSource, text: str, is_partial: bool) -> Reply:
    """Read a text that is in the grammar, or is the start of one that is.

    So wherever something that must come is missing, the text has ended there, and each reader
    returns what it has so far.
    """
    cursor = Cursor(text, is_partial)
    reader = _Reader(FAMILIES[source.format], source.tools, source.options, cursor)
    thought = reader.thought(source.reasoning)
    reader.read_answer()
    return Reply("".join(reader.texts).strip(), reader.calls, thought)


class _Call(NamedTuple):
    """The regexes of one way to write a call."""

    first: regex.Pattern[str]  # From the start of a block up to the arguments.
    next: regex.Pattern[str]  # The same, from the end of an earlier call.
    tail: str


class _Reader:
    def __init__(self, family: Family, tools: list[Tool], options: Options, cursor: Cursor) -> None:
        self._family = family
        self._options = options
        self._cursor = cursor
        self._tools = {tool.name: tool for tool in tools}
        self._names = {spelling: name for name in self._tools for spelling in (spell(name), name)}
        self._ways = _ways_to_call(family, tuple(self._tools)) if tools else []
        self.texts: list[str] = []
        self.calls: list[ToolCall] = []

    def thought(self, reasoning: Reasoning) -> str | None:
        cursor = self._cursor
        thought = self._family.thought
        if thought is None:
            return None
        closing = _regex((thought.closing, thought.after))
        if thought.may_close_at_once and reasoning is not True and cursor.take(rf"\n?{closing}"):
            return None
        # In a lenient family, text may start as a thought does, and never close it.
        is_sure = reasoning or cursor.is_partial or thought.closing in cursor.text
        is_open = is_sure and cursor.take(regex.escape(thought.opening))
        if not is_open and not (reasoning is True and thought.prompt_may_open):
            return None
        text, is_closed = cursor.take_until(thought.closing)
        cursor.take(_regex(thought.after))
        return (text if is_closed else without_start_of([thought.opening], text)).strip()

    def read_answer(self) -> None:
        cursor = self._cursor
        family = self._family
        while not cursor.is_at_end:
            if family.text_may_precede:
                cursor.take(_regex(family.before_text))
            found = self._find_block()
            if found is None:
                cursor.take(_regex(family.before_text))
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
        name = self._names[head["name"]]
        arguments = self._arguments(self._tools[name])
        tail = self._cursor.need(way.tail)
        written = head.groupdict().get("id") or (tail and tail.groupdict().get("id"))
        call_id = self._family.call_id.format(name=name, id=written) if written else None
        is_absent = arguments is braces_reader.ABSENT
        self.calls.append(ToolCall(name, {} if is_absent else arguments, call_id))

    def _arguments(self, tool: Tool) -> Any:
        style = self._family.style
        if style in _READERS:
            return _READERS[style](self._cursor)
        written = read_elements(self._cursor, MARKUPS[style])
        if not isinstance(written, Children):
            return written
        _, schema, is_python_type = tool
        options = replace(self._options, is_python_type=is_python_type)
        schema = definitions.ANY_INPUT if isinstance(schema, tuple) else schema
        return Types(schema, options, is_nested=bool(MARKUPS[style].item)).arguments(written)


@memoize(maxsize=64)
def _ways_to_call(family: Family, names: tuple[str, ...]) -> list[_Call]:
    ways = []
    for form in family.calls:
        first, last = (index for index, part in enumerate(form) if isinstance(part, Slot))
        spellings = map(spell, names) if form[first] is Slot.JSON_NAME else names
        name = "|".join(map(regex.escape, sorted(spellings, key=len, reverse=True)))
        between = _regex(form[first + 1 : last]) or _AFTER_NAME
        head = f"{_regex(form[:first])}(?P<name>{name}){between}"
        opened = regex.compile(_regex(family.opening) + head)
        separated = regex.compile(_regex(family.separator) + head)
        ways.append(_Call(opened, separated, r"\s*?" + _regex(form[last + 1 :])))
    return ways


def _regex(form: Form) -> str:
    if isinstance(form, str):
        return str(regex.escape(form))
    if isinstance(form, Either):  # The longer first, since nothing may follow to decide.
        return f"(?:{'|'.join(sorted(map(_regex, form.options), key=len, reverse=True))})"
    if isinstance(form, Pattern):
        return f"(?P<id>{form.regex})" if form.is_id else f"(?:{form.regex})"
    assert isinstance(form, tuple)
    return "".join(map(_regex, form))
