"""Refusing a grammar for its size or nesting, before any work is done on it."""

import re

import numpy as np

from fastguide import limits
from fastguide.errors import LimitError

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def check_size(length: int, what: str, name: str = "GRAMMAR_BYTES") -> None:
    if length > (limit := getattr(limits, name)):
        raise LimitError(
            f"the {what} is larger than {limit:,} bytes; raise fastguide.limits.{name}"
        )


def check_json_text(text: str, what: str) -> None:
    check_size(len(text), what)
    if text.count("{") + text.count("[") > limits.NESTING:
        folded = np.frombuffer(_STRING.sub("", text).encode(errors="ignore"), np.uint8) | 0x20
        changes = (folded == ord("{")).astype(np.int32) - (folded == ord("}"))
        if changes.cumsum().max(initial=0) > limits.NESTING:
            raise too_deep(what)


def check_json_data(value: object, what: str) -> None:
    level, depth, count = [value], 0, 0
    while level := [each for each in level if isinstance(each, dict | list | tuple)]:
        depth, count = depth + 1, count + sum(map(len, level))
        check_size(2 * count, what)
        if depth > limits.NESTING:
            raise too_deep(what)
        level = [
            part for each in level for part in (each.values() if isinstance(each, dict) else each)
        ]


def too_deep(what: str) -> LimitError:
    return LimitError(
        f"the {what} is nested too deeply; move parts into $defs, or raise fastguide.limits.NESTING"
    )
