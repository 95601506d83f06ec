"""Compiled kernels on disk. One small kernel stands for all, in a copy of the package."""

import ast
import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastguide
from fastguide.cli import main
from fastguide.native import disk

pytestmark = pytest.mark.slow  # Each starts new interpreters.

PROGRAM = """
import multiprocessing, threading
from fastguide.native import disk
from fastguide.sample import double

was_stored = disk.load(double.function)
assert double.run(21) == 42
assert multiprocessing.get_start_method(allow_none=True) is None
assert threading.active_count() == 1
print("loaded" if was_stored else "compiled")
"""
SAMPLE = """
from fastguide.native import entry, linked

@entry
def double(number: int) -> int:
    return 2 * number
"""
# Each notes the process that compiles it, and takes long enough for a worker to start.
MANY_KERNELS = """
import os, time
from fastguide.native import compiler, linked

def noting(function, *arguments, compile=compiler.compile_function, **options):
    with open({log!r}, "a") as file:
        print(os.getpid(), function.__name__, file=file)
    if os.getppid() != {test_process} and {workers_fail}:
        os._exit(1)
    time.sleep(0.2)
    return compile(function, *arguments, **options)

compiler.compile_function = noting
"""
# Permissions do not bind root, so the refusal comes from a hook.
READ_ONLY = """
import sys

def refuse(event, arguments):
    is_write = event == "os.mkdir" or (event == "open" and "w" in str(arguments[1]))
    if is_write and str(arguments[0]).startswith({folder!r}):
        raise PermissionError(arguments[0])

sys.addaudithook(refuse)
"""


class Install:
    def __init__(self, folder):
        self.folder, self.package, self.home = (
            folder,
            folder / "site" / "fastguide",
            folder / "home",
        )
        shutil.copytree(
            Path(fastguide.__file__).parent,
            self.package,
            ignore=shutil.ignore_patterns("__pycache__"),
        )
        self.sample = self.package / "sample.py"
        self.sample.write_text(SAMPLE)

    def start(self, read_only=None):
        unset = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
        environment = {name: value for name, value in os.environ.items() if name not in unset}
        environment |= {"PYTHONPATH": str(self.package.parent), "HOME": str(self.home)}
        environment["NUMBA_NUM_THREADS"] = "2"
        program = (READ_ONLY.format(folder=str(read_only)) if read_only else "") + PROGRAM
        return subprocess.Popen(
            [sys.executable, "-B", "-c", program],
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, read_only=None):
        return self.start(read_only).communicate()[0].strip()

    def written(self):
        return [
            path
            for path in self.folder.rglob("*")
            if path.is_file() and path.suffix not in (".py", ".typed")
        ]


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_processes_start_at_once_and_a_read_only_cache_serves(install):
    assert all(each.communicate()[0] for each in [install.start() for _ in range(3)])
    assert [path.suffix for path in install.written()] == [".kernel"]
    assert install.run(read_only=install.folder) == "loaded"


def test_a_read_only_install_uses_the_home_folder_or_nothing(install):
    assert (install.run(read_only=install.folder), install.written()) == ("compiled", [])
    assert [install.run(read_only=install.package) for _ in range(2)] == ["compiled", "loaded"]
    assert all(path.is_relative_to(install.home) for path in install.written())


def test_damage_and_upgrades_cause_a_rebuild(install):
    install.run()
    (path,) = install.written()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert [install.run(), install.run()] == ["compiled", "loaded"]
    with (install.package / "native" / "intrinsics.py").open("a") as file:
        file.write("# A new version.\n")
    assert install.run() == "compiled"
    assert len(install.written()) == 1


@pytest.mark.parametrize("workers_fail", [False, True])
def test_workers_share_the_compiling(install, workers_fail):
    log, names = install.folder / "log", [f"kernel_{number}" for number in range(20)]
    hook = MANY_KERNELS.format(log=str(log), test_process=os.getpid(), workers_fail=workers_fail)
    kernels = [f"@linked\ndef {name}() -> int:\n    return 1\n" for name in names]
    install.sample.write_text("\n".join([SAMPLE, hook, *kernels]))
    assert install.run() == "compiled"
    processes, compiled = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    assert len(set(processes)) == 2
    assert set(compiled) == {"double", *names}
    assert len(compiled) == len(set(compiled)) + workers_fail


def test_the_kernels_of_budgets_wait_for_a_budget():
    program = (
        "from fastguide import json_guide, Vocabulary\n"
        "from fastguide.masks.budget_bounds.states import structural_bound as kernel\n"
        "schema = {'items': {'type': 'string', 'minLength': 2}, 'uniqueItems': True}\n"
        "guide = json_guide(schema, Vocabulary([b'[\"', b'a', b'\",\"', b'\"]', None], 4))\n"
        "matcher = guide.matcher()\n"
        "for token in 0, 1, 1, 2, 1, 1, 1, 3, 4:\n"
        "    assert token in matcher.allowed_tokens() and matcher.advance(token)\n"
        "assert not kernel.compiled\n"
        "assert guide.matcher(max_tokens=9).allowed_tokens() and kernel.compiled"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_kernel_depends_on_every_module_that_its_own_imports():
    """The imports are found here by parsing, and in the package by a pattern."""
    assert main(["warmup"]) == 0
    for name, module in list(sys.modules.items()):
        if not name.startswith("fastguide."):
            continue
        for statement in ast.parse(inspect.getsource(module)).body:
            if isinstance(statement, ast.Import):
                assert not any(each.name.startswith("fastguide") for each in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                assert not statement.level
                package = statement.module
                imported = {package, *(f"{package}.{each.name}" for each in statement.names)}
                if package.startswith("fastguide"):
                    assert imported & sys.modules.keys() <= disk.sources_of(name)


def test_a_numba_without_the_private_names_is_refused():
    program = (
        "from numba.core.compiler import CompileResult; del CompileResult._rebuild\n"
        "import fastguide.native"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "cannot store kernels with numba" in result.stderr


def test_after_warmup_nothing_is_compiled(capsys):
    assert main(["warmup"]) == 0
    assert "the kernels are in" in capsys.readouterr().out
    program = (
        "import numba.core.compiler, torch; numba.core.compiler.compile_extra = None\n"
        "from fastguide import *\n"
        "guide = json_guide({'const': 1}, Vocabulary([b'1', None], 1))\n"
        "mask_logits(torch.zeros(2), [matcher := guide.matcher(max_tokens=5)])\n"
        "fsm = guide.precompute(); fsm.mask(torch.zeros(2), fsm.start(1))\n"
        "assert matcher.forced_tokens() == [0]"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
