"""vLLM's slot interface: a request keeps its slot, and its tokens are only on the device."""

import itertools
from typing import Any

import numpy as np
import torch

from fastguide.integrations.vllm.requests import Requests


class Slots:
    """A slot is the same row of the batch. vLLM never says when a request ends."""

    def __init__(self, requests: Requests, request_states: Any, has_drafts: bool) -> None:
        self._requests = requests
        self._states = request_states
        self._has_drafts = has_drafts
        self._is_guided = np.zeros(request_states.max_num_reqs, bool)
        self._known = np.zeros(request_states.max_num_reqs, np.int64)  # Tokens, with the prompt.
        self._drafts: dict[int, list[int]] = {}  # Those of each slot's last step.

    def add(self, slot: int, params: Any) -> bool:
        self._known[slot] = prompt_length = int(self._states.prompt_len.np[slot])
        self._is_guided[slot] = is_guided = self._requests.admit(slot, params, prompt_length)
        self._drafts[slot] = []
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
        """Read from the device how many drafts each request has and had accepted, and mask."""
        read = torch.stack([context.expanded_local_pos, context.pos, context.input_ids])
        offsets, positions, ids = read.cpu().numpy()
        slots = context.idx_mapping_np
        starts = np.flatnonzero(offsets == 0)
        rows, new = self._sampled_rows(slots, positions[starts] + 1)
        tokens = []
        drafts = []
        ids = ids.tolist()
        spans = itertools.pairwise([*starts.tolist(), len(ids)])
        for row, count, (start, end) in zip(rows.tolist(), new.tolist(), spans, strict=True):
            earlier = self._drafts.get(row, [])
            is_known = 0 < count <= len(earlier) + 1
            if count and not is_known:
                self._sync(row, positions[start] + 1)
            tokens.append([*earlier[: count - 1], ids[start]] if is_known else [])
            drafts.append(ids[start + 1 : end])
            self._drafts[row] = drafts[-1]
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
