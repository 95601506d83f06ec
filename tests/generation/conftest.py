import pytest

from fastguide.decoding import row_drafter
from fastguide.generation import pass_costs, slot_passes, workspaces


@pytest.fixture(autouse=True)
def _nothing_kept(monkeypatch):
    """The passes depend on what drafters have learnt, on kept prompts, and on how long passes take.

    At a GPU's costs there are many drafts, and so many wrong ones.
    """
    row_drafter._shared.clear()
    workspaces._idle.clear()
    monkeypatch.setattr(pass_costs, "_CPU_TOKENS", pass_costs._DEVICE_TOKENS)
    monkeypatch.setattr(pass_costs.PassCosts, "_refresh", lambda self, rows: None)


@pytest.fixture
def read(monkeypatch):
    """For each pass, how many tokens of prompts and outputs each slot reads, without drafts."""
    passes, plan = [], slot_passes.SlotPasses.plan

    def note(self, slots, drafts):
        passes.append({slot: self.unread([slot]) for slot in slots})
        return plan(self, slots, drafts)

    monkeypatch.setattr(slot_passes.SlotPasses, "plan", note)
    return passes
