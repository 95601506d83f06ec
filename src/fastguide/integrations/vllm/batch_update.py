"""vLLM's BatchUpdate interface: requests move between rows, and each has a live token list."""

from dataclasses import dataclass
from typing import Any

import torch

from fastguide.integrations.vllm.requests import Requests


@dataclass(slots=True)
class _Request:
    row: int  # In our batch, where it stays however vLLM moves it.
    output: list[int]
    taken: int = 0


class BatchUpdates:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._guided: dict[int, _Request] = {}  # By vLLM's row.

    def update(self, update: Any) -> None:
        """Follow vLLM's changes. A request that missed a step comes back as a new one."""
        guided = self._guided
        batch = self._requests.batch
        for position in (*update.removed, *(added[0] for added in update.added)):
            guided.pop(position, None)
        free = set(range(len(batch))).difference(each.row for each in guided.values())
        for position, params, prompt, output in update.added:
            row = free.pop() if free else batch.append(None)
            if self._requests.admit(row, params, len(prompt or ())):
                guided[position] = _Request(row, output)
            else:
                free.add(row)
        for source, target, direction in update.moved:
            moved = guided.pop(source, None)
            displaced = guided.pop(target, None)
            if moved:
                guided[target] = moved
            if displaced and direction.name == "SWAP":
                guided[source] = displaced

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        """Read the token lists, and mask. Under async scheduling, they were not final before."""
        if not self._guided:
            return logits
        batch = self._requests.batch
        count = len(logits)
        rows = [-1] * count
        tokens = [-1] * count
        for position, request in self._guided.items():
            row = request.row
            output = request.output
            taken = request.taken
            if position >= count:
                continue
            if len(output) == taken + 1:  # All such rows advance in one call.
                tokens[position] = output[-1]
            elif len(output) != taken:
                batch.sync(row, output)
            rows[position] = row
            request.taken = len(output)
        return self._requests.step(logits, tokens, rows)
