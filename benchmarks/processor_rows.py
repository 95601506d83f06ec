"""The transformers processor on rows that are not plain, called directly inside a JSON string."""

import itertools
import random
import statistics
from collections.abc import Callable
from functools import partial
from time import perf_counter

import torch

import fastguide
from benchmarks import report
from benchmarks.processor_call import OPENING, PROMPT_LENGTH, SCHEMA, STORY, Processor
from benchmarks.rounds import interleaved, ratio_cell
from harness import inputs

ROWS, BEAMS, STEPS = 64, 4, 16
BUDGET = 200


def calls(has_beams: bool) -> list[torch.Tensor]:
    """The ids at each call, and after the last. Each prompt has four rows, which part in a string.

    Each beam goes on from any beam of its prompt, so rows move, repeat and end.
    """
    encoding, rng = inputs.llama3_tiktoken(), random.Random(0)
    story = encoding.encode(STORY)
    steps = [torch.tensor([[1000 + row // BEAMS] * PROMPT_LENGTH for row in range(ROWS)])]
    for token in encoding.encode(OPENING):
        steps.append(torch.column_stack([steps[-1], torch.full((ROWS,), token)]))
    for _ in range(STEPS):
        parents = list(range(ROWS))
        if has_beams:
            parents = [row - row % BEAMS + rng.randrange(BEAMS) for row in parents]
        tokens = [token for _ in range(ROWS // BEAMS) for token in rng.sample(story, BEAMS)]
        steps.append(torch.column_stack([steps[-1][parents], torch.tensor(tokens)]))
    return steps


def one_round(
    make: Callable[[], Processor], steps: list[torch.Tensor], scores: torch.Tensor, stop_id: int
) -> float:
    """The median seconds of a call inside the string."""
    processor, times = make(), []
    for input_ids, following in itertools.pairwise(steps):
        began = perf_counter()
        masked = processor(input_ids, scores)
        times.append(perf_counter() - began)
        if masked[0, [following[0, -1], stop_id]].isinf().tolist() != [False, True]:
            raise RuntimeError("the processor gave a wrong mask")
        del masked
    return statistics.median(times[-STEPS:])


def print_table(rounds: int) -> None:
    guide = fastguide.json_guide(SCHEMA, inputs.llama3_tiktoken())
    some = [None if prompt % 8 == 7 else guide for prompt in range(ROWS // BEAMS)]
    plain, scores = calls(has_beams=False), torch.randn(ROWS, len(guide.vocabulary))
    ways = {
        "plain": (guide.processor, plain),
        "beams": (guide.processor, calls(has_beams=True)),
        "budgets": (partial(guide.processor, max_new_tokens=BUDGET), plain),
        "an eighth unguided": (partial(fastguide.GuideProcessor, some), plain),
        "`precompute=True`": (partial(guide.processor, precompute=True), plain),
    }
    stop_id = guide.eos_token_ids[0]
    runs = {name: partial(one_round, *way, scores, stop_id) for name, way in ways.items()}
    times = interleaved(runs, rounds)
    rows = (
        [name, report.figure(1e6 * statistics.median(each)), ratio_cell(each, times["plain"])]
        for name, each in times.items()
    )
    report.print_table([f"The processor, {ROWS} rows", "µs a call", "ratio to plain"], rows)
