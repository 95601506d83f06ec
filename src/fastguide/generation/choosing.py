"""Choosing a token at each position of a pass, with the processors and sampling of a call."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers as hf
from numpy.typing import NDArray

from fastguide.device import transfers
from fastguide.device.kernels.draw_arguments import Sampling
from fastguide.device.sampling import Sampler
from fastguide.generation.calls import Call
from fastguide.generation.output import Output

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
_SEED_BITS = (1 << 31) - 1
_NO_SEEDS: NDArray[np.int32] = np.zeros(0, np.int32)


def why_not_served(call: Call) -> str | None:
    """What keeps the decoding loop from choosing tokens as the call would, if anything."""
    mode = call.config.get_generation_mode().value
    if mode not in ("greedy_search", "sample"):
        return f"the call is for {mode.replace('_', ' ')}"
    for each in (*call.processors, *call.criteria):
        if type(each) not in _TOKENWISE | _WARPERS.keys() | _CRITERIA:
            return f"the call has a {type(each).__name__}"
    return None


class Choices(NamedTuple):
    """By position."""

    tokens: list[int]  # An allowed one, or NO_TOKEN where the model has scored none.
    logprobs: list[float]
    allowed_mass: list[float]


class Chooser:
    """A *position* is a row, and the drafts before that place."""

    def __init__(self, call: Call, prompts: Mapping[Output, list[int]]) -> None:
        self._prompts = prompts
        self._device = call.input_ids.device
        self._processors = [each for each in call.processors if type(each) in _TOKENWISE]
        self._prompt_length = call.input_ids.shape[1]
        self._padding = call.config.pad_token_id or 0
        self._sampling = Sampling(temperature=0)
        self._samples = bool(call.config.do_sample)
        self._numbers = torch.zeros(0)
        if call.config.do_sample:
            named = ((_WARPERS.get(type(each)), each) for each in call.processors)
            self._sampling = Sampling(**{name: getattr(each, name) for name, each in named if name})
            for row, seed in zip(prompts, torch.randint(1 << 60, (len(prompts),)), strict=True):
                row.seed = int(seed) if row.seed is None else row.seed

    def seeds(self, rows: Sequence[Output], drafts: Sequence[list[int]]) -> NDArray[np.int32]:
        """One for each position, if the call samples.

        It depends only on the row and the place, so drafts never change a sample.
        """
        if not self._samples:
            return _NO_SEEDS
        seeds = [
            hash((row.seed, row.resumes_at + len(row.tokens) + count)) & _SEED_BITS
            for row, drafted in zip(rows, drafts, strict=True)
            for count in range(len(drafted) + 1)
        ]
        return np.array(seeds, np.int32)

    def choose(
        self,
        logits: torch.Tensor,
        masks: torch.Tensor,
        seeds: torch.Tensor,
        rows: Sequence[Output],
        drafts: Sequence[list[int]],
    ) -> Choices:
        logits = logits.to(self._device)
        if self._processors:
            logits = self._process(logits.to(torch.float32, copy=True), rows, drafts)
        if len(self._numbers) < len(logits):
            self._numbers = torch.arange(2 * len(logits), dtype=torch.int32, device=self._device)
        # If processors have banned every legal token, the grammar wins.
        sampler = Sampler(
            logits,
            self._sampling,
            seeds=seeds if self._samples else self._numbers,
            override_bans=bool(self._processors),
            has_probabilities=True,
        )
        sampler.mask(masks, self._numbers)
        tokens, probabilities = sampler.read()
        assert probabilities is not None
        return Choices(tokens.tolist(), *probabilities.tolist())

    def _process(
        self, scores: torch.Tensor, rows: Sequence[Output], drafts: Sequence[list[int]]
    ) -> torch.Tensor:
        """Each processor sees a position's ids with the padding that `generate` would give them."""
        lengths: list[int] = []
        listed = [
            self._prompts[row] + row.tokens + each for row, each in zip(rows, drafts, strict=True)
        ]
        starts = [
            max(self._prompt_length - len(self._prompts[row]) + row.resumes_at, 0) for row in rows
        ]
        longest = max(start + len(ids) for start, ids in zip(starts, listed, strict=True))
        padded = np.full((len(scores), longest), self._padding)
        is_token = np.zeros(padded.shape, bool)
        for ids, start, drafted in zip(listed, starts, drafts, strict=True):
            padded[len(lengths) :][: len(drafted) + 1, start : start + len(ids)] = ids
            for end in range(start + len(ids) - len(drafted), start + len(ids) + 1):
                is_token[len(lengths), start:end] = True
                lengths.append(end)
        for processor in self._processors:
            if type(processor) is hf.RepetitionPenaltyLogitsProcessor:
                scores = self._penalise(processor, scores, padded, is_token)
                continue
            (all_ids,) = transfers.to_device(self._device, padded)
            for index, length in enumerate(lengths):
                own = all_ids[index, None, :length].long()
                scores[index] = processor(own, scores[index, None])[0]
        return scores

    def _penalise(
        self,
        processor: Any,
        scores: torch.Tensor,
        padded: NDArray[np.int64],
        is_token: NDArray[np.bool_],
    ) -> torch.Tensor:
        """All positions in one call, since many checkpoints come with a repetition penalty.

        A token counts once however often it stands, so a position's first can replace padding.
        """
        if not is_token.size:
            return scores
        first = np.take_along_axis(padded, is_token.argmax(1)[:, None], 1)
        (ids,) = transfers.to_device(self._device, np.where(is_token, padded, first))
        penalised: torch.Tensor = hf.RepetitionPenaltyLogitsProcessor(processor.penalty)(
            ids.long(), scores
        )
        return penalised
