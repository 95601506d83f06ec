"""Locks that a forked process can use, though the threads that held them are gone."""

import os
import threading
import weakref
from typing import Any

_locks: "weakref.WeakSet[Any]" = weakref.WeakSet()


def new_lock(is_reentrant: bool = True) -> Any:
    lock = threading.RLock() if is_reentrant else threading.Lock()
    _locks.add(lock)
    return lock


def _release_all() -> None:
    for lock in _locks:
        lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
