"""A grammar's `repr`: the call that makes it, cut short."""

import reprlib
from typing import Any

_OPERATORS = {"concat": " + ", "union": " | "}
_MOST_PARTS = 6

_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring = 3, 60


def describe(source: tuple[Any, ...], depth: int = _brief.maxlevel) -> str:
    """Options are left out. `depth` is how far it goes into joined grammars."""
    kind, first, *rest = source
    if kind in _OPERATORS or kind == "repeat":
        if not depth:
            return "..."
        if kind == "repeat":
            return f"{describe(first.source, depth - 1)}.repeat({rest[0]}, {rest[1]})"
        parts = [describe(part.source, depth - 1) for part in source[1 : _MOST_PARTS + 1]]
        more = ["..."] if len(source) > _MOST_PARTS + 1 else []
        return f"({_OPERATORS[kind].join(parts + more)})"
    if kind == "machine":
        return f"Grammar.from_fsm(<{len(rest[0])} states>)"
    if kind == "text":
        return f"Grammar.text(until={_brief.repr(list(first))})" if first else "Grammar.text()"
    if kind == "choice" and len(first) == 1:
        return f"Grammar.literal({_brief.repr(*first)})"
    return f"Grammar.{kind}({_brief.repr(list(first) if isinstance(first, tuple) else first)})"
