"""Python's dialect, as `Grammar.regex` takes it, and XGrammar's, which is close to it."""

import re
from collections.abc import Iterator

from fastguide.caches import memoize
from fastguide.errors import warn
from fastguide.grammar.input.hints import invisible_character
from fastguide.grammar.regex import dialects
from fastguide.grammar.regex.lowering import whole_text
from fastguide.grammar.regex.reader import read
from fastguide.ir.expression import Expression

# Each is a valid regex too, so it is only a warning.
_COMMON_MISTAKES = {
    r"\s*```regexp?\n(?s:.*)```\s*": "is in a code fence, which counts as text; remove it",
    r"[\w:/\\. ~-]*\w\.(?:regexp?|lark|gbnf|ebnf)": "looks like a file's name; pass its text",
    r"/\^.*/[gimsuy]*|/.*\$/[gimsuy]*|/.+/(?:g|gi|gm|i)": (
        "is between slashes, as in JavaScript, and they count as text here; remove them"
    ),
}
_COMMON_MISTAKE = re.compile("|".join(f"({spelling})" for spelling in _COMMON_MISTAKES))
_LONGEST_MISTAKE = 2_000


def lower(pattern: str, flags: int, dialect: dialects.Dialect = dialects.PYTHON) -> Expression:
    """The texts, as code points, for which `re.fullmatch` succeeds."""
    root, warnings = read(pattern, dialect, int(flags))
    for warning in (*warnings, *_mistakes(pattern)):
        warn(f"the regex {warning}")
    return whole_text(root, is_search=False)


@memoize(maxsize=256)
def lower_as_xgrammar(pattern: str) -> Expression:
    r"""As `lower`, but `\d` and `\w` are ASCII, `\s` is ECMA-262's, and `.` matches a newline."""
    return lower(pattern, re.ASCII | re.DOTALL, dialects.XGRAMMAR)


def _mistakes(pattern: str) -> Iterator[str]:
    if len(pattern) <= _LONGEST_MISTAKE and (mistake := _COMMON_MISTAKE.fullmatch(pattern)):
        yield list(_COMMON_MISTAKES.values())[(mistake.lastindex or 0) - 1]
    if invisible := invisible_character(pattern):
        yield invisible
