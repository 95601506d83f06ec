"""`sample_tokens` against masking, softmax and `multinomial`, for 64 rows along real JSON."""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import torch
import transformers

from benchmarks import report
from benchmarks.batch import instances
from benchmarks.rounds import interleaved, ratio_cell
from fastguide import Batch, sample_tokens
from harness import inputs

SCHEMAS, ROWS_OF_A_SCHEMA = 32, 2
WARPERS = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
}
SETTINGS = ({}, {"temperature": 0.7, "top_k": 50}, {"top_p": 0.9})


def batch_along_instances(data: Path) -> Batch:
    """Each row is at a random place in a valid instance of a MaskBench schema."""
    rng, batch = random.Random(0), Batch()
    for guide, tokens in islice(instances(data), SCHEMAS):
        for _ in range(ROWS_OF_A_SCHEMA):
            row = batch.append(guide)
            batch.advance([tokens[: rng.randrange(1, len(tokens))]], rows=[row])
    return batch


def usual(logits: torch.Tensor, batch: Batch, **settings: float) -> torch.Tensor:
    scores = batch.mask(logits)
    for name, value in settings.items():
        scores = WARPERS[name](value)(None, scores)
    return torch.multinomial(scores.softmax(-1), 1)


def microseconds(sample: Callable[[torch.Tensor], object], logits: torch.Tensor) -> float:
    logits = logits.clone()
    began = time.process_time()
    sample(logits)
    return 1e6 * (time.process_time() - began) / len(logits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=inputs.data_folder(), help="holds maskbench/")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.exit(message="skipped: set --data or FASTGUIDE_DATA to a jsonschemabench checkout\n")
    torch.set_num_threads(1)
    report.print_setting("torch")
    batch, rows = batch_along_instances(arguments.data), []
    logits = 3 * torch.randn(len(batch), batch.vocab_size, generator=torch.manual_seed(0))
    for settings in SETTINGS:
        runs = {
            way: partial(microseconds, partial(way, batch=batch, **settings), logits)
            for way in (usual, sample_tokens)
        }
        theirs, ours = interleaved(runs, arguments.rounds).values()
        name = ", ".join(f"`{name}={value}`" for name, value in settings.items()) or "no options"
        medians = (report.figure(statistics.median(each)) for each in (theirs, ours))
        rows.append([name, *medians, ratio_cell(ours, theirs)])
    header = ["Microseconds a row", "mask, softmax, `multinomial`", "`sample_tokens`", "ratio"]
    report.print_table(header, rows)


if __name__ == "__main__":
    main()
