"""Where the dialects of regex disagree. All of them take what has only one meaning anywhere."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fastguide.grammar.regex import tree, unicode
from fastguide.ir import charset
from fastguide.ir.charset import CharSet


@dataclass(frozen=True, eq=False)
class Dialect:
    subject: str | None
    """What messages call it. With None they say "it", and leave its place to their caller."""
    shorthand: Callable[[str], CharSet]
    r"""From `d`, `s` or `w` to the members of `\d`, `\s` or `\w`."""

    named_class: Callable[[str], CharSet | None] = unicode.standard_class
    r"""From the like of `\p{Greek}` to its members, if it is known."""

    spaces: CharSet | None = None
    r"""The members of `\s`, if no flag changes them."""
    dot: tree.Node = tree.NOT_NEWLINE
    dollar: tree.Node = tree.END

    is_python: bool = False
    r"""It has `re`'s octal escapes, possessive repeats, case folding and `\B`."""

    has_empty_class: bool = False
    """`[]` is a whole class, and not the start of one that holds `]`."""

    has_full_class: bool = False
    """`[^]` is any character, though `[]` is no class."""
    has_open_minimum: bool = True
    """`{,n}` is a count."""

    has_class_operations: bool | None = False
    """`[`, `&&`, `--` and `~~` work in a class as in Rust. With None, they are refused."""

    unset_group: tree.Node = tree.NOTHING
    """What a back-reference matches if its group has not."""


PYTHON = Dialect(
    "regex",
    shorthand=unicode.python_class,
    dollar=tree.END_OR_LAST_NEWLINE,
    is_python=True,
)
ECMA = Dialect(
    "pattern",
    shorthand=unicode.ECMA_CLASSES.__getitem__,
    dot=tree.Chars(charset.complement(charset.of("\n\r\u2028\u2029"))),
    has_empty_class=True,
    has_open_minimum=False,
    unset_group=tree.EMPTY,
)
PYDANTIC = replace(
    ECMA,
    shorthand=lambda letter: unicode.pydantic_class("\\" + letter) or (),
    named_class=unicode.pydantic_class,
    has_empty_class=False,
    has_class_operations=None,
    unset_group=tree.NOTHING,
)
PYDANTIC_RE = replace(PYTHON, subject=ECMA.subject, dot=ECMA.dot, dollar=tree.END)

XGRAMMAR = replace(PYTHON, spaces=unicode.ECMA_CLASSES["s"], has_full_class=True)

# A terminal's messages follow its name and its place in the grammar.
LARK = replace(PYTHON, subject=None)
LLGUIDANCE = Dialect(None, unicode.rust_class, has_class_operations=True)
