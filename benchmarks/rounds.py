"""Timing in rounds that take turns, so that a drift in the machine's speed falls on all alike."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Name = TypeVar("Name")


def interleaved(runs: Mapping[Name, Callable[[], float]], rounds: int) -> dict[Name, list[float]]:
    """What each run returns in each round. One more round comes first, to warm every cache."""
    names = list(runs)
    results: dict[Name, list[float]] = {name: [] for name in names}
    for number in range(rounds + 1):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(runs[name]())
    return {name: each[1:] for name, each in results.items()}


def ratio_cell(times: Sequence[float], baseline: Sequence[float]) -> str:
    """The median and the range of the ratios within a round."""
    ratios = [time / base for time, base in zip(times, baseline, strict=True)]
    return f"{statistics.median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"
