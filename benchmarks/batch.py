"""A `Batch` of 256 warm rows against a loop over matchers, and the processor on unusual rows.

The rows are at different places in valid instances of 32 MaskBench schemas. A quarter have budgets
and an eighth no guide. Host time is a step with the masking kernel left out, which is what a GPU
waits for. The vocabulary is Llama 3's, on one thread. A ratio is the median of those within a
round, with their range.
"""

import argparse
import contextlib
import random
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import torch

import fastguide
from benchmarks import processor_rows, report
from benchmarks.processor_call import keep_freed_memory
from benchmarks.rounds import interleaved, ratio_cell
from harness import corpus, inputs

SCHEMAS, ROWS_OF_A_SCHEMA, STEPS = 32, 8, 24
INSTANCE_TOKENS = range(40, 400)

Step = Callable[[torch.Tensor], object]  # Takes a token for each row.


class Row(NamedTuple):
    guide: fastguide.Guide | None
    budget: int | None
    prefix: list[int]  # Taken before the first step.
    script: list[int]  # A token for each step, and the one that follows them.


def instances(data: Path) -> Iterator[tuple[fastguide.Guide, list[int]]]:
    """One for each schema, in a seeded order. Each fits a budget of twice its length."""
    cases = list(inputs.maskbench_cases(data, every=7))
    random.Random(0).shuffle(cases)
    for case, guide in corpus.guides(cases, inputs.llama3_tiktoken()):
        for tokens in corpus.instances(case, guide, is_compact=False):
            if len(tokens) not in INSTANCE_TOKENS or guide.min_tokens() > len(tokens):
                continue
            if guide.matcher(max_tokens=2 * len(tokens)).validate(tokens) == len(tokens):
                yield guide, tokens
                break


def load_rows(data: Path) -> list[Row]:
    rng, rows = random.Random(0), []
    for guide, tokens in instances(data):
        kinds = [(None, None), (guide, 2 * len(tokens)), (guide, 2 * len(tokens))]
        kinds += [(guide, None)] * (ROWS_OF_A_SCHEMA - len(kinds))
        places = rng.sample(range(len(tokens) - STEPS - 1), len(kinds))
        for kind, place in zip(kinds, places, strict=True):
            rows.append(Row(*kind, tokens[:place], tokens[place : place + STEPS + 1]))
        if len(rows) == SCHEMAS * ROWS_OF_A_SCHEMA:
            return rng.sample(rows, len(rows))
    raise ValueError(f"{data} has fewer than {SCHEMAS} schemas with a long enough instance")


def start_batch(rows: list[Row], logits: torch.Tensor | None) -> Step:
    """Without logits, a step only advances."""
    batch = fastguide.Batch([row.guide for row in rows], max_tokens=[row.budget for row in rows])
    longest = max(len(row.prefix) for row in rows)
    batch.advance([row.prefix + [-1] * (longest - len(row.prefix)) for row in rows])
    return batch.advance if logits is None else partial(batch.step, logits)


def start_loop(rows: list[Row], logits: torch.Tensor | None) -> Step:
    matchers = [row.guide and row.guide.matcher(max_tokens=row.budget) for row in rows]
    for matcher, row in zip(matchers, rows, strict=True):
        for token in row.prefix if matcher else ():
            matcher.advance(token)

    def step(token_ids: torch.Tensor) -> None:
        for matcher, token in zip(matchers, token_ids.tolist(), strict=True):
            if matcher is not None:
                matcher.advance(token)
        if logits is not None:
            fastguide.mask_logits(logits, matchers)

    return step


def start_fill(rows: list[Row], logits: torch.Tensor) -> Step:
    return lambda token_ids: logits.fill_(-torch.inf)


def masking_kernel() -> Any:
    """What has the `run` that writes the logits."""
    from fastguide.device.kernels import mask_numba

    return mask_numba.mask_rows


@contextlib.contextmanager
def without_masking() -> Iterator[None]:
    kernel = masking_kernel()
    run, kernel.run = kernel.run, lambda *arguments: None
    try:
        yield
    finally:
        kernel.run = run


