"""Seconds from `import fastguide` to the first mask, in a new process with a ready tokenizer."""

import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks import report

SCRIPT = """
from time import perf_counter
from benchmarks import inputs
import torch
tokenizer = inputs.llama3()
marks = [perf_counter()]
import fastguide
marks.append(perf_counter())
vocabulary = fastguide.Vocabulary.from_tokenizer(tokenizer)
marks.append(perf_counter())
guide = fastguide.json_guide({"properties": {"name": {"type": "string"}}}, tokenizer)
guide(torch.zeros(1, 1, dtype=torch.long), torch.zeros(1, len(tokenizer)))
marks.append(perf_counter())
print(*(later - earlier for earlier, later in zip(marks, marks[1:])), marks[-1] - marks[0])
"""


def run(cache: str) -> list[float]:
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment)
    return [float(word) for word in output.split()]


def main() -> None:
    report.print_setting("numba", "transformers")
    with tempfile.TemporaryDirectory() as cache:
        first = run(cache)
        later = [
            statistics.median(each) for each in zip(*[run(cache) for _ in range(5)], strict=True)
        ]
    report.print_table(
        ["Seconds", "import", "vocabulary", "kernels and first mask", "total"],
        [
            ["first use", *map(report.figure, first)],
            ["later, median of 5", *map(report.figure, later)],
        ],
    )


if __name__ == "__main__":
    main()
