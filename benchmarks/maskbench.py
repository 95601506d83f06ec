"""MaskBench: compile real schemas, and step through their instances.

Each engine has a process of its own, which is replaced if it crashes or runs out of time. The
engines take turns on small batches of schemas, so that a noisy minute falls on all of them.
"""

import argparse
import collections
import functools
import multiprocessing
import os
import resource
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import report
from benchmarks.engines import ENGINES, Engine, Fastguide, Sequence, warm_up
from benchmarks.refresh import HEADLINE_FIGURES
from fastguide import GrammarError, allocate_bitmask
from harness import inputs

FRESH = "fastguide-fresh"
SLOW_ENGINES = (FRESH, "glrmask-fast-compile", "xgrammar", "xgrammar-dynamic", "outlines-core")
OUTCOMES = ("passed", "refused", "valid rejected", "invalid accepted", "timed out", "crashed")
TURN = 25
MEMORY = 12 << 30

Instances = list[tuple[list[int], bool]]


@dataclass
class Result:
    outcome: str
    first_mask: int = 0
    cold: list[int] = field(default_factory=list)
    warm: list[int] = field(default_factory=list)


def is_accepted(
    sequence: Sequence, tokens: list[int], stop: int, row: NDArray[np.int32], times: list[int]
) -> bool:
    """A step is one mask and one advance. The mask decides whether the token was allowed."""
    fill, advance, may_stop = sequence
    for token in tokens:
        began = perf_counter_ns()
        fill()
        try:
            advance(token)
        except ValueError:  # How outlines-core refuses a token.
            return False
        elapsed = perf_counter_ns() - began
        if not row[token >> 5] >> (token & 31) & 1:
            return False
        times.append(elapsed)
    fill()
    return may_stop() if may_stop else bool(row[stop >> 5] >> (stop & 31) & 1)


def measure(engine: Engine, schema: Any, instances: Instances, stop: int, row: Any) -> Result:
    try:
        began = perf_counter_ns()
        start = engine.compile(schema)
        start().fill()
        result = Result("passed", perf_counter_ns() - began)
    except Exception as error:  # Rivals refuse with errors of any type.
        is_refusal = isinstance(error, GrammarError) or not isinstance(engine, Fastguide)
        return Result("refused" if is_refusal else "crashed")
    for times in (result.cold, result.warm):
        for tokens, is_valid in instances:
            if is_accepted(start(), tokens, stop, row, times) != is_valid:
                if not is_valid:
                    return Result("invalid accepted")
                result.outcome = "valid rejected"
    return result


class Worker:
    def __init__(self, name: str, tokenizer: Any) -> None:
        self.bitmask = allocate_bitmask(1, len(tokenizer))
        self.engine = ENGINES[name](tokenizer, self.bitmask)
        self.stop = tokenizer.eos_token_id
        self.launch()

    def launch(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=self.serve, args=(theirs,), daemon=True
        )
        self.process.start()
        theirs.close()
        self.connection.recv()  # It is warm.

    def relaunch(self) -> None:
        self.process.kill()
        self.process.join()
        self.launch()

    def serve(self, connection: Connection) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Rivals warn about many schemas.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        warm_up(self.engine)
        connection.send(None)
        while True:
            connection.send(measure(self.engine, *connection.recv(), self.stop, self.bitmask[0]))

    def run(self, schema: Any, instances: Instances, timeout: float) -> Result:
        try:
            self.connection.send((schema, instances))
            if self.connection.poll(timeout):
                return self.connection.recv()
            outcome = "timed out"
        except (EOFError, OSError):
            outcome = "crashed"
        self.relaunch()
        return Result(outcome)


def run(arguments: argparse.Namespace) -> dict[str, dict[str, Result]]:
    tokenizer = inputs.TOKENIZERS[arguments.vocabulary]()
    workers = {name: Worker(name, tokenizer) for name in arguments.engines}
    cases = list(enumerate(inputs.maskbench_cases(arguments.data, arguments.every)))
    encode = functools.partial(
        tokenizer.encode, add_special_tokens=False, split_special_tokens=True
    )
    results: dict[str, dict[str, Result]] = {name: {} for name in workers}
    for first in range(0, len(cases), TURN):
        for name, worker in workers.items():
            for number, case in cases[first : first + TURN]:
                if name not in SLOW_ENGINES or number % arguments.slow_every == 0:
                    instances = [(encode(text), is_valid) for text, is_valid in case.instances]
                    results[name][case.name] = worker.run(case.schema, instances, arguments.timeout)
                    if name == FRESH:
                        worker.relaunch()
    return results


