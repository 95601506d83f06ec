"""The logits processor for transformers' `generate`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from fastguide.logits import load_tensors
from fastguide.matcher import Rules
from fastguide.sequences import Generation

if TYPE_CHECKING:
    import torch

_MAX_PADDING = 1024  # Models with one tokenizer round its size up by less than this.


class _Guide(Protocol):
    def _stop_ids(self, eos_token_ids: Any) -> tuple[int, ...]: ...
    def _rules_for(self, stop_ids: tuple[int, ...], width: int) -> Rules: ...


class GuideProcessor:
    """A logits processor with state of its own. Use it from one thread at a time.

    Args:
        guides: One guide for every row, or a list with one for each prompt. None leaves a prompt
            unguided. A prompt's guide covers all its beams and returned sequences.
        eos_token_ids: The id or ids that end a sequence; by default each guide's.
    """

    def __init__(
        self,
        guides: _Guide | Sequence[_Guide | None],
        *,
        eos_token_ids: int | Iterable[int] | None = None,
    ) -> None:
        self._guides = list(guides) if isinstance(guides, Sequence) else [guides]
        if not self._guides or not all(g is None or hasattr(g, "_rules_for") for g in self._guides):
            raise TypeError("expected a Guide, or a list with a Guide or None for each prompt")
        if isinstance(eos_token_ids, Iterator):
            eos_token_ids = list(eos_token_ids)
        self._stop_ids = [guide._stop_ids(eos_token_ids) if guide else () for guide in self._guides]
        self.reset()

    def reset(self) -> None:
        """Take the next rows as new prompts, even if they look like the last ones continued."""
        self._current: Generation | None = None
        self._paused: Generation | None = None  # The last call with logits of another width.

    def __call__(self, input_ids: "torch.Tensor", scores: "torch.Tensor") -> "torch.Tensor":
        """Return a masked copy of the scores, in which no guided row is all -inf."""
        shape = scores.shape
        if input_ids.ndim != 2 or len(shape) != 2 or input_ids.shape[0] != shape[0]:
            raise ValueError(
                "expected input_ids [rows, length] and scores [rows, width], "
                f"got {tuple(input_ids.shape)} and {tuple(shape)}"
            )
        generation = self._follow(input_ids, shape[1])
        masked: torch.Tensor = load_tensors().masked_copy(scores, generation.matchers())
        return masked

    def __getstate__(self) -> dict[str, Any]:
        return {"guides": self._guides, "stop_ids": self._stop_ids}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._guides, self._stop_ids = state["guides"], state["stop_ids"]
        self.reset()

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
        self._current = Generation(input_ids, width, rules)
        return self._current

    def _rules(self, rows: int, width: int) -> list[Rules | None]:
        rows_per_guide, remainder = divmod(rows, len(self._guides))
        if remainder:
            raise ValueError(f"{len(self._guides)} guides do not divide among {rows} rows")
        rules: list[Rules | None] = []
        for guide, stop_ids in zip(self._guides, self._stop_ids, strict=True):
            rules += [guide._rules_for(stop_ids, width) if guide else None] * rows_per_guide
        return rules
