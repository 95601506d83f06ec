"""ECMA-262 patterns, as JSON Schema uses them: a search, over code points.

Like browsers, it takes a needless escape of punctuation, and a stray brace, as a literal.
"""

from fastguide.errors import warn
from fastguide.grammar.reading_work import counted
from fastguide.grammar.regex import dialects
from fastguide.grammar.regex.lowering import whole_text
from fastguide.grammar.regex.reader import read
from fastguide.ir.expression import Expression
from fastguide.ir.program import preflatten


def lower(pattern: str, is_pydantic: bool = False) -> Expression:
    r"""The texts that contain a match. For pydantic, `\d`, `\s` and `\w` are Unicode."""
    expression, doubts = _lower(pattern, is_pydantic)
    for doubt in doubts:
        warn(f"the pattern {pattern!r} {doubt}")
    return expression


@counted(maxsize=512)
def _lower(pattern: str, is_pydantic: bool) -> tuple[Expression, tuple[str, ...]]:
    root, doubts = read(pattern, dialects.PYDANTIC if is_pydantic else dialects.ECMA)
    return preflatten(whole_text(root, is_search=True)), doubts
