"""Every lock of the library, and the order in which a thread may take them.

A thread that holds a lock may take only that same lock again, or one of a higher rank. numba's
compiler lock ranks above them all, since any first call may compile a kernel.

Only the locks of an engine and of its lexeme cache are held during long work. Nothing that a known
mask needs waits for them: `masks/locking.py` says how kernels read the engine without them.
"""

import enum
import os
import threading
import weakref


class Rank(enum.IntEnum):
    GUIDE_CACHE = enum.auto()  # The guides that a server or a generator keeps.
    VOCABULARIES = enum.auto()  # Which tokenizer or pickle has which vocabulary.
    FSM_WORKER = enum.auto()  # The thread that builds FSMs in the background.
    ENGINE = enum.auto()  # One guide's automaton and masks.
    LEXEMES = enum.auto()  # One lexeme cache.
    DEVICE = enum.auto()  # One vocabulary's mask pool on one device, or its FSMs there.
    DRAFTS = enum.auto()  # What drafters have learnt.
    STACK_SIZE = enum.auto()  # The process's setting for the stacks of new threads.
    BUFFERS = enum.auto()  # The output tensors that are used again.
    METRICS = enum.auto()  # The files that a server's metrics are written to.


ranks: "weakref.WeakKeyDictionary[threading.RLock, Rank]" = weakref.WeakKeyDictionary()


def new_lock(rank: Rank) -> "threading.RLock":
    lock = threading.RLock()
    ranks[lock] = rank
    return lock


def _release_all() -> None:
    """A forked process has none of the threads that held them."""
    for lock in ranks:
        lock._at_fork_reinit()  # type: ignore[attr-defined]  # noqa: SLF001


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
