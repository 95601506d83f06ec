"""Looking at the caches, and freeing them."""

import sys
from typing import NamedTuple

from fastguide.integrations.serving import shared_guides
from fastguide.masks.vocabulary_cache import all_caches
from fastguide.native.caches import clearers


class CacheInfo(NamedTuple):
    entries: int
    nbytes: int
    hits: int
    misses: int

    @property
    def hit_rate(self) -> float:
        return self.hits / max(self.hits + self.misses, 1)


def cache_info() -> dict[str, CacheInfo]:
    """The size and use of each kind of cache, summed over the vocabularies that are alive.

    Returns:
        `"states"`: the guides' automata, and how often a state's mask was known.
        `"lexemes"`: what tokens do inside texts, which all guides on a vocabulary share.
        `"device_masks"`: the finished masks beside the logits.
        `"served_guides"`: the guides that a server keeps. Their bytes count as `"states"` too.
    """
    rows: dict[str, list[tuple[int, ...]]] = {"states": [], "lexemes": [], "device_masks": []}
    for cache in all_caches():
        with cache.lock:
            counts, engines = cache.lexemes, list(cache.engines)
            nodes = sum(engine.automaton.arena.nodes.size for engine in engines)
            nbytes = sum(engine.nbytes for engine in engines)
            made, swept = counts.masks_made, counts.lexemes_made
            rows["states"].append((nodes, nbytes, counts.masks_written - made, made))
            hits = max(counts.lexemes_asked - swept, 0)
            rows["lexemes"].append((counts.entries.size, cache.nbytes, hits, swept))
            rows["device_masks"] += [store.info() for store in list(cache.device_rows.values())]
    rows["served_guides"] = [shared_guides.info()]
    zeros = (0, 0, 0, 0)
    return {
        name: CacheInfo(*map(sum, zip(zeros, *each, strict=True))) for name, each in rows.items()
    }


def clear_caches() -> None:
    """Free all that can be made again. Guides and matchers go on working, with the same masks."""
    shared_guides.clear()
    for cache in all_caches():
        with cache.lock:
            for engine in list(cache.engines):
                engine.restart()
            cache.empty()
    for clear in clearers:
        clear()
    if buffers := sys.modules.get("fastguide.device.buffers"):
        buffers.release()
