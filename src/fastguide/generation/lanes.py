"""The two ways in which requests share forward passes: in slots that refill, or in batches."""

import collections
import weakref
from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable
from typing import Any

from fastguide.generation import model_probe, routes
from fastguide.generation.calls import Call
from fastguide.generation.choosing import Entry, Rules
from fastguide.generation.generate_loop import GenerateLoop
from fastguide.generation.loop import DecodingLoop
from fastguide.generation.output import Output
from fastguide.generation.request import Request
from fastguide.generation.slot_passes import SlotPasses

_MOST_RULES = 256


class Lane(ABC):
    """Requests wait in a lane, and then run in it. Each leaves it when its row ends."""

    def __init__(self, model: Any, learns_values: bool) -> None:
        self.waiting = collections.deque[Request]()
        self.running: dict[Output, Request] = {}
        self._model = model
        self._steady_length = routes.steady_length(model)
        self._loop_options = {"takes_any_stop": True, "learns_values": learns_values}
        self._steps: Generator[list[Output], None, None] | None = None

    def __len__(self) -> int:
        return len(self.waiting) + len(self.running)

    def step(self, size: int) -> list[Request]:
        """Run a pass of at most so many rows, and return the requests whose rows have ended."""
        self._admit(size)
        assert self._steps is not None
        return list(map(self.running.pop, next(self._steps)))

    def close(self) -> list[Request]:
        """Let go of the loop and its memory. Return the requests that were running."""
        if self._steps is not None:
            self._steps.close()
        self._steps = None
        left, self.running = self.running, {}
        return list(left.values())

    def _is_steady(self, row: Output) -> bool:
        return len(row.context) + row.limit <= self._steady_length

    @abstractmethod
    def _admit(self, size: int) -> None:
        """Start waiting requests. They count as running first, since starting them may fail."""


class SlotLane(Lane):
    """One loop for all rows that the fixed buffer can take, whatever their outputs and options."""

    def __init__(self, model: Any, learns_values: bool) -> None:
        super().__init__(model, learns_values)
        self._calls: dict[Hashable, tuple[Call, Rules] | None] = {}
        self._taken = weakref.WeakKeyDictionary[Request, tuple[Call, Rules]]()
        self._loop: DecodingLoop | None = None
        self._slots = 0

    def takes(self, request: Request) -> bool:
        task = request.task
        has_tokens_only = not (task.prompt.has_media or self._model.config.is_encoder_decoder)
        if found := has_tokens_only and self._is_steady(task.row) and self._call_for(request):
            self._taken[request] = found
        return bool(found)

    def close(self) -> list[Request]:
        self._loop = None
        return super().close()

    def forget(self) -> None:
        """Drop what it has found out about options, as the model may have changed."""
        self._calls.clear()

    def _admit(self, size: int) -> None:
        if self._loop is None:
            self._slots = size
        count = min(self._slots - len(self.running), len(self.waiting))
        coming = [self.waiting.popleft() for _ in range(count)]
        self.running |= {request.task.row: request for request in coming}
        for request in coming:
            call, rules = self._taken.pop(request)
            self._loop = self._loop or self._new_loop(call.model)
            self._loop.add(Entry(request.task.row, request.task.row.context, rules))

    def _new_loop(self, model: Any) -> DecodingLoop:
        rows = list(self.running)
        longest = max(len(row.context) for row in rows)
        limit = max(row.limit for row in rows)
        route = model_probe.slot_route(model)
        passes = SlotPasses(model, route, self._slots, longest, limit, first_slots=len(rows))
        vocabulary = rows[0].matcher.row.compiler.vocabulary
        loop = DecodingLoop(model, passes, vocabulary, **self._loop_options)
        self._steps = loop.run()
        return loop

    def _call_for(self, request: Request) -> tuple[Call, Rules] | None:
        """What `generate` makes of a request's options. Few options depend on its lengths."""
        job, task = request.job, request.task
        counts = bool(job.counting_options)
        limit = task.first_limit if counts else 1
        key = job.key, counts and (len(task.start.ids), limit, job.settings.max_new_tokens)
        if key not in self._calls:
            if len(self._calls) == _MOST_RULES:
                self._calls.clear()
            arguments = job.arguments([task.prompt], [task.start.ids], limit, resumes=False)
            call = routes.call_for_slots(self._model, arguments)
            self._calls[key] = (call, Rules(call)) if call else None
        return self._calls[key]


class BatchLane(Lane):
    """Other rows run in batches of like options and lengths, one batch at a time.

    Args:
        is_stepwise: Whether a step must be short even where `model.generate` runs the batch.
    """

    def __init__(self, model: Any, learns_values: bool, is_stepwise: bool) -> None:
        super().__init__(model, learns_values)
        self._is_stepwise = is_stepwise

    def _admit(self, size: int) -> None:
        if self.running:
            return
        self.close()
        first = self.waiting[0]
        kind = self._kind_of(first)
        like = [each for each in self.waiting if self._kind_of(each) == kind]
        like.sort(key=lambda each: abs(len(each.task.prompt.ids) - len(first.task.prompt.ids)))
        self.running = {each.task.row: each for each in like[:size]}
        self.waiting = collections.deque(
            each for each in self.waiting if each.task.row not in self.running
        )
        rows = list(self.running)
        prompts = [each.task.prompt for each in self.running.values()]
        contexts = [row.context for row in rows]
        arguments = first.job.arguments(prompts, contexts, rows[0].limit, rows[0].resumes_at > 0)
        if route := routes.choose(self._model, **arguments):
            call, passes = route
            self._steps = DecodingLoop.for_call(call, passes, rows, **self._loop_options).run()
        else:
            self._steps = self._generate(GenerateLoop(self._model, rows, **arguments), rows)

    def _generate(
        self, loop: GenerateLoop, rows: list[Output]
    ) -> Generator[list[Output], None, None]:
        if self._is_stepwise:
            yield from ([] for _ in loop.stream())
        else:
            loop.run()
        yield rows

    def _kind_of(self, request: Request) -> Hashable:
        """A key that is equal for the requests whose rows can share a call of `generate`."""
        if request.runs_alone:
            return request
        job, row = request.job, request.task.row
        form = job.encoder.form_of(request.task.prompt, row.context, self._model)
        is_steady = self._is_steady(row)
        return job.key, job.settings.max_new_tokens, row.limit, row.resumes_at > 0, is_steady, form
