"""One call of a `Generator`: prompts in, and a value or an error for each out."""

import functools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fastguide.decoding.guide import Guide
from fastguide.decoding.parsing import spelling_of
from fastguide.generation import fast_loop
from fastguide.generation.calls import logits_width
from fastguide.generation.host_loop import HostLoop
from fastguide.generation.prompts import Encoded, Prompt, PromptEncoder
from fastguide.generation.rows import Row


@dataclass
class Task:
    """One prompt's share of a job."""

    number: int
    prompt: Encoded
    limit: int  # On its new tokens.
    row: Row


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
        self._model, self.guide, self._encoder = model, guide, encoder
        self._max_new_tokens, self._finishes = max_new_tokens, finishes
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
        return Task(number, encoded, limit, Row(matcher, encoded.ids))

    def batches(self, tasks: Sequence[Task], size: int) -> Iterator[list[Task]]:
        """Prompts of like length go together, so that little is padding. The longest go first."""
        groups: dict[object, list[Task]] = {}
        for task in sorted(tasks, key=lambda each: -len(each.prompt.ids)):
            media = task.prompt.media_chat and task.prompt.media_chat[-1]["role"]
            groups.setdefault((task.limit, media), []).append(task)
        for group in groups.values():
            yield from (group[start : start + size] for start in range(0, len(group), size))

    def run(self, tasks: Sequence[Task], streams: bool = False) -> Iterator[None]:
        """Generate for a batch. With `streams`, it is sure to yield as the rows grow."""
        inputs = self._encoder.collate(
            [each.prompt for each in tasks], self._model, self._options["pad_token_id"]
        )
        rows, options = [each.row for each in tasks], self._options | inputs
        options["max_new_tokens"] = tasks[0].limit
        if loop := fast_loop.plan(self._model, rows, **options):
            yield from loop.run()
        elif streams:
            yield from HostLoop(self._model, rows, **options).stream()
        else:
            HostLoop(self._model, rows, **options).run()

    def run_whole(self, tasks: Sequence[Task]) -> dict[int, Exception]:
        """Generate for a batch, halving it while memory runs out. Return the rows that failed."""
        try:
            for _ in self.run(tasks):
                pass
            return {}
        except torch.OutOfMemoryError as error:
            if len(tasks) == 1:
                return {tasks[0].number: error.with_traceback(None)}
        for task in tasks:
            task.row.matcher.reset()
            task.row.tokens.clear()
        return self.run_whole(tasks[: len(tasks) // 2]) | self.run_whole(tasks[len(tasks) // 2 :])

    def text(self, task: Task) -> str:
        """The very bytes that the guide saw. A tokenizer's `decode` may tidy spaces away."""
        vocabulary, row = self.guide.vocabulary, task.row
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
