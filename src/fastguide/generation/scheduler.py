"""Running requests that come and go: who waits, who runs, and who pays for a pass that fails."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

import torch

from fastguide.generation import model_probe
from fastguide.generation.lanes import BatchLane, Lane, SlotLane
from fastguide.generation.request import Request
from fastguide.generation.slot_passes import UntriedHookError

_BATCHES_AHEAD = 8  # Where a batch is padded, its prompts are chosen among so many.


class Scheduler:
    """Use it from one thread. It keeps a loop open only while that has requests.

    Args:
        size: The most rows in a pass. It runs fewer while memory is short.
        streams: Whether `step` must return as the rows grow.
        has_many_callers: Whether requests must be kept from each other's errors and values.
            Otherwise an error that is no row's own, as for a wrong option, is raised.
    """

    def __init__(
        self, model: Any, size: int, streams: bool = False, has_many_callers: bool = False
    ) -> None:
        self._size = self._full_size = size
        self._has_many_callers = has_many_callers
        self._slots = SlotLane(model, not has_many_callers)
        self._batches = BatchLane(model, not has_many_callers, streams or has_many_callers)
        self._ended: list[Request] = []

    def __len__(self) -> int:
        """The requests that `step` has yet to return."""
        return len(self._slots) + len(self._batches) + len(self._ended)

    def add(self, request: Request, is_next: bool = False) -> None:
        try:
            is_for_slots = not (request.error or request.runs_alone) and self._slots.takes(request)
        except Exception as error:
            if not self._has_many_callers:
                raise
            request.error = error
        if request.error:
            self._ended.append(request)
            return
        waiting = (self._slots if is_for_slots else self._batches).waiting
        waiting.insert(0 if is_next else len(waiting), request)

    def cancel(self, request: Request) -> None:
        """End a request that has not been returned. If it is running, that takes a pass."""
        if request.error:
            return
        request.error = CancelledError()
        request.task.row.should_end = lambda row: True
        for lane in (self._slots, self._batches):
            if request in lane.waiting:
                lane.waiting.remove(request)
                self._ended.append(request)

    def step(self) -> list[Request]:
        """Run a pass in each lane that has requests, and return the requests that have ended."""
        for lane in filter(len, (self._slots, self._batches)):
            for request in self._run(lane):
                self._go_on(request)
        # Before any caller hears that its request has ended, since it may then change the model.
        for lane in itertools.filterfalse(len, (self._slots, self._batches)):
            lane.close()
        ended, self._ended = self._ended, []
        return ended

    def close(self) -> None:
        self._slots.close()
        self._batches.close()

    def _run(self, lane: Lane) -> list[Request]:
        try:
            return lane.step(self._size)
        except UntriedHookError as error:
            model_probe.forget(*error.args)
            self._slots.forget()
            again = [*lane.close(), *lane.waiting]
            lane.waiting.clear()
        except torch.OutOfMemoryError as error:
            again = lane.close()
            self._size = len(again) // 2 or self._full_size
            if len(again) == 1:
                again[0].error = error.with_traceback(None)  # Which holds the tensors.
        except Exception as error:
            if not self._has_many_callers:
                raise
            again = lane.close()
            if len(again) == 1:
                again[0].error = error
            for request in again:
                request.runs_alone = True
        for request in reversed(again):
            request.task.restart()
            self.add(request, is_next=True)
        return []

    def _go_on(self, request: Request) -> None:
        """A request's next row comes first, while a slot still has its start."""
        try:
            has_next_row = not request.error and request.advance()
        except Exception as error:
            if not self._has_many_callers:
                raise
            request.error = error
            has_next_row = False
        if has_next_row:
            self.add(request, is_next=True)
        else:
            self._ended.append(request)


def run_all(
    model: Any, requests: Iterable[Request], size: int, streams: bool = False
) -> Iterator[list[Request]]:
    """After each pass, yield the requests that have ended. It takes them only as it needs them."""
    coming = iter(requests)
    most = _BATCHES_AHEAD * size
    arrivals = list(itertools.islice(coming, most))
    with contextlib.closing(Scheduler(model, min(size, len(arrivals)), streams)) as scheduler:
        while arrivals or scheduler:
            for request in arrivals:
                scheduler.add(request)
            yield scheduler.step()
            arrivals = list(itertools.islice(coming, most - len(scheduler)))


def values_so_far(model: Any, request: Request) -> Iterator[Any]:
    """Run one request, and yield its partial value whenever that changes."""
    last = None
    for ended in run_all(model, [request], 1, streams=True):
        if not ended and (value := request.task.value_so_far(request.job.settings.as_text)) != last:
            yield (last := value)
