"""The logits processor for transformers' `generate`. It is an adapter around a `Batch`."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

import numpy as np

from fastguide import stored
from fastguide.decoding.arguments import Ids, Integers, integers, reusable
from fastguide.decoding.batch import Batch
from fastguide.decoding.compiled import TokenIds
from fastguide.decoding.hf.call_stack import (
    ASSISTED,
    SAMPLING,
    GenerateCall,
    check_transformers,
    current_call,
    current_pipeline_call,
)
from fastguide.decoding.hf.row_tracker import RowTracker
from fastguide.decoding.hf.warnings import GenerateWarnings, NotIterable, stop_ids_of
from fastguide.decoding.matcher import Matcher, new_matcher
from fastguide.decoding.named_tokens import ids_in
from fastguide.decoding.row import GuideLike
from fastguide.errors import LimitError

if TYPE_CHECKING:
    import torch


_MAX_PADDING = 1024  # Models with one tokenizer round its size up by less than this.


@dataclass
class _Model:
    """What one model has shown. An assistant of another width, or on the CPU, is a second."""

    tracker: RowTracker
    skips_prompts: bool  # They are known to stay the same, so they need not leave the device.
    prompt_length: int
    length: int

    def follow(self, input_ids: "torch.Tensor", loop: str | None) -> "Ids | None":
        """The tokens that the batch has yet to take, or None if these are other rows."""
        tracker = self.tracker
        (count, length) = input_ids.shape
        if count != len(tracker.batch) or length < self.prompt_length:
            return None
        gained = length - self.length
        self.length = length
        if self.skips_prompts and loop == SAMPLING:
            if gained:
                return input_ids[:, -1] if gained == 1 else None
            return tracker.sync(integers(input_ids[:, self.prompt_length :], "input_ids"))
        ids = input_ids[:, self.prompt_length :].cpu() if self.skips_prompts else input_ids
        tokens = tracker.follow(ids)
        if tokens is None and loop == ASSISTED:  # It has missed what the other model accepted.
            return tracker.sync(integers(ids, "input_ids"))
        return tokens


_Models: TypeAlias = dict[tuple[int, bool], _Model]  # By width, and by `skips_prompts`.


class _Outcome(NamedTuple):
    limited_at: int | None
    cut_at: int | None
    was_cut_off: bool
    error: LimitError | None


class GuideProcessor(NotIterable):
    """A logits processor with state of its own. Use it from one thread at a time.

    Args:
        guides: One guide for every row, or a list with one for each prompt. None leaves a prompt
            unguided. A prompt's guide covers all its beams and returned sequences.
        max_new_tokens: A budget. Each text is complete within it, its stop token included.
        eos_token_ids: The id or ids that end a sequence; by default each guide's. A guide that
            was given none takes those of the call of `generate`.
        precompute: Move to precomputed FSMs once they are ready, if the grammars fit and there is
            no budget. A greedy or sampled step then reads nothing back from the device.

    Raises:
        ValueError: The budget is too small for some guide.

    Examples:
        >>> processor = GuideProcessor([choice_guide(["yes", "no"], tokenizer), None])
        >>> inputs = tokenizer(["Is 7 prime?", "Hello"], padding=True, return_tensors="pt")
        >>> output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=9)
    """

    def __init__(
        self,
        guides: GuideLike | Sequence[GuideLike | None],
        *,
        max_new_tokens: int | None = None,
        eos_token_ids: TokenIds = None,
        precompute: bool = False,
    ) -> None:
        self._guides = list(guides) if isinstance(guides, Sequence) else [guides]
        if not self._guides or not all(g is None or hasattr(g, "compiler") for g in self._guides):
            raise TypeError("expected a Guide, or a list with a Guide or None for each prompt")
        self._stop_ids = [reusable(eos_token_ids)] * len(self._guides)
        self._budget = max_new_tokens
        self._precomputes = precompute and max_new_tokens is None
        for guide in filter(None, self._guides):  # Bad stop ids, or too small a budget, raise here.
            new_matcher(guide.compiler, self._stop_ids[0], max_new_tokens)
        self.reset()

    def __repr__(self) -> str:
        guides = self._guides if len(self._guides) > 1 else self._guides[0]
        return f"GuideProcessor({guides!r}, max_new_tokens={self._budget})"

    @property
    def was_limited(self) -> list[bool]:
        """By row, whether the budget masked a token.

        This list and those below cover the last call of `generate`, or all the batches of the last
        call of a pipeline.
        """
        return [each is not None for each in self.limited_at]

    @property
    def limited_at(self) -> list[int | None]:
        """By row, how many tokens it had written when the budget first masked one, if it did."""
        return [each.limited_at for each in self._outcomes()]

    @property
    def cut_at(self) -> list[int | None]:
        """As `limited_at`, but closing a thought to keep its `reserve` does not count."""
        return [each.cut_at for each in self._outcomes()]

    @property
    def was_cut_off(self) -> list[bool]:
        """By row, whether generation ended before its text did, or may have."""
        return [each.was_cut_off for each in self._outcomes()]

    @property
    def errors(self) -> list[LimitError | None]:
        """By row, the limit that stopped it, if any."""
        return [each.error for each in self._outcomes()]

    def reset(self) -> None:
        """Take the next rows as new prompts. Only a loop other than `generate` needs this."""
        self._last: RowTracker | None = None
        self._models: _Models = {}  # For calls from outside `generate`.
        self._key = object()  # Under which a `generate` call keeps this processor's state.
        self._pipeline_call: object | None = None
        self._earlier: list[_Outcome] = []  # Of that pipeline call's batches before the last.
        self._watch: GenerateWarnings | None = None
        self._stops_in_use: Sequence[TokenIds] = self._stop_ids

    def __call__(self, input_ids: "torch.Tensor", scores: "torch.Tensor") -> "torch.Tensor":
        """Return a masked copy of the scores, in which no guided row is all -inf.

        A row that reaches a limit is stopped, with a warning. If all have, it raises.
        """
        tokens: Ids | None
        shape = scores.shape
        call = current_call()
        model = None if call or input_ids.ndim != 2 else self._models.get((shape[-1], False))
        tracker = model.tracker if model else None
        if tracker is None or (tokens := tracker.follow(input_ids)) is None:
            tracker, tokens = self._follow(call, input_ids, shape)
        self._last = tracker
        batch = tracker.batch
        tracker.is_in_step = False
        masked = batch.step(scores, tokens, out="new", override_bans=True)
        tracker.is_in_step = True
        if call and self._watch:
            self._watch.check_step(input_ids.shape[1], batch, masked)
        if any(errors := batch.errors):
            self._report(errors)
        return masked

    def __getstate__(self) -> dict[str, object]:
        return stored.pack(
            guides=self._guides,
            stop_ids=self._stop_ids,
            budget=self._budget,
            precomputes=self._precomputes,
        )

    def __setstate__(self, state: object) -> None:
        fields = stored.unpack("processor", state)
        self._guides = fields["guides"]
        self._stop_ids = fields["stop_ids"]
        self._budget = fields["budget"]
        self._precomputes = fields["precomputes"]
        self.reset()

    def _report(self, errors: list[LimitError | None]) -> None:
        if all(errors) and errors[0]:
            raise errors[0]
        rows = [row for row, each in enumerate(errors) if each]
        message = f"rows {rows} are stopped before they are complete: {errors[rows[0]]}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _outcomes(self) -> list[_Outcome]:
        if self._last is None:
            return []
        batch = self._last.batch
        unstopped = self._watch.unstopped_rows if self._watch else ()
        is_cut_off = [not each or n in unstopped for n, each in enumerate(batch.is_accepting)]
        columns = batch.limited_at, batch.cut_at, is_cut_off, batch.errors
        return [*self._earlier, *map(_Outcome, *columns)]

    def _begin(self, call: GenerateCall, shape: "torch.Size") -> None:
        """Start the records of a call of `generate`, and warn of mistakes in it."""
        pipeline_call = current_pipeline_call()
        is_later_batch = pipeline_call is not None and pipeline_call is self._pipeline_call
        self._earlier = self._outcomes() if is_later_batch else []
        self._pipeline_call = pipeline_call
        theirs = stop_ids_of(call.variables["generation_config"])
        self._stops_in_use = [
            _adopted(guide, theirs) if guide and chosen is None else chosen
            for guide, chosen in zip(self._guides, self._stop_ids, strict=True)
        ]
        self._watch = GenerateWarnings(call, self._guides, self._stops_in_use)
        all_guides = [
            each._guides if isinstance(each, GuideProcessor) else [cast(GuideLike, each)]  # noqa: SLF001
            for each in call.variables["logits_processor"]
            if isinstance(each, NotIterable) and not isinstance(each, MatcherProcessor)
        ]
        self._watch.check_start(call.variables["inputs_tensor"], shape, all_guides, is_later_batch)

    def _follow(
        self, call: GenerateCall | None, input_ids: "torch.Tensor", shape: "torch.Size"
    ) -> "tuple[RowTracker, Ids | None]":
        """The rows that these ids go on from, and their new tokens. Other ids are new prompts."""
        if input_ids.ndim != 2 or len(shape) != 2 or input_ids.shape[0] != shape[0]:
            raise ValueError(
                "expected input_ids [rows, length] and scores [rows, width], "
                f"got {tuple(input_ids.shape)} and {tuple(shape)}"
            )
        if input_ids.is_floating_point():
            raise TypeError(f"input_ids must be integers, got {input_ids.dtype}")
        if call and self._key not in call.state:
            self._begin(call, shape)
        elif call is None:
            self._pipeline_call = None
            self._earlier = []
            self._watch = None
            self._stops_in_use = self._stop_ids
        (count, length) = input_ids.shape
        width = shape[1]
        loop = call.loop if call else None
        models = cast(_Models, call.state.setdefault(self._key, {})) if call else self._models
        if loop == ASSISTED and any(abs(width - other) > _MAX_PADDING for other, _ in models):
            raise ValueError(
                "two models with different tokenizers are calling this guide in turn; "
                "an assistant model must have the tokenizer of the main one"
            )
        skips_prompts = loop is not None and not input_ids.is_cpu
        model = models.get(key := (width, skips_prompts))
        if model is None and call is None:  # The rows may go on with logits of another width.
            model = next(reversed(models.values()), None)
        tokens = model.follow(input_ids, loop) if model else None
        if model is None or tokens is None:
            prompts = np.zeros((count, 0), np.int64) if skips_prompts else input_ids
            precomputes = self._precomputes and loop == SAMPLING
            tracker = self._new_tracker(integers(prompts, "input_ids"), width, precomputes)
            model = _Model(tracker, skips_prompts, length, length)
        models[key] = model
        return model.tracker, tokens

    def _new_tracker(self, prompts: Integers, width: int, precomputes: bool) -> RowTracker:
        check_transformers()
        batch = Batch(vocab_size=width, precompute="background" if precomputes else False)
        keys = self._add_rows(batch)
        rows_per_guide, remainder = divmod(len(prompts), len(keys))
        if remainder:
            raise ValueError(f"{len(keys)} guides do not divide among {len(prompts)} rows")
        rows = np.arange(len(keys)).repeat(rows_per_guide)
        batch.select(rows)
        return RowTracker(batch, [keys[row] for row in rows], prompts)

    def _add_rows(self, batch: Batch) -> list[int]:
        """Add a row for each guide. Return keys, which are equal for rows that can swap places."""
        for guide, stop_ids in zip(self._guides, self._stops_in_use, strict=True):
            if guide and self._pipeline_call:  # A pipeline decodes the output with its prompt.
                guide = guide.verbatim
            batch.append(guide, max_tokens=self._budget, eos_token_ids=stop_ids)
        return list(map(id, self._guides))


def _adopted(guide: GuideLike, theirs: set[int]) -> TokenIds:
    """The stop ids of a call of `generate`, for a guide that was given none.

    A marker of the grammar stays allowed in its place, where `generate` then stops.
    """
    compiler = guide.compiler
    named = {each for found in compiler.named.values() for each in ids_in(found)}
    named.difference_update(compiler.eos_token_ids)
    known = sorted(each for each in theirs - named if 0 <= each < len(compiler.vocabulary))
    return None if compiler.has_chosen_stops or not known else known


class MatcherProcessor(GuideProcessor):
    """For the package's own calls of `generate`. Each prompt's rows go on from a matcher.

    The matchers do not move. It neither warns nor raises for a row, since its caller does.
    """

    def __init__(self, matchers: Sequence[Matcher]) -> None:
        super().__init__([None] * len(matchers))
        self._matchers = matchers
        self.first_errors: list[LimitError | None] = [None] * len(matchers)
        self.prompt_length: int | None = None

    def __call__(self, input_ids: "torch.Tensor", scores: "torch.Tensor") -> "torch.Tensor":
        if self.prompt_length is None:
            self.prompt_length = input_ids.shape[1]
        return super().__call__(input_ids, scores)

    def _begin(self, call: GenerateCall, shape: "torch.Size") -> None:
        pass

    def _report(self, errors: list[LimitError | None]) -> None:
        for row, error in enumerate(errors):
            prompt = row * len(self._matchers) // len(errors)
            self.first_errors[prompt] = self.first_errors[prompt] or error

    def _add_rows(self, batch: Batch) -> list[int]:
        batch.rows.extend([batch.rows.row_like(each.row) for each in self._matchers])
        return list(map(id, self._matchers))
