"""What a kernel may do without a lock.

Most steps take a microsecond, so each is first tried without a lock, by a kernel that keeps the
GIL and may do only a little work. No two such kernels overlap, but one can overlap the holder of
the locks, whose kernels release the GIL. The holder therefore announces what it is doing:

- `guide.is_busy`: it is using this guide's arena. Nobody else may touch that.
- `cache.access`: WRITING while it may add to the lexeme cache or use its scratch tables, and
  MOVING while the cache's tables change their place. What is in them can be read under WRITING.

A kernel that may not go on returns DECLINED, and its caller takes two locks: its engine's, and then
that of the lexeme cache. An engine that has used up its share of that one moves to a second cache.
"""

import sysconfig

from fastguide.masks.lexeme.tables import FREE, MOVING
from fastguide.masks.state.sparse_mask import GuideTables
from fastguide.native import kernel

DECLINED = -4

IDLE = MOVING if sysconfig.get_config_var("Py_GIL_DISABLED") else FREE
"""The access while nobody holds the lock. Without a GIL, every kernel has to take it."""


@kernel
def may_read(guide: GuideTables) -> bool:
    """Whether a kernel without the lock may use a guide's arena, and read the lexeme cache."""
    return not guide.is_busy and guide.cache.access != MOVING


@kernel
def may_write(guide: GuideTables) -> bool:
    """Whether it may also add to the lexeme cache, and use its scratch tables."""
    return guide.cache.access == FREE
