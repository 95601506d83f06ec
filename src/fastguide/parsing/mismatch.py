"""Saying where a text leaves a grammar, and what the grammar expects there."""

import itertools
import unicodedata
from collections.abc import Iterator

from fastguide.automaton.automaton import Automaton
from fastguide.grammar.language import Language

_CONTEXT = 40
_MAX_LISTED = 12
_MAX_PHRASE = 40
_LEAD_BYTES = range(0xC2, 0xF5)


def explain_mismatch(language: Language, text: str) -> str | None:
    """A message of several lines, or None if the text is in the grammar."""
    automaton = language.automaton()
    data = text.encode(errors="surrogatepass")
    progress = automaton.read(automaton.start, data)
    if progress.length == len(data) and progress.may_end:
        return None
    before = data[: progress.length].decode(errors="ignore")  # Drops a part of a character.
    progress = automaton.read(automaton.start, before.encode())
    expected = _describe_next(automaton, progress.state)
    if progress.may_end:
        expected.append("the end of the text")
    left = before.rpartition("\n")[2]
    right = text[len(before) :]
    shown = _visible(left[-_CONTEXT:])
    found = repr(right[0]) if right else "the end of the text"
    line = before.count("\n") + 1
    rest_of_line = right[:_CONTEXT].partition("\n")[0]
    return (
        f"line {line}, column {len(left) + 1}: found {found}\n"
        f"  {shown}{_visible(rest_of_line)}\n"
        f"  {' ' * _columns(shown)}^\n"
        f"expected {_listed(expected) if expected else 'a token that the grammar names'}"
    )


def next_characters(
    automaton: Automaton, state: int, start: bytes = b""
) -> Iterator[tuple[str, int]]:
    """The whole characters that can come next, each with the state after it."""
    for byte, after in enumerate(automaton.successors(state)[0]):
        if after and (character := (start + bytes([byte])).decode(errors="ignore")):
            yield character, after
        elif after and len(start) < 3:
            yield from next_characters(automaton, after, start + bytes([byte]))


def _next_bytes(automaton: Automaton, state: int) -> list[int]:
    return [byte for byte, successor in enumerate(automaton.successors(state)[0]) if successor]


def _describe_next(automaton: Automaton, state: int) -> list[str]:
    allowed = _next_bytes(automaton, state)
    descriptions = []
    ascii_bytes = [byte for byte in allowed if byte < 0x80]
    for _, run in itertools.groupby(enumerate(ascii_bytes), lambda pair: pair[1] - pair[0]):
        members = [byte for _, byte in run]
        if len(members) > 3:
            descriptions.append(f"{chr(members[0])!r} to {chr(members[-1])!r}")
        else:
            descriptions += [repr(_phrase(automaton, state, byte)) for byte in members]
    phrases = [_phrase(automaton, state, byte) for byte in allowed if byte in _LEAD_BYTES]
    descriptions += [repr(phrase) for phrase in phrases if phrase]
    return descriptions + ([] if all(phrases) else ["other characters beyond ASCII"])


def _phrase(automaton: Automaton, state: int, byte: int) -> str:
    """The whole characters that a byte begins, for as long as the grammar leaves no choice."""
    phrase = bytearray()
    options = [byte]
    while len(options) == 1 and len(phrase) < _MAX_PHRASE:
        phrase.append(options[0])
        _, state, may_end = automaton.read(state, bytes(options))
        options = [] if may_end else _next_bytes(automaton, state)
    return phrase.decode(errors="ignore")


def _visible(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _listed(options: list[str]) -> str:
    if len(options) > _MAX_LISTED:
        options = [*options[:_MAX_LISTED], f"{len(options) - _MAX_LISTED} more"]
    return options[0] if len(options) == 1 else f"{', '.join(options[:-1])} or {options[-1]}"
