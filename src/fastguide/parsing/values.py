"""From a text to the value that it stands for."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import pydantic_core

from fastguide.caches import memoize
from fastguide.grammar import sources
from fastguide.grammar.choice import values_by_text
from fastguide.grammar.joins import Concat, Join, Part, Repeat, Union
from fastguide.grammar.json_schema import exact_json
from fastguide.grammar.regex.groups import NamedGroups
from fastguide.grammar.tools.functions import function_named
from fastguide.parsing.mismatch import explain_mismatch, next_characters
from fastguide.parsing.replies import Reply, read_reply
from fastguide.parsing.split import Piece, ReadTokens, Splitter
from fastguide.parsing.typed import TypedReader
from fastguide.vocabulary import Vocabulary

_MAX_BLANK_STATES = 1_000

_readers: "weakref.WeakKeyDictionary[Part, Callable[[str], Any]]" = weakref.WeakKeyDictionary()
_arguments_readers: "weakref.WeakKeyDictionary[Part, dict[str, TypedReader | None]]" = (
    weakref.WeakKeyDictionary()
)
_non_whitespace: "weakref.WeakKeyDictionary[Part, bool]" = weakref.WeakKeyDictionary()


def parse(
    grammar: Part,
    vocabulary: Vocabulary,
    read_tokens: ReadTokens,
    data: bytes,
    is_partial: bool,
    may_have_space: bool,
) -> Any:
    """The value of a text. With `may_have_space`, a first space may be no part of the grammar."""
    texts = [data, data[1:]] if may_have_space and data.startswith(b" ") else [data]
    name_of = functools.partial(spelling_of, vocabulary=vocabulary)
    for text in texts:
        if piece := Splitter(text, is_partial, name_of, read_tokens).split(grammar):
            return _value(piece, text, is_partial)
    mismatch = (
        "no tokens that it allows spell the text; if it has special ones, decode them too"
        if grammar.language.needs_tokens  # Where bytes alone get stuck says little then.
        else explain_mismatch(grammar.language, texts[-1].decode(errors="replace"))
    )
    raise ValueError(f"the text is not in the grammar: {mismatch}")


def spelling_of(token: str | int, vocabulary: Vocabulary) -> bytes:
    """A token's text. For a special token, that is its name."""
    if isinstance(token, str):
        return token.encode()
    names = (name for name, each in vocabulary.special_tokens.items() if each == token)
    return vocabulary.tokens[token] or next(names, "").encode()


def _value(piece: Piece, data: bytes, is_partial: bool) -> Any:
    grammar = piece.grammar
    text = data[piece.start : piece.end].decode(errors="ignore")  # Drops a part of a character.
    match source := grammar.source:
        case Union():
            return _value(piece.parts[0], data, is_partial)
        case Concat() | Repeat() if not _is_filler(grammar):
            parts = [part for part in piece.parts if not _is_filler(part.grammar)]
            return _joined(source, [_value(part, data, is_partial) for part in parts])
        case sources.JsonSource() if is_partial:
            return _plain_data(text, is_partial=True)
        case sources.RegexSource() if (groups := _groups_of(source.pattern, source.flags)).names:
            return groups.of(text, piece.is_open)
        case sources.ToolsSource():
            return _reply(grammar, source, text, is_partial)
    if grammar.origin and not piece.is_open:
        return _reader(grammar)(text)
    return _plain_data(text) if isinstance(source, sources.JsonSource) else text


def _plain_data(text: str, is_partial: bool = False) -> Any:
    """pydantic's parser is quicker, but stops at 200 levels, and drops a number like `1.`."""
    if not text.endswith(tuple(".eE+-")):
        with contextlib.suppress(ValueError):
            return pydantic_core.from_json(text, allow_partial=is_partial and "trailing-strings")
    return exact_json.plain(exact_json.read(text)[0])


def _joined(source: Join, values: list[Any]) -> Any:
    """The value of a join, from those of its parts so far that are no filler."""
    if isinstance(source, Repeat):
        is_optional = (source.at_least, source.at_most) == (0, 1)
        return next(iter(values), None) if is_optional else values
    count = sum(not _is_filler(part) for part in source.parts)
    values = values + [None] * (count - len(values))
    return values[0] if count == 1 else tuple(values)


def _reply(grammar: Part, source: sources.ToolsSource, text: str, is_partial: bool) -> Reply:
    reply = read_reply(source, text, is_partial)
    calls = []
    for call in reply.calls:
        read = None if is_partial else _arguments_reader(grammar, source, call.name)
        arguments = (
            read(exact_json.dumps(call.arguments)) if read else exact_json.plain(call.arguments)
        )
        calls.append(replace(call, arguments=arguments))
    return replace(reply, calls=calls)


def _arguments_reader(grammar: Part, source: sources.ToolsSource, name: str) -> TypedReader | None:
    """A Python function's arguments get its types, and its defaults are filled in."""
    known = _arguments_readers.setdefault(grammar, {})
    if name not in known:
        tool = next(each for each in source.tools if each.name == name)
        given: Any = grammar.origin.get() if grammar.origin and tool.is_python_type else ()
        function = function_named(given, name)
        known[name] = function and TypedReader(function, tool.schema, source.options)
    return known[name]


def _reader(grammar: Part) -> Callable[[str], Any]:
    """The function from a text to the Python value that the grammar was made from."""
    if grammar not in _readers:
        assert grammar.origin
        given: Any = grammar.origin.get()
        if isinstance(grammar.source, sources.ChoiceSource):
            _readers[grammar] = values_by_text(given).__getitem__
        else:
            source = cast(sources.JsonSource, grammar.source)
            _readers[grammar] = TypedReader(given, source.schema, source.options)
    return _readers[grammar]


@memoize(maxsize=256)
def _groups_of(pattern: str, flags: int) -> NamedGroups:
    return NamedGroups(pattern, flags)


def _is_filler(grammar: Part) -> bool:
    """Whether a part only leads up to a value: fixed text, a thought, or space."""
    match source := grammar.source:
        case Union() if sum(map(_has_non_whitespace, source.parts)) > 1:
            return False
        case Join():
            return all(map(_is_filler, source.parts))
        case sources.ChoiceSource():
            return len(source.texts) == 1 or not _has_non_whitespace(grammar)
        case sources.RegexSource():
            return not _has_non_whitespace(grammar)
        case sources.TextSource():
            return bool(source.markers)
    return isinstance(source, sources.MarkerSource | sources.TokenSource)


def _has_non_whitespace(grammar: Part) -> bool:
    """Whether any of its texts holds more than whitespace."""
    if grammar not in _non_whitespace:
        _non_whitespace[grammar] = bool(grammar.language.named) or _finds_non_whitespace(grammar)
    return _non_whitespace[grammar]


def _finds_non_whitespace(grammar: Part) -> bool:
    automaton = grammar.language.automaton()
    pending = [automaton.start]
    seen = {automaton.start}
    while pending and len(seen) < _MAX_BLANK_STATES:
        for character, after in next_characters(automaton, pending.pop()):
            if not character.isspace():
                return True
            pending += {after} - seen
            seen.add(after)
    return False
