"""Compiled kernels on disk, in place of numba's own cache.

That one misses a change in a callee's file, ignores a cache that it cannot write to, and runs
whatever a damaged file holds. Here a kernel is one file, whose name tells what it was made from and
for. It starts with a checksum, and appears all at once.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path

import llvmlite
import numba
from numba.core import config
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

from fastguide.native import numba_internals

_PACKAGE = Path(__file__).parent.parent
_CHECKSUM_LENGTH = 32
_IMPORT = re.compile(rb"^from (fastguide[\w.]*) import (\([^)]*|.*)", re.MULTILINE)

used_folders: set[Path] = set()
"""Those that this process has read a kernel from, or written one to."""


def folders() -> list[Path]:
    """Where kernels are kept. All are read. The first that can be written to gets new kernels."""
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR) / "fastguide"]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    own = _PACKAGE / "__pycache__" / "kernels"
    return [own, Path(home) / "fastguide"] if os.path.isabs(home) else [own]


@functools.cache
def _read_module(module: str) -> tuple[bytes, set[str]]:
    """The digest of a module's source, and the modules of this package that it imports."""
    source = Path(inspect.getfile(sys.modules[module])).read_bytes()
    imported = set()
    for package, names in _IMPORT.findall(source):
        imported.add(package.decode())
        imported.update(f"{package.decode()}.{name}" for name in re.findall(r"\w+", names.decode()))
    return hashlib.sha256(source).digest(), set(filter(sys.modules.__contains__, imported))


def sources_of(module: str) -> set[str]:
    """List the modules from which a module's kernels are made.

    A kernel reads only globals, so it is made from its module and all that this imports.
    """
    found = [module]
    for each in found:
        found += _read_module(each)[1].difference(found)
    return set(found)


@functools.cache
def _source_digest(module: str) -> str:
    digests = [_read_module(each)[0] for each in sorted(sources_of(module))]
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


@functools.cache
def _platform_digest() -> str:
    python = sys.implementation.cache_tag, sys.abiflags if os.name == "posix" else ""
    tools = numba.__version__, llvmlite.__version__, config.BOUNDSCHECK, int(config.OPT)
    processor = cpu_target.target_context.codegen().magic_tuple()
    return hashlib.sha256(repr((python, tools, processor)).encode()).hexdigest()[:12]


def _file_name(function: Callable[..., object]) -> str:
    name = f"{function.__module__.removeprefix('fastguide.')}.{function.__name__}"
    return f"{name}-{_platform_digest()}-{_source_digest(function.__module__)}.kernel"


def load(function: Callable[..., object]) -> CompileResult | None:
    """The function's machine code, or None if no folder has a sound file of it."""
    for folder in folders():
        with contextlib.suppress(OSError):
            content = (folder / _file_name(function)).read_bytes()
            body = content[_CHECKSUM_LENGTH:]
            if hashlib.sha256(body).digest() == content[:_CHECKSUM_LENGTH]:
                used_folders.add(folder)
                return numba_internals.rebuild(pickle.loads(body))
    return None


def store(function: Callable[..., object], compiled: CompileResult) -> None:
    """Write the function's machine code to the first folder that takes it, if any does."""
    if compiled.library.has_dynamic_globals:  # It holds addresses of this process.
        return
    name = _file_name(function)
    body = numba_internals.dump(compiled)
    for folder in folders():
        if _write(folder, hashlib.sha256(body).digest() + body, name):
            used_folders.add(folder)
            if folder.is_relative_to(_PACKAGE):  # Other folders may serve other installs too.
                _remove_earlier_versions(folder, name)
            return


def is_writable() -> bool:
    """Whether any folder takes new kernels."""
    return any(_write(folder, b"", None) for folder in folders())


def _write(folder: Path, content: bytes, name: str | None) -> bool:
    """Make a file appear all at once, and return whether that worked. With no name, only try."""
    draft = folder / f"{uuid.uuid4().hex}.tmp"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        if name:
            draft.replace(folder / name)
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return True


def _remove_earlier_versions(folder: Path, name: str) -> None:
    with contextlib.suppress(OSError):
        for path in folder.glob(f"{name.rpartition('-')[0]}-*.kernel"):
            if path.name != name:
                path.unlink()
