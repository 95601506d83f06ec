"""The decoding loop: few forward passes, and few logits in each.

A pass runs each row's newest token and its drafts. A token is then chosen at every position, from
that position's own masked logits, and the drafts are kept for as long as they agree with those
choices. So the output is that of a loop that takes one token at a time.
"""

import copy
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers as hf
from numpy.typing import NDArray

from fastguide.decoding.bitmask import allocate_bitmask
from fastguide.decoding.call_watch import stop_ids_of
from fastguide.decoding.logits import apply_bitmask
from fastguide.device.sampling import Sampling, draw
from fastguide.errors import LimitError
from fastguide.generation import abilities, drafts
from fastguide.generation.calls import Call, logits_width, prepare
from fastguide.generation.guesses import Guesser
from fastguide.generation.output_layer import Wanted
from fastguide.generation.passes import Stride
from fastguide.generation.rows import Row

# Each changes a token's score by that row's ids alone, and keeps nothing from call to call.
_TOKENWISE = {
    hf.ForcedBOSTokenLogitsProcessor,
    hf.ForcedEOSTokenLogitsProcessor,
    hf.InfNanRemoveLogitsProcessor,
    hf.MinLengthLogitsProcessor,
    hf.MinNewTokensLengthLogitsProcessor,
    hf.NoBadWordsLogitsProcessor,
    hf.NoRepeatNGramLogitsProcessor,
    hf.RepetitionPenaltyLogitsProcessor,
    hf.SequenceBiasLogitsProcessor,
    hf.SuppressTokensAtBeginLogitsProcessor,
    hf.SuppressTokensLogitsProcessor,
}
_WARPERS = {
    hf.TemperatureLogitsWarper: "temperature",
    hf.TopKLogitsWarper: "top_k",
    hf.TopPLogitsWarper: "top_p",
    hf.MinPLogitsWarper: "min_p",
}
_CRITERIA = {hf.MaxLengthCriteria, hf.EosTokenCriteria}
# With any of these, the call is left to `model.generate` before anything has been run.
_OTHER_OPTIONS = (
    "assistant_model",
    "cache",
    "cache_implementation",
    "cache_params",
    "custom_generate",
    "logits_processor",
    "past_key_values",
    "prefill_chunk_size",
    "stop_strings",
    "synced_gpus",
    "token_healing",
)
# Gemma's configs ask for a "hybrid" cache, and get the usual one. `Call.is_plain` checks that.
_AS_USUAL: tuple[object, ...] = (None, False, [], "dynamic", "hybrid")


def plan(model: Any, rows: Sequence[Row], *inputs: Any, **options: Any) -> "FastLoop | None":
    """None if the model or some option needs the loop of `model.generate`."""
    config = options.get("generation_config") or model.generation_config
    settings = (options.get(name, getattr(config, name, None)) for name in _OTHER_OPTIONS)
    if any(each not in _AS_USUAL for each in settings) or not abilities.can_run(model):
        return None
    if not all(_fits(row, logits_width(model)) for row in rows):
        return None
    call = prepare(model, *inputs, **options)
    is_served = (
        call.is_plain
        and len(call.input_ids) == len(rows)
        and call.config.get_generation_mode().value in ("greedy_search", "sample")
        and set(map(type, call.processors)) <= _TOKENWISE | _WARPERS.keys()
        and set(map(type, call.criteria)) <= _CRITERIA
        and call.config.max_length <= _steady_length(model)
    )
    return FastLoop(call, rows) if is_served else None


def _fits(row: Row, width: int) -> bool:
    """Whether the row counts on no token that the logits lack."""
    compiled = row.matcher.row.compiled
    return row.matcher.row.compiler.compile(compiled.stop_ids, width).engine is compiled.engine


def _steady_length(model: Any) -> float:
    """Beyond this, some rotary embeddings depend on the length of the pass that they are in."""
    config = model.config.get_text_config(decoder=True)
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") not in ("dynamic", "longrope"):
        return float("inf")
    return int(rope.get("original_max_position_embeddings") or config.max_position_embeddings)


def _for_row(processor: Any, index: int) -> Any:
    """A repetition penalty knows the padding of each row of the batch that it was made for."""
    if isinstance(paddings := getattr(processor, "prompt_ignore_length", None), torch.Tensor):
        processor = copy.copy(processor)
        processor.prompt_ignore_length = paddings[index, None]
    return processor


