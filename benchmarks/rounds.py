"""Timing in rounds that take turns, so that a drift in the machine's speed falls on all alike."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Name = TypeVar("Name")
Result = TypeVar("Result")


def interleaved(runs: Mapping[Name, Callable[[], Result]], rounds: int) -> dict[Name, list[Result]]:
    """What each run returns in each round. One more round comes first, to warm every cache."""
    names = list(runs)
    results: dict[Name, list[Result]] = {name: [] for name in names}
    for number in range(rounds + 1):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(runs[name]())
    return {name: each[1:] for name, each in results.items()}


def ratio_cell(times: Sequence[float], baseline: Sequence[float]) -> str:
    """The median and the range of the ratios within a round."""
    ratios = [time / base for time, base in zip(times, baseline, strict=True)]
    return f"{statistics.median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"


def interval_cell(values: Sequence[float]) -> str:
    """The mean, and half the width of its 95% confidence interval, by Student's t."""
    freedom = len(values) - 1
    t = 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 3.5 / freedom**3  # Within 1% from 3 values.
    half_width = t * statistics.stdev(values) / math.sqrt(len(values))
    return f"{statistics.fmean(values):.3g} ± {half_width:.2g}"
