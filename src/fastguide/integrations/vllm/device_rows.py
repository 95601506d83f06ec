"""The requests of the slot interface whose FSM is on the device. Their steps need no sync."""

import os
from typing import Any

import torch

from fastguide import limits
from fastguide.decoding.fsm_worker import fsm_if_ready
from fastguide.decoding.guide import Guide, regex_guide
from fastguide.decoding.matcher import Rules
from fastguide.device.token_fsm import FSMArena, TokenFSM
from fastguide.errors import LimitError
from fastguide.integrations.vllm.model import ServedModel

ARENA_BYTES = "FASTGUIDE_VLLM_FSM_BYTES"
_SHARE = 4  # No FSM may take more of the arena than a quarter.


def arena_bytes() -> int:
    value = os.environ.get(ARENA_BYTES, str(limits.FSM_BYTES))
    if not value.isdecimal():
        raise ValueError(f"{ARENA_BYTES} must be a count of bytes, or 0 for none; got {value!r}")
    return int(value)


class DeviceRows:
    def __init__(self, model: ServedModel, request_states: Any, drafts: int) -> None:
        device, slots = request_states.device, request_states.max_num_reqs
        self.fsms: dict[int, TokenFSM] = {}
        self._max_bytes = arena_bytes() // _SHARE
        self._arena = FSMArena(model.vocabulary, device, max_bytes=arena_bytes())
        self._states = self._arena.start([None] * slots)
        self._history = request_states.all_token_ids
        self._taken = torch.zeros(slots, dtype=torch.int64, device=device)  # With the prompt.
        self._window = torch.arange(drafts + 1, device=device)
        self._warm_up(model)

    def remove(self, slot: int) -> None:
        if self.fsms.pop(slot, None):
            self._arena.reset(self._states, slot, None)

    def try_to_add(self, slot: int, guide: Guide, rules: Rules, start: int, end: int) -> bool:
        """Take over a request if its FSM is ready. Its output is from `start` to `end`."""
        fsm = fsm_if_ready(rules, lambda rules: guide._precompute(rules, "cpu", self._max_bytes))
        if fsm is None:
            return False
        if not self._make_room(fsm):
            rules.lacks_fsm = True
            return False
        self._arena.reset(self._states, slot, fsm)
        output = self._history.gpu[slot : slot + 1, start:end]
        self._arena.advance(self._states[slot : slot + 1], output)
        self._taken[slot], self.fsms[slot] = end, fsm
        return True

    def apply(self, logits: torch.Tensor, context: Any) -> None:
        slots, offsets = context.expanded_idx_mapping.long(), context.expanded_local_pos
        states, taken, committed = self._states[slots], self._taken[slots], context.pos + 1
        if len(self._window) == 1:
            self._arena.step(logits, states, context.input_ids.where(taken < committed, -1))
            self._states[slots] = states
        else:  # All the rows of a request take its committed tokens, and then their own drafts.
            history, committed = self._history.gpu, committed - offsets
            positions = taken[:, None] + self._window
            missed = history[slots[:, None], positions.clamp(max=history.shape[1] - 1)]
            self._arena.advance(states, missed.where(positions < committed[:, None], -1))
            self._states[slots] = states
            first = torch.arange(len(slots), device=slots.device) - offsets
            drafts = context.input_ids[
                (first[:, None] + self._window[1:]).clamp(max=len(slots) - 1)
            ]
            self._arena.step(logits, states, drafts.where(self._window[1:] <= offsets[:, None], -1))
        self._taken[slots] = taken.maximum(committed)

    def _make_room(self, fsm: TokenFSM) -> bool:
        """Idle FSMs are dropped, the oldest first."""
        idle = iter([each for each in self._arena._bases if each not in self.fsms.values()])
        while True:
            try:
                self._arena.add(fsm)
            except LimitError:
                if (oldest := next(idle, None)) is None:
                    return False
                self._arena.drop(oldest)
            else:
                return True

    def _warm_up(self, model: ServedModel) -> None:
        """Compile the kernels now, and not in the middle of a batch."""
        regex_guide("", model.vocabulary, eos_token_ids=model.stop_ids(None)).precompute("cpu")
        logits = torch.zeros((1, model.width), device=self._arena.device)
        token = torch.zeros(1, dtype=torch.int32, device=self._arena.device)
        self._arena.advance(self._states[:1], token)
        self._arena.step(logits, self._states[:1], token)
