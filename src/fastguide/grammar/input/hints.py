"""What messages say about users' text: places, odd characters, and what was probably meant."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator

from fastguide.errors import GrammarError

# Joiners are not among these, since emoji and some scripts need them.
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_SEPARATORS = re.compile(r"[\W_]+")
_MIN_LENGTH = 4  # Shorter names are all one slip apart.
_MAX_LENGTH = 40  # The slips of a name take room by the square of its length.
_FILE_NAME = re.compile(r"[^\n\"{\[]{0,300}\.(?:json|jsonc|ya?ml|schema|txt)|[.~]?/[\w./-]+", re.I)
_ADDRESS = re.compile(r"https?://\S+")
_YAML = re.compile(r"(?:#.*\n\s*)*(?:---|%YAML|[\"']?[\w$-]+[\"']?:(?:\s|$))")
_INVISIBLE_CATEGORIES = ("Cc", "Cf", "Zs", "Zl", "Zp")
_LOOKED_AT = 4096

# By what stands where the parser stopped.
_CAUSES = {
    ("//", "/*", "#"): "JSON has no comments, so remove this one",
    ("```", "~~~"): "remove the code fence around it",
    ("'",): "JSON's strings have double quotes; pass a dict itself, or its json.dumps",
    ("\u201c", "\u201d", "\u2018", "\u2019"): 'replace the curly quotes with "',
    ("True", "False", "None"): "JSON writes true, false and null in lower case",
}


def line_and_column(text: str, position: int) -> str:
    line = text.count("\n", 0, position) + 1
    line_start = text.rfind("\n", 0, position) + 1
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


class NearNames:
    """A name is near if it differs in case and punctuation, or by one slip of the keyboard."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_letters = {_letters(name): name for name in names}
        self._by_slip = {
            slip: name for letters, name in self._by_letters.items() for slip in _slips(letters)
        }

    def find(self, given: str) -> str | None:
        letters = _letters(given)
        if letters in self._by_letters:
            return self._by_letters[letters] if letters else None
        return next(filter(None, map(self._by_slip.get, _slips(letters))), None)


def _letters(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()


def _slips(letters: str) -> Iterator[str]:
    """Yield a name's variants.

    Two names share one of these if a letter was added, dropped, changed or swapped.
    A question mark stands for one letter. Digits tell names apart on purpose, so none is replaced.
    """
    if not _MIN_LENGTH <= len(letters) <= _MAX_LENGTH:
        return
    for index in range(1, len(letters) + 1):
        before = letters[:index]
        after = letters[index:]
        yield f"{before}?{after}"
        if after[:1].isalpha():
            yield f"{before}?{after[1:]}"
        if len(after) > 1 and after[:2].isalpha():
            yield f"{before}({''.join(sorted(after[:2]))}){after[2:]}"


def explain(error: json.JSONDecodeError) -> GrammarError:
    """Why a text is not JSON, in terms of what its writer probably did."""
    text = error.doc
    start = text.strip()[:_LOOKED_AT]
    if not start:
        return GrammarError("it is empty")
    if _ADDRESS.fullmatch(start):
        cause = "it looks like an address, and nothing is fetched"
        return GrammarError(cause, hint="download it first")
    if _FILE_NAME.fullmatch(start):
        cause = "it looks like a file name, and a file needs a Path"
        return GrammarError(cause, hint=f"pass Path({start!r})")
    if _YAML.match(start):
        return GrammarError("it looks like YAML, which is read only from a .yaml or .yml file")
    place = f"line {error.lineno}, column {error.colno}"
    rest = text[error.pos : error.pos + _LOOKED_AT]
    hint = _cause(text[: error.pos].rstrip(), rest, error.msg)
    return GrammarError(f"{error.msg.removesuffix(' at')} at {place}", place=place, hint=hint)


def _cause(before: str, rest: str, message: str) -> str | None:
    if not rest:
        return "the text ends too early"
    if unicodedata.category(rest[0]) in _INVISIBLE_CATEGORIES and rest[0] not in " \t\r\n":
        name = unicodedata.name(rest[0], "a control character")
        return f"remove the invisible character U+{ord(rest[0]):04X} ({name})"
    if before.endswith(",") and rest[0] in "]}":
        return "remove the comma before the closing bracket"
    if "escape" in message:
        return "a backslash in a string is written twice"
    return next((cause for starts, cause in _CAUSES.items() if rest.startswith(starts)), None)
