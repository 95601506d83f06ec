"""vLLM's slot interface: a request keeps its slot, and its tokens are only on the device."""

import itertools
from typing import Any

import torch

from fastguide.decoding.matcher import Matcher
from fastguide.integrations.vllm.device_rows import DeviceRows, arena_bytes
from fastguide.integrations.vllm.model import ServedModel
from fastguide.integrations.vllm.requests import GuidedRequest, admit, mask_rows


class SlotRows:
    def __init__(self, model: ServedModel, request_states: Any, drafts: int) -> None:
        self._model = model
        self._states = request_states
        self._guided: dict[int, GuidedRequest] = {}  # Those on the host.
        self._device = DeviceRows(model, request_states, drafts) if arena_bytes() else None

    def add(self, slot: int, params: Any) -> bool:
        """vLLM never says when a request ends, so it stays until its slot is used again."""
        self._guided.pop(slot, None)
        if self._device:
            self._device.remove(slot)
        if request := admit(self._model, params, int(self._states.prompt_len.np[slot])):
            self._guided[slot] = request
        return request is not None

    def apply(self, logits: torch.Tensor, context: Any) -> torch.Tensor:
        slots = context.idx_mapping_np.tolist()
        if device := self._device:
            for slot in self._guided.keys() & slots:
                self._offer(device, slot)
            if not device.fsms.keys().isdisjoint(slots):
                device.apply(logits, context)
        return logits if self._guided.keys().isdisjoint(slots) else self._mask(logits, context)

    def _offer(self, device: DeviceRows, slot: int) -> None:
        """The masks are the same on both sides, so it never matters when a request moves."""
        request = self._guided[slot]
        if request.guide and not request.needs_host:
            start = int(self._states.prompt_len.np[slot])
            end = max(start + request.length, int(self._states.prefill_len.np[slot]))
            if device.try_to_add(slot, request.guide, request.matcher._rules, start, end):
                del self._guided[slot]

    def _mask(self, logits: torch.Tensor, context: Any) -> torch.Tensor:
        columns = context.expanded_idx_mapping, context.pos, context.input_ids
        slots, positions, tokens = torch.stack([each.long() for each in columns]).tolist()
        requests: list[GuidedRequest | None] = [None] * len(slots)
        matchers: list[Matcher | None] = [None] * len(slots)
        spans = self._sampled_spans(slots, positions)
        self._catch_up([(slots[row], positions[row] + 1, tokens[row]) for row, _ in spans])
        for start, end in spans:
            request = self._guided[slots[start]]
            drafted = request.after_drafts(tokens[start + 1 : end]) if end - start > 1 else ()
            requests[start:end] = [request] * (end - start)
            matchers[start:end] = [request.matcher, *drafted]
        return mask_rows(logits, requests, matchers)

    def _sampled_spans(self, slots: list[int], positions: list[int]) -> list[tuple[int, int]]:
        """The rows of each guided request, but for those in the middle of a prefill."""
        prefill_lengths, spans, end = self._states.prefill_len.np.tolist(), [], 0
        for slot, rows in itertools.groupby(slots):
            start, end = end, end + len(list(rows))
            if slot in self._guided and positions[start] + 1 >= prefill_lengths[slot]:
                spans.append((start, end))
        return spans

    def _catch_up(self, newest: list[tuple[int, int, int]]) -> None:
        """Takes each slot with its count of committed tokens, and the last of those."""
        prompt_lengths, gaps = self._states.prompt_len.np.tolist(), []
        for slot, total, token in newest:
            request = self._guided[slot]
            known = prompt_lengths[slot] + request.length
            if total == known + 1:
                request.take((token,))
            elif total < known:
                request.rewind(total - prompt_lengths[slot])
            elif total > known:  # It was resumed, or drafts were accepted.
                gaps.append((request, self._states.all_token_ids.gpu[slot, known:total]))
        if gaps:
            missed = iter(torch.cat([gap for _, gap in gaps]).tolist())
            for request, gap in gaps:
                request.take(list(itertools.islice(missed, len(gap))))
