"""Mistakes in a call of transformers' `generate`, which would otherwise pass in silence."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from fastguide.decoding.arguments import integers
from fastguide.decoding.batch import Batch
from fastguide.decoding.compiled import TokenIds
from fastguide.decoding.hf.call_stack import ASSISTED, SAMPLING, GenerateCall
from fastguide.decoding.row import GuideLike
from fastguide.errors import warn
from fastguide.vocabulary import Vocabulary

_FEW_TOKENS = 64  # A tokenizer and its model may differ by a few added tokens.
if TYPE_CHECKING:
    import torch

Guides: TypeAlias = Sequence[GuideLike | None]

_IDLE_STEPS = 2  # A compiled `generate` takes one step more than it needs.


class NotIterable:
    """Gives a clear error when a guide is passed in place of the list `logits_processor`."""

    def __len__(self) -> NoReturn:
        name = type(self).__name__
        raise TypeError(f"a {name} is not a list; put it in one, as in logits_processor=[guide]")

    __iter__ = __len__

    def __bool__(self) -> bool:
        return True


def describe_other_tokenizer(vocabulary: Vocabulary, width: int) -> str | None:
    """A warning if logits of this width are more or fewer than padding would explain."""
    spare = width - len(vocabulary)
    is_padding = spare <= _FEW_TOKENS or (width % 8 == 0 and spare <= width // 10)
    if is_padding and width >= vocabulary.tables.text_end - _FEW_TOKENS:
        return None
    return (
        f"the model has {width} logits, but the guide's tokenizer has {len(vocabulary)} tokens; "
        "with another model's tokenizer, the output is not guided"
    )


class GenerateWarnings:
    """Warns of the mistakes in one processor's part of one call."""

    def __init__(self, call: GenerateCall, guides: Guides, stop_ids: Sequence[TokenIds]) -> None:
        config = call.variables["generation_config"]
        self._guides = guides
        self._stop_ids = [
            list(guide.compiler.stop_ids(ids)) if guide else []
            for guide, ids in zip(guides, stop_ids, strict=True)
        ]
        self._their_stop_ids = stop_ids_of(config)
        self._ignored_stop_ids = set[int]().union(*self._stop_ids) - self._their_stop_ids
        # Some beams always run to the end, though they are not returned.
        self._last_length = config.max_length - 1 if call.loop in (SAMPLING, ASSISTED) else None
        self._idle_steps = 0
        self.unstopped_rows: list[int] = []
        """Those that reached the length limit, and may have taken no stop token there."""

    def check_start(
        self, prompts: Any, shape: "torch.Size", all_guides: Sequence[Guides], is_later_batch: bool
    ) -> None:
        """Warn of mistakes in the call's arguments. `all_guides` has those of each processor."""
        mistakes = [
            *_shared_rows(all_guides, shape[0]),
            *_shared_guides(len(self._guides), prompts, is_later_batch),
        ]
        for guide, stop_ids in zip(self._guides, self._stop_ids, strict=True):
            if guide:
                mistakes += filter(
                    None, [describe_other_tokenizer(guide.compiler.vocabulary, shape[1])]
                )
                mistakes += self._stops_within_text(guide, stop_ids)
        for message in dict.fromkeys(mistakes):
            warn(message)

    def check_step(self, length: int, batch: Batch, masked: "torch.Tensor") -> None:
        if length == self._last_length:
            self._check_last_step(batch, masked)
        if self._ignored_stop_ids and not batch.is_precomputed:
            self._idle_steps = self._idle_steps + 1 if set(batch.status) == {"stopped"} else 0
            if self._idle_steps == _IDLE_STEPS:
                warn(
                    "every row has stopped, but generate goes on, since it does not stop at "
                    f"{sorted(self._ignored_stop_ids)}; give the guide "
                    "eos_token_ids=model.generation_config.eos_token_id"
                )

    def _check_last_step(self, batch: Batch, masked: "torch.Tensor") -> None:
        """Note the rows that may be cut off. Only one with no other choice surely stops here."""
        is_allowed = masked.isfinite()
        is_accepting = batch.is_accepting
        self.unstopped_rows = []
        for row, status in enumerate(batch.status):
            stop_ids = self._stop_ids[row * len(self._guides) // len(batch)]
            stop_ids = [each for each in stop_ids if each < masked.shape[1]]
            if status == "running" and is_allowed[row].sum() > is_allowed[row, stop_ids].sum():
                self.unstopped_rows.append(row)
        if rows := [row for row in self.unstopped_rows if not is_accepting[row]]:
            warn(
                f"the token limit cuts off rows {rows} before their stop token; raise "
                "max_new_tokens, or give it to the guide too: guide.processor(max_new_tokens=...)"
            )

    def _stops_within_text(self, guide: GuideLike, stop_ids: list[int]) -> Iterator[str]:
        tokens = guide.compiler.vocabulary.tokens
        for token in sorted(self._their_stop_ids.difference(stop_ids)):
            if 0 <= token < len(tokens) and tokens[token]:
                yield (
                    f"generate stops at the token {token}, which is text to the guide, so the "
                    "output may be cut off; check that this is the model's own tokenizer, and give "
                    f"the guide eos_token_ids={sorted(self._their_stop_ids)}"
                )


def stop_ids_of(generation_config: Any) -> set[int]:
    ids = generation_config.eos_token_id
    return set() if ids is None else set(integers(ids, "eos_token_id").ravel().tolist())


def _shared_rows(all_guides: Sequence[Guides], rows: int) -> Iterator[str]:
    if len(all_guides) < 2:
        return
    for row in range(rows):
        guides = (each[row * len(each) // rows] for each in all_guides)
        if len({id(guide.compiler) for guide in guides if guide}) > 1:
            yield (
                "logits_processor has several guides, and each masks every row; where they "
                "disagree, the last one wins. For a guide for each prompt, pass "
                "logits_processor=[GuideProcessor([first, second])]"
            )


def _shared_guides(guides: int, prompts: Any, is_later_batch: bool) -> Iterator[str]:
    """Warnings where a guide from a list covers rows that are not copies of one prompt."""
    if guides > 1 and is_later_batch:
        yield (
            f"each of this pipeline's batches gets the same {guides} guides; "
            "for a guide for each prompt, set batch_size to the number of prompts"
        )
    elif 1 < guides < len(prompts):
        groups = prompts.chunk(guides)
        if len(prompts) % guides or not all((group == group[0]).all() for group in groups):
            yield (
                f"there are {guides} guides for {len(prompts)} prompts, so different prompts "
                "share a guide; give one guide for each prompt"
            )
