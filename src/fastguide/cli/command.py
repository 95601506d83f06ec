"""The `fastguide` command."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from fastguide import __version__
from fastguide.decoding.mismatch import explain_mismatch
from fastguide.grammar import Grammar
from fastguide.grammar.grammar import read_rules
from fastguide.grammar.json_schema.syntax import STYLES

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_KERNEL_MODULES = (
    "decoding.guide",
    "budget.masks",
    "masks.jump_forward",
    "fsm.builder",
    "device.kernels.fsm_numba",
)

# Exit statuses.
_TEXT_DOES_NOT_FIT = 1
_BAD_INPUT = 2
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.command == "warmup":
        return _warm_up()
    _take_text_from_choices(arguments)
    if arguments.command == "generate" and arguments.text is None:
        parser.error("generate needs a prompt")
    try:
        grammar = _grammar(arguments)
        text = (
            _text(sys.stdin.read()).removesuffix("\n") if arguments.text == "-" else arguments.text
        )
        return (
            _check(grammar, text)
            if arguments.command == "check"
            else _generate(grammar, text, arguments)
        )
    except (ValueError, OSError) as error:
        print(f"fastguide: {error}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    kind = shared.add_mutually_exclusive_group(required=True)
    kind.add_argument("--json", metavar="SCHEMA", help="a JSON Schema: a file, or the JSON itself")
    kind.add_argument("--grammar", metavar="FILE", type=Path, help="a grammar in Lark or GBNF")
    kind.add_argument(
        "--regex", metavar="PATTERN", type=_text, help="a Python regex, matched in full"
    )
    kind.add_argument(
        "--choice", action="append", nargs="+", type=_text, help="allowed texts; it may be repeated"
    )
    shared.add_argument("--whitespace", choices=list(STYLES), default="flexible", help="for JSON")
    shared.add_argument("--key-order", choices=["schema", "any"], default="schema", help="for JSON")
    shared.add_argument(
        "--document",
        action="append",
        default=[],
        metavar="[ADDRESS=]FILE",
        help="another schema, for a $ref to name; it may be repeated",
    )
    shared.add_argument(
        "--no-extra-keys", action="store_true", help="allow only the keys that the schema lists"
    )

    parser = argparse.ArgumentParser(prog="fastguide", description="Guided decoding.")
    parser.add_argument("--version", action="version", version=f"fastguide {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    generate = commands.add_parser("generate", parents=[shared], help="stream a model's answer")
    generate.add_argument(
        "text", metavar="PROMPT", nargs="?", type=_text, help="or - for standard input"
    )
    generate.add_argument("--model", default=DEFAULT_MODEL, help="default: %(default)s")
    generate.add_argument("--device", help="default: cuda if there is one, else cpu")
    generate.add_argument("--max-new-tokens", type=int, default=512, help="default: %(default)s")
    generate.add_argument(
        "--no-finish", action="store_true", help="let the token limit cut the answer off"
    )
    generate.add_argument("--temperature", type=float, default=0, help="default: 0, for greedy")
    generate.add_argument("--seed", type=int, help="for sampling")

    check = commands.add_parser("check", parents=[shared], help="test a grammar, with no model")
    check.add_argument(
        "text", metavar="TEXT", nargs="?", type=_text, help="or - for standard input"
    )

    commands.add_parser("warmup", help="compile the kernels now, as for an image")
    return parser


def _warm_up() -> int:
    from fastguide.native import disk, load_entries

    for name in _KERNEL_MODULES:
        importlib.import_module(f"fastguide.{name}")
    load_entries()
    if not disk.KernelFile.used:
        print(
            "fastguide: no folder for the kernels is writable; set NUMBA_CACHE_DIR", file=sys.stderr
        )
        return _BAD_INPUT
    print("ok: the kernels are in", " and ".join(sorted(map(str, disk.KernelFile.used))))
    return 0


def _text(given: str) -> str:
    """Read as UTF-8 the bytes that the locale could not decode. Paths must stay as they are."""
    return given.encode(errors="surrogateescape").decode(errors="surrogateescape")


def _take_text_from_choices(arguments: argparse.Namespace) -> None:
    """`--choice` takes every word after it, and so the text too, where that comes last."""
    groups = arguments.choice
    if groups and arguments.text is None and len(groups[-1]) > 1:
        is_repeated = len(groups) > 1 and len(groups[0]) == 1
        if arguments.command == "generate" or is_repeated:
            arguments.text = groups[-1].pop()


def _grammar(arguments: argparse.Namespace) -> Grammar:
    if arguments.regex is not None:
        return Grammar.regex(arguments.regex)
    if arguments.grammar is not None:
        return read_rules(arguments.grammar, None, None, [arguments.grammar.parent])
    if arguments.choice:
        return Grammar.choice(choice for group in arguments.choice for choice in group)
    is_inline = arguments.json.lstrip().startswith("{") or arguments.json in ("true", "false")
    return Grammar.json(
        _text(arguments.json) if is_inline else Path(arguments.json),
        whitespace=arguments.whitespace,
        extra_keys=False if arguments.no_extra_keys else None,
        key_order=arguments.key_order,
        documents=dict(map(_document, arguments.document)),
    )


def _document(option: str) -> tuple[str, Path]:
    address, _, file = option.rpartition("=")
    return _text(address or file), Path(file)


def _check(grammar: Grammar, text: str | None) -> int:
    if text is None:
        print("ok: it compiles")
        return 0
    mismatch = explain_mismatch(grammar.language, text)
    print(mismatch or "ok: the text matches")
    return _TEXT_DOES_NOT_FIT if mismatch else 0


def _generate(grammar: Grammar, prompt: str, arguments: argparse.Namespace) -> int:
    from fastguide.cli.generate import stream_answer  # It imports torch, which takes seconds.

    return 0 if stream_answer(grammar, prompt, arguments) else _TEXT_DOES_NOT_FIT
