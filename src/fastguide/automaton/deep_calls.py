"""Room on the C stack for kernels that recurse.

A caller's thread may have as little as 128 KiB, so a kernel goes only a little way down on it. One
that stops there is run again on a new thread, whose stack fits `limits.RECURSION_DEPTH`.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from fastguide import limits
from fastguide.automaton.arena import Arena
from fastguide.locks import Rank, new_lock

_SHALLOW_DEPTH = 64
_KIB_PER_CALL = 2  # Several times the largest frame, since pages that stay unused cost nothing.
_SPARE_KIB = 1024

_lock = new_lock(Rank.STACK_SIZE)


def shallow_depth() -> int:
    return min(_SHALLOW_DEPTH, limits.RECURSION_DEPTH)


def run_deeply(kernel: Callable[[], int], *arenas: Arena) -> int:
    depth = limits.RECURSION_DEPTH
    mebibytes = (_KIB_PER_CALL * depth + _SPARE_KIB) >> 10
    try:
        for arena in arenas:
            arena.depth_limit = depth
        with ThreadPoolExecutor(1) as pool:
            with _lock:
                usual_size = threading.stack_size(mebibytes << 20)
                try:
                    result = pool.submit(kernel)
                finally:
                    threading.stack_size(usual_size)
            return result.result()
    finally:
        for arena in arenas:
            arena.depth_limit = shallow_depth()
