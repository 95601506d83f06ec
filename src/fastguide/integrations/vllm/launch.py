"""Starting `vllm serve` with the backend, the drafter and a tool parser."""

import argparse
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fastguide.integrations.vllm.settings import DRAFT_METHOD, SWITCH
from fastguide.integrations.vllm.tool_parsers import tool_parser_for

_DRAFT_OPTIONS = ("speculative_config", "spec_method", "spec_model")


def serve(flags: Sequence[str], wants_drafts: bool, tell: Callable[[str], None]) -> None:
    """Run a server in this process. What its flags or its config file set is left as it is."""
    os.environ[SWITCH] = "1"  # Before vLLM loads its plugins, which its parser does.
    from vllm.entrypoints.cli.main import main

    given = _parse(flags)
    added = [*_draft_flags(given, tell)] if wants_drafts else []
    added += _tool_flags(given, tell)
    tell(f"starting vLLM with {SWITCH}=1 {shlex.join(added)}")
    sys.argv = ["vllm", "serve", *flags, *added]
    main()


def _parse(flags: Sequence[str]) -> argparse.Namespace:
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser(prog="fastguide")
    ServeSubcommand().subparser_init(parser.add_subparsers())
    given: argparse.Namespace = parser.parse_args(["serve", *flags])
    return given


def _draft_flags(given: argparse.Namespace, tell: Callable[[str], None]) -> Iterator[str]:
    if any(getattr(given, name, None) for name in _DRAFT_OPTIONS):
        return
    try:
        from vllm.v1.worker.gpu.spec_decode.speculator_config import registered_speculative_methods
    except ImportError:
        tell("this vLLM takes no drafter as a plugin, so it runs without one; 0.36 does")
        return
    if DRAFT_METHOD not in registered_speculative_methods():
        raise ValueError("vLLM has not loaded fastguide's plugin; add fastguide to VLLM_PLUGINS")
    yield from ("--spec-method", DRAFT_METHOD)


def _tool_flags(given: argparse.Namespace, tell: Callable[[str], None]) -> Iterator[str]:
    if not given.tool_call_parser:
        try:
            parser = tool_parser_for(_load_tokenizer(given))
        except (OSError, ValueError):  # vLLM reads more kinds of model, and reports a missing one.
            parser = None
        if not parser:
            tell("no known tool parser fits this model; for tools, pass --tool-call-parser")
            return
        yield from ("--tool-call-parser", parser)
    yield "--enable-auto-tool-choice"
    # Otherwise vLLM enforces a tool's parameters only if the client marks the tool as strict.
    if getattr(given, "tool_strict_level", "unknown to this vLLM") is None:
        yield from ("--tool-strict-level", "parameter")


def _load_tokenizer(given: argparse.Namespace) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        given.tokenizer or given.model_tag or given.model,
        revision=given.tokenizer_revision or given.revision,
        trust_remote_code=given.trust_remote_code,
    )
    if template := given.chat_template:  # vLLM takes a file's name, or the text itself.
        tokenizer.chat_template = (
            Path(template).read_text() if os.path.isfile(template) else template
        )
    return tokenizer
