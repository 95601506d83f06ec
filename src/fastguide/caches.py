"""Every cache registers here, so that `cache_info` and `clear_caches` need know none of them."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T")
_KINDS = ("states", "lexemes", "device_masks", "served_guides")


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
    """Return the objects that are still alive.

    Unlike a weak container, a list of its references can be read while threads add to it.
    """
    return [each for reference in references if (each := reference()) is not None]


def cache_info() -> dict[str, CacheInfo]:
    """The size and use of each kind of cache, summed over the vocabularies that are alive.

    Each value has `entries`, `nbytes`, `hits`, `misses` and `hit_rate`. The keys are:

    - `"states"`: the guides' automata, and how often a state's mask was known.
    - `"lexemes"`: what tokens do inside texts, which all guides on a vocabulary share.
    - `"device_masks"`: the finished masks beside the logits.
    - `"served_guides"`: the guides that a server keeps. Their bytes count as `"states"` too.

    Examples:
        >>> megabytes = cache_info()["states"].nbytes / 1e6
    """
    reports = {kind: [CacheInfo(0, 0, 0, 0), *reporters.get(kind, list)()] for kind in _KINDS}
    return {kind: CacheInfo(*map(sum, zip(*each, strict=True))) for kind, each in reports.items()}


def clear_caches() -> None:
    """Free all that can be made again. Guides and matchers go on working, with the same masks.

    Examples:
        >>> clear_caches()
        >>> cache_info()["served_guides"].entries
        0
    """
    for clear in clearers:
        clear()
