"""Where the dialects of regex disagree. All of them take what has only one meaning anywhere."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fastguide.grammar.regex import tree, unicode
from fastguide.ir import charset
from fastguide.ir.charset import CharSet


@dataclass(frozen=True, eq=False)
class Dialect:
    invalid: str
    """The message for a syntax error."""

    unsupported: str
    """The message for a construct that is refused."""

    shorthand: Callable[[str], CharSet]
    r"""From `d`, `s` or `w` to the members of `\d`, `\s` or `\w`."""

    dot: tree.Node = tree.NOT_NEWLINE
    dollar: tree.Node = tree.END

    is_python: bool = False
    r"""It has `re`'s octal escapes, possessive repeats, case folding and `\B`."""

    has_empty_class: bool = False
    """`[]` is a whole class, and not the start of one that holds `]`."""

    has_open_minimum: bool = True
    """`{,n}` is a count."""

    has_class_operations: bool | None = False
    """`[`, `&&`, `--` and `~~` work in a class as in Rust. With None, they are refused."""

    unset_group: tree.Node = tree.NOTHING
    """What a back-reference matches if its group has not."""


_UNSUPPORTED = "has {what} at {place}, which is not supported; {way_out}"

PYTHON = Dialect(
    invalid="invalid regex at {place}: {cause}",
    unsupported=f"the regex {_UNSUPPORTED}",
    shorthand=unicode.python_class,
    dollar=tree.END_OR_LAST_NEWLINE,
    is_python=True,
)
ECMA = Dialect(
    invalid="invalid pattern at {place}: {cause}",
    unsupported=f"the pattern {_UNSUPPORTED}",
    shorthand=unicode.ECMA_CLASSES.__getitem__,
    dot=tree.Chars(charset.complement(charset.of("\n\r\u2028\u2029"))),
    has_empty_class=True,
    has_open_minimum=False,
    unset_group=tree.EMPTY,
)
# pydantic checks a pattern with Rust's engine or with Python's, and its schema does not say which.
PYDANTIC = replace(
    ECMA,
    shorthand=unicode.rust_class,
    has_empty_class=False,
    has_class_operations=None,
    unset_group=tree.NOTHING,
)

# A terminal's messages follow its name and its place in the grammar.
LARK = replace(
    PYTHON,
    invalid="is not a valid regex: {cause}",
    unsupported="has {what}, which is not supported; {way_out}",
)
LLGUIDANCE = Dialect(LARK.invalid, LARK.unsupported, unicode.rust_class, has_class_operations=True)
