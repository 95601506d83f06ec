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
from typing import ClassVar

import llvmlite
import numba
from numba.core import base, codegen, compiler, config, typing
from numba.core.caching import NullCache

from fastguide.native import numba_internals

_PACKAGE = Path(__file__).parent.parent
_CHECKSUM_LENGTH = 32
_IMPORT = re.compile(rb"^from (fastguide[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def folders() -> list[Path]:
    """All are read. The first that can be written to gets new kernels."""
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR) / "fastguide"]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [_PACKAGE / "__pycache__" / "kernels", *[Path(home) / "fastguide"] * os.path.isabs(home)]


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
    """A kernel reads only globals, so it is made from its module and all that this imports."""
    found = [module]
    for each in found:
        found += _read_module(each)[1].difference(found)
    return set(found)


@functools.cache
def _source_digest(module: str) -> str:
    digests = [_read_module(each)[0] for each in sorted(sources_of(module))]
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


@functools.cache
def _platform_digest(generator: codegen.Codegen) -> str:
    versions = sys.implementation.cache_tag, sys.abiflags if os.name == "posix" else ""
    tools = numba.__version__, llvmlite.__version__, config.BOUNDSCHECK, int(config.OPT)
    return hashlib.sha256(repr((versions, tools, generator.magic_tuple())).encode()).hexdigest()[
        :12
    ]


class KernelFile(NullCache):  # type: ignore[misc]
    used: ClassVar[set[Path]] = set()  # The folders that this process has read or written.

    def __init__(self, function: Callable[..., object]) -> None:
        self._module = function.__module__
        self._name = f"{self._module.removeprefix('fastguide.')}.{function.__name__}"

    def load_overload(
        self, signature: typing.Signature, context: base.BaseContext
    ) -> compiler.CompileResult | None:
        context.refresh()
        for folder in folders():
            with contextlib.suppress(OSError):
                content = (folder / self._file_name(context.codegen())).read_bytes()
                checksum, body = content[:_CHECKSUM_LENGTH], content[_CHECKSUM_LENGTH:]
                if hashlib.sha256(body).digest() == checksum:
                    self.used.add(folder)
                    return numba_internals.rebuild(context, pickle.loads(body))
        return None

    def save_overload(self, signature: typing.Signature, compiled: compiler.CompileResult) -> None:
        if compiled.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        name, body = self._file_name(compiled.codegen), numba_internals.dump(compiled)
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

    def _file_name(self, generator: codegen.Codegen) -> str:
        return f"{self._name}-{_platform_digest(generator)}-{_source_digest(self._module)}.kernel"


def _remove_earlier_versions(folder: Path, name: str) -> None:
    with contextlib.suppress(OSError):
        for path in folder.glob(f"{name.rpartition('-')[0]}-*.kernel"):
            if path.name != name:
                path.unlink()
