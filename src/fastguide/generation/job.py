"""One call of a `Generator`: it runs the rows of its tasks, in batches, until all have ended."""

import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import torch

from fastguide.decoding.guide import Guide
from fastguide.generation import routes
from fastguide.generation.generate_loop import GenerateLoop
from fastguide.generation.healing import Healer
from fastguide.generation.loop import DecodingLoop
from fastguide.generation.output import Output
from fastguide.generation.prompts import Encoded, Prompt, PromptEncoder
from fastguide.generation.repair.documents import Documents
from fastguide.generation.task import Task, Terms

_Waiting: TypeAlias = dict[Output, Task]

# Each counts from the start of a call's output, and so would act again on a row that resumes one.
_COUNTING_OPTIONS = ("min_new_tokens", "min_length", "begin_suppress_tokens", "forced_eos_token_id")
_UNSTATED_ROOM = 1 << 17  # For a model that has no longest context, as a recurrent one.


class Job:
    """`options` are for `model.generate`. With `scores_stop`, a sure stop token gets a pass."""

    def __init__(
        self,
        model: Any,
        terms: Terms,
        encoder: PromptEncoder,
        options: dict[str, Any],
        scores_stop: bool,
    ) -> None:
        self._model = model
        self._terms = terms
        self._encoder = encoder
        self._by_guide: dict[Guide, tuple[Terms, Healer]] = {}
        self._scores_stop = scores_stop
        self._steady_length = routes.steady_length(model)
        self._options: dict[str, Any] = (
            {"pad_token_id": terms.stop_ids[0]} | options | {"eos_token_id": terms.stop_ids}
        )
        self._groups: dict[Hashable, _Waiting] = collections.defaultdict(dict)

    def task(self, number: int, prompt: Prompt) -> Task:
        encoded = self._encoder.encode(prompt)
        room = room_after(self._model, len(encoded.ids))
        terms, healer = self._terms_after(encoded)
        start = healer.start(encoded)
        return Task(terms, number, encoded, start, room + len(encoded.ids) - len(start.ids))

    def run(self, tasks: Sequence[Task], size: int, streams: bool = False) -> Iterator[list[Task]]:
        """Generate for `size` rows at a time, and yield tasks as they end.

        With `streams`, it is sure to yield as the rows grow, too.
        """
        self._groups.clear()
        # The longest go first. Where a batch is padded, like lengths then go together.
        for task in sorted(tasks, key=lambda each: -len(each.prompt.ids)):
            self._enqueue(task)
        while self._groups:
            key, waiting = next(iter(self._groups.items()))
            while waiting:
                yield from self._start(waiting, size, streams)
            del self._groups[key]

    def run_whole(self, tasks: Sequence[Task], size: int) -> Iterator[list[Task]]:
        """As `run`, but it halves the size while memory runs out. A row that never fits fails."""
        unfinished = {task.number: task for task in tasks}
        while unfinished:
            try:
                for ended in self.run(list(unfinished.values()), size):
                    yield [unfinished.pop(task.number) for task in ended]
            except torch.OutOfMemoryError as error:
                for task in filter(_has_begun, unfinished.values()):
                    task.restart()
                if min(size, len(unfinished)) > 1:
                    size = min(size, len(unfinished)) // 2
                    continue
                longest = max(unfinished.values(), key=lambda each: len(each.prompt.ids))
                longest.error = error.with_traceback(None)
                yield [unfinished.pop(longest.number)]

    def _terms_after(self, prompt: Encoded) -> tuple[Terms, Healer]:
        guide = self._terms.guides.after(self._terms.guide, prompt.before_reply)
        if guide not in self._by_guide:
            terms = replace(self._terms, guide=guide, documents=Documents(guide))
            self._by_guide[guide] = terms, Healer(guide, self._model.config.is_encoder_decoder)
        return self._by_guide[guide]

    def _enqueue(self, task: Task) -> None:
        """Put a task among those whose rows can share a call of `generate`."""
        row = task.row
        form = self._encoder.form_of(task.prompt, row.context, self._model)
        self._groups[row.limit, row.resumes_at > 0, self._is_steady(row), form][row] = task

    def _start(self, waiting: _Waiting, size: int, streams: bool) -> Iterator[list[Task]]:
        """Run the first batch. If the model's slots can be refilled, the other rows follow it."""
        rows = list(itertools.islice(waiting, size))
        prompts = [waiting[row].prompt for row in rows]
        contexts = [row.context for row in rows]
        pad_id = self._options["pad_token_id"]
        options = self._options_for(rows[0])
        options |= self._encoder.collate(prompts, contexts, self._model, pad_id)
        if route := routes.choose(self._model, **options):
            call, passes = route
            rows = list(waiting) if passes.refills else rows
            loop = DecodingLoop(
                call, passes, rows, takes_any_stop=True, scores_stop=self._scores_stop
            )
            with routes.until_a_hook_interferes():
                for ended in loop.run():
                    yield self._advance(ended, waiting, loop if passes.refills else None)
                return
            for task in [waiting.pop(row) for row in list(waiting)]:
                task.restart()
                self._enqueue(task)
            return
        other_loop = GenerateLoop(self._model, rows, **options)
        if streams:
            yield from ([] for _ in other_loop.stream())
        else:
            other_loop.run()
        yield self._advance(rows, waiting, None)

    def _is_steady(self, row: Output) -> bool:
        return len(row.context) + row.limit <= self._steady_length

    def _options_for(self, row: Output) -> dict[str, Any]:
        config = self._options.get("generation_config") or self._model.generation_config
        names: Sequence[str] = ()
        if row.resumes_at:
            names = _COUNTING_OPTIONS
        elif self._terms.max_new_tokens is None:  # The row's limit is then not the output's.
            names = ("forced_eos_token_id",)
        unset = [name for name in names if self._options.get(name, getattr(config, name, None))]
        return self._options | dict.fromkeys(unset) | {"max_new_tokens": row.limit}

    def _advance(
        self, rows: list[Output], waiting: _Waiting, loop: DecodingLoop | None
    ) -> list[Task]:
        """Return the tasks that end with these rows. Any next row joins the loop, or waits."""
        ended = []
        for task in map(waiting.pop, rows):
            if not task.advance():
                ended.append(task)
            elif loop and self._is_steady(task.row):
                waiting[task.row] = task
                loop.add(task.row)
            else:
                self._enqueue(task)
        return ended


def _has_begun(task: Task) -> bool:
    return bool(task.row.tokens or task.transcript.steps)


def room_after(model: Any, length: int) -> int:
    """How many tokens the model can write after a prompt."""
    config = model.config.get_text_config(decoder=True)
    context = getattr(config, "max_position_embeddings", None)
    if not context:
        return _UNSTATED_ROOM
    if length >= context:
        raise ValueError(f"the prompt has {length} tokens, and the model reads only {context}")
    return int(context) - (1 if model.config.is_encoder_decoder else length)
