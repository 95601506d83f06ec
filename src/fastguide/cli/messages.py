"""Text that comes from the command line, and messages that go to it."""

import re
import sys

# The library's advice names Python arguments, and the command's must name its flags.
_FLAGS = {
    r"strict=False": "--no-strict",
    r"pass start=": "pass --start RULE",
    r"documents=\{'(.*?)': \.\.\.\}": r"--document \1=FILE",
    r"extra_keys=True": "--extra-keys",
    r"extra_keys=False": "--no-extra-keys",
    r'key_order="any"': "--key-order any",
    r"max_ignored=?": "--max-ignored ",
    r"max_new_tokens=": "--max-new-tokens ",
    r"the Path of a ": "a ",
}


def as_utf8(given: str) -> str:
    """Read as UTF-8 the bytes that the locale could not decode. Paths must stay as they are."""
    return given.encode(errors="surrogateescape").decode(errors="surrogateescape")


def with_flags(message: object) -> str:
    text = str(message)
    for argument, flag in _FLAGS.items():
        text = re.sub(argument, flag, text)
    return text


def complain(message: object) -> None:
    print(f"fastguide: {with_flags(message)}", file=sys.stderr)
