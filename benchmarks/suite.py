"""How many schemas of the official JSON Schema tests are exact, inexact and unsound."""

import argparse
import collections
from pathlib import Path

from benchmarks import report
from harness import inputs
from harness.suite import VERDICTS, judge


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=inputs.data_folder(), help="holds tests/")
    data = parser.parse_args().data
    if data is None or not (data / "tests").is_dir():
        parser.exit(message="skipped: set --data or FASTGUIDE_DATA to a checkout of the suite\n")
    rows = []
    for folder in sorted((data / "tests").glob("draft*")):
        counts = collections.Counter(verdict for _, verdict in judge(folder))
        rows.append([folder.name, counts.total(), *(counts[verdict] for verdict in VERDICTS)])
    report.print_table(["Draft", "schemas", *VERDICTS], rows)


if __name__ == "__main__":
    main()
