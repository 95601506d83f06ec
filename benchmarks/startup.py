"""Seconds from `import fastguide` to the first mask, in a new process with a ready tokenizer."""

import copy
import os
import statistics
import subprocess
import sys
import tempfile
from time import perf_counter

from benchmarks import report
from harness import inputs

SCRIPT = """
from time import perf_counter
from harness import inputs
import torch
tokenizer = inputs.llama3()
marks = [perf_counter()]
import fastguide.guide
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


def compare_vocabularies() -> None:
    """Ours includes the tables that a vocabulary's first guide sets up."""
    import llguidance.hf

    from fastguide import Vocabulary, regex_guide

    regex_guide("a", Vocabulary([b"a", None], 1))  # Loads the kernels.
    builders, times = (lambda each: regex_guide("a", each), llguidance.hf.from_tokenizer), []
    for build in builders * 3:
        tokenizer = copy.deepcopy(inputs.llama3())
        began = perf_counter()
        build(tokenizer)
        times.append(perf_counter() - began)
    ours, theirs = min(times[::2]), min(times[1::2])
    cells = map(report.figure, (ours, theirs, ours / theirs))
    report.print_table(
        ["Seconds, best of 3", "fastguide", "llguidance", "ratio"], [["vocabulary", *cells]]
    )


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
    compare_vocabularies()


if __name__ == "__main__":
    main()
