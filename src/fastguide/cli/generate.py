"""Running a transformers model, for `fastguide generate`."""

import argparse
import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pydantic_core
import torch
import transformers
from tqdm.auto import tqdm

from fastguide.cli.messages import complain, with_flags
from fastguide.cli.prompt_file import Line
from fastguide.decoding.guide import Guide
from fastguide.errors import CutOffError, RowWarning
from fastguide.generation.generator import Generator
from fastguide.generation.guides import MAX_IGNORED
from fastguide.grammar import Grammar
from fastguide.grammar.grammar import with_max_ignored

_BATCHES_AT_ONCE = 4  # Among these, prompts of like length go together.
_ADVICE = "raise --max-new-tokens, or bound the grammar's strings and arrays"


def answer(grammar: Grammar, prompts: str | list[Line], arguments: argparse.Namespace) -> bool:
    """Load a model and print its answers. Return whether they are all complete."""
    if not arguments.temperature >= 0:
        raise ValueError(f"--temperature must be 0 or more, got {arguments.temperature}")
    generator = _load(arguments.model, arguments.device)
    stop_ids = generator.model.generation_config.eos_token_id
    grammar = with_max_ignored(grammar, MAX_IGNORED)
    guide = Guide(grammar, generator.tokenizer, eos_token_ids=stop_ids)
    budget = None if arguments.no_finish else arguments.max_new_tokens
    if budget is not None and budget < (least := guide.min_tokens()):
        needs = f"it needs {least} tokens, and has {budget}"
        complain(f"the answer would be cut off: {needs}; raise --max-new-tokens")
        return False
    if arguments.seed is not None:
        torch.manual_seed(arguments.seed)
    options = {
        "max_new_tokens": arguments.max_new_tokens,
        "finish": not arguments.no_finish,
        "repair": not arguments.no_repair,
        "describe": arguments.describe,
        "temperature": arguments.temperature,
        "num_beams": 1,
    }
    if isinstance(prompts, str):
        return _stream(generator, guide, prompts, options)
    return _write_json_lines(generator, guide, prompts, arguments.batch_size, options)


def _stream(generator: Generator, guide: Guide, prompt: str, options: dict[str, Any]) -> bool:
    shown = ""
    failure = None
    with _catching_row_warnings() as notes, contextlib.suppress(BrokenPipeError):
        try:
            for text in generator.stream(prompt, guide, as_text=True, **options):
                print(text[len(shown) :], end="", flush=True)
                shown = text
        except CutOffError as error:
            failure = error
            print(error.text[len(shown) :], end="")
        finally:
            print()
    if failure and options["max_new_tokens"] is None:
        complain(f"{failure}; bound the grammar's strings and arrays, or set --max-new-tokens")
        return False
    if failure or (notes and not options["finish"]):
        complain(f"the answer was cut off; {_ADVICE}")
        return False
    if notes:
        complain(f"the answer was closed early: {notes[0]}; {_ADVICE}")
    return True


def _write_json_lines(
    generator: Generator,
    guide: Guide,
    lines: Sequence[Line],
    batch_size: int,
    options: dict[str, Any],
) -> bool:
    """Generate for each line, and write a line of JSON for it.

    The lines keep their order, and are written as they come, so an interruption loses few.
    """
    failed = limited = 0
    with tqdm(total=len(lines), unit="prompt", disable=None) as bar:
        for start in range(0, len(lines), size := batch_size * _BATCHES_AT_ONCE):
            labels, prompts = zip(*lines[start : start + size], strict=True)
            with _catching_row_warnings() as notes:
                values = generator(prompts, guide, batch_size=batch_size, progress=False, **options)
            for row, value in enumerate(values):
                if isinstance(value, Exception):
                    record = {"error": with_flags(value)}
                    failed = failed + 1
                elif row in notes:
                    record = {"value": value, "warning": notes[row]}
                    limited = limited + 1
                else:
                    record = {"value": value}
                line = pydantic_core.to_json(labels[row] | record, inf_nan_mode="strings")
                with bar.external_write_mode():
                    print(line.decode(), flush=True)
            bar.update(len(values))
    if limited:
        complain(f'{limited} of {len(lines)} answers have a "warning"; {_ADVICE}')
    if failed:
        complain(f'{failed} of {len(lines)} prompts failed, and have an "error"')
    return not failed


@contextlib.contextmanager
def _catching_row_warnings() -> Iterator[dict[int, str]]:
    """The reason for each row that is warned of. Other warnings are shown as usual."""
    notes: dict[int, str] = {}
    show = warnings.showwarning

    def note(message: Warning | str, *place: Any, **more: Any) -> None:
        if isinstance(message, RowWarning):
            notes[message.row] = message.reason
        else:
            show(message, *place, **more)

    with warnings.catch_warnings(action="always", category=RowWarning):
        warnings.showwarning = note
        yield notes


def _load(name: str, device: str | None) -> Generator:
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"cannot use the device {device!r}: {error}") from None
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    is_seq2seq = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    loader = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    # Most CPUs emulate 16-bit arithmetic slowly.
    model: Any = loader.from_pretrained(name, dtype=torch.float32 if device == "cpu" else "auto")
    return Generator(model.to(device), transformers.AutoTokenizer.from_pretrained(name))
