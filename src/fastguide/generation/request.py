"""One output for one prompt. It takes one more task whenever a validator's refusal is retried."""

import pydantic

from fastguide.errors import RowWarning, warn
from fastguide.generation.job import Job
from fastguide.generation.prompts import Encoded, Prompt
from fastguide.generation.result import Result
from fastguide.generation.task import Task

_MOST_REASONS = 10


class Request:
    """Once it has ended, it has either an `error`, or a `value` and perhaps a `warning`."""

    task: Task  # One that has an error from the start has none.

    def __init__(self, job: Job, number: int, sample: int) -> None:
        self.job = job
        self.number = number  # Of its prompt.
        self.sample = sample
        self.value: object = None
        self.error: Exception | None = None
        self.warning: RowWarning | None = None
        self.runs_alone = False  # Whether it shares no pass, since one that it was in has failed.
        self._attempts = 0
        self._earlier_passes = 0

    def begin(self, prompt: Encoded) -> None:
        self.task = self.job.task(self.number, prompt, self.sample)
        self._attempts += 1

    def advance(self) -> bool:
        """Take in the task's row, which has been run. Return whether another is to be run."""
        task = self.task
        if task.advance():
            return True
        try:
            self.value = task.value(self.job.settings.as_text)
            self.warning = task.warning
        except Exception as error:  # A validator can raise anything.
            if task.error is None and isinstance(error, ValueError) and self._retry(error):
                return True
            self.error = error
        return False

    def value_or_error(self, is_alone: bool) -> object:
        """What a call gives for it, with any warning. One that came alone raises its error."""
        if self.error is None:
            if self.warning:
                warn(self.warning)
            return self.value
        return failure(self.number, self.error, is_alone)

    def result(self) -> Result:
        if not self._attempts:
            return Result(error=self.error, attempts=0)
        if self.warning:
            warn(self.warning)
        steps = self.task.transcript.steps
        return Result(
            value=self.value,
            error=self.error,
            text=self.task.transcript.text(),
            prompt_ids=list(self.task.start.ids),
            token_ids=self.task.transcript.tokens(),
            logprobs=[step.logprob for step in steps],
            allowed_mass=[step.allowed_mass for step in steps],
            fields=self.task.fields(),
            passes=self._earlier_passes + self.task.passes,
            attempts=self._attempts,
        )

    def _retry(self, refusal: ValueError) -> bool:
        """Begin another attempt, if one is left and the model has room for it."""
        if self._attempts > self.job.settings.retries:
            return False
        task = self.task
        reply = f"That answer was refused:\n{_reasons(refusal)}\nAnswer again, and correct this."
        try:
            self.begin(self.job.encoder.with_turn(task.prompt, task.transcript.text(), reply))
        except ValueError as error:
            refusal.add_note(f"It could not be tried again: {error}")
            return False
        self._earlier_passes += task.passes
        return True


def requests_for(job: Job, number: int, prompt: Prompt, first_sample: int = 0) -> list[Request]:
    """A request for each sample. If the prompt is at fault, they have that error."""
    requests = [
        Request(job, number, first_sample + sample) for sample in range(job.settings.n or 1)
    ]
    try:
        encoded = job.encoder.encode(prompt)
        for request in requests:
            request.begin(encoded)
    except Exception as error:  # A chat template can raise anything.
        for request in requests:
            request.error = error
    return requests


def failure(number: int, error: Exception, is_alone: bool) -> Exception:
    """What stands in a list for a row that failed. A prompt that came alone raises instead."""
    if is_alone:
        raise error
    warn(RowWarning(number, f"it failed, and this error stands in its place: {error}"))
    return error


def _reasons(refusal: ValueError) -> str:
    """The validators' own words, without pydantic's links and type names."""
    if not isinstance(refusal, pydantic.ValidationError):
        return f"- {refusal}"
    lines = []
    for each in refusal.errors()[:_MOST_REASONS]:
        place = ".".join(map(str, each["loc"]))
        message = str(each.get("ctx", {}).get("error") or each["msg"])
        lines.append(f"- {place}: {message}" if place else f"- {message}")
    return "\n".join(lines)
