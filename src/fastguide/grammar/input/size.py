"""Refusing a grammar for its size or nesting, before any work is done on it."""

import re
from typing import Any

import numpy as np

from fastguide import limits
from fastguide.errors import LimitError

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_CONTAINERS = (dict, list, tuple)
_PART_BYTES = len("0,")


def check_size(length: int, what: str, name: str = "GRAMMAR_BYTES") -> None:
    if length > (limit := getattr(limits, name)):
        raise LimitError(
            f"the {what} is larger than {limit:,} bytes", hint=f"raise fastguide.limits.{name}"
        )


def check_json_text(text: str, what: str) -> None:
    check_size(len(text), what)
    if text.count("{") + text.count("[") > limits.NESTING:
        folded = np.frombuffer(_STRING.sub("", text).encode(errors="ignore"), np.uint8) | 0x20
        changes = (folded == ord("{")).astype(np.int32) - (folded == ord("}"))
        if changes.cumsum().max(initial=0) > limits.NESTING:
            raise too_deep(what)


def check_json_data(value: object, what: str) -> None:
    """Measure data as if it were written out: a part that it holds twice counts twice."""
    level: list[Any] = [value] if isinstance(value, _CONTAINERS) else []
    depth = size = 0
    while level:
        if (depth := depth + 1) > limits.NESTING:
            raise too_deep(what)
        inner = []
        for container in level:
            size += _PART_BYTES * len(container)
            if size > limits.GRAMMAR_BYTES:
                break
            for part in (
                (*container, *container.values()) if isinstance(container, dict) else container
            ):
                if type(part) is str:
                    size += len(part)
                elif isinstance(part, _CONTAINERS):
                    inner.append(part)
        check_size(size, what)
        level = inner


def too_deep(what: str) -> LimitError:
    return LimitError(
        f"the {what} is nested too deeply",
        hint="move parts into $defs, or raise fastguide.limits.NESTING",
    )
