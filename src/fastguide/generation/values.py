"""What a row's user gets: its value, its error, and a warning where the value is in doubt."""

from collections.abc import Iterator
from typing import Any

from fastguide.errors import RowWarning, warn
from fastguide.generation.job import Job, Task


class CutOffError(ValueError):
    """Generation ended before the text was complete."""


def whole_value(job: Job, task: Task, as_text: bool) -> Any:
    """Return the value of a task that has been run."""
    if task.row.error:
        raise task.row.error
    text = job.text(task)
    if not task.row.matcher.is_accepting:
        count = len(task.row.tokens)
        raise CutOffError(f"the text was cut off after {count} tokens, at {text[-40:]!r}")
    return text if as_text else job.guide.parse(text)


def values_so_far(job: Job, task: Task, as_text: bool) -> Iterator[Any]:
    last = None
    for _ in job.run([task], 1, streams=True):
        if not task.row.matcher.is_finished:
            text = job.text(task)
            value = text if as_text else job.guide.parse(text, partial=True)
            if value != last:
                yield (last := value)
    value = whole_value(job, task, as_text)
    warn_if_limited(task)
    yield value


def warn_if_limited(task: Task) -> None:
    matcher = task.row.matcher
    limit = f"the limit of {task.limit} tokens"
    if not matcher.is_finished:
        count = len(task.row.tokens)
        reason = f"generation ended after {count} tokens, before the model had stopped"
        warn(RowWarning(task.number, reason, count))
    elif (start := matcher.cut_at) is not None:
        reason = f"{limit} changed it from token {start} on, so values may be cut or invented"
        warn(RowWarning(task.number, reason, start))
    elif (start := matcher.limited_at) is not None:
        reason = f"{limit} closed its thought from token {start} on, and left its answer alone"
        warn(RowWarning(task.number, reason))


def failure(number: int, error: Exception, is_alone: bool) -> Exception:
    """What stands in a list for a row that failed. A prompt that came alone raises instead."""
    if is_alone:
        raise error
    warn(RowWarning(number, f"it failed, and this error stands in its place: {error}"))
    return error
