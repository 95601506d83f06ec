"""ECMA-262 patterns, as JSON Schema uses them: a search, over code points.

Like browsers, it takes a needless escape of punctuation, and a stray brace, as a literal.
"""

import re

from fastguide.errors import warn
from fastguide.grammar.input.work import counted
from fastguide.grammar.regex import dialects
from fastguide.grammar.regex.lowering import whole_text
from fastguide.grammar.regex.reader import read
from fastguide.ir.expression import Expression
from fastguide.ir.program import preflatten

FOR_RE = "(?#re)"
"""The start of a pattern that pydantic checks with `re`, and not with Rust's engine."""

_LEADING_FLAGS = re.compile(r"(?:\(\?[a-zA-Z]+\))*")


def lower(pattern: str, is_pydantic: bool = False) -> Expression:
    r"""The texts that contain a match. For pydantic, `\d`, `\s` and `\w` are Unicode."""
    expression, warnings = _lower(pattern, is_pydantic)
    for warning in warnings:
        warn(f"the pattern {pattern!r} {warning}")
    return expression


def unflattened(pattern: str) -> Expression:
    """As `lower`, but with parts that can be rewritten."""
    return whole_text(read(pattern, dialects.ECMA)[0], is_search=True)


def whole(pattern: str) -> Expression:
    """The texts that are a match, which is how XGrammar reads a schema's pattern."""
    rest = _LEADING_FLAGS.sub("", pattern, count=1)
    return lower(f"{pattern.removesuffix(rest)}^(?:{rest})$")


@counted(maxsize=512)
def _lower(pattern: str, is_pydantic: bool) -> tuple[Expression, tuple[str, ...]]:
    dialect = dialects.PYDANTIC if is_pydantic else dialects.ECMA
    if is_pydantic and pattern.startswith(FOR_RE):
        # Where nothing negates them, the narrower `.` and `$` keep line breaks out of a value.
        dialect = dialects.PYTHON if "(?!" in pattern or "(?<!" in pattern else dialects.PYDANTIC_RE
    root, warnings = read(pattern, dialect)
    return preflatten(whole_text(root, is_search=True)), warnings
