"""One call of a `Generator`: prompts in, and a value or an error for each out."""

import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fastguide.decoding.guide import Guide
from fastguide.generation import routes
from fastguide.generation.calls import logits_width
from fastguide.generation.generate_loop import GenerateLoop
from fastguide.generation.loop import DecodingLoop
from fastguide.generation.output import Output
from fastguide.generation.prompts import Encoded, Prompt, PromptEncoder
from fastguide.parsing.values import spelling_of


@dataclass
class Task:
    """One prompt's share of a job."""

    number: int
    prompt: Encoded
    limit: int  # On its new tokens.
    row: Output


class Job:
    """`finishes` says that the limit is a budget. `options` are for `model.generate`."""

    def __init__(
        self,
        model: Any,
        guide: Guide,
        encoder: PromptEncoder,
        stop_ids: list[int],
        max_new_tokens: int,
        finishes: bool,
        options: dict[str, Any],
    ) -> None:
        self._model = model
        self.guide = guide
        self._encoder = encoder
        self._max_new_tokens = max_new_tokens
        self._finishes = finishes
        self._options: dict[str, Any] = (
            {"pad_token_id": stop_ids[0]} | options | {"eos_token_id": stop_ids}
        )
        self._new_matcher = functools.partial(
            guide.matcher, eos_token_ids=stop_ids, vocab_size=logits_width(model)
        )
        self._new_matcher(max_tokens=max_new_tokens if finishes else None)  # It may be too small.

    def task(self, number: int, prompt: Prompt) -> Task:
        encoded = self._encoder.encode(prompt)
        if encoded.prefix and self._model.config.is_encoder_decoder:
            raise ValueError("an encoder-decoder model cannot go on from an assistant's message")
        limit = min(self._max_new_tokens, room_after(self._model, len(encoded.ids)))
        matcher = self._new_matcher(
            max_tokens=limit if self._finishes else None, prefix=encoded.prefix
        )
        return Task(number, encoded, limit, Output(matcher, encoded.ids))

    def run(self, tasks: Sequence[Task], size: int, streams: bool = False) -> Iterator[list[Task]]:
        """Generate for `size` rows at a time, and yield tasks as they end.

        With `streams`, it is sure to yield as the rows grow, too.
        """
        groups: dict[object, list[Task]] = {}
        # The longest go first. Where a batch is padded, like lengths then go together.
        for task in sorted(tasks, key=lambda each: -len(each.prompt.ids)):
            media = task.prompt.media_chat and task.prompt.media_chat[-1]["role"]
            groups.setdefault((task.limit, media), []).append(task)
        for group in groups.values():
            waiting = {task.row: task for task in group}
            while waiting:
                for rows in self._start(waiting, size, streams):
                    yield list(map(waiting.pop, rows))

    def run_whole(self, tasks: Sequence[Task], size: int) -> Iterator[list[Task]]:
        """As `run`, but it halves the size while memory runs out. A row that never fits fails."""
        unfinished = {task.number: task for task in tasks}
        while unfinished:
            try:
                for ended in self.run(list(unfinished.values()), size):
                    yield [unfinished.pop(task.number) for task in ended]
            except torch.OutOfMemoryError as error:
                if min(size, len(unfinished)) > 1:
                    size = min(size, len(unfinished)) // 2
                    continue
                longest = max(unfinished.values(), key=lambda each: len(each.prompt.ids))
                longest.row.error = error.with_traceback(None)
                yield [unfinished.pop(longest.number)]

    def _start(
        self, waiting: dict[Output, Task], size: int, streams: bool
    ) -> Iterator[list[Output]]:
        """Run the first batch. If the model's slots can be refilled, the other rows follow it."""
        batch = list(itertools.islice(waiting.values(), size))
        prompts = [task.prompt for task in batch]
        inputs = self._encoder.collate(prompts, self._model, self._options["pad_token_id"])
        options = self._options | inputs | {"max_new_tokens": batch[0].limit}
        rows = [task.row for task in batch]
        if route := routes.choose(self._model, **options):
            call, passes = route
            rows = list(waiting) if passes.refills else rows
            with routes.until_a_hook_interferes():
                yield from DecodingLoop(call, passes, rows, takes_any_stop=True).run()
            return
        loop = GenerateLoop(self._model, rows, **options)
        if streams:
            yield from ([] for _ in loop.stream())
        else:
            loop.run()
        yield rows

    def text(self, task: Task) -> str:
        """The very bytes that the guide saw. A tokenizer's `decode` may tidy spaces away."""
        vocabulary = self.guide.vocabulary
        row = task.row
        tokens = (each for each in row.tokens if each not in row.matcher.eos_token_ids)
        data = b"".join(spelling_of(token, vocabulary) for token in tokens)
        if self.guide.verbatim is not self.guide and not task.prompt.prefix:
            data = data.removeprefix(b" ")
        return task.prompt.prefix + data.decode(errors="ignore")  # Drops a part of a character.


def room_after(model: Any, length: int) -> int:
    """How many tokens the model can write after a prompt."""
    config = model.config.get_text_config(decoder=True)
    room = getattr(config, "max_position_embeddings", None) or sys.maxsize
    if length >= room:
        raise ValueError(f"the prompt has {length} tokens, and the model reads only {room}")
    return room - (1 if model.config.is_encoder_decoder else length)
