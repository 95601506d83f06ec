r"""XGrammar's dialect: `\d` and `\w` are ASCII, `\s` is ECMA-262's, and `.` matches a newline.

Its few spellings that Python lacks are rewritten, so that Python's own still work beside them.
"""

import re

from fastguide.grammar.regex import ecma, python
from fastguide.ir import charset
from fastguide.ir.expression import Expression
from fastguide.native.caches import memoize

_SPACES = charset.union(
    charset.of("\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff"),
    charset.between("\u2000", "\u200a"),
)
_ESCAPE = r"\\u\{[0-9a-fA-F]{1,6}\}|\\c[A-Za-z]|\\."
_PIECE = re.compile(rf"\[\^\]|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*+\]|{_ESCAPE}", re.DOTALL)
_LEADING_FLAGS = re.compile(r"(?:\(\?[a-zA-Z]+\))*")


@memoize(maxsize=256)
def lower(pattern: str) -> Expression:
    """The texts, as code points, that a regex matches in full."""
    return python.lower(_PIECE.sub(_in_python, pattern), re.ASCII | re.DOTALL)


def whole(pattern: str) -> Expression:
    """A schema's pattern, which for XGrammar must match the whole string."""
    rest = _LEADING_FLAGS.sub("", pattern, count=1)
    return ecma.lower(f"{pattern.removesuffix(rest)}^(?:{rest})$")


def _in_python(match: re.Match[str]) -> str:
    piece = match[0]
    if piece == "[^]":
        return "(?s:.)"
    if piece.startswith("["):
        return re.sub(_ESCAPE, lambda inner: _members(inner[0]), piece, flags=re.DOTALL)
    return f"[{_members(piece)}]" if piece in (r"\s", r"\S") else _members(piece)


def _members(escape: str) -> str:
    """An escape, as Python reads it within a class."""
    if escape in (r"\s", r"\S"):
        members = _SPACES if escape == r"\s" else charset.complement(_SPACES)
        return "".join(rf"\U{start:08x}-\U{end - 1:08x}" for start, end in charset.ranges(members))
    if escape.startswith(r"\u{"):
        return rf"\U{int(escape[3:-1], 16):08x}"
    if escape.startswith(r"\c") and len(escape) == 3:
        return rf"\x{ord(escape[2]) % 32:02x}"
    return r"\x1b" if escape == r"\e" else escape
