"""The private names that the plugin relies on."""

import pytest
from vllm.v1.structured_output import StructuredOutputManager

from fastguide.integrations.vllm import plugin


def test_it_refuses_to_start_where_the_hook_has_changed(monkeypatch):
    monkeypatch.setattr(StructuredOutputManager, "_create_grammar", lambda self, job, more: None)
    monkeypatch.delenv(plugin.SWITCH, raising=False)
    plugin.register()
    monkeypatch.setenv(plugin.SWITCH, "1")
    with pytest.raises(RuntimeError, match=r"does not fit this vLLM.*--logits-processors"):
        plugin.register()
    monkeypatch.delattr(StructuredOutputManager, "_create_grammar")
    with pytest.raises(RuntimeError, match="does not fit this vLLM"):
        plugin.register()


def test_a_setting_without_the_backend_is_a_warning(monkeypatch):
    monkeypatch.delenv(plugin.SWITCH, raising=False)
    monkeypatch.setenv(plugin.LIKE_XGRAMMAR, "1")
    with pytest.warns(UserWarning, match="no effect without FASTGUIDE_VLLM_BACKEND=1"):
        plugin.register()
