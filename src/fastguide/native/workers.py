"""Compiling on all cores. numba compiles one function at a time, so that takes processes.

Each process goes through the same list of kernels from another place. It claims a kernel by making
a folder of that name, and stores the result on disk, where the first process finds it. That one
compiles whatever is still missing then, so a worker that fails costs only time.
"""

import contextlib
import os
import pkgutil
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from numba.core import config

_KERNELS_FOR_A_PROCESS = 8  # Fewer are compiled before a new process has started.
_MAX_PROCESSES = 8  # Each takes about 250 MB, and more would hardly save time.
_LONGEST_WAIT = 30  # Seconds, for a worker's last kernel.
_STANDARD_ERROR = 2
_PROGRAM = "from fastguide.native.workers import work; import sys; work(*sys.argv[1:])"
_BAR = "fastguide compiles its kernels, once: {percentage:3.0f}%|{bar}| {elapsed}"


def compile_all(names: Sequence[str], may_share: bool) -> None:
    """Compile kernels, with a progress bar in a terminal.

    Args:
        names: Each as `module:function`, in the order of their definitions. Neighbours copy the
            same functions, so one process should compile them.
        may_share: Whether a worker could store its results.
    """
    processes = min(config.NUMBA_NUM_THREADS, _MAX_PROCESSES, len(names) // _KERNELS_FOR_A_PROCESS)
    with contextlib.ExitStack() as stack:
        show = stack.enter_context(_progress_bar(len(names)))
        claims = None
        # In a frozen program, `sys.executable` would start that program again.
        if may_share and processes > 1 and not getattr(sys, "frozen", False):
            with contextlib.suppress(OSError):
                claims = stack.enter_context(_workers(names, processes - 1))
        # The last ones may import torch, which this process has done already.
        for done, _ in enumerate(_compile_unclaimed(reversed(names), claims), 1):
            show(len(os.listdir(claims)) if claims else done)


def work(parent: str, claims: str, *names: str) -> None:
    """Compile as a worker. If the first process was killed, stop and clean up for it."""
    for _ in _compile_unclaimed(names, claims):
        if os.getppid() != int(parent) and os.name == "posix":
            shutil.rmtree(claims, ignore_errors=True)
            break
    os._exit(0)  # Freeing numba's objects would only keep the first process waiting.


@contextlib.contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int], object]]:
    """Give a function that shows how many kernels are done, if there is a terminal."""
    if not os.isatty(_STANDARD_ERROR):
        yield lambda _: None
        return
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # That thread would never end.

    # tqdm's own lock would fix the start method of `multiprocessing` for the whole program.
    Bar.set_lock(threading.RLock())
    with Bar(total=total, bar_format=_BAR, leave=False, delay=0.5, disable=None) as bar:
        yield lambda done: bar.update(done - bar.n)


@contextlib.contextmanager
def _workers(names: Sequence[str], count: int) -> Iterator[str]:
    """Start workers, and give the folder for claims. Leaving waits for them, or ends them."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    started: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory(prefix="fastguide-", ignore_cleanup_errors=True) as claims:
        try:
            for number in range(count):
                start = number * len(names) // (count + 1)
                arguments = str(os.getpid()), claims, *names[start:], *names[:start]
                started.append(
                    subprocess.Popen(
                        [sys.executable or "", "-P", "-c", _PROGRAM, *arguments],
                        env=environment,
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                    )
                )
            yield claims
            for worker in started:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    worker.wait(_LONGEST_WAIT)
        finally:
            for worker in started:
                worker.kill()
                worker.wait()


def _compile_unclaimed(names: Iterable[str], claims: str | None) -> Iterator[None]:
    """Yield after each kernel that this process has compiled."""
    for name in names:
        try:
            if claims:
                Path(claims, name.replace(":", ".")).mkdir()
        except OSError:
            continue
        pkgutil.resolve_name(name).load()
        yield
