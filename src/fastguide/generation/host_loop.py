"""Extending rows with `model.generate`, for the models and options that the fast loop leaves."""

import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from fastguide.decoding.logits import mask_logits
from fastguide.errors import LimitError
from fastguide.generation.rows import Row, shared_length


class HostLoop:
    """It works on forks of the rows' matchers, since beams and drafts are taken back."""

    def __init__(self, model: Any, rows: Sequence[Row], *inputs: Any, **options: Any) -> None:
        if options.get("assistant_tokenizer") is not None:
            raise ValueError("an assistant model must have the tokenizer of the main one")
        if options.get("cache_implementation") == "paged":
            raise ValueError('transformers runs no guide with cache_implementation="paged"')
        self._model, self._rows, self._inputs, self._options = model, rows, inputs, options
        self._forks: list[Row] = []
        self._start: int | None = None
        self._outputs: queue.SimpleQueue[list[list[int]] | None] | None = None
        self._is_cancelled = threading.Event()

    def run(self) -> torch.Tensor:
        """Extend the rows to their ends, and return what `generate` does."""
        output = self._generate()
        self._extend(output[:, self._start :].tolist())
        return output

    def stream(self) -> Iterator[None]:
        """As `run`, but it yields as the rows grow. `generate` then needs a thread of its own."""
        self._outputs = outputs = queue.SimpleQueue[list[list[int]] | None]()
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(self._generate)
            result.add_done_callback(lambda _: outputs.put(None))
            try:
                for tokens in iter(outputs.get, None):
                    self._extend(tokens)
                    yield
            finally:
                self._is_cancelled.set()
        self._extend(result.result()[:, self._start :].tolist())
        yield

    def _generate(self) -> torch.Tensor:
        options = self._options.copy()
        options["logits_processor"] = [*(options.get("logits_processor") or ()), self._mask]
        options["stopping_criteria"] = [*(options.get("stopping_criteria") or ()), self._is_over]
        output: torch.Tensor = self._model.generate(*self._inputs, **options)
        return output

    def _extend(self, outputs: list[list[int]]) -> None:
        for row, tokens in zip(self._rows, outputs, strict=True):
            for token in tokens[len(row.tokens) :]:
                if row.matcher.is_finished or not row.take(token):
                    break

    def _mask(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if self._start is None:
            self._start, beams = input_ids.shape[1], len(input_ids) // len(self._rows)
            self._forks = [Row(row.matcher.fork(), []) for row in self._rows for _ in range(beams)]
        outputs = input_ids[:, self._start :].tolist()
        matchers = [
            fork.matcher if _follow(fork, tokens) else None
            for fork, tokens in zip(self._forks, outputs, strict=True)
        ]
        masked = scores.clone()
        while True:
            try:
                mask_logits(masked, matchers, override_bans=True)
                break
            except LimitError as error:
                matchers[index := error.row or 0] = None
                self._rows[index * len(self._rows) // len(matchers)].error = error
        for index, fork in enumerate(self._forks):
            if matchers[index] is None:  # It holds padding or a bad draft, and may only stop.
                masked[index] = -torch.inf
                masked[index, min(fork.matcher.eos_token_ids)] = 0
        return masked

    def _is_over(self, input_ids: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
        """A row ends at its own stop tokens, even those that `generate` does not know."""
        if self._outputs and len(self._forks) == len(self._rows) and not self._has_drafts:
            self._outputs.put(input_ids[:, self._start :].tolist())
        rows, last = self._rows, input_ids[:, -1].tolist()
        is_over = [
            self._is_cancelled.is_set()
            or token in rows[index * len(rows) // len(last)].matcher.eos_token_ids
            for index, token in enumerate(last)
        ]
        return torch.tensor(is_over, device=input_ids.device)

    @property
    def _has_drafts(self) -> bool:
        """Then `generate` also asks about tokens that it may yet reject."""
        config = self._options.get("generation_config") or self._model.generation_config
        names = "assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "use_mtp"
        return any(self._options.get(name, getattr(config, name, None)) for name in names)


def _follow(fork: Row, tokens: list[int]) -> bool:
    """Bring a fork to the end of these tokens, if they are allowed."""
    shared = shared_length([fork.tokens, tokens])
    fork.matcher.rollback(len(fork.tokens) - shared)
    del fork.tokens[shared:]
    return all(map(fork.take, tokens[shared:]))
