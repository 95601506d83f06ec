"""The time from a grammar's text to its first mask, beside llguidance, which is the quickest rival.

Each process starts from nothing. In a forked one, the time goes to copying the parent's pages.
"""

import argparse
import collections
import multiprocessing
import statistics
from time import perf_counter

from benchmarks import report
from benchmarks.engines import ENGINES, warm_up
from benchmarks.grammars import languages
from benchmarks.rounds import ratio_cell
from fastguide import allocate_bitmask
from harness import inputs

CONTENDERS = ("fastguide", "llguidance")
PLACES = ("the process's first", "a later one")


def compile_all(name: str, titles: list[str]) -> list[float]:
    """Milliseconds for each of the languages, in turn."""
    report.use_one_thread()
    tokenizer, sources, times = inputs.llama3(), languages(), []
    engine = ENGINES[name](tokenizer, allocate_bitmask(1, len(tokenizer)))
    warm_up(engine)
    for title in titles:
        began = perf_counter()
        engine.compile(sources[title])().fill()
        times.append(1000 * (perf_counter() - began))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="so often, each grammar is the first")
    arguments, titles = parser.parse_args(), list(languages())
    times = collections.defaultdict(list)
    for first in [*range(len(titles))] * arguments.rounds:
        order = titles[first:] + titles[:first]
        for name in CONTENDERS:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                measured = pool.apply(compile_all, (name, order))
            for title, time in zip(order, measured, strict=True):
                times[title, PLACES[title != order[0]], name].append(time)
    rows = []
    for title in titles:
        for place in PLACES:
            ours, theirs = (times[title, place, name] for name in CONTENDERS)
            medians = (report.figure(statistics.median(each)) for each in (ours, theirs))
            rows.append([title * (place == PLACES[0]), place, *medians, ratio_cell(ours, theirs)])
    report.print_setting("numba", "llguidance")
    report.print_table(["First mask, ms", "grammar", *CONTENDERS, "ratio"], rows)


if __name__ == "__main__":
    main()
