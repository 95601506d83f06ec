"""Keeping guides for later calls and requests."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from fastguide import limits
from fastguide.caches import CacheInfo
from fastguide.decoding.guide import Guide
from fastguide.locks import Rank, new_lock

_BYTES_PER_CHARACTER = 64  # An estimate, for the source and the expressions that a guide keeps.
_LOOKUPS_BETWEEN_COUNTS = 64  # Guides grow as they are used, and counting them all takes long.


class _Kept(NamedTuple):
    guide: Guide
    source_length: int

    @property
    def nbytes(self) -> int:
        return self.guide.nbytes + _BYTES_PER_CHARACTER * self.source_length


class GuideCache:
    """The guides used last, within `limits.GUIDE_CACHE_BYTES`. It is thread-safe.

    A guide that is dropped lives on for as long as a request uses it.
    """

    def __init__(self) -> None:
        self.hits = 0
        self.misses = 0
        self._counted_bytes = 0
        self._lock = new_lock(Rank.GUIDE_CACHE)
        self._kept: OrderedDict[Hashable, _Kept] = OrderedDict()

    def __reduce__(self) -> tuple[object, ...]:
        """A copy starts empty."""
        return GuideCache, ()

    def get(self, key: Hashable, make: Callable[[], Guide], source_length: int) -> Guide:
        """The guide under a key. If there is none, `make` is called, outside the lock."""
        if known := self._find(key):
            return known.guide
        new = _Kept(make(), source_length)
        with self._lock:
            kept = self._kept.setdefault(key, new)
            self._counted_bytes += kept.nbytes
            self._drop_excess()
        return kept.guide

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in list(self._kept.values()))

    def info(self) -> list[CacheInfo]:
        with self._lock:
            return [CacheInfo(len(self._kept), self.nbytes, self.hits, self.misses)]

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()
            self._counted_bytes = 0

    def _find(self, key: Hashable) -> _Kept | None:
        with self._lock:
            if kept := self._kept.get(key):
                self._kept.move_to_end(key)
                self.hits += 1
            else:
                self.misses += 1
            if (self.hits + self.misses) % _LOOKUPS_BETWEEN_COUNTS == 0:
                self._counted_bytes = self.nbytes
                self._drop_excess()
            return kept

    def _drop_excess(self) -> None:
        while self._counted_bytes > limits.GUIDE_CACHE_BYTES and self._kept:
            _, oldest = self._kept.popitem(last=False)
            self._counted_bytes -= oldest.nbytes
