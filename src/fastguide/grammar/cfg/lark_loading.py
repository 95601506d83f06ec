"""Reading a grammar with the `lark` package, which expands templates, imports and repeats."""

import os
import re
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from lark.exceptions import LarkError
from lark.grammar import Rule
from lark.lexer import Pattern
from lark.load_grammar import load_grammar

from fastguide.errors import GrammarError
from fastguide.grammar.cfg.source import line_and_column, read_text

_QUOTED_NAME = re.compile(r"'(\w+)'|[Rr]ule (\w+)|[Tt]erminal (\w+)|: (\w+)")
_NOT_NAMES = r'(?://|#)[^\n]*|"(?:[^"\\\n]|\\.)*"|/(?:[^/\\]|\\.)+/'


def load(
    text: str, start: str, imports: dict[str, str], folders: Iterable[Path] = ()
) -> tuple[list[Rule], dict[str, Pattern], list[str]]:
    """The rules, the pattern of each terminal, and the names of the ignored terminals.

    `imports` holds files by their relative paths. Those read from `folders` are added to it.
    """

    def find(base: object, path: str) -> tuple[str, str]:
        # Any error but an OSError keeps Lark from looking elsewhere on the disk.
        name = Path(path).as_posix()
        for file in (folder / path for folder in folders):
            if name not in imports and file.is_file():
                imports[name] = read_text(file)
        if name in imports:
            return name, imports[name]
        if (own := resources.files("lark") / "grammars" / name).is_file():
            return name, own.read_text("utf-8")
        raise GrammarError(
            f"invalid Lark at {place_of_name(text, Path(path).stem)}: {name} is not in Lark's "
            "library; pass its folder in import_paths"
        )

    try:
        grammar, _ = load_grammar(text, "<grammar>", [find], False)  # type: ignore[no-untyped-call]
        terminals, rules, ignored = grammar.compile([start], set())
    except (LarkError, re.error, AssertionError, KeyError) as error:
        raise _located(text, str(error)) from None
    return rules, {terminal.name: terminal.pattern for terminal in terminals}, ignored


def collect_imports(
    text: str, start: str, folders: Iterable[str | os.PathLike[str]]
) -> dict[str, str]:
    if isinstance(folders, str | os.PathLike):
        raise TypeError("import_paths is a list of folders")
    imports: dict[str, str] = {}
    if paths := [Path(folder) for folder in folders]:
        load(text, start, imports, paths)
    return imports


def place_of_name(text: str, name: str, is_definition: bool = False) -> str:
    """Lark keeps no positions, so a name is found again by its spelling."""
    spelling = rf"\b{re.escape(name)}\b"
    patterns = [rf"{spelling}(?=[.\d \t-]*:)", spelling] if is_definition else [spelling]
    matches = (match for each in patterns for match in re.finditer(f"{_NOT_NAMES}|({each})", text))
    return line_and_column(text, next((match.start() for match in matches if match[1]), 0))


def _located(text: str, message: str) -> GrammarError:
    cause = message.strip().partition("\n")[0]
    if position := re.search(r",? at line (\d+),? col(?:umn)? (\d+)", cause):
        place = f"line {position[1]}, column {position[2]}"
        cause = cause.replace(position[0], "").replace(" in <grammar>", "").rstrip(": ")
    else:
        name = _QUOTED_NAME.search(cause)
        place = place_of_name(text, name[name.lastindex or 0] if name else "")
    return GrammarError(f"invalid Lark at {place}: {cause}")
