"""From what users pass as a grammar to its text, and places in that text."""

import importlib
import json
import os
import re
from pathlib import Path
from typing import Any

from fastguide.errors import GrammarError
from fastguide.grammar.input_limits import check_size

_GBNF_START = re.compile(r"(?:\s|#[^\n]*+)*+[\w.-]+\s*::=")


def read_text(source: str | bytes | os.PathLike[str]) -> str:
    """With no byte-order mark, and every line ended by a line feed."""
    if isinstance(source, os.PathLike):
        source = Path(source).read_bytes()
    if isinstance(source, bytes):
        try:
            source = source.decode(json.detect_encoding(source))
        except UnicodeDecodeError as error:
            cause = f"byte {error.start} is not {error.encoding}"
            raise GrammarError(f"cannot read the grammar: {cause}; save it as UTF-8") from None
    if not isinstance(source, str):
        raise TypeError(f"a grammar is its text or a Path, got {type(source).__name__}")
    check_size(len(source), "grammar")
    return re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))


def syntax_of(text: str) -> str:
    """No Lark grammar can start as GBNF must: with a name and `::=`."""
    return "gbnf" if _GBNF_START.match(text) else "lark"


def front_end(syntax: str) -> Any:
    """The module for a syntax. It is imported on first use, since `lark` takes a while."""
    return importlib.import_module(f"fastguide.grammar.cfg.{syntax}")


def line_and_column(text: str, position: int) -> str:
    before = text[:position].split("\n")
    return f"line {len(before)}, column {len(before[-1]) + 1}"
