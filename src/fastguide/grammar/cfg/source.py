"""From what users pass as a grammar to its text, and places in that text."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from fastguide.errors import GrammarError, Option, warn, with_option
from fastguide.grammar.input.files import decode
from fastguide.grammar.input.hints import invisible_character, name_of
from fastguide.grammar.input.size import check_size

# It passes over invisible characters, so that the right reader gets to name them.
_GBNF_START = re.compile(r"(?:[^!-~]|#[^\n]*+)*+[\w.-]++(?:\[[^\]\n]*\])?[^!-~]*+::=")
_FILE_NAME = re.compile(r"(?:[A-Za-z]:(?=[\\/]))?[^:\n\"|=]*\.[A-Za-z]\w{0,7}")
_LONGEST_PATH = 1_000
_OPENINGS = {'"': "string", "/": "regex", "[": "class"}
_QUOTES = "'`\u2018\u2019\u201c\u201d"


def read_text(source: str | bytes | os.PathLike[str]) -> str:
    """A grammar's text, with no byte-order mark, and every line ended by a line feed."""
    text = Path(source).read_bytes() if isinstance(source, os.PathLike) else source
    if isinstance(text, bytes):
        text = decode(text, "the grammar" if isinstance(source, bytes) else os.fspath(source))
    if not isinstance(text, str):
        raise TypeError(f"a grammar is its text or a Path, got {type(text).__name__}")
    check_size(len(text), "grammar")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def syntax_of(text: str) -> str:
    """Tell Lark from GBNF. No Lark grammar can start as GBNF must: with a name and `::=`."""
    return "gbnf" if _GBNF_START.match(text) else "lark"


def check_is_grammar(text: str, start: str) -> None:
    """Name the usual things that are passed in place of a grammar. None is valid in any syntax."""
    stripped = text.strip()
    if not stripped:
        raise GrammarError(f"the grammar is empty, so there is no rule {start!r} to start from")
    if stripped.startswith(("```", "~~~")):
        raise GrammarError(
            "the grammar is inside a Markdown code fence", hint="remove the fence's lines"
        )
    if len(stripped) <= _LONGEST_PATH and _FILE_NAME.fullmatch(stripped):
        raise GrammarError(
            f"{stripped!r} looks like a file's name, and a str is the grammar's own text",
            hint=f"pass Path({stripped!r}) to read the file",
        )
    if stripped.startswith("{"):
        raise GrammarError("the grammar looks like JSON", hint="a JSON Schema goes to Grammar.json")


def no_start_rule(invalid: Callable[[int, str, str], GrammarError], start: str) -> GrammarError:
    """Make the error for a grammar that lacks its start rule.

    `invalid` is a syntax's way to make an error from a position, a cause and a hint.
    """
    error = invalid(0, f"there is no rule {start!r} to start from", "define it")
    return with_option(error, f"pass {Option('start')}", Option("start"))


def warn_of_invisible(text: str) -> None:
    """Warn of an invisible character.

    For a grammar that has been read, so that such a character is in a string or a regex.
    """
    if invisible := invisible_character(text):
        warn(f"the grammar {invisible}")


def unexpected(character: str, openings: str) -> str:
    """What to say of a character that starts no token. `openings` are those that could have."""
    if character in openings:
        return f"this {_OPENINGS[character]} is not closed"
    advice = '; a string stands between two plain " marks' if character in _QUOTES else ""
    return (
        f"unexpected {name_of(character)}{advice or ('' if character.isascii() else '; delete it')}"
    )
