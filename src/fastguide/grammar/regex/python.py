"""Python's dialect, as `Grammar.regex` takes it."""

import re
from collections.abc import Iterator

from fastguide.errors import warn
from fastguide.grammar.regex import dialects
from fastguide.grammar.regex.lowering import whole_text
from fastguide.grammar.regex.reader import read
from fastguide.grammar.source_text import invisible_character
from fastguide.ir.expression import Expression

# Each is a valid regex too, so it is only a warning.
_SLIPS = {
    r"\s*```regexp?\n(?s:.*)```\s*": "is in a code fence, which counts as text; remove it",
    r"[\w:/\\. ~-]*\w\.(?:regexp?|lark|gbnf|ebnf)": "looks like a file's name; pass its text",
    r"/\^.*/[gimsuy]*|/.*\$/[gimsuy]*|/.+/(?:g|gi|gm|i)": (
        "is between slashes, as in JavaScript, and they count as text here; remove them"
    ),
}
_SLIP = re.compile("|".join(f"({spelling})" for spelling in _SLIPS))
_LONGEST_SLIP = 2_000


def lower(pattern: str, flags: int) -> Expression:
    """The texts, as code points, for which `re.fullmatch` succeeds."""
    root, doubts = read(pattern, dialects.PYTHON, int(flags))
    for doubt in (*doubts, *_slips(pattern)):
        warn(f"the regex {doubt}")
    return whole_text(root, is_search=False)


def _slips(pattern: str) -> Iterator[str]:
    if len(pattern) <= _LONGEST_SLIP and (slip := _SLIP.fullmatch(pattern)):
        yield list(_SLIPS.values())[(slip.lastindex or 0) - 1]
    if invisible := invisible_character(pattern):
        yield invisible
