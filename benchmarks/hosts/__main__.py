"""The guidance time of a step in each host, beside other engines there.

Each host runs in its own environment, from `make test-hosts`. FASTGUIDE_HOSTS names their folder.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import report

HOSTS = ("continuous_batching", "llama_cpp", "mlx_lm", "sglang")


def rows_of(host: str) -> list[list[str]]:
    folder = Path(os.environ.get("FASTGUIDE_HOSTS", ".venv-hosts"))
    python = sys.executable if host == HOSTS[0] else folder / host / "bin" / "python"
    output = subprocess.check_output([python, "-m", f"benchmarks.hosts.{host}"], text=True)
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", nargs="+", choices=HOSTS, default=HOSTS)
    hosts = parser.parse_args().hosts
    report.use_one_thread()
    report.print_table(
        ["Host", "rows", "other engine", "its µs a step", "fastguide's", "ratio"],
        (row for host in hosts for row in rows_of(host)),
    )


if __name__ == "__main__":
    main()
