"""Compiled kernels on disk, in place of numba's own cache.

That one misses a change in a callee's file, ignores a cache that it cannot write to, and runs
whatever a damaged file holds. Here a kernel is one file, whose name tells what it was made from and
for. It starts with a checksum, and appears all at once.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import llvmlite
import numba
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

_PACKAGE = Path(__file__).parent.parent
_CHECKSUM_LENGTH = 32

# The files that a kernel can be made from: these, and those listed under its own package.
_SOURCES = (
    "native/*.py",
    "ir/kinds.py",
    "ir/program.py",
    "ir/expression.py",
    "automaton/*.py",
    "vocabulary/lengths.py",
    "vocabulary/slices.py",
    "vocabulary/trie.py",
    "masks/*.py",
)
_OWN_SOURCES = {
    "ahead": ("ahead/*.py",),
    "fsm": ("fsm/*.py", "kernels/cpu.py"),
    "kernels": ("kernels/cpu.py",),
}


def folders() -> list[Path]:
    """All are read. The first that can be written to gets new kernels."""
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR) / "fastguide"]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [_PACKAGE / "__pycache__" / "kernels", *[Path(home) / "fastguide"] * os.path.isabs(home)]


@functools.cache
def _source_digest(package: str) -> str:
    digest = hashlib.sha256()
    for pattern in (*_SOURCES, *_OWN_SOURCES.get(package, ())):
        for path in sorted(_PACKAGE.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def _platform_digest(codegen: Any) -> str:
    versions = sys.implementation.cache_tag, sys.abiflags if os.name == "posix" else ""
    tools = numba.__version__, llvmlite.__version__, config.BOUNDSCHECK, int(config.OPT)
    return hashlib.sha256(repr((versions, tools, codegen.magic_tuple())).encode()).hexdigest()[:12]


class KernelFile(NullCache):  # type: ignore[misc]
    used: ClassVar[set[Path]] = set()  # The folders that this process has read or written.

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__.removeprefix('fastguide.')}.{function.__name__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for folder in folders():
            with contextlib.suppress(OSError):
                content = (folder / self._file_name(context.codegen())).read_bytes()
                checksum, body = content[:_CHECKSUM_LENGTH], content[_CHECKSUM_LENGTH:]
                if hashlib.sha256(body).digest() == checksum:
                    self.used.add(folder)
                    return CompileResult._rebuild(context, *pickle.loads(body))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        name, body = self._file_name(compiled.codegen), serialize.dumps(compiled._reduce())
        for folder in folders():
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(body).digest() + body)
                draft.replace(folder / name)
            except OSError:
                continue
            finally:
                with contextlib.suppress(OSError):
                    draft.unlink()
            self.used.add(folder)
            if folder.is_relative_to(_PACKAGE):  # Other folders may serve other installs too.
                _remove_earlier_versions(folder, name)
            return

    def _file_name(self, codegen: Any) -> str:
        sources = _source_digest(self._name.partition(".")[0])
        return f"{self._name}-{_platform_digest(codegen)}-{sources}.kernel"


def _remove_earlier_versions(folder: Path, name: str) -> None:
    with contextlib.suppress(OSError):
        for path in folder.glob(f"{name.rpartition('-')[0]}-*.kernel"):
            if path.name != name:
                path.unlink()
