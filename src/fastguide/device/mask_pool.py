"""One vocabulary's distinct masks on one device. All its batches and matchers share them.

On the CPU, the host's `MaskTable` is the pool. Any other device has a mirror of it. A step's new
masks follow the older ones, and its row numbers follow those, where the next masks will go. So one
copy from a kept buffer brings all that a step needs, and nothing is allocated.
"""

import weakref
from collections.abc import Iterator

import torch

from fastguide import limits
from fastguide.caches import CacheInfo, alive, clearers, reporters
from fastguide.device import transfers
from fastguide.device.logits import MaskUser
from fastguide.locks import Rank, new_lock
from fastguide.masks.mask_table import MaskTable
from fastguide.vocabulary import Vocabulary

_MAX_MASKS = 1 << 15  # For a small vocabulary, the index would outweigh the masks.
_PAYLOAD_ROOM = 1 << 14


class MaskPool:
    """Hold `lock` from numbering rows in `table` until `apply` has returned."""

    def __init__(self, words: int, device: torch.device) -> None:
        self.lock = new_lock(Rank.DEVICE)
        self._words = words
        self._device = device
        self._is_mirrored = device.type != "cpu"
        self.clear()

    def clear(self) -> None:
        with self.lock:
            self._allocate(0)

    def enlarge(self, rows: int) -> MaskTable:
        """Give the table a capacity above so many rows. Mostly it is allocated once, and whole."""
        with self.lock:
            if rows >= self.capacity:
                usual = min(limits.DEVICE_MASK_BYTES // (4 * self._words), _MAX_MASKS)
                self._allocate(max(usual, 2 * rows, 1))
            return self.table

    def apply(self, user: MaskUser) -> None:
        """Give it its masks, by the numbers that are in the table."""
        if not self._is_mirrored:
            return user.mask_on_cpu(self._masks, self._numbers, self._addresses)
        table = self.table
        start = table.uploaded * self._words
        end = table.count * self._words
        parts = [table.arrays["masks"][start:end], table.arrays["numbers"][: user.count]]
        length = user.count
        if user.payload is not None and len(user.payload) <= _PAYLOAD_ROOM:
            parts.append(user.payload)
            length += len(user.payload)
        self._order.before_using(self._memory)
        sent = self._uploader.upload(self._memory[start : end + length], *parts)
        table.uploaded = table.count
        return user.mask(self._masks, sent if start == end else sent[end - start :])

    def info(self) -> CacheInfo:
        table = self.table
        nbytes = self._memory.nbytes if self._is_mirrored else 4 * self._words * table.count
        return CacheInfo(table.count, nbytes, table.asked - table.missed, table.missed)

    def _allocate(self, capacity: int) -> None:
        self.capacity = 0  # Until the end, so that an interrupt leaves it to be done again.
        self.table = table = MaskTable(self._words, capacity)
        self._order = transfers.StreamOrder(self._device)
        self._uploader = transfers.Uploader()
        self._numbers = torch.from_numpy(table.arrays["numbers"])
        if self._is_mirrored:
            self._memory = transfers.allocate(
                (capacity * (self._words + 1) + _PAYLOAD_ROOM,), self._device
            )
        else:
            self._memory = torch.from_numpy(table.arrays["masks"])
        self._masks = self._memory[: capacity * self._words].view(capacity, self._words)
        self._addresses = table.masks.data, self._words, table.numbers.data
        self.capacity = capacity


_pools: "weakref.WeakKeyDictionary[Vocabulary, dict[torch.device, MaskPool]]" = (
    weakref.WeakKeyDictionary()
)


def pool_of(vocabulary: Vocabulary, device: torch.device) -> MaskPool:
    pools = _pools.get(vocabulary) or _pools.setdefault(vocabulary, {})
    if device not in pools:
        pools.setdefault(device, MaskPool(vocabulary.tables.trie.row_words, device))
    return pools[device]


def _all_pools() -> Iterator[MaskPool]:
    for vocabulary in alive(_pools.keyrefs()):
        yield from list(_pools[vocabulary].values())


reporters["device_masks"] = lambda: map(MaskPool.info, _all_pools())
clearers.append(lambda: list(map(MaskPool.clear, _all_pools())))
