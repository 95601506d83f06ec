"""Tokens a pass on SNIPS and BFCL, whose wording varies, against transformers' prompt lookup.

A `Generator` first answers each prompt. Greedy output does not depend on drafts, so the passes of
the other drafters are then counted along those answers, with no model.
"""

import argparse
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.generation.candidate_generator import PromptLookupCandidateGenerator

import fastguide
from benchmarks import report
from benchmarks.samples import parse_with_samples
from fastguide import Batch, Drafter, Guide
from fastguide.generation.task import Task
from harness import answers

BUDGET, MAX_DRAFTS = 128, 32
USUAL_LOOKUP = 10, 2  # Drafts, and the longest match: its documented use, and its default.
OTHER_LOOKUPS = [(MAX_DRAFTS, length) for length in (2, 4, 8)]


class Answer(NamedTuple):
    guide: Guide
    prompt: list[int]
    tokens: list[int]
    passes: int


def answer_all(model: Any, tokenizer: Any, questions: Sequence[answers.Question]) -> list[Answer]:
    """One by one, with nothing learnt at first. A model that loops is too easy, and is left out."""

    def count(*_: object) -> None:
        passes.append(None)

    generator, guides, found, passes = fastguide.Generator(model, tokenizer), {}, [], []
    with model.register_forward_pre_hook(count):
        generator("Is 7 prime?", bool)
        fastguide.clear_caches()
        for chat, schema, _ in questions:
            guide = guides.get(id(schema)) or guides.setdefault(
                id(schema), fastguide.json_guide(schema, tokenizer)
            )
            passes.clear()
            with mock.patch.object(Task, "value", autospec=True, side_effect=Task.value) as value:
                generator(chat, guide, max_new_tokens=BUDGET, as_text=True, repair=False)
            task = value.call_args.args[0]
            tokens = task.transcript.tokens()
            if not task.transcript.matcher().was_limited:
                found.append(Answer(guide, task.start.ids, tokens, len(passes)))
    return found


def passes_along(tokens: list[int], draft: Callable[[int], list[int]]) -> int:
    """`draft` is given how many tokens have been written. The stop token needs no pass."""
    written = passes = 0
    while written < len(tokens) - 1:
        drafts = draft(written)
        while drafts and drafts.pop(0) == tokens[written] and written < len(tokens) - 1:
            written += 1
        written += 1
        passes += 1
    return passes


def lookup_passes(answer: Answer, most: int, longest: int, width: int) -> int:
    """As in `generate`, it sees the guide, and so skips matches that are not allowed."""

    def mask(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        written = ids[0, len(answer.prompt) :].tolist()
        matcher.reset()
        assert all(map(matcher.advance, written))
        fastguide.mask_logits(scores := scores.clone(), [matcher])
        return scores

    def draft(written: int) -> list[int]:
        ids = torch.tensor([answer.prompt + answer.tokens[:written]])
        return lookup.get_candidates(ids)[0][0, ids.shape[1] :].tolist()

    matcher = answer.guide.matcher()
    lookup = PromptLookupCandidateGenerator(None, most, longest, 1 << 20, mask, width)
    return passes_along(answer.tokens, draft)


def drafter_passes(found: Sequence[Answer], tokenizer: Any, learns: bool) -> int:
    def draft(written: int) -> list[int]:
        batch.advance([answer.tokens[taken[-1] : written]])
        taken.append(written)
        drafts = drafter.propose(MAX_DRAFTS, min_chance=0.02)
        return drafts.token_ids[0, : drafts.counts[0]].tolist()

    batch, total = Batch([None]), 0
    drafter = Drafter(batch, tokenizer)
    for answer in found:
        drafter = drafter if learns else Drafter(batch, tokenizer)
        batch.reset(0, answer.guide)
        drafter.start(0, answer.prompt)
        taken = [0]
        total += passes_along(answer.tokens, draft)
        draft(len(answer.tokens))
    return total


def column(found: Sequence[Answer], tokenizer: Any) -> dict[str, str]:
    tokens = sum(len(each.tokens) for each in found)
    usual, *others = (
        sum(lookup_passes(each, *setting, len(tokenizer)) for each in found)
        for setting in (USUAL_LOOKUP, *OTHER_LOOKUPS)
    )
    passes = {
        "prompt lookup, as usual": usual,
        "prompt lookup, at its best": min(others),
        "`Generator`, at this CPU's costs": sum(each.passes for each in found),
        "`Drafter`": drafter_passes(found, tokenizer, learns=True),
        "`Drafter`, new for each prompt": drafter_passes(found, tokenizer, learns=False),
    }
    return {name: f"{tokens / count:.2f}" for name, count in passes.items()}


def main() -> None:
    arguments, samples = parse_with_samples(argparse.ArgumentParser(description=__doc__))
    report.print_setting("torch", "transformers")
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    columns = {}
    for name, questions in samples.items():
        with warnings.catch_warnings(action="ignore", category=fastguide.RowWarning):
            found = answer_all(model, tokenizer, questions)
        columns[f"{name}, {len(found)} of {len(questions)} prompts"] = column(found, tokenizer)
    first = next(iter(columns.values()))
    rows = ([name, *(each[name] for each in columns.values())] for name in first)
    report.print_table(["Tokens a pass", *columns], rows)


if __name__ == "__main__":
    main()
