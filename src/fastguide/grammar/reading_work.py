"""Counting the Python work of reading regexes and rules. One grammar has one allowance.

A unit is about a microsecond. The count is the same whether or not a result was in a cache.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import TypeVar

from fastguide import limits
from fastguide.errors import LimitError
from fastguide.native.caches import memoize

T = TypeVar("T")

_current: ContextVar["Allowance | None"] = ContextVar("allowance", default=None)


class Allowance:
    """Within `with Allowance():`, work counts against the limit. An inner one gets what is left."""

    limit: int
    spent: int

    def __enter__(self) -> "Allowance":
        outer = _current.get()
        self.limit = outer.limit - outer.spent if outer else limits.READING_WORK
        self.spent = 0
        self.paid_for: set[Hashable] = set()
        self._token = _current.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _current.reset(self._token)


def spend(units: int) -> None:
    if allowance := _current.get():
        allowance.spent += units
        if allowance.spent > allowance.limit:
            raise LimitError(
                "reading the grammar takes more work than the limit allows; make it smaller, or "
                "raise fastguide.limits.READING_WORK"
            )


def counted(maxsize: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`memoize`, for a function that spends work. A grammar pays once for each result."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @memoize(maxsize)
        def measured(*arguments: Hashable) -> tuple[T, int]:
            with Allowance() as allowance:
                return function(*arguments), allowance.spent

        def call(*arguments: Hashable) -> T:
            result, cost = measured(*arguments)
            allowance = _current.get()
            if allowance and (function, arguments) not in allowance.paid_for:
                allowance.paid_for.add((function, arguments))
                spend(cost)
            return result

        return call

    return decorate
