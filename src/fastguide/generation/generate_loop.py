"""Extending rows with `model.generate`, for the calls that the decoding loop leaves."""

import contextlib
import itertools
import math
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import torch
import transformers as hf
from torch.overrides import TorchFunctionMode

from fastguide.decoding.hf.processor import MatcherProcessor
from fastguide.decoding.matcher import Matcher
from fastguide.generation.output import Output


class GenerateLoop:
    def __init__(self, model: Any, rows: Sequence[Output], *inputs: Any, **options: Any) -> None:
        if options.get("assistant_tokenizer") is not None:
            raise ValueError("an assistant model must have the tokenizer of the main one")
        if options.get("cache_implementation") == "paged":
            raise ValueError('transformers runs no guide with cache_implementation="paged"')
        self._model = model
        self._rows = rows
        for row in rows:
            row.truncate(0)  # A run that was left may have begun it.
        self._inputs = inputs
        self._options = options
        self._processor = _ScoringProcessor([row.matcher for row in rows])
        self._outputs: queue.SimpleQueue[torch.Tensor | None] | None = None
        self._is_cancelled = threading.Event()
        # These run within ours, since the padding after them could pass for a stop token.
        self._criteria = hf.StoppingCriteriaList(options.get("stopping_criteria") or ())
        if strings := self._setting("stop_strings"):
            self._criteria.append(hf.StopStringCriteria(options["tokenizer"], strings))
        self._is_seeded = self._setting("do_sample") and any(row.seed is not None for row in rows)
        if self._is_seeded and self._has_drafts:
            raise ValueError("a seed cannot repeat the samples of transformers' assisted decoding")
        self._stopped_at: dict[int, int] = {}  # By row: its length when one of those ended it.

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
        options |= {"stopping_criteria": [self._is_over], "stop_strings": None}
        with _SeededDraws(self._rows) if self._is_seeded else contextlib.nullcontext():
            output: torch.Tensor = self._model.generate(*self._inputs, **options)
        return output

    def _extend(self, output: torch.Tensor, may_interrupt: bool = True) -> None:
        written = output[:, self._processor.prompt_length :].tolist()
        for number, (row, tokens) in enumerate(zip(self._rows, written, strict=True)):
            if row.was_interrupted:  # What follows is padding.
                continue
            del tokens[self._stopped_at.get(number, len(tokens)) :]
            for length in range(len(row.tokens) + 1, len(tokens) + 1):
                logprob, mass = self._processor.scores_of(number, tokens[:length])
                row.logprobs.append(logprob)
                row.allowed_mass.append(mass)
            row.tokens = tokens
            if may_interrupt and not {*tokens} & {*row.matcher.eos_token_ids}:
                row.is_interrupted()

    def _settle(self, output: torch.Tensor) -> None:
        self._extend(output, may_interrupt=False)
        for row, error in zip(self._rows, self._processor.first_errors, strict=True):
            row.error = error
            row.settle()
            row.passes = min(len(row.tokens), self._processor.passes)

    def _is_over(self, input_ids: torch.Tensor, scores: Any, **_: object) -> torch.Tensor:
        """A row ends at its own stop tokens, even those that `generate` does not know."""
        rows = self._rows
        written = input_ids[:, self._processor.prompt_length or input_ids.shape[1] :].tolist()
        self._processor.note_choices(written)
        is_stopped = self._criteria(cast(torch.LongTensor, input_ids), scores).tolist()
        if len(written) == len(rows) and not self._has_drafts:
            for number in itertools.compress(itertools.count(), is_stopped):
                self._stopped_at.setdefault(number, len(written[number]))
            (self._outputs.put if self._outputs else self._extend)(input_ids.clone())
        is_over = []
        for index, token in enumerate(input_ids[:, -1].tolist()):
            row = rows[index * len(rows) // len(written)]
            has_ended = row.was_interrupted or token in row.matcher.eos_token_ids
            is_over.append(has_ended or is_stopped[index] or self._is_cancelled.is_set())
        return torch.tensor(is_over, device=input_ids.device)

    @property
    def _has_drafts(self) -> bool:
        """Whether `generate` drafts, and so also asks about tokens that it may yet reject."""
        names = "assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "use_mtp"
        return any(map(self._setting, names))

    def _setting(self, name: str) -> Any:
        config = self._options.get("generation_config") or self._model.generation_config
        return self._options.get(name, getattr(config, name, None))


class _SeededDraws(TorchFunctionMode):
    """Gives each row its own random numbers. `generate` would draw all from torch's global ones."""

    def __init__(self, rows: Sequence[Output]) -> None:
        self._rows = rows
        self._step = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is not torch.multinomial or len(args[0]) != len(self._rows):
            return func(*args, **kwargs or {})
        self._step += 1
        draws = []
        for row, weights in zip(self._rows, args[0], strict=True):
            seed = hash((row.seed or 0, row.resumes_at + self._step))
            own = None if row.seed is None else torch.Generator(weights.device).manual_seed(seed)
            draws.append(func(weights, *args[1:], **kwargs or {}, generator=own))
        return torch.stack(draws)


class _ScoringProcessor(MatcherProcessor):
    """It also notes each token's log-probability and allowed mass.

    Beams change places and drafts are taken back, so a score is kept under the tokens up to it.
    """

    def __init__(self, matchers: Sequence[Matcher]) -> None:
        super().__init__(matchers)
        self.passes = 0
        self._count = len(matchers)
        self._next: dict[int, tuple[torch.Tensor, float]] = {}  # The last pass's, for any token.
        self._is_next_stale = True
        self._chosen: dict[int, tuple[float, float]] = {}

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        masked = super().__call__(input_ids, scores)
        if self._is_next_stale:
            self._next.clear()
            self._is_next_stale = False
            self.passes += 1
        masses = scores.float().softmax(-1).masked_fill(masked.isneginf(), 0).sum(-1).tolist()
        keys = map(hash, self._sequences(input_ids[:, self.prompt_length :].tolist()))
        self._next |= zip(
            keys, zip(masked.float().log_softmax(-1), masses, strict=True), strict=True
        )
        return masked

    def note_choices(self, written: list[list[int]]) -> None:
        """Keep the scores of the tokens that these sequences have gained from the last pass."""
        self._is_next_stale = True
        for sequence in self._sequences(written):
            while len(sequence) > 1 and (found := self._next.get(hash(sequence[:-1]))):
                self._chosen[hash(sequence)] = found[0][sequence[-1]].item(), found[1]
                sequence = sequence[:-1]

    def scores_of(self, prompt: int, tokens: list[int]) -> tuple[float, float]:
        """Those of the last token. They are NaN if `generate` has taken it unseen."""
        return self._chosen.get(hash((prompt, *tokens)), (math.nan, math.nan))

    def _sequences(self, written: list[list[int]]) -> Iterator[tuple[int, ...]]:
        """Each row's tokens, after the number of its prompt."""
        for index, tokens in enumerate(written):
            yield index * self._count // len(written), *tokens
