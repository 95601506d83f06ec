"""vLLM's BatchUpdate interface: requests move between rows, and each has a live token list."""

from typing import Any

import torch

from fastguide.decoding.matcher import Matcher
from fastguide.integrations.vllm.model import ServedModel
from fastguide.integrations.vllm.requests import GuidedRequest, admit, mask_rows


class BatchRows:
    def __init__(self, model: ServedModel) -> None:
        self._model = model
        self._guided: dict[int, tuple[GuidedRequest, list[int]]] = {}

    def update(self, update: Any) -> None:
        """A request that was not scheduled for a step comes back as a new one, and is replayed."""
        guided = self._guided
        for row in update.removed:
            guided.pop(row, None)
        for row, params, prompt, output in update.added:
            guided.pop(row, None)
            if request := admit(self._model, params, len(prompt or ())):
                guided[row] = request, output
        for source, target, direction in update.moved:
            moved, displaced = guided.pop(source, None), guided.pop(target, None)
            if moved:
                guided[target] = moved
            if displaced and direction.name == "SWAP":
                guided[source] = displaced

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        """The lists are read only now: under async scheduling, they held placeholders before."""
        if not self._guided:
            return logits
        count = len(logits)
        requests: list[GuidedRequest | None] = [None] * count
        matchers: list[Matcher | None] = [None] * count
        for row, (request, output) in self._guided.items():
            if len(output) < request.length:
                request.rewind(len(output))
            request.take(output[request.length :])
            if row < count:
                requests[row], matchers[row] = request, request.matcher
        return mask_rows(logits, requests, matchers)
