"""Running a transformers model, for `fastguide generate`."""

import argparse
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from tqdm.auto import tqdm

from fastguide.cli.messages import complain, with_flags
from fastguide.cli.records.answer_file import AnswerFile
from fastguide.cli.records.prompt_file import PromptFile, Record
from fastguide.errors import CutOffError
from fastguide.generation.guides import Guides
from fastguide.generation.job import Job
from fastguide.generation.request import Request, requests_for
from fastguide.generation.scheduler import run_all, values_so_far
from fastguide.generation.settings import Settings
from fastguide.grammar import Grammar

_ADVICE = "raise --max-new-tokens, or bound the grammar's strings and arrays"


class Run:
    """It loads the model. Each way to answer returns whether all its answers are complete."""

    def __init__(self, grammar: Grammar, arguments: argparse.Namespace) -> None:
        if not arguments.temperature >= 0:
            raise ValueError(f"--temperature must be 0 or more, got {arguments.temperature}")
        self._settings = Settings(
            max_new_tokens=arguments.max_new_tokens,
            seed=arguments.seed,
            retries=arguments.retries,
            describe=arguments.describe,
            finish=not arguments.no_finish,
            repair=not arguments.no_repair,
            options={"temperature": arguments.temperature},
        )
        self._batch_size = arguments.batch_size
        self._model, tokenizer = _load(arguments.model, arguments.device)
        self._guides = Guides(self._model, tokenizer)
        self._guide = self._guides.guide_to(grammar)

    def answer(self, prompt: str) -> bool:
        """Print the answer. It is streamed, unless a validator may yet refuse it."""
        if not self._fits():
            return False
        settings = self._settings
        job = self._job(dataclasses.replace(settings, as_text=not settings.retries))
        (request,) = requests_for(job, 0, prompt)
        if request.error:
            raise request.error
        shown = ""
        with contextlib.suppress(BrokenPipeError):
            try:
                for text in values_so_far(self._model, request):
                    if not settings.retries:
                        print(text[len(shown) :], end="", flush=True)
                        shown = text
                if isinstance(request.error, CutOffError | None):
                    print(request.task.transcript.text()[len(shown) :], end="")
            finally:
                print()
        return self._report(request)

    def answer_all(self, records: PromptFile, answers: AnswerFile) -> bool:
        """Answer the records that have no answer yet."""
        if not self._fits():
            return False
        labels: dict[int, dict[str, object]] = {}
        job = self._job(self._settings)

        def requests() -> Iterator[Request]:
            for number, record in itertools.islice(enumerate(records), answers.length, None):
                labels[number] = record.labels
                yield _request_for(job, number, record)

        with tqdm(total=len(records), initial=answers.length, unit="prompt", disable=None) as bar:
            for ended in filter(None, run_all(self._model, requests(), self._batch_size)):
                with bar.external_write_mode():
                    for request in ended:
                        answers.put(request.number, labels.pop(request.number) | _outcome(request))
                bar.update(len(ended))
        if limited := answers.counts["warning"]:
            complain(f'{limited} of {len(records)} answers have a "warning"; {_ADVICE}')
        if failed := answers.counts["error"]:
            complain(f'{failed} of {len(records)} prompts failed, and have an "error"')
        return not failed

    def _job(self, settings: Settings) -> Job:
        return Job(self._model, self._guides, self._guide, settings)

    def _fits(self) -> bool:
        budget = self._settings.max_new_tokens if self._settings.finish else None
        if budget is not None and budget < (least := self._guide.min_tokens()):
            needs = f"it needs {least} tokens, and has {budget}"
            complain(f"the answer would be cut off: {needs}; raise --max-new-tokens")
            return False
        return True

    def _report(self, request: Request) -> bool:
        error = request.error
        if error and not isinstance(error, CutOffError):
            raise error
        if error and self._settings.max_new_tokens is None:
            complain(f"{error}; bound the grammar's strings and arrays, or set --max-new-tokens")
            return False
        if error or (request.warning and not self._settings.finish):
            complain(f"the answer was cut off; {_ADVICE}")
            return False
        if request.warning:
            complain(f"the answer was closed early: {request.warning.reason}; {_ADVICE}")
        return True


def _request_for(job: Job, number: int, record: Record) -> Request:
    """Each record is another sample, so that equal prompts differ even under a seed."""
    (request,) = requests_for(job, number, record.prompt, first_sample=number)
    if isinstance(record.prompt, str) and not record.prompt.strip():
        request.error = ValueError("the record has no text for its prompt")
    return request


def _outcome(request: Request) -> dict[str, object]:
    if request.error:
        return {"error": with_flags(request.error)}
    warning = {"warning": request.warning.reason} if request.warning else {}
    return {"value": request.value} | warning


def _load(name: str, device: str | None) -> tuple[Any, Any]:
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
    return model.to(device), transformers.AutoTokenizer.from_pretrained(name)