def script_of(rows: list[Row]) -> torch.Tensor:
    return torch.tensor([row.script for row in rows]).T.contiguous()


def one_round(
    start: Callable[[], Step], script: torch.Tensor, restore: Callable[[], object] = lambda: None
) -> float:
    """The median seconds of a step."""
    step, times = start(), []
    for token_ids in script[:STEPS]:
        restore()
        began = perf_counter()
        step(token_ids)
        times.append(perf_counter() - began)
    return statistics.median(times)


def check_masks(rows: list[Row], start: Callable[..., Step], width: int) -> None:
    """A row that had failed would be timed doing less than it should."""
    logits, script = torch.zeros(len(rows), width, dtype=torch.bfloat16), script_of(rows)
    one_round(partial(start, rows, logits), script, logits.zero_)
    is_guided = [row.guide is not None for row in rows]
    following = logits.gather(1, script[STEPS, :, None])
    if following.isinf().any() or logits.isinf().any(1).tolist() != is_guided:
        raise RuntimeError(f"{start.__name__} gave a wrong mask")


def comparisons(
    rows: list[Row], has_batch: bool, rounds: int
) -> Iterator[tuple[str, dict[str, list[float]]]]:
    """Each title, with the seconds in each round of "batch" and of "baseline"."""
    width, script = inputs.llama3_tiktoken().n_vocab, script_of(rows)
    for start in (start_loop, start_batch) if has_batch else (start_loop,):
        check_masks(rows, start, width)

    def against(
        baseline: Callable[..., Step],
        logits: torch.Tensor | None,
        batch: Callable[..., Step] = start_batch,
        **options: Any,
    ) -> dict[str, list[float]]:
        starts = {"baseline": baseline} | ({"batch": batch} if has_batch else {})
        runs = {
            name: partial(one_round, partial(start, rows, logits), script, **options)
            for name, start in starts.items()
        }
        return interleaved(runs, rounds)

    yield "`advance`, against a loop over matchers", against(start_loop, None)
    if has_batch:
        from fastguide.decoding.cpu_rows import MOVES

        def start_anew(rows: list[Row], logits: None) -> Step:
            MOVES.arrays["moves"].view("u1").fill(0)
            return start_batch(rows, logits)

        title = "the same, after emptying the cache of whole-token moves"
        yield title, against(start_loop, None, batch=start_anew)
    untouched = torch.zeros(len(rows), width)
    with without_masking():
        times = against(start_loop, untouched)
    if untouched.any():
        raise RuntimeError("the logits were masked by another kernel than the one left out")
    yield "host time, against that loop and `mask_logits`", times
    for dtype in ("float32", "bfloat16") if has_batch else ():
        scores = torch.randn(len(rows), width).to(getattr(torch, dtype))
        logits = scores.clone()
        times = against(start_fill, logits, restore=partial(logits.copy_, scores))
        yield f"`step` in {dtype}, against `fill_`", times


def print_table(rows: list[Row], has_batch: bool, rounds: int) -> None:
    def median(times: list[float]) -> str:
        return report.figure(1e6 * statistics.median(times))

    lines = []
    for title, times in comparisons(rows, has_batch, rounds):
        lines.append([title, median(times["baseline"])])
        if has_batch:
            lines[-1] += [median(times["batch"]), ratio_cell(times["batch"], times["baseline"])]
    columns = ["baseline", "`Batch`", "ratio"] if has_batch else ["baseline"]
    report.print_table([f"Microseconds a step, {len(rows)} rows", *columns], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=inputs.data_folder(), help="holds maskbench/")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--loop-only", action="store_true", help="only the loops, for a version with no Batch"
    )
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.exit(message="skipped: set --data or FASTGUIDE_DATA to a jsonschemabench checkout\n")
    report.use_one_thread()
    torch.set_num_threads(1)
    keep_freed_memory()
    report.print_setting("numba", "torch")
    print_table(load_rows(arguments.data), not arguments.loop_only, arguments.rounds)
    if not arguments.loop_only:
        processor_rows.print_table(arguments.rounds)


if __name__ == "__main__":
    main()
