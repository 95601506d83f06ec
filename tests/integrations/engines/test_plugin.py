"""The private names that the plugin relies on, in the vLLM that runs here and in the newest."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import vllm
from vllm.v1.structured_output import StructuredOutputManager

from fastguide.integrations.vllm import plugin
from tests.integrations.engines.install import NEWEST_VLLM


def test_it_refuses_to_start_where_the_hook_has_changed(monkeypatch):
    monkeypatch.setattr(StructuredOutputManager, "_create_grammar", lambda self, job, more: None)
    plugin.register()
    monkeypatch.setenv(plugin.SWITCH, "1")
    with pytest.raises(RuntimeError, match=r"does not fit this vLLM.*--logits-processors"):
        plugin.register()
    monkeypatch.delattr(StructuredOutputManager, "_create_grammar")
    with pytest.raises(RuntimeError, match="does not fit this vLLM"):
        plugin.register()


@pytest.mark.parametrize("version", [vllm.__version__, NEWEST_VLLM])
def test_the_loader_and_the_manager(version):
    paths = ["."] + [str(Path(sys.prefix) / "newest-vllm")] * (version == NEWEST_VLLM)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), plugin.SWITCH: "1"}
    command = [sys.executable, "-m", "tests.integrations.engines.drive_manager", version]
    subprocess.run(command, env=environment, check=True, timeout=300)
