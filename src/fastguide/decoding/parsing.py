"""From a text to the value that it stands for."""

import functools
import re
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pydantic
import pydantic_core
import regex

from fastguide.decoding.mismatch import explain_mismatch
from fastguide.decoding.pieces import Piece, ReadTokens, Splitter
from fastguide.decoding.spelling import next_characters
from fastguide.decoding.token_reading import needs_tokens
from fastguide.grammar import Grammar
from fastguide.grammar.choice import values_by_text
from fastguide.grammar.tools.functions import with_types
from fastguide.grammar.tools.reading.reply import Reply, read_reply
from fastguide.vocabulary import Vocabulary

_JOINS = ("concat", "union", "repeat")
_MAX_BLANK_STATES = 1_000

_readers: "weakref.WeakKeyDictionary[Grammar, Callable[[str], Any]]" = weakref.WeakKeyDictionary()
_inked: "weakref.WeakKeyDictionary[Grammar, bool]" = weakref.WeakKeyDictionary()


def parse(
    grammar: Grammar,
    vocabulary: Vocabulary,
    read_tokens: ReadTokens,
    data: bytes,
    is_partial: bool,
    may_have_space: bool,
) -> Any:
    """`may_have_space` says that a first space may be one that is no part of the grammar."""
    texts = [data, data[1:]] if may_have_space and data.startswith(b" ") else [data]
    for text in texts:
        name_of = functools.partial(spelling_of, vocabulary=vocabulary)
        splitter = Splitter(text, is_partial, name_of, read_tokens)
        if piece := splitter.split(grammar):
            return _value(piece, text, is_partial)
    mismatch = (
        "no tokens that it allows spell the text; if it has special ones, decode them too"
        if needs_tokens(grammar)  # Where bytes alone get stuck says little then.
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
    grammar, (kind, *arguments) = piece.grammar, piece.grammar.source
    text = data[piece.start : piece.end].decode(errors="ignore")  # Drops a part of a character.
    if kind == "union":
        return _value(piece.parts[0], data, is_partial)
    if kind in _JOINS and not _is_filler(grammar):
        values = [
            _value(part, data, is_partial) for part in piece.parts if not _is_filler(part.grammar)
        ]
        if kind == "repeat":
            return values if arguments[1:] != [0, 1] else next(iter(values), None)
        values += [None] * (sum(not _is_filler(each) for each in arguments) - len(values))
        return values[0] if len(values) == 1 else tuple(values)
    if kind == "json" and is_partial:
        return _json_so_far(text)
    if kind == "regex" and "(?P<" in arguments[0]:
        match = regex.fullmatch(arguments[0], text, _flags(arguments[1]), partial=piece.is_open)
        return match.groupdict() if match and match.re.groupindex else text
    if kind == "tools":
        return _reply(grammar, text, is_partial)
    if grammar.origin and not piece.is_open:
        return _reader(grammar)(text)
    return pydantic_core.from_json(text) if kind == "json" else text


def _reply(grammar: Grammar, text: str, is_partial: bool) -> Reply:
    reply = read_reply(grammar.source, text, is_partial)
    has_python_types = any(is_python_type for *_, is_python_type in grammar.source[1])
    if is_partial or not (grammar.origin and has_python_types):
        return reply
    tools: Any = grammar.origin.get()
    calls = [
        replace(call, arguments=with_types(tools, call.name, call.arguments))
        for call in reply.calls
    ]
    return replace(reply, calls=calls)


def _reader(grammar: Grammar) -> Callable[[str], Any]:
    if grammar not in _readers:
        assert grammar.origin
        given: Any = grammar.origin.get()
        if grammar.source[0] == "choice":
            _readers[grammar] = values_by_text(given).__getitem__
        else:
            is_adapter = isinstance(given, pydantic.TypeAdapter)
            _readers[grammar] = (given if is_adapter else pydantic.TypeAdapter(given)).validate_json
    return _readers[grammar]


def _json_so_far(text: str) -> Any:
    try:
        return pydantic_core.from_json(text, allow_partial="trailing-strings")
    except ValueError:  # No value has begun, as in `tru` or `-`.
        return None


def _flags(flags: int) -> int:
    """`regex` numbers its flags as `re` does, but for ASCII."""
    return flags & ~re.ASCII | (regex.ASCII if flags & re.ASCII else 0)


def _is_filler(grammar: Grammar) -> bool:
    """Whether a part only leads up to a value: fixed text, a thought, or space."""
    kind, *arguments = grammar.source
    if kind in _JOINS:
        parts = [each for each in arguments if isinstance(each, Grammar)]
        is_choice = kind == "union" and sum(map(_has_ink, parts)) > 1
        return not is_choice and all(map(_is_filler, parts))
    if kind == "choice":
        return len(arguments[0]) == 1 or not _has_ink(grammar)
    if kind == "regex":
        return not _has_ink(grammar)
    return kind in ("marker", "token") or (kind == "text" and bool(arguments[0]))


def _has_ink(grammar: Grammar) -> bool:
    """Whether any of its texts holds more than whitespace."""
    if grammar not in _inked:
        automaton = grammar.language.automaton()
        pending, seen, has_ink = [automaton.start], {automaton.start}, bool(grammar.language.named)
        while pending and not has_ink and len(seen) < _MAX_BLANK_STATES:
            for character, after in next_characters(automaton, pending.pop()):
                if has_ink := not character.isspace():
                    break
                pending += {after} - seen
                seen.add(after)
        _inked[grammar] = has_ink
    return _inked[grammar]
