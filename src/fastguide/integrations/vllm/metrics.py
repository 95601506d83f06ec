"""What guidance does in a vLLM server, as metrics on its `/metrics` page.

vLLM serves that page from its front process, while guides compile in the engine's. So each process
writes to a file of prometheus_client's multiprocess format, and the front process sums the files.
"""

import atexit
import functools
import math
import os
import shutil
import time
from pathlib import Path

from prometheus_client import REGISTRY
from prometheus_client.mmap_dict import MmapedDict, mmap_key
from prometheus_client.multiprocess import MultiProcessCollector

from fastguide import cache_info
from fastguide.integrations.vllm.settings import logger, metrics_folder
from fastguide.locks import Rank, new_lock

_HELP = {
    "guide_lookups": "Requests whose guide was in the cache (hit), or had to be compiled (miss).",
    "compile_seconds": "The time to compile a request's grammar into a guide.",
    "refusals": "Requests that were refused for their grammar.",
    "fallbacks": "Requests that were left to vLLM's stock backend.",
    "failures": "Requests that were stopped in mid-text.",
    "cache_hit_ratio": "The share of lookups that a cache has answered.",
    "cache_bytes": "The memory that a cache holds.",
}
_BUCKETS = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, math.inf)
_SECONDS_BETWEEN_CACHE_REPORTS = 1.0  # A report visits every guide.


class Metrics:
    """It is thread-safe, and no method raises, since that could kill the engine."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = new_lock(Rank.METRICS)
        self._files: dict[str, MmapedDict] = {}
        self._next_cache_report = 0.0
        self._is_broken = False

    def count(self, event: str, amount: int = 1, **labels: str) -> None:
        self._write("counter", event, "_total", amount, labels)

    def record_lookup(self, compile_seconds: float | None) -> None:
        self.count("guide_lookups", result="hit" if compile_seconds is None else "miss")
        if compile_seconds is not None:
            self._write("histogram", "compile_seconds", "_sum", compile_seconds, {})
            bucket = next(bound for bound in _BUCKETS if compile_seconds <= bound)
            for bound in _BUCKETS:  # An empty bucket must be on the page too.
                labels = {"le": str(bound)}
                self._write("histogram", "compile_seconds", "_bucket", bound == bucket, labels)
        if (now := time.monotonic()) >= self._next_cache_report:
            self._next_cache_report = now + _SECONDS_BETWEEN_CACHE_REPORTS
            for name, info in cache_info().items():
                self._write("gauge_all", "cache_hit_ratio", "", info.hit_rate, {"cache": name})
                self._write("gauge_all", "cache_bytes", "", info.nbytes, {"cache": name})

    def _write(
        self, kind: str, metric: str, suffix: str, value: float, labels: dict[str, str]
    ) -> None:
        """Record a value. A gauge takes it, and the other kinds add it."""
        key = _key(metric, suffix, tuple(labels.items()))
        file_name = f"{kind}_fastguide{os.getpid()}.db"  # The collector reads the kind from it.
        with self._lock:
            if self._is_broken:
                return
            try:
                if file_name not in self._files:
                    self._files[file_name] = MmapedDict(str(self._folder / file_name))
                file = self._files[file_name]
                earlier = 0 if kind == "gauge_all" else file.read_value(key)[0]
                file.write_value(key, earlier + value, 0)
            except OSError as error:
                self._is_broken = True
                logger.warning("fastguide reports no more metrics from this process: %s", error)


@functools.cache
def _key(metric: str, suffix: str, labels: tuple[tuple[str, str], ...]) -> str:
    name = f"fastguide:{metric}"
    names = [label for label, _ in labels]
    values = [value for _, value in labels]
    return str(mmap_key(name, name + suffix, names, values, _HELP[metric]))


def _start() -> Metrics:
    # With several front processes, vLLM has such a folder of its own, and serves only that.
    if shared := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        started = Metrics(Path(shared))
    else:
        folder, is_owner = metrics_folder()
        started = Metrics(folder)
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            logger.warning("fastguide cannot report metrics: %s", error)
            return started
        if is_owner:
            MultiProcessCollector(REGISTRY, str(folder))
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for event in ("refusals", "fallbacks", "failures"):
        started.count(event, 0)
    return started


metrics = _start()
