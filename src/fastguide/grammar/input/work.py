"""Counting the Python work of reading a grammar, so that no input takes long to refuse.

A small input can still take long: a schema's references let one part be combined with many others,
and `max_depth` lowers each part at every depth. So each loop whose length the input decides is
charged before it runs. A unit is about a microsecond. No charge depends on what is cached.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from fastguide import limits
from fastguide.caches import memoize
from fastguide.errors import LimitError

T = TypeVar("T")

_reading: ContextVar["WorkMeter | None"] = ContextVar("reading", default=None)


class _TrialOverError(Exception):
    pass


class WorkMeter:
    """Raises a `LimitError` with this cause and hint once more than `limit` has been charged."""

    __slots__ = ("_cause", "_hint", "_paid", "_trial_end", "limit", "spent")

    def __init__(self, limit: int, cause: str, hint: str) -> None:
        self.limit = limit
        self.spent = 0
        self._cause = cause
        self._hint = hint
        self._paid: set[Hashable] = set()
        self._trial_end: int | None = None

    def charge(self, work: int) -> None:
        self.spent += work
        if self.spent > self.limit:
            raise self.error()
        if self._trial_end is not None and self.spent > self._trial_end:
            raise _TrialOverError

    def charge_once(self, key: Hashable, work: int) -> None:
        """Charge for work whose result is kept under this key, unless it has been paid for."""
        if key not in self._paid:
            self._paid.add(key)
            self.charge(work)

    def error(self) -> LimitError:
        return LimitError(self._cause, hint=self._hint)

    @contextlib.contextmanager
    def trial(self, work: int) -> Iterator[None]:
        """Give up on a block, silently, once it has spent so much. Inner trials share that."""
        if self._trial_end is not None:
            yield
            return
        self._trial_end = self.spent + work
        try:
            with contextlib.suppress(_TrialOverError):
                yield
        finally:
            self._trial_end = None


def schema_meter() -> WorkMeter:
    """Make the meter for all the work on one schema."""
    return WorkMeter(
        limits.SCHEMA_READING_WORK,
        "the schema is too large once its parts are combined and written out",
        "simplify it, or raise fastguide.limits.SCHEMA_READING_WORK",
    )


def combinations_meter() -> WorkMeter:
    """Make the meter for the work of one schema's combinations. Most schemas spend little."""
    return WorkMeter(
        limits.SCHEMA_WORK,
        "the branches and conditions that meet here have too many combinations",
        "merge some, or give each branch of a oneOf a required property with its own const",
    )


def metered(function: Callable[..., T], *arguments: object) -> tuple[T, int]:
    """Call a function that reads regexes or rules. Return its result, and what it has spent.

    Within another such call, it may spend only what is left to that one.
    """
    outer = _reading.get()
    meter = WorkMeter(
        outer.limit - outer.spent if outer else limits.READING_WORK,
        "reading the grammar takes more work than the limit allows",
        "make it smaller, or raise fastguide.limits.READING_WORK",
    )
    token = _reading.set(meter)
    try:
        return function(*arguments), meter.spent
    finally:
        _reading.reset(token)


def spend(work: int) -> None:
    """Charge the `metered` call that is under way, if there is one."""
    if meter := _reading.get():
        meter.charge(work)


def counted(maxsize: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`memoize`, for a function that spends work. A grammar pays once for each result."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @memoize(maxsize)
        def measured(*arguments: Hashable) -> tuple[T, int]:
            return metered(function, *arguments)

        def call(*arguments: Hashable) -> T:
            result, cost = measured(*arguments)
            if meter := _reading.get():
                meter.charge_once((function, arguments), cost)
            return result

        return call

    return decorate
