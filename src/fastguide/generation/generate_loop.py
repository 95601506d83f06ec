"""Extending rows with `model.generate`, for the calls that the decoding loop leaves."""

import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from fastguide.decoding.hf.processor import MatcherProcessor
from fastguide.generation.output import Output


class GenerateLoop:
    def __init__(self, model: Any, rows: Sequence[Output], *inputs: Any, **options: Any) -> None:
        if options.get("assistant_tokenizer") is not None:
            raise ValueError("an assistant model must have the tokenizer of the main one")
        if options.get("cache_implementation") == "paged":
            raise ValueError('transformers runs no guide with cache_implementation="paged"')
        self._model = model
        self._rows = rows
        self._inputs = inputs
        self._options = options
        self._processor = MatcherProcessor([row.matcher for row in rows])
        self._outputs: queue.SimpleQueue[torch.Tensor | None] | None = None
        self._is_cancelled = threading.Event()

    def run(self) -> torch.Tensor:
        """Extend the rows to their ends, and return what `generate` does."""
        output = self._generate()
        self._settle(output)
        return output

    def stream(self) -> Iterator[None]:
        """As `run`, but it yields as the rows grow. `generate` then needs a thread of its own."""
        self._outputs = outputs = queue.SimpleQueue[torch.Tensor | None]()
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(self._generate)
            result.add_done_callback(lambda _: outputs.put(None))
            try:
                while (output := outputs.get()) is not None:
                    self._extend(output)
                    yield
            finally:
                self._is_cancelled.set()
        self._settle(result.result())

    def _generate(self) -> torch.Tensor:
        options = self._options.copy()
        options["logits_processor"] = [*(options.get("logits_processor") or ()), self._processor]
        options["stopping_criteria"] = [*(options.get("stopping_criteria") or ()), self._is_over]
        output: torch.Tensor = self._model.generate(*self._inputs, **options)
        return output

    def _extend(self, output: torch.Tensor) -> None:
        written = output[:, self._processor.prompt_length :].tolist()
        for row, tokens in zip(self._rows, written, strict=True):
            row.tokens = tokens

    def _settle(self, output: torch.Tensor) -> None:
        self._extend(output)
        for row, error in zip(self._rows, self._processor.first_errors, strict=True):
            row.error = error
            row.settle()

    def _is_over(self, input_ids: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
        """A row ends at its own stop tokens, even those that `generate` does not know."""
        rows = self._rows
        last = input_ids[:, -1].tolist()
        if self._outputs and len(last) == len(rows) and not self._has_drafts:
            self._outputs.put(input_ids.clone())
        is_over = [
            self._is_cancelled.is_set()
            or token in rows[index * len(rows) // len(last)].matcher.eos_token_ids
            for index, token in enumerate(last)
        ]
        return torch.tensor(is_over, device=input_ids.device)

    @property
    def _has_drafts(self) -> bool:
        """Whether `generate` drafts, and so also asks about tokens that it may yet reject."""
        config = self._options.get("generation_config") or self._model.generation_config
        names = "assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "use_mtp"
        return any(self._options.get(name, getattr(config, name, None)) for name in names)
