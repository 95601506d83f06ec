"""The logits processor for transformers' `generate`."""

import functools
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from fastguide.decoding.logits import load_tensors
from fastguide.decoding.matcher import Matcher, Rules
from fastguide.decoding.row_tracker import Generation
from fastguide.errors import LimitError

if TYPE_CHECKING:
    import torch

    from fastguide.decoding.lockstep import Lockstep
    from fastguide.device.generation import DeviceGeneration

_MAX_PADDING = 1024  # Models with one tokenizer round its size up by less than this.


class _Guide(Protocol):
    def _stop_ids(self, eos_token_ids: Any) -> tuple[int, ...]: ...
    def _rules_for(self, stop_ids: tuple[int, ...], width: int) -> Rules: ...
    def _precompute(self, rules: Rules, device: str) -> Any: ...


class GuideProcessor:
    """A logits processor with state of its own. Use it from one thread at a time.

    Args:
        guides: One guide for every row, or a list with one for each prompt. None leaves a prompt
            unguided. A prompt's guide covers all its beams and returned sequences.
        max_new_tokens: A budget. Each text is complete within it, its stop token included.
        eos_token_ids: The id or ids that end a sequence; by default each guide's.
        precompute: Move to precomputed FSMs once they are ready, if the grammars fit and there is
            no budget. A step then reads nothing back from the device.
    """

    def __init__(
        self,
        guides: _Guide | Sequence[_Guide | None],
        *,
        max_new_tokens: int | None = None,
        eos_token_ids: int | Iterable[int] | None = None,
        precompute: bool = False,
    ) -> None:
        self._guides = list(guides) if isinstance(guides, Sequence) else [guides]
        if not self._guides or not all(g is None or hasattr(g, "_rules_for") for g in self._guides):
            raise TypeError("expected a Guide, or a list with a Guide or None for each prompt")
        if isinstance(eos_token_ids, Iterator):
            eos_token_ids = list(eos_token_ids)
        self._stop_ids = [guide._stop_ids(eos_token_ids) if guide else () for guide in self._guides]
        self._budget, self._precomputes = max_new_tokens, precompute and max_new_tokens is None
        for guide, stop_ids in zip(self._guides, self._stop_ids, strict=True):
            if guide and max_new_tokens is not None:  # Too small a budget raises here.
                Matcher(guide._rules_for(stop_ids, sys.maxsize), max_new_tokens)
        self.reset()

    @property
    def was_limited(self) -> list[bool]:
        """For each row of the last step, whether the budget has masked a token of it."""
        return self._current.limited() if self._current else []

    @property
    def errors(self) -> list[LimitError | None]:
        """For each row of the last step, the limit that stopped it, if any."""
        return self._current.errors() if self._current else []

    def reset(self) -> None:
        """Take the next rows as new prompts, even if they look like the last ones continued."""
        self._current: Generation | None = None
        self._paused: Generation | None = None  # The last call with logits of another width.
        self._on_device: DeviceGeneration | None = None
        self._lockstep: Lockstep | None = None  # While there is one, `_current` lags behind.

    def __call__(self, input_ids: "torch.Tensor", scores: "torch.Tensor") -> "torch.Tensor":
        """Return a masked copy of the scores, in which no guided row is all -inf."""
        if lockstep := self._lockstep:
            if (masked := lockstep.step(input_ids, scores)) is not None:
                return masked
            assert self._current
            self._current.catch_up(lockstep.input_ids)
            self._lockstep = None
        shape = scores.shape
        if input_ids.ndim != 2 or len(shape) != 2 or input_ids.shape[0] != shape[0]:
            raise ValueError(
                "expected input_ids [rows, length] and scores [rows, width], "
                f"got {tuple(input_ids.shape)} and {tuple(shape)}"
            )
        if on_device := self._on_device:
            assert self._current
            if on_device.is_next_step(input_ids) and shape[1] == self._current.width:
                return on_device.step(input_ids, scores)
            self._return_to_host(on_device, self._current)
        generation = self._follow(input_ids, shape[1])
        masked = self._mask(generation, scores)
        if self._precomputes and not any(rules.lacks_fsm for rules in generation.rules if rules):
            if input_ids.device == scores.device:
                self._on_device = self._move_to_device(generation, input_ids)
        elif generation.is_in_step and not generation.is_irregular and self._budget is None:
            self._lockstep = self._start_lockstep(generation, input_ids, scores)
        return masked

    def _start_lockstep(
        self, generation: Generation, input_ids: "torch.Tensor", scores: "torch.Tensor"
    ) -> "Lockstep | None":
        from fastguide.decoding import lockstep

        if not lockstep.is_usual(input_ids, scores) or any(generation.errors()):
            return None
        matchers = [
            each for each in generation.matchers() if each and each._rules.engine.has_grammar
        ]
        if not 0 < len(matchers) == len(input_ids):
            return None
        return lockstep.Lockstep(matchers, input_ids, scores)

    def _mask(self, generation: Generation, scores: "torch.Tensor") -> "torch.Tensor":
        """A row that reaches a limit is stopped, with a warning. If all have, it raises."""
        while True:
            try:
                masked: torch.Tensor = load_tensors().masked_copy(scores, generation.matchers())
                break
            except LimitError as error:
                if error.row is None or generation.errors()[error.row]:
                    raise
                generation.fail(error.row, error)
        if any(errors := generation.errors()):
            if all(errors) and errors[0]:
                raise errors[0]
            rows = [row for row, each in enumerate(errors) if each]
            message = f"rows {rows} are stopped before they are complete: {errors[rows[0]]}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return masked

    def __getstate__(self) -> dict[str, Any]:
        return {
            "guides": self._guides,
            "stop_ids": self._stop_ids,
            "budget": self._budget,
            "precomputes": self._precomputes,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._guides, self._stop_ids = state["guides"], state["stop_ids"]
        self._budget = state.get("budget")  # The first pickles have none.
        self._precomputes = state.get("precomputes", False)
        self.reset()

    def _move_to_device(
        self, generation: Generation, input_ids: "torch.Tensor"
    ) -> "DeviceGeneration | None":
        """A call that takes tokens back, or uses two models, would move to and fro."""
        from fastguide.decoding.fsm_worker import fsm_if_ready
        from fastguide.device.generation import DeviceGeneration

        if generation.is_irregular or self._paused:
            return None
        rows_per_guide, fsms = len(input_ids) // len(self._guides), []
        for guide, rules in zip(self._guides, generation.rules[::rows_per_guide], strict=True):
            fsm = None
            if guide and rules:
                fsm = fsm_if_ready(rules, functools.partial(guide._precompute, device="cpu"))
                if fsm is None:
                    return None
            fsms += [fsm] * rows_per_guide
        if len({fsm.vocabulary for fsm in fsms if fsm}) != 1:
            return None
        return DeviceGeneration(fsms, input_ids, generation.prompt_length)

    def _return_to_host(self, on_device: "DeviceGeneration", generation: Generation) -> None:
        input_ids, length = on_device.input_ids, int(on_device.prompt_lengths[0])
        self._on_device = None
        self._current = Generation(input_ids[:, :length], generation.width, generation.rules, None)
        self._current.catch_up(input_ids)

    def _follow(self, input_ids: "torch.Tensor", width: int) -> Generation:
        """The call that these rows belong to, moved to them."""
        current, paused = self._current, self._paused
        if current and current.width == width and current.follow(input_ids):
            return current
        rules = self._rules(len(input_ids), width)
        if current and current.width != width:
            if current.rules == rules and current.follow(input_ids):
                return current
            if paused and paused.width == width:
                if abs(width - current.width) > _MAX_PADDING and paused.is_extended_by(input_ids):
                    self.reset()
                    raise ValueError(
                        "two models with different tokenizers are calling this guide in turn; "
                        "an assistant model must have the tokenizer of the main one"
                    )
                if paused.follow(input_ids):
                    self._current, self._paused = paused, current
                    return paused
            self._paused = current
        self._current = Generation(input_ids, width, rules, self._budget)
        return self._current

    def _rules(self, rows: int, width: int) -> list[Rules | None]:
        rows_per_guide, remainder = divmod(rows, len(self._guides))
        if remainder:
            raise ValueError(f"{len(self._guides)} guides do not divide among {rows} rows")
        rules: list[Rules | None] = []
        for guide, stop_ids in zip(self._guides, self._stop_ids, strict=True):
            rules += [guide._rules_for(stop_ids, width) if guide else None] * rows_per_guide
        return rules
