"""The options that `generate` and `check` share, and the grammar that they describe."""

import argparse
import os
import pkgutil
import re
import sys
from pathlib import Path

from fastguide.cli.messages import as_utf8
from fastguide.grammar import Grammar
from fastguide.grammar.grammar import read_rules
from fastguide.grammar.input.files import are_strings, decode, is_yaml, parse_json
from fastguide.grammar.json_schema.options import KEY_ORDERS
from fastguide.grammar.json_schema.syntax import STYLES

_PYTHON_NAME = re.compile(r"(?:(?P<folder>.*[/\\])?(?P<file>[\w-]+)\.py|(?P<module>[\w.]+)):[\w.]+")
_INLINE_SCHEMA = re.compile(r"\s*(?:[{`\ufeff]|$)|(?:true|false)$|.*(?:\n|: )")


def new_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument(
        "--json",
        metavar="SCHEMA",
        help="a JSON Schema, its JSON or YAML file, or a Python type as module:Class",
    )
    kind.add_argument("--grammar", metavar="FILE", type=Path, help="a grammar in Lark or GBNF")
    kind.add_argument(
        "--regex", metavar="PATTERN", type=as_utf8, help="a Python regex, matched in full"
    )
    kind.add_argument(
        "--choice", action="append", nargs="+", type=as_utf8, help="allowed texts; may be repeated"
    )
    kind.add_argument(
        "--choices-file", metavar="FILE", type=Path, help="a choice on each line, or a JSON array"
    )

    schemas = parser.add_argument_group("with --json")
    schemas.add_argument("--whitespace", choices=list(STYLES), default="flexible")
    schemas.add_argument("--key-order", choices=KEY_ORDERS, default="required")
    schemas.add_argument(
        "--extra-keys",
        action=argparse.BooleanOptionalAction,
        help="allow keys that the schema does not list; by default check does, and generate not",
    )
    schemas.add_argument(
        "--no-strict", action="store_true", help="only warn of a keyword that cannot be enforced"
    )
    schemas.add_argument(
        "--document",
        action="append",
        default=[],
        metavar="[ADDRESS=]FILE",
        help="another schema, for a $ref to name; may be repeated",
    )

    rules = parser.add_argument_group("with --grammar")
    rules.add_argument("--start", metavar="RULE", help="default: start, or root in GBNF")
    rules.add_argument(
        "--max-ignored",
        metavar="N",
        type=_count,
        help="the most characters that %%ignore admits in a row; by default 16 for generate",
    )
    return parser


def _count(given: str) -> int:
    if not given.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number from 0, got {given!r}")
    return int(given)


def take_text_from_choices(arguments: argparse.Namespace) -> None:
    """Take the text back from the end of the choices.

    `--choice` takes every word after it, and so the text too, where that comes last.
    """
    groups = arguments.choice
    if groups and arguments.text is None and len(groups[-1]) > 1:
        is_repeated = len(groups) > 1 and len(groups[0]) == 1
        if arguments.command == "generate" or is_repeated:
            arguments.text = groups[-1].pop()


def grammar_of(arguments: argparse.Namespace) -> Grammar:
    if arguments.regex is not None:
        return Grammar.regex(arguments.regex)
    if arguments.choice:
        return Grammar.choice(choice for group in arguments.choice for choice in group)
    if arguments.choices_file is not None:
        return Grammar.choice(_read_choices(arguments.choices_file))
    if (path := arguments.grammar) is not None:
        if not os.path.exists(path) and re.search(r":\s|::=", str(path)):
            raise ValueError("--grammar takes the name of a file; save the grammar in one")
        return read_rules(path, None, arguments.start, [path.parent], arguments.max_ignored)
    schema = _schema(arguments.json)
    extra_keys = arguments.extra_keys
    if extra_keys is None and arguments.command == "generate" and _is_json_schema(schema):
        extra_keys = False
    return Grammar.json(
        schema,
        whitespace=arguments.whitespace,
        extra_keys=extra_keys,
        key_order=arguments.key_order,
        strict=not arguments.no_strict,
        documents=dict(map(_document, arguments.document)),
    )


def _read_choices(path: Path) -> list[str]:
    """Space around a line is no part of its choice."""
    if path.suffix.lower() in (".csv", ".tsv"):
        raise ValueError(
            f"it is unclear which cells of {path} are choices; put one on each line of a .txt file"
        )
    if path.suffix.lower() == ".json" or is_yaml(path):
        choices = parse_json(path, "choices", f"cannot read {path}")
        if not (isinstance(choices, list) and are_strings(choices)):
            raise ValueError(f"{path} must hold an array of strings")
        return list(choices)
    lines = re.split(r"[\r\n]", decode(path.read_bytes(), str(path)))
    return [line.strip() for line in lines if line.strip()]


def _schema(option: str) -> object:
    if option in ("true", "false") or not os.path.exists(option):
        if _INLINE_SCHEMA.match(option):
            return as_utf8(option)
        if name := _PYTHON_NAME.fullmatch(option):
            return _imported(name)
    return Path(option)


def _is_json_schema(schema: object) -> bool:
    return isinstance(schema, str | Path | dict)


def _imported(name: re.Match[str]) -> object:
    """As with `python -m`, a module is looked for in the current folder first."""
    module = name["file"] or name["module"]
    attribute = name[0].rpartition(":")[2]
    sys.path.insert(0, folder := os.path.abspath(name["folder"] or "."))
    try:
        return pkgutil.resolve_name(f"{module}:{attribute}")
    except Exception as error:  # The module's own code may raise anything.
        raise ValueError(f"cannot import {name[0]}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(folder)


def _document(option: str) -> tuple[str, Path]:
    address, _, file = option.rpartition("=")
    return as_utf8(address or file), Path(file)
