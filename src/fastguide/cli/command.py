"""The `fastguide` command."""

import argparse
import contextlib
import importlib
import importlib.util
import io
import sys
import warnings
from collections.abc import Sequence

from fastguide import __version__
from fastguide.cli import grammar_options
from fastguide.cli.messages import as_utf8, complain
from fastguide.cli.records.answer_file import open_answers
from fastguide.cli.records.prompt_file import FORMATS, open_prompts
from fastguide.grammar import Grammar
from fastguide.parsing.mismatch import explain_mismatch

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_KERNEL_MODULES = (
    "decoding.guide",
    "budget.masks",
    "masks.forced_tokens",
    "fsm.builder",
    "device.kernels.fsm_numba",
    "device.kernels.draw_numba",
    "drafts.proposals",
    "integrations.llama_cpp.kernel",
)

# Exit statuses.
_TEXT_DOES_NOT_FIT = 1
_BAD_INPUT = 2
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    parser = _parser()
    arguments, others = parser.parse_known_args(argv)
    if arguments.command == "serve":
        return _serve(others, not arguments.no_drafts)
    if others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if arguments.command == "warmup":
        return _warm_up()
    has_file = arguments.command == "generate" and arguments.prompts is not None
    if not has_file:
        grammar_options.take_text_from_choices(arguments)
    if arguments.command == "generate" and has_file == (arguments.text is not None):
        parser.error("generate needs either a prompt or --prompts FILE")
    if arguments.command == "generate":
        for name in ("template", "format", "output"):
            if getattr(arguments, name) is not None and not has_file:
                parser.error(f"--{name} needs --prompts FILE")
        if arguments.resume and arguments.output is None:
            parser.error("--resume needs --output FILE")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            return _run(arguments)
    except (ValueError, TypeError, OSError) as error:
        complain(error)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED


def _run(arguments: argparse.Namespace) -> int:
    grammar = grammar_options.grammar_of(arguments)
    text = arguments.text
    if text == "-":
        text = as_utf8(sys.stdin.read()).removesuffix("\n")
    if arguments.command == "check":
        return _check(grammar, text)
    with contextlib.ExitStack() as stack:
        if text is None:
            prompts = open_prompts(arguments.prompts, arguments.format, arguments.template)
            records = stack.enter_context(prompts)
            answers = stack.enter_context(open_answers(arguments.output, arguments.resume, records))
        from fastguide.cli.generate import Run  # It imports torch, which takes seconds.

        run = Run(grammar, arguments)
        is_complete = run.answer_all(records, answers) if text is None else run.answer(text)
    return 0 if is_complete else _TEXT_DOES_NOT_FIT


def _parser() -> argparse.ArgumentParser:
    shared = grammar_options.new_parser()
    parser = argparse.ArgumentParser(prog="fastguide", description="Guided decoding.")
    parser.add_argument("--version", action="version", version=f"fastguide {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    generate = commands.add_parser("generate", parents=[shared], help="run a model")
    generate.add_argument(
        "text", metavar="PROMPT", nargs="?", type=as_utf8, help="or - for standard input"
    )
    generate.add_argument(
        "--retries", type=int, default=0, help="for an answer that a type's validator refuses"
    )
    generate.add_argument("--describe", action="store_true", help="add the grammar to the prompt")
    generate.add_argument("--model", default=DEFAULT_MODEL, help="default: %(default)s")
    generate.add_argument("--device", help="default: cuda if there is one, else cpu")
    generate.add_argument(
        "--max-new-tokens", type=int, help="default: as many as the model's context holds"
    )
    generate.add_argument(
        "--no-finish", action="store_true", help="let the token limit cut the answer off"
    )
    generate.add_argument(
        "--no-repair", action="store_true", help="keep a date or number that the format has forced"
    )
    generate.add_argument("--temperature", type=float, default=0, help="default: 0, for greedy")
    generate.add_argument("--seed", type=int, help="for sampling")

    records = generate.add_argument_group("for a file of records")
    records.add_argument(
        "--prompts", metavar="FILE", help="text, CSV, TSV or JSON; the answers are JSON Lines"
    )
    records.add_argument("--format", choices=FORMATS, help="default: by the file's name")
    records.add_argument(
        "--template", type=as_utf8, help="the prompt, with fields in braces: 'Who is {name}?'"
    )
    records.add_argument("--output", metavar="FILE", help="default: standard output")
    records.add_argument("--resume", action="store_true", help="keep the answers in --output")
    records.add_argument("--batch-size", type=_positive, default=16, help="default: %(default)s")

    check = commands.add_parser("check", parents=[shared], help="test a grammar, with no model")
    check.add_argument(
        "text", metavar="TEXT", nargs="?", type=as_utf8, help="or - for standard input"
    )

    serve = commands.add_parser(
        "serve",
        help="start vLLM with fastguide",
        usage="fastguide serve MODEL [--no-drafts] [vLLM's flags]",
        description="Start vLLM with fastguide's backend and drafter, and a tool parser that fits "
        "the model. All other flags go to `vllm serve`.",
        allow_abbrev=False,
    )
    serve.add_argument("--no-drafts", action="store_true", help="leave speculative decoding off")

    commands.add_parser("warmup", help="compile the kernels now, as for an image")
    return parser


def _serve(flags: list[str], wants_drafts: bool) -> int:
    if not flags:
        complain("serve needs a model, as in: fastguide serve " + DEFAULT_MODEL)
        return _BAD_INPUT
    if not importlib.util.find_spec("vllm"):
        complain("serve needs vLLM in the same environment; run pip install vllm")
        return _BAD_INPUT
    from fastguide.integrations.vllm.launch import serve

    serve(flags, wants_drafts, complain)
    return 0


def _warm_up() -> int:
    from fastguide.native import disk, load_kernels

    for name in _KERNEL_MODULES:
        importlib.import_module(f"fastguide.{name}")
    load_kernels(with_optional=True)
    if not disk.used_folders:
        complain("no folder for the kernels is writable; set NUMBA_CACHE_DIR")
        return _BAD_INPUT
    print("ok: the kernels are in", " and ".join(sorted(map(str, disk.used_folders))))
    return 0


def _positive(given: str) -> int:
    if not given.isdecimal() or not int(given):
        raise argparse.ArgumentTypeError(f"expected a number from 1, got {given!r}")
    return int(given)


def _check(grammar: Grammar, text: str | None) -> int:
    if text is None:
        print("ok: it compiles")
        return 0
    mismatch = explain_mismatch(grammar.language, text)
    print(mismatch or "ok: the text matches")
    return _TEXT_DOES_NOT_FIT if mismatch else 0
