"""Reading values in the styles that have brackets: JSON, Gemma's and Python's."""

import ast
import enum
from typing import Any

import regex

from fastguide.grammar.json_schema import exact_json
from fastguide.grammar.json_schema.styles.braces import GEMMA_QUOTE
from fastguide.grammar.json_schema.styles.cursor import Cursor


class _Absent(enum.Enum):
    ABSENT = enum.auto()


ABSENT = _Absent.ABSENT
"""In place of a value of which too little has been written."""

WORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
_WORD = "|".join(WORDS)
_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_PYTHON_STRING = r"""(["'])((?:(?!\1)[^\\]|\\(?:u\w{4}|x\w\w|[^ux]))*+)"""


def read_json(cursor: Cursor) -> Any:
    value, cursor.position = exact_json.read(cursor.text, cursor.position, ABSENT)
    return value


def json_so_far(text: str) -> Any:
    """The value in the start of a JSON text, or `ABSENT` if none has begun, as in `tru`."""
    return exact_json.read(text, absent=ABSENT)[0]


def read_gemma(cursor: Cursor) -> Any:
    return _Gemma(cursor).value()


def read_python(cursor: Cursor) -> Any:
    return _Python(cursor).value()


def read_keywords(cursor: Cursor) -> Any:
    reader = _Python(cursor)
    return reader.members(r"\)", r"([^=]+)=") if cursor.need(r"\(") else ABSENT


class _Reader:
    key: str | None  # The regex of a key and its colon, unless keys are written as strings.

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor

    def string(self) -> Any:
        raise NotImplementedError

    def value(self) -> Any:
        cursor = self.cursor
        cursor.take(r"\s*")
        if cursor.take(r"\{"):
            return self.members(r"\}", self.key)
        if cursor.take(r"\["):
            items = []
            while self._has_more(r"\]"):
                items.append(self.value())
            return [item for item in items if item is not ABSENT]
        if word := cursor.take(_WORD):
            return WORDS[word[0]]
        if number := cursor.take(_NUMBER):
            return exact_json.loads(number[0])
        return self.string()

    def members(self, closing: str, key_pattern: str | None) -> dict[str, Any]:
        members = {}
        while self._has_more(closing):
            if key_pattern:
                match = self.cursor.need(key_pattern)
                key = match[1] if match else ""
            else:
                key = self.string()
                self.cursor.need(":")
            if (value := self.value()) is not ABSENT:
                members[key] = value
        return members

    def _has_more(self, closing: str) -> bool:
        self.cursor.take(r"\s*,?\s*")
        return not (self.cursor.take(closing) or self.cursor.is_at_end)


class _Gemma(_Reader):
    key = r"([^:]*):"

    def string(self) -> Any:
        if not self.cursor.need(regex.escape(GEMMA_QUOTE)):
            return ABSENT
        return self.cursor.take_until(GEMMA_QUOTE)[0]


class _Python(_Reader):
    key = None

    def string(self) -> Any:
        if not (match := self.cursor.need(_PYTHON_STRING)):
            return ABSENT
        self.cursor.need(match[1])
        return ast.literal_eval(match[0] + match[1])
