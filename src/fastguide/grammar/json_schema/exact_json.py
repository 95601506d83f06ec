"""Reading and writing JSON with no loss: of digits, of depth, or of a stream's fields."""

import contextlib
import json
import re
from typing import Any

_LEXEME = re.compile(r'\s*+("(?:[^"\\]++|\\.)*+"|[-+.\w]++|[][{},:])', re.DOTALL)
# Up to an escape that is not whole, or the first half of a surrogate pair.
_OPEN_STRING = re.compile(
    r'\s*+("(?:[^"\\]++|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*+)', re.DOTALL
)
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


class _Written(float):
    """A float that knows the digits it was read from."""

    text: str

    def __new__(cls, text: str) -> "_Written":
        number = super().__new__(cls, text)
        number.text = text
        return number


def _refuse(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


_DECODER = json.JSONDecoder(parse_float=_Written, parse_constant=_refuse)


def loads(text: str) -> Any:
    """The value of a JSON text. Its floats keep their digits, until `plain` is called."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        return read(text)[0]


def read(text: str, start: int = 0, absent: object = None) -> tuple[Any, int]:
    """The value that starts here, and its end. The text is valid, but it may stop anywhere.

    The value is then what has been written so far, or `absent` if that is too little, as in `tru`.
    """
    with contextlib.suppress(ValueError, RecursionError):
        value, end = _DECODER.raw_decode(text, start)
        return value, end
    outer: list[Any] = []
    containers: list[Any] = [outer]
    key = None

    def add(value: Any) -> None:
        nonlocal key
        if isinstance(containers[-1], list):
            containers[-1].append(value)
        elif key is None:
            key = value
        else:
            containers[-1][key] = value
            key = None

    position = start
    while (len(containers) > 1 or not outer) and (found := _LEXEME.match(text, position)):
        position, lexeme = found.end(), found[1]
        if lexeme in ("[", "{"):
            container: Any = [] if lexeme == "[" else {}
            add(container)
            containers.append(container)
        elif lexeme in ("]", "}"):
            containers.pop()
        elif lexeme.startswith('"') or lexeme in ("true", "false", "null"):
            add(json.loads(lexeme, strict=False))
        elif number := _NUMBER.match(lexeme):  # It may end in a point or a bare exponent.
            add(_DECODER.decode(number[0]))
    if len(containers) > 1 or not outer:
        if found := _OPEN_STRING.match(text, position):
            add(json.loads(found[1] + '"', strict=False))
        position = len(text)
    return outer[0] if outer else absent, position


def plain(value: Any) -> Any:
    """The value, with ordinary floats. Containers are changed in place."""
    outer = [value]
    pending: list[Any] = [outer]
    while pending:
        container = pending.pop()
        for key, each in container.items() if isinstance(container, dict) else enumerate(container):
            if isinstance(each, _Written):
                container[key] = float(each)
            elif isinstance(each, list | dict):
                pending.append(each)
    return outer[0]


def dumps(value: Any) -> str:
    """The JSON text of a value, in which each float that was read has its own digits."""
    if isinstance(value, _Written):
        return value.text
    if isinstance(value, list):
        return f"[{','.join(map(dumps, value))}]"
    if isinstance(value, dict):
        members = (f"{dumps(key)}:{dumps(each)}" for key, each in value.items())
        return f"{{{','.join(members)}}}"
    return json.dumps(value, ensure_ascii=False)
