"""The guides that a server's requests share."""

from collections import OrderedDict
from collections.abc import Callable
from time import perf_counter

from fastguide import Guide, Vocabulary, limits
from fastguide.integrations.request_grammar import Constraint
from fastguide.native.caches import CacheInfo, clearers, reporters
from fastguide.native.locks import Rank, new_lock

_BYTES_PER_CHARACTER = 64  # An estimate, for the source and the expressions that a guide keeps.
_LOOKUPS_BETWEEN_COUNTS = 64  # Guides grow as they are used, and counting them all takes long.


class GuideCache:
    """The guides used last, within `limits.GUIDE_CACHE_BYTES`. It is thread-safe.

    A guide that is dropped lives on for as long as a request uses it.
    """

    def __init__(self) -> None:
        self.hits = self.misses = 0
        self._counted_bytes = 0
        self._lock = new_lock(Rank.SERVER)
        self._guides: OrderedDict[tuple[bytes, Vocabulary], tuple[Guide, int]] = OrderedDict()

    def get(
        self,
        constraint: Constraint,
        vocabulary: Vocabulary,
        stops: tuple[int, ...],
        record_lookup: Callable[[float | None], None] = lambda compile_seconds: None,
    ) -> Guide:
        """`stops` serves only a new guide. Each matcher may have others.

        `record_lookup` is told the seconds that compiling took, or None if the guide was known.
        """
        key = constraint.digest(), vocabulary
        if known := self._find(key):
            record_lookup(None)
            return known
        began = perf_counter()
        # A server decodes the reply after its prompt, where a first space would show.
        guide = Guide(constraint.grammar(), vocabulary, eos_token_ids=stops, leading_space=False)
        record_lookup(perf_counter() - began)
        with self._lock:
            entry = guide, _BYTES_PER_CHARACTER * len(constraint.text)
            guide, fixed = self._guides.setdefault(key, entry)
            self._counted_bytes += guide.nbytes + fixed
            self._drop_excess()
        return guide

    @property
    def nbytes(self) -> int:
        return sum(guide.nbytes + fixed for guide, fixed in list(self._guides.values()))

    def info(self) -> list[CacheInfo]:
        with self._lock:
            return [CacheInfo(len(self._guides), self.nbytes, self.hits, self.misses)]

    def clear(self) -> None:
        with self._lock:
            self._guides.clear()
            self._counted_bytes = 0

    def _find(self, key: tuple[bytes, Vocabulary]) -> Guide | None:
        with self._lock:
            if entry := self._guides.get(key):
                self._guides.move_to_end(key)
            self.hits, self.misses = self.hits + bool(entry), self.misses + (not entry)
            if (self.hits + self.misses) % _LOOKUPS_BETWEEN_COUNTS == 0:
                self._counted_bytes = self.nbytes
                self._drop_excess()
            return entry[0] if entry else None

    def _drop_excess(self) -> None:
        while self._counted_bytes > limits.GUIDE_CACHE_BYTES and self._guides:
            _, (guide, fixed) = self._guides.popitem(last=False)
            self._counted_bytes -= guide.nbytes + fixed


shared_guides = GuideCache()
reporters["served_guides"] = shared_guides.info
clearers.append(shared_guides.clear)