class FastLoop:
    def __init__(self, call: Call, rows: Sequence[Row]) -> None:
        self.prompts, self._rows = call.input_ids, list(rows)
        self._passes, self._stride = abilities.passes_for(call)
        self._limit = call.config.max_length - call.input_ids.shape[1]
        self._stop_ids = stop_ids_of(call.config)
        self._width = max(logits_width(call.model), *(row.matcher.row.vocab_size for row in rows))
        self._costs = drafts.CPU_COSTS if call.model.device.type == "cpu" else drafts.DEVICE_COSTS
        self._guessers = {row: Guesser(row) for row in rows if self._stride > Stride.ONE}
        tokenwise = [each for each in call.processors if type(each) in _TOKENWISE]
        self._processors = {
            row: [_for_row(each, index) for each in tokenwise]
            for index, row in enumerate(rows)
            if tokenwise
        }
        self._prompt_of = dict(zip(rows, call.input_ids, strict=True))
        self._sampling = Sampling(temperature=0)
        self._seeds = dict.fromkeys(rows, 0)
        if call.config.do_sample:
            named = ((_WARPERS.get(type(each)), each) for each in call.processors)
            self._sampling = Sampling(**{name: getattr(each, name) for name, each in named if name})
            self._seeds = dict(
                zip(rows, torch.randint(1 << 62, (len(rows),)).tolist(), strict=True)
            )

    @torch.no_grad()
    def run(self) -> Iterator[None]:
        """Extend the rows to their ends. It yields after each pass."""
        rows, unread = self._rows, self._passes.defer_prompts()
        while True:
            guesses = self._draft(rows) if unread else [[] for _ in rows]
            bitmask = np.concatenate([*map(self._masks, rows, guesses)])
            owners = [n for n, each in enumerate(guesses) for _ in range(len(each) + 1)]
            if unread:
                blocks = [known + guessed for known, guessed in zip(unread, guesses, strict=True)]
                width = max(map(len, blocks))
                columns = [
                    column - width
                    for known, block in zip(unread, blocks, strict=True)
                    for column in range(len(known) - 1, len(block))
                ]
                logits = self._passes.feed(blocks, Wanted(owners, columns, bitmask))
            else:
                logits = self._passes.read_prompts(Wanted(owners, [-1] * len(rows), bitmask))
            choices = iter(self._choose(logits, bitmask, rows, guesses))
            counts = [
                self._accept(row, guessed, [next(choices) for _ in range(len(guessed) + 1)])
                for row, guessed in zip(rows, guesses, strict=True)
            ]
            kept = {
                index: counts[index] + (len(unread[index]) if unread else 0)
                for index, row in enumerate(rows)
                if not self._is_over(row)
            }
            yield
            if not kept:
                return
            self._passes.keep(list(kept), list(kept.values()))
            rows = [rows[index] for index in kept]
            unread = [row.tokens[-1:] for row in rows]

    def _draft(self, rows: list[Row]) -> list[list[int]]:
        if self._stride < (Stride.EVEN if len(rows) == 1 else Stride.UNEVEN):
            return [[] for _ in rows]
        room = [self._limit - len(row.tokens) - 1 for row in rows]
        return drafts.draft([self._guessers[row] for row in rows], rows, room, self._costs)

    def _masks(self, row: Row, guessed: list[int]) -> NDArray[np.int32]:
        """The mask before each draft, and after the last. A limit cuts the drafts short."""
        bitmask, matcher, taken = allocate_bitmask(len(guessed) + 1, self._width), row.matcher, 0
        try:
            matcher.fill_bitmask(bitmask)
            for token in guessed:
                taken += matcher.advance(token)
                matcher.fill_bitmask(bitmask, taken)
        except LimitError as error:
            row.error = None if taken else error
            del guessed[max(taken - 1, 0) :]
        matcher.rollback(taken)
        return bitmask[: len(guessed) + 1]

    def _choose(
        self,
        logits: torch.Tensor,
        bitmask: NDArray[np.int32],
        rows: list[Row],
        guesses: list[list[int]],
    ) -> list[int]:
        scores = logits.to(self.prompts.device, torch.float32).contiguous()
        places = [
            (row, each[:n])
            for row, each in zip(rows, guesses, strict=True)
            for n in range(len(each) + 1)
        ]
        for index, (row, before) in enumerate(places if self._processors else ()):
            prompt = self._prompt_of[row]
            ids = torch.cat([prompt, prompt.new_tensor(row.tokens + before)])[None]
            for processor in self._processors[row]:
                scores[index] = processor(ids, scores[index, None])[0]
        apply_bitmask(scores, bitmask)
        if self._processors:  # If they have banned every legal token, the grammar wins.
            scores.masked_fill_(scores.amax(-1, keepdim=True) == -torch.inf, 0)
            apply_bitmask(scores, bitmask)
        # A token's random number depends only on its row and its place there. So a seed gives the
        # same output whatever has been drafted.
        uniforms = [
            random.Random(self._seeds[row] + len(row.tokens) + len(before)).random()
            if self._sampling.temperature
            else 0
            for row, before in places
        ]
        return draw(scores, scores.new_tensor(uniforms), self._sampling, bitmask).tolist()

    def _accept(self, row: Row, guessed: list[int], choices: list[int]) -> int:
        """Take the choices up to the first that differs from its draft. Count the right drafts."""
        for count, token in enumerate(choices if row.error is None else ()):
            if guesser := self._guessers.get(row):
                guesser.learn(token)
            if not row.take(token) and row.error is None:
                row.error = ValueError("the model gave no allowed token a score above -inf")
            if self._is_over(row) or guessed[count : count + 1] != [token]:
                return count
        return 0

    def _is_over(self, row: Row) -> bool:
        return (
            row.error is not None
            or row.matcher.is_finished
            or len(row.tokens) >= self._limit
            or row.tokens[-1] in self._stop_ids
        )
