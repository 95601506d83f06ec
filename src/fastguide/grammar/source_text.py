"""Places and characters in the text of a regex or grammar, for messages."""

import re
import unicodedata

# Joiners are not among these, since emoji and some scripts need them.
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")


def line_and_column(text: str, position: int) -> str:
    line, line_start = text.count("\n", 0, position) + 1, text.rfind("\n", 0, position) + 1
    return f"line {line}, column {position - line_start + 1}"


def name_of(character: str) -> str:
    if character.isascii() and character.isprintable():
        return repr(character)
    kind = "character" if character.isprintable() else "invisible character"
    return f"{kind} U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()


def invisible_character(text: str) -> str | None:
    """What to say of a character that came with a pasted text, and that the model must write."""
    if not (found := _INVISIBLE.search(text)):
        return None
    return (
        f"has the {name_of(found[0])} at {line_and_column(text, found.start())}; delete it, or "
        f"write \\u{ord(found[0]):04x} if it is meant"
    )
