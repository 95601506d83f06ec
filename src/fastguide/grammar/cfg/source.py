"""From what users pass as a grammar to its text, and places in that text."""

import importlib
import json
import os
import re
from pathlib import Path
from types import ModuleType

from fastguide.errors import GrammarError
from fastguide.grammar.input_limits import check_size

_GBNF_START = re.compile(r"(?:\s|#[^\n]*+)*+[\w.-]+\s*::=")


def read_text(source: str | bytes | os.PathLike[str]) -> str:
    """With no byte-order mark, and every line ended by a line feed.

    Every grammar file is decoded here, in the encodings that `json.loads` reads a schema in.
    """
    text = Path(source).read_bytes() if isinstance(source, os.PathLike) else source
    if isinstance(text, bytes):
        try:
            text = text.decode(json.detect_encoding(text))
        except UnicodeDecodeError as error:
            name = "the grammar" if isinstance(source, bytes) else os.fspath(source)
            cause = f"byte {error.start} is not {error.encoding}"
            raise GrammarError(f"cannot read {name}: {cause}; save it as UTF-8") from None
    if not isinstance(text, str):
        raise TypeError(f"a grammar is its text or a Path, got {type(text).__name__}")
    check_size(len(text), "grammar")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def syntax_of(text: str) -> str:
    """No Lark grammar can start as GBNF must: with a name and `::=`."""
    return "gbnf" if _GBNF_START.match(text) else "lark"


def front_end(syntax: str) -> ModuleType:
    """The module for a syntax. It is imported on first use, since `lark` takes a while."""
    return importlib.import_module(f"fastguide.grammar.cfg.{syntax}")


def line_and_column(text: str, position: int) -> str:
    before = text[:position].split("\n")
    return f"line {len(before)}, column {len(before[-1]) + 1}"
