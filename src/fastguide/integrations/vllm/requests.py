"""The requests inside vLLM's sampler, as rows of a batch. Nothing here raises for a request, since
that would kill the engine.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide import Batch
from fastguide.integrations import FAILURES
from fastguide.integrations.vllm.arguments import constraint_of
from fastguide.integrations.vllm.metrics import metrics
from fastguide.integrations.vllm.model import ServedModel
from fastguide.integrations.vllm.settings import logger


class Requests:
    def __init__(
        self, model: ServedModel, rows: int, device: torch.device, precomputes: bool
    ) -> None:
        self._model = model
        self._reported: set[int] = set()
        # vLLM's sleep discards what this thread allocates now, but not what another one does.
        with ThreadPoolExecutor(1) as thread:
            self.batch = thread.submit(self._warm_batch, rows, device, precomputes).result()

    def admit(self, row: int, params: Any, prompt_length: int) -> bool:
        """Start a request in a row, and return whether it is guided."""
        model = self._model
        self._reported.discard(row)
        try:
            constraint = constraint_of(params)
            guide = constraint and model.guide(constraint, params)
            budget = model.budget(params, prompt_length) if guide else None
            self.batch.reset(row, guide, max_tokens=budget, eos_token_ids=model.stop_ids(params))
        except Exception as error:
            _log_failure(error)
            self.batch.reset(row, model.blank_guide(None))
            return True
        return guide is not None

    def step(
        self,
        logits: torch.Tensor,
        token_ids: torch.Tensor | NDArray[np.integer] | Sequence[int] | None,
        rows: Any,
        drafts: Sequence[Sequence[int]] | None = None,
    ) -> torch.Tensor:
        """Mask, and log the requests that fail. vLLM's own bans may have left a row no token."""
        batch = self.batch
        batch.step(logits, token_ids, drafts, rows=rows, override_bans=True)
        if not batch.is_precomputed and not FAILURES.isdisjoint(statuses := batch.status):
            for row, (status, error) in enumerate(zip(statuses, batch.errors, strict=True)):
                if status in FAILURES and row not in self._reported:
                    self._reported.add(row)
                    _log_failure(error or "the engine took a token that was masked")
        return logits

    def _warm_batch(self, rows: int, device: torch.device, precomputes: bool) -> Batch:
        """Reserve all the memory before vLLM measures what is left, and compile every kernel."""
        guide = self._model.blank_guide(None)
        width = self._model.width
        logits = torch.zeros((1, width), dtype=torch.float32, device=device)
        tokens = torch.full((1,), -1, dtype=torch.int32, device=device)
        if precomputes:  # This waits for the guide's FSM, which the guide then keeps.
            Batch([guide], vocab_size=width, precompute=True)
        batch = Batch(
            [guide] * rows,
            vocab_size=width,
            device=device,
            precompute="background" if precomputes else False,
        )
        for budget in (None, 1):
            batch.reset(0, guide, max_tokens=budget)
            batch.advance(tokens, rows=[0])
            batch.step(logits, tokens, rows=[0], override_bans=True)
        return batch


def _log_failure(cause: object) -> None:
    metrics.count("failures")
    logger.error("fastguide stopped a request, whose output is incomplete: %r", cause)
