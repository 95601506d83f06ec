"""A bound on all the work of reading one schema.

A small document can still take long: references let one part be combined with many others, and
`max_depth` lowers each part at every depth. So each loop whose length the schema decides is charged
here, before it runs. A unit is about a microsecond. No charge depends on what is cached.
"""

from collections.abc import Hashable

from fastguide import limits
from fastguide.errors import LimitError


class Meter:
    __slots__ = ("_paid", "spent")

    def __init__(self) -> None:
        self.spent = 0
        self._paid: set[Hashable] = set()

    def charge(self, work: int) -> None:
        self.spent += work
        if self.spent > limits.SCHEMA_READING_WORK:
            raise LimitError(
                "the schema is too large once its parts are combined and written out; simplify "
                "it, or raise fastguide.limits.SCHEMA_READING_WORK"
            )

    def charge_once(self, key: Hashable, work: int) -> None:
        """For work whose result is kept under this key."""
        if key not in self._paid:
            self._paid.add(key)
            self.charge(work)
