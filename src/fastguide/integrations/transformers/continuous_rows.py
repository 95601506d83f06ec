"""The requests of transformers' continuous batching, as rows of a `Batch`."""

import weakref
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from transformers.generation.continuous_batching.cb_logits_processors import (
    ContinuousBatchingLogitsProcessor,
)

from fastguide import Batch, Guide
from fastguide.integrations import FAILURES

KEYWORD = "guidance"
_NO_ROW = _NO_TOKEN = -1


@dataclass(eq=False)
class Guidance:
    """What travels with a request. It holds a row of the batch for as long as it lives."""

    guide: Guide
    stop_ids: tuple[int, ...]
    budget: int | None
    prompt_length: int
    row: int = field(default=_NO_ROW, init=False)
    taken: int = field(default=0, init=False)  # Of the request's `generated_tokens`.

    def __deepcopy__(self, memo: object) -> "Guidance":
        """Give the copy a row of its own. A request is copied when it is forked or evicted."""
        return replace(self)


class RowsProcessor(ContinuousBatchingLogitsProcessor):
    """Nothing here raises for one request, since that would end them all."""

    supported_kwargs = {KEYWORD: Guidance}  # noqa: RUF012
    ignored_kwargs = ()

    def __init__(self, width: int) -> None:
        self._batch = Batch(vocab_size=width)
        self._abandoned: deque[int] = deque()  # Any thread may add to it, in a garbage collection.
        self._free: list[int] = []
        self._states: list[Any] = []
        self._rows: list[int] = []
        self._tokens: list[int] = []

    def fill_defaults(self, int32_tensor: torch.Tensor) -> None:
        int32_tensor.zero_()

    def prepare_tensor_args(self, requests_with_new_token: list[Any]) -> torch.Tensor:
        """Note the requests of the next forward pass. They stay on the host, so nothing is sent."""
        while self._abandoned:
            self._free.append(row := self._abandoned.popleft())
            self._batch.reset(row, None)
        self._states = [each.state for each in requests_with_new_token]
        self._rows = []
        self._tokens = []
        for state in self._states:
            row = _NO_ROW
            token = _NO_TOKEN
            if guidance := state.logit_processor_kwargs.get(KEYWORD):
                output = state.generated_tokens
                if guidance.row != _NO_ROW and len(output) == guidance.taken + 1:
                    token = output[-1]
                else:
                    self._sync(guidance, state)
                row = guidance.row
                guidance.taken = len(output)
            self._rows.append(row)
            self._tokens.append(token)
        return torch.empty(0, dtype=torch.int32)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, scores: torch.Tensor, tensor_arg: torch.Tensor) -> torch.Tensor:
        count = len(self._rows)
        batch = self._batch
        # A compiled forward pass has rows of padding after the requests'.
        batch.step(scores[:count], self._tokens, rows=self._rows, override_bans=True)
        self._tokens = [_NO_TOKEN] * count
        if not FAILURES.isdisjoint(statuses := batch.status):
            errors = batch.errors
            for state, row in zip(self._states, self._rows, strict=True):
                if row != _NO_ROW and statuses[row] in FAILURES:
                    state.error = f"fastguide ended the text early: {errors[row] or statuses[row]}"
        return scores

    def _sync(self, guidance: Guidance, state: Any) -> None:
        if guidance.row == _NO_ROW:
            guidance.row = self._free.pop() if self._free else self._batch.append(None)
            weakref.finalize(guidance, self._abandoned.append, guidance.row)
            self._batch.reset(
                guidance.row,
                guidance.guide,
                max_tokens=guidance.budget,
                eos_token_ids=guidance.stop_ids,
            )
        # An evicted request comes back with its output at the end of its prompt.
        output = state.initial_tokens[guidance.prompt_length :] + state.generated_tokens
        self._batch.sync(guidance.row, output)