def percentile(rank: float) -> Callable[[Any], Any]:
    return lambda times: np.percentile(times, rank)


FIGURES = {
    "first mask p50": ("first_mask", percentile(50)),
    "first mask p99": ("first_mask", percentile(99)),
    "cold mean": ("cold", np.mean),
    "cold p50": ("cold", percentile(50)),
    "cold p99": ("cold", percentile(99)),
    "cold p99.9": ("cold", percentile(99.9)),
    "cold worst": ("cold", np.max),
    "warm mean": ("warm", np.mean),
    "warm p99": ("warm", percentile(99)),
}


def figures(results: dict[str, Result], names: list[str]) -> list[float]:
    """In microseconds."""
    return [
        summarise(np.hstack([getattr(results[name], times) for name in names])) / 1000
        for times, summarise in FIGURES.values()
    ]


def print_failures(results: dict[str, dict[str, Result]]) -> None:
    for engine, each in results.items():
        for name, result in each.items():
            if result.outcome != "passed":
                print(f"{engine}: {name}: {result.outcome}")


def print_results(results: dict[str, dict[str, Result]]) -> None:
    counts = {
        name: collections.Counter(r.outcome for r in each.values())
        for name, each in results.items()
    }
    report.print_table(
        ["Engine", "schemas", *OUTCOMES],
        ([name, count.total(), *(count[o] for o in OUTCOMES)] for name, count in counts.items()),
    )
    ours, rows = results["fastguide"], []
    for rival, theirs in results.items():
        shared = [name for name in theirs if theirs[name].outcome == ours[name].outcome == "passed"]
        if shared and (rival != "fastguide" or len(results) == 1):
            mine, other = figures(ours, shared), figures(theirs, shared)
            rows.append([f"{rival}, {len(shared)} schemas", *map(report.figure, other)])
            rows.append(["fastguide on those", *map(report.figure, mine)])
            rows.append(
                ["**ratio**", *(f"**{a / b:.2g}**" for a, b in zip(mine, other, strict=True))]
            )
    report.print_table(["Microseconds", *FIGURES], rows)


def save_chart(path: Path, results: dict[str, dict[str, Result]]) -> None:
    """Over the schemas that all the engines in it pass. The slow ones ran on too few."""
    engines = [name for name in results if name not in SLOW_ENGINES and not name.endswith("-order")]
    shared = [
        n for n in results["fastguide"] if all(results[e][n].outcome == "passed" for e in engines)
    ]
    values = {
        name: dict(zip(FIGURES, figures(results[name], shared), strict=True)) for name in engines
    }
    panels = {
        title: {name: values[name][figure] for name in engines}
        for figure, title in HEADLINE_FIGURES.items()
    }
    report.save_chart(path, panels, "microseconds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=inputs.data_folder(), help="holds maskbench/")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--vocabulary", choices=inputs.TOKENIZERS, default="llama3")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every n-th schema")
    parser.add_argument("--slow-every", type=int, default=20, help=f"of those, for {SLOW_ENGINES}")
    parser.add_argument("--timeout", type=float, default=5, help="seconds for one schema")
    parser.add_argument("--failures", action="store_true", help="list the schemas that fail")
    arguments = parser.parse_args()
    if arguments.data is None or not (arguments.data / "maskbench" / "data").is_dir():
        parser.exit(message="skipped: set --data or FASTGUIDE_DATA to a jsonschemabench checkout\n")
    arguments.engines = list(dict.fromkeys(["fastguide", *arguments.engines]))
    report.use_one_thread()
    report.print_setting("numba", "llguidance", "glrmask", "xgrammar", "outlines-core")
    results = run(arguments)
    print_results(results)
    if arguments.chart:
        save_chart(arguments.chart, results)
    if arguments.failures:
        print_failures(results)


if __name__ == "__main__":
    main()
