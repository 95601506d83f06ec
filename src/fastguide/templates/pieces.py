"""Comparing renders. They are cut only between pieces, so never within a marker or a word."""

import itertools
import re

# These stand for the parts of a render that change from call to call.
NAME, ARGUMENTS, ID, INDEX = PLACEHOLDERS = "\ue000\ue001\ue002\ue003"

MARKER = re.compile(rf"<[^<>\s{PLACEHOLDERS}]+>|\[/?[A-Z_]+\]")
_PIECE = re.compile(rf"{MARKER.pattern}|\w+|.", re.DOTALL)


def pieces_of(text: str) -> list[str]:
    return _PIECE.findall(text)


def common_start(*texts: str) -> str:
    return "".join(_shared([pieces_of(text) for text in texts]))


def common_end(*texts: str) -> str:
    return "".join(reversed(_shared([pieces_of(text)[::-1] for text in texts])))


def first_word(text: str) -> str:
    """The start of a text, up to the end of its first marker, or else of its first line."""
    line = text.strip().partition("\n")[0]
    marker = MARKER.search(line)
    return line[: marker.end()] if marker else line.strip()


def outer_space(text: str) -> tuple[str, str]:
    """The whitespace at the start of a text, and that at its end."""
    return text[: len(text) - len(text.lstrip())], text[len(text.rstrip()) :]


def _shared(lists: list[list[str]]) -> list[str]:
    columns = itertools.takewhile(lambda each: len(set(each)) == 1, zip(*lists, strict=False))
    return [column[0] for column in columns]
