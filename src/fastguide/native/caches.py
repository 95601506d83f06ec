"""Every cache registers here, so that `cache_info` and `clear_caches` need know none of them."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class CacheInfo(NamedTuple):
    entries: int
    nbytes: int
    hits: int
    misses: int

    @property
    def hit_rate(self) -> float:
        return self.hits / max(self.hits + self.misses, 1)


reporters: dict[str, Callable[[], Iterable[CacheInfo]]] = {}
"""For each name in `cache_info`, a function that describes every cache of that kind."""

clearers: list[Callable[[], object]] = []


def memoize(maxsize: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`functools.lru_cache`, for a module's function whose results `clear_caches` should free."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        cached = functools.lru_cache(maxsize)(function)
        clearers.append(cached.cache_clear)
        return cached

    return decorate


def alive(references: Iterable[Callable[[], T | None]]) -> list[T]:
    """Unlike a weak container, a list of its references can be read while threads add to it."""
    return [each for reference in references if (each := reference()) is not None]
