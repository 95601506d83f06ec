import pytest

from fastguide.decoding import row_drafter
from fastguide.generation import pass_costs, workspaces


@pytest.fixture(autouse=True)
def _nothing_kept(monkeypatch):
    """The passes depend on what drafters have learnt, on kept prompts, and on how long passes take.

    At a GPU's costs there are many drafts, and so many wrong ones.
    """
    row_drafter._shared.clear()
    workspaces._idle.clear()
    monkeypatch.setattr(pass_costs, "_CPU_TOKENS", pass_costs._DEVICE_TOKENS)
    monkeypatch.setattr(pass_costs.PassCosts, "_refresh", lambda self, rows: None)
