"""Choosing a token at each position of a pass, with the processors and sampling of a call."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import transformers as hf
from numpy.typing import NDArray

from fastguide.decoding.hf.warnings import stop_ids_of
from fastguide.device import transfers
from fastguide.device.kernels.draw_arguments import Sampling
from fastguide.device.sampling import Sampler
from fastguide.generation.calls import Call
from fastguide.generation.output import Output

# Each changes a token's score by that row's ids alone, and keeps nothing from call to call. The
# first ones only count the ids.
_COUNTING = {
    hf.ForcedBOSTokenLogitsProcessor,
    hf.ForcedEOSTokenLogitsProcessor,
    hf.MinLengthLogitsProcessor,
    hf.MinNewTokensLengthLogitsProcessor,
    hf.SuppressTokensAtBeginLogitsProcessor,
}
_TOKENWISE = _COUNTING | {
    hf.InfNanRemoveLogitsProcessor,
    hf.NoBadWordsLogitsProcessor,
    hf.NoRepeatNGramLogitsProcessor,
    hf.RepetitionPenaltyLogitsProcessor,
    hf.SequenceBiasLogitsProcessor,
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


class Rules:
    """What a call says about choosing tokens. Rows of other prompts may follow them too."""

    def __init__(self, call: Call) -> None:
        self.stop_ids = stop_ids_of(call.config)
        self.processors = [each for each in call.processors if type(each) in _TOKENWISE]
        self.sampling = Sampling(temperature=0)
        self.samples = bool(call.config.do_sample)
        self._prompt_length = call.input_ids.shape[1]
        if self.samples:
            named = ((_WARPERS.get(type(each)), each) for each in call.processors)
            self.sampling = Sampling(**{name: getattr(each, name) for name, each in named if name})

    def process(
        self, logits: torch.Tensor, entries: Sequence["Entry"], drafts: Sequence[list[int]]
    ) -> torch.Tensor:
        """Each processor sees a position's own ids, or as many as `generate` would count there."""
        scores = logits.to(torch.float32, copy=True)
        texts = [
            (entry.prompt + entry.row.tokens + drafted[:count], entry.written + count)
            for entry, drafted in zip(entries, drafts, strict=True)
            for count in range(len(drafted) + 1)
        ]
        padded = np.zeros((len(texts), max(len(ids) for ids, _ in texts)), np.int32)
        for line, (ids, _) in zip(padded, texts, strict=True):
            line[:] = ids[:1] or 0  # For a penalty, a token counts once however often it stands.
            line[: len(ids)] = ids
        all_ids = transfers.to_device(scores.device, padded)[0].long()
        for processor in self.processors:
            if type(processor) is hf.RepetitionPenaltyLogitsProcessor:
                # All positions in one call, since many checkpoints come with a penalty.
                scores = hf.RepetitionPenaltyLogitsProcessor(processor.penalty)(all_ids, scores)
                continue
            for index, (ids, written) in enumerate(texts):
                seen = all_ids[index, None, : len(ids)]
                if type(processor) in _COUNTING:
                    seen = all_ids.new_empty(1, self._prompt_length + written)
                scores[index] = processor(seen, scores[index, None])[0]
        return scores


class Entry(NamedTuple):
    """A row in a loop."""

    row: Output
    prompt: list[int]  # What the decoder reads before the row's tokens.
    rules: Rules

    @property
    def written(self) -> int:
        """The length of the whole output so far."""
        return self.row.resumes_at + len(self.row.tokens)


def seeds_for(entries: Sequence[Entry], drafts: Sequence[list[int]]) -> NDArray[np.int32]:
    """One for each position, if any row samples.

    It depends only on the row and the place, so neither drafts nor other rows change a sample.
    """
    if not any(entry.rules.samples for entry in entries):
        return _NO_SEEDS
    seeds = [
        hash((entry.row.seed or 0, entry.written + count)) & _SEED_BITS
        for entry, drafted in zip(entries, drafts, strict=True)
        for count in range(len(drafted) + 1)
    ]
    return np.array(seeds, np.int32)


class Chooser:
    """A *position* is a row, and the drafts before that place. Each row has rules of its own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._numbers = torch.zeros(0)

    def choose(
        self,
        logits: torch.Tensor,
        masks: torch.Tensor,
        seeds: torch.Tensor,
        entries: Sequence[Entry],
        drafts: Sequence[list[int]],
    ) -> Choices:
        logits = logits.to(self._device)
        if len(self._numbers) < len(logits):
            self._numbers = torch.arange(2 * len(logits), dtype=torch.int32, device=self._device)
        seeds = seeds if len(seeds) else self._numbers
        members = collections.defaultdict[Rules | Sampling, list[int]](list)
        for number, (_, _, rules) in enumerate(entries):
            members[rules if rules.processors else rules.sampling].append(number)
        if len(members) == 1:
            return _read(_draw(logits, masks, self._numbers, seeds, entries, drafts))
        starts = np.cumsum([0, *(len(each) + 1 for each in drafts)]).tolist()
        places = [
            np.array([at for row in rows for at in range(starts[row], starts[row + 1])], np.int32)
            for rows in members.values()
        ]
        samplers = []
        for rows, own in zip(
            members.values(), transfers.to_device(self._device, *places), strict=True
        ):
            theirs = [entries[row] for row in rows], [drafts[row] for row in rows]
            samplers.append(_draw(logits[own], masks, own, seeds[own], *theirs))
        order = np.argsort(np.concatenate(places))
        columns = zip(*map(_read, samplers), strict=True)
        return Choices(*(np.concatenate(parts)[order].tolist() for parts in columns))


def _draw(
    logits: torch.Tensor,
    masks: torch.Tensor,
    numbers: torch.Tensor,
    seeds: torch.Tensor,
    entries: Sequence[Entry],
    drafts: Sequence[list[int]],
) -> Sampler:
    """Start a draw for rows with like rules. `numbers` has each position's row of `masks`."""
    rules = entries[0].rules
    if rules.processors:
        logits = rules.process(logits, entries, drafts)
    # If processors have banned every legal token, the grammar wins.
    sampler = Sampler(
        logits,
        rules.sampling,
        seeds=seeds,
        override_bans=bool(rules.processors),
        has_probabilities=True,
    )
    sampler.mask(masks, numbers)
    return sampler


def _read(sampler: Sampler) -> Choices:
    tokens, probabilities = sampler.read()
    assert probabilities is not None
    return Choices(tokens.tolist(), *probabilities.tolist())
