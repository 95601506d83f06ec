"""What the hosts' own tests share."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import fastguide

EXAMPLES = Path(__file__).parents[3] / "examples"
# It stays installed, since fastguide requires it, but nothing can import it.
_WITHOUT_TORCH = """
import runpy, sys
sys.modules["torch"] = None
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_example(name, *arguments, has_torch=True, environment=None):
    """The lines that it prints."""
    start = [sys.executable] if has_torch else [sys.executable, "-c", _WITHOUT_TORCH]
    command = [*start, EXAMPLES / f"{name}.py", *arguments]
    variables = {**os.environ, **(environment or {})}
    return subprocess.check_output(command, text=True, env=variables, timeout=1800).splitlines()


def check_installation(host):
    """fastguide is here as a wheel, and admits each version that the host pins."""
    assert Path(fastguide.__file__).is_relative_to(sys.prefix)
    ours, theirs = (
        {
            each.name.lower(): each.specifier
            for each in map(Requirement, metadata.requires(name))
            if not each.marker or each.marker.evaluate({"extra": ""})
        }
        for name in ("fastguide", host)
    )
    assert ours.keys() & theirs.keys()
    for name in ours.keys() & theirs.keys():
        pins = [each.version for each in theirs[name] if each.operator == "=="]
        for version in pins or [metadata.version(name)]:
            assert version in ours[name] & theirs[name], name
