"""Finding the JSON values in a text while it grows. The grammar has made sure that it is valid."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

_LEXEME = re.compile(rb'\s*+("(?:[^"\\]++|\\.)*+"|[-+.\w]++|[][{},:])')
_OPEN_STRING = re.compile(rb'\s*+(")')
_NOTHING_YET = re.compile(rb'\s*+(?:"|\Z)')
_OPENING = re.compile(rb"[\[{]")
_BARE_VALUE = re.compile(rb"true|false|null|-?\d[-+.\deE]*")


class Value(NamedTuple):
    pointer: str
    start: int
    end: int
    lead: int  # The colon, bracket or comma before it. For a whole document, its start.
    member_start: int | None  # In an object: the end of the member or the brace before its key.

    @property
    def is_document(self) -> bool:
        return self.lead == self.start


@dataclass
class _Container:
    value: Value  # Its end is not known yet.
    is_object: bool
    key: str | None = None  # Of the member that is being read.
    count: int = 0


class Scanner:
    """Reads one document or, with `starts_document`, any that stand among other text.

    Args:
        position: Where the text starts.
        starts_document: Says whether the bracket at an offset is one of JSON.
        numbers_documents: Whether a pointer starts with the number of its document.
    """

    def __init__(
        self,
        position: int,
        starts_document: Callable[[int], bool] | None = None,
        numbers_documents: bool = False,
    ) -> None:
        self.settled = position
        """The end of the last value or bracket. What follows may yet be a key, or be repaired."""
        self._position = position
        self._starts_document = starts_document
        self._numbers_documents = numbers_documents
        self._documents = 0
        self._open: list[_Container] = []
        self._lead = position

    def scan(self, data: bytearray, is_whole: bool) -> list[Value]:
        """The values that have ended since the last call, inner ones first."""
        values: list[Value] = []
        while self._is_in_a_document(data):
            found = _LEXEME.match(data, self._position)
            if found is None:
                if not self._starts_document or _NOTHING_YET.match(data, self._position):
                    break
                self._open.clear()  # Some tool formats only look like JSON.
                continue
            lexeme = bytes(found[1])
            if found.end() == len(data) and not is_whole and lexeme[:1] not in b'"[]{},:':
                break
            self._position = found.end()
            if value := self._read(lexeme, found.start(1)):
                values.append(value)
        return values

    def open_string(self, data: bytearray) -> int | None:
        """Where the content starts, if the text ends inside a string that is a value."""
        is_key = bool(self._open) and self._open[-1].is_object and self._open[-1].key is None
        found = None if is_key else _OPEN_STRING.match(data, self._position)
        return found.end() if found else None

    def _is_in_a_document(self, data: bytearray) -> bool:
        """Outside one, it moves on to the start of the next, if there is any."""
        if self._open or not self._starts_document:
            return True
        for found in _OPENING.finditer(data, self._position):
            if self._starts_document(found.start()):
                self._position = self.settled = found.start()
                return True
        self._position = self.settled = len(data)
        return False

    def _read(self, lexeme: bytes, start: int) -> Value | None:
        container = self._open[-1] if self._open else None
        if lexeme in (b",", b":"):
            self._lead = start
            return None
        if container and lexeme in (b"]", b"}"):
            return self._ended(self._open.pop().value)
        awaits_key = container is not None and container.is_object and container.key is None
        if container and awaits_key and lexeme.startswith(b'"'):
            container.key = json.loads(lexeme.decode(errors="replace"), strict=False)
            return None
        if awaits_key or not (lexeme[:1] in b'"[{' or _BARE_VALUE.fullmatch(lexeme)):
            self._open.clear()
            return None
        value = self._begun(container, start)
        if lexeme not in (b"[", b"{"):
            return self._ended(value)
        self._open.append(_Container(value, is_object=lexeme == b"{"))
        self._lead = start
        self.settled = self._position
        return None

    def _begun(self, container: _Container | None, start: int) -> Value:
        if container is None:
            pointer = f"/{self._documents}" if self._numbers_documents else ""
            return Value(pointer, start, start, start, None)
        if container.key is None:
            return Value(f"{container.value.pointer}/{container.count}", start, 0, self._lead, None)
        name = container.key.replace("~", "~0").replace("/", "~1")
        return Value(f"{container.value.pointer}/{name}", start, 0, self._lead, self.settled)

    def _ended(self, value: Value) -> Value:
        self.settled = self._position
        if self._open:
            self._open[-1].key = None
            self._open[-1].count += 1
        else:
            self._documents += 1
        return value._replace(end=self._position)
