"""The time and memory that each hard grammar or output takes, in a process with a memory cap."""

import argparse

from benchmarks import report
from harness.hard_cases import CASES, attempt


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    report.print_setting("numba")
    rows = []
    for name, case in CASES.items():
        outcome, seconds, mebibytes = attempt(case)
        rows.append([name.replace("*", r"\*"), outcome, f"{seconds:.2f}", f"{mebibytes:.0f}"])
    report.print_table(["Case", "outcome", "seconds", "MiB"], rows)


if __name__ == "__main__":
    main()
