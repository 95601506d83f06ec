"""The command line of the benchmarks that run a model on SNIPS and BFCL."""

import argparse
from pathlib import Path

from harness import answers, inputs


def parse_with_samples(
    parser: argparse.ArgumentParser,
) -> tuple[argparse.Namespace, dict[str, list[answers.Question]]]:
    """Return the arguments, and the questions that they choose from each sample."""
    parser.add_argument("--data", type=Path, default=inputs.data_folder())
    parser.add_argument("--model", default=inputs.SMOLLM)
    parser.add_argument("--every", type=int, default=1, help="take only every so many prompts")
    parser.add_argument("--first", type=int, default=0, help="from this one on")
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.exit(
            message="skipped: set --data or FASTGUIDE_DATA to a folder with SNIPS and BFCL\n"
        )
    return arguments, {
        name: list(read(arguments.data))[arguments.first :: arguments.every]
        for name, read in (("SNIPS", answers.snips), ("BFCL", answers.bfcl))
    }
