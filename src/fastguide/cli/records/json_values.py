"""The values in JSON Lines or in one JSON array, without holding the whole file."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

_CHUNK = 1 << 16
_SPACE = re.compile(r"\s*")
_decode = json.JSONDecoder().raw_decode


class JsonReader:
    """`line` is that of the next character. The file's line ends must be translated to "\\n"."""

    def __init__(self, file: TextIO) -> None:
        self.line = 1
        self._file = file
        self._text = ""
        self._at = 0

    def values(self) -> Iterator[tuple[int, Any]]:
        """Yield each of the values that stand one after another, and its first line."""
        while self.peek():
            yield self.line, self._value()

    def items(self) -> Iterator[tuple[int, Any]]:
        """Yield each item of the array that comes next, and its first line."""
        self._move(self._at + 1)
        while self.peek() != "]":
            yield self.line, self._value()
            if self.peek() == ",":
                self._move(self._at + 1)
            elif self.peek() != "]":
                raise ValueError(f"line {self.line}: expected ',' or ']' after an item")
        self._move(self._at + 1)
        if self.peek():
            raise ValueError(f"line {self.line}: there is more after the array of records")

    def peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while True:
            self._move(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so more text can only mend a fault in the last one.
                if "\n" in self._text[error.pos :] or not self._read_more():
                    line = self.line + error.doc.count("\n", self._at, error.pos)
                    cause = error.msg.removesuffix(" at").removesuffix(" starting")
                    raise ValueError(f"line {line} is not JSON: {cause}") from None
            except RecursionError:
                raise ValueError(f"line {self.line} is nested too deeply") from None
            else:
                self._move(end)
                return value

    def _move(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        if more := self._file.read(max(_CHUNK, len(self._text) - self._at)):
            self._text = self._text[self._at :] + more
            self._at = 0
        return bool(more)
