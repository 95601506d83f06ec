"""Looking at the caches, and freeing them."""

from fastguide.native.caches import CacheInfo, clearers, reporters

_KINDS = ("states", "lexemes", "device_masks", "served_guides")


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
