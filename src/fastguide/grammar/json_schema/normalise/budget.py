"""The work that a schema's combinations may cause. A schema without any spends next to none."""

import contextlib
from collections.abc import Iterator

from fastguide import limits
from fastguide.errors import LimitError


class _TrialOverError(Exception):
    pass


class Budget:
    def __init__(self) -> None:
        self._spent = 0
        self._trial_end: int | None = None

    def spend(self, work: int, alternatives: int = 0) -> None:
        self._spent += work
        if self._spent > limits.SCHEMA_WORK or alternatives > limits.SCHEMA_ALTERNATIVES:
            raise LimitError(
                "the branches and conditions that meet here have too many combinations; merge "
                "some, or give each branch of a oneOf a required property with its own const"
            )
        if self._trial_end is not None and self._spent > self._trial_end:
            raise _TrialOverError

    @contextlib.contextmanager
    def trial(self, work: int) -> Iterator[None]:
        """Give up on a block, silently, once it has spent so much. Inner trials share it."""
        if self._trial_end is not None:
            yield
            return
        self._trial_end = self._spent + work
        try:
            with contextlib.suppress(_TrialOverError):
                yield
        finally:
            self._trial_end = None
