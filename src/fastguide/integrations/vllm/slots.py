"""vLLM's slot interface: a request keeps its slot, and its tokens are only on the device."""

import itertools
from typing import Any

import numpy as np
import torch

from fastguide.integrations.vllm.new_tokens import NewTokens
from fastguide.integrations.vllm.requests import Requests


class Slots:
    """A slot is the same row of the batch. vLLM never says when a request ends."""

    def __init__(self, requests: Requests, request_states: Any, max_drafts: int) -> None:
        self._requests = requests
        self._states = request_states
        self._has_drafts = max_drafts > 0
        self._new_tokens = NewTokens(request_states, max_drafts)
        self._is_guided = np.zeros(request_states.max_num_reqs, bool)
        self._known = np.zeros(request_states.max_num_reqs, np.int64)  # Tokens, with the prompt.

    def add(self, slot: int, params: Any) -> bool:
        self._known[slot] = prompt_length = int(self._states.prompt_len.np[slot])
        self._is_guided[slot] = is_guided = self._requests.admit(slot, params, prompt_length)
        return is_guided

    def apply(self, logits: torch.Tensor, context: Any) -> torch.Tensor:
        slots = context.idx_mapping_np
        if not self._is_guided[slots].any():
            return logits
        if self._has_drafts:
            return self._apply_with_drafts(logits, context)
        # Without drafts the host knows each length, so the batch alone touches the tokens.
        lengths = context.seq_lens_upper_bound_np[: len(slots)]
        rows, new = self._sampled_rows(slots, lengths)
        if (new == 1).all():
            return self._requests.step(logits, context.input_ids, rows)
        for index in np.flatnonzero((new < 0) | (new > 1)):
            self._sync(slots[index], lengths[index])
        if (is_next := (new == 1) & (rows >= 0)).any():
            self._requests.batch.advance(context.input_ids, rows=np.where(is_next, rows, -1))
        return self._requests.step(logits, None, rows)

    def _apply_with_drafts(self, logits: torch.Tensor, context: Any) -> torch.Tensor:
        """Read from the device each request's drafts and newest tokens, and mask.

        The last step's drafts would not do for those tokens, since another rank may have run it.
        """
        columns = context.expanded_local_pos, context.pos, context.input_ids
        gathered = self._new_tokens.gather(context.idx_mapping)
        read = torch.cat([*columns, gathered.flatten()]).cpu().numpy()
        offsets, positions, ids, ends = np.split(read, len(logits) * np.arange(1, 4))
        starts = np.flatnonzero(offsets == 0)
        lengths = positions[starts] + 1
        rows, gained = self._sampled_rows(context.idx_mapping_np, lengths)
        tokens, is_unknown = self._new_tokens.select(ends.reshape(gathered.shape), gained)
        for index in np.flatnonzero(is_unknown):
            self._sync(rows[index], lengths[index])
        spans = itertools.pairwise([*starts.tolist(), len(ids)])
        drafts = [ids[start + 1 : end].tolist() for start, end in spans]
        return self._requests.step(logits, tokens, rows, drafts)

    def _sampled_rows(self, slots: Any, lengths: Any) -> tuple[Any, Any]:
        """Each request's row, and how many tokens it has gained, which are then counted as known.

        One that is unguided, or is in mid-prefill, has the row -1, and is said to gain one.
        """
        is_sampled = self._is_guided[slots] & (lengths >= self._states.prefill_len.np[slots])
        new = np.where(is_sampled, lengths - self._known[slots], 1)
        self._known[slots[is_sampled]] = lengths[is_sampled]
        return np.where(is_sampled, slots, -1), new

    def _sync(self, slot: int, length: int) -> None:
        """Read the output of a request that has been resumed, or has lost tokens."""
        start = self._states.prompt_len.np[slot]
        self._requests.batch.sync(slot, self._states.all_token_ids.gpu[slot, start:length])
