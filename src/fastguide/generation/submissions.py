"""Requests from any thread, which one thread of a generator's own runs together."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from fastguide.generation.request import Request
from fastguide.generation.scheduler import Scheduler


@dataclass(eq=False)
class _Submission:
    """Its future is pending until it ends, since one that is running could not be cancelled."""

    requests: list[Request]
    outcome: Callable[[], object]  # Called once they have all ended.
    future: Future[Any]
    unfinished: int


class Submissions:
    """Only the thread that runs the requests completes their futures, and it does so once."""

    def __init__(self, size: int, max_pending: int) -> None:
        self._size = size
        self._max_pending = max_pending
        self._thread = ThreadPoolExecutor(1, "fastguide")
        self._lock = threading.Lock()  # For the next four.
        self._pending: set[Future[Any]] = set()
        self._arrived: list[_Submission] = []
        self._cancelled: list[_Submission] = []
        self._is_running = False

    def __reduce__(self) -> tuple[object, ...]:
        """A copy has no requests."""
        return Submissions, (self._size, self._max_pending)

    def submit(
        self, model: Any, requests: list[Request], outcome: Callable[[], object]
    ) -> Future[Any]:
        submission = _Submission(requests, outcome, Future(), len(requests))
        with self._lock:
            if len(self._pending) >= self._max_pending:  # A callback may lag behind its future.
                self._pending = {each for each in self._pending if not each.done()}
            if len(self._pending) >= self._max_pending:
                raise queue.Full(
                    f"{self._max_pending} requests are pending; submit this one later, "
                    "or give the Generator a larger max_pending"
                )
            if not self._is_running:
                self._thread.submit(self._run_until_idle, model)
                self._is_running = True
            self._pending.add(submission.future)
            self._arrived.append(submission)
        kept = [submission]  # A future keeps its callbacks, and must not keep the requests.
        submission.future.add_done_callback(lambda _: self._note_done(kept.pop()))
        return submission.future

    def _note_done(self, submission: _Submission) -> None:
        with self._lock:
            self._pending.discard(submission.future)
            if submission.future.cancelled() and self._is_running:
                self._cancelled.append(submission)

    def _run_until_idle(self, model: Any) -> None:
        owners: dict[Request, _Submission] = {}
        scheduler = None
        while True:
            with self._lock:
                arrived, self._arrived = self._arrived, []
                cancelled, self._cancelled = self._cancelled, []
                self._is_running = bool(arrived or owners)
                if not self._is_running:
                    return
            owners |= {request: each for each in arrived for request in each.requests}
            try:
                # An idle one is dropped, with what it knows of the model and of its memory.
                scheduler = scheduler or Scheduler(model, self._size, has_many_callers=True)
                ended = _step(scheduler, arrived, cancelled)
            except BaseException as error:  # Such as a validator's SystemExit. Nobody may hang.
                scheduler = None
                ended = list(owners)
                for request in ended:
                    request.error = RuntimeError(f"the generator's thread met {error!r}")
            for submission in map(owners.pop, ended):
                submission.unfinished -= 1
                if not submission.unfinished:
                    _complete(submission)


def _step(
    scheduler: Scheduler, arrived: list[_Submission], cancelled: list[_Submission]
) -> list[Request]:
    for submission in arrived:
        for request in submission.requests:
            scheduler.add(request)
    for submission in cancelled:
        for request in submission.requests:
            scheduler.cancel(request)
    return scheduler.step()


def _complete(submission: _Submission) -> None:
    if submission.future.set_running_or_notify_cancel():
        try:
            submission.future.set_result(submission.outcome())
        except Exception as error:
            submission.future.set_exception(error)
