"""Cold steps on ordinary grammars that are hard: counts, lookaheads, distinct values and width.

Each run has a new process, so no cache holds anything from another.
"""

import argparse
import multiprocessing
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks import report
from benchmarks.engines import ENGINES, Regex
from fastguide import Grammar, Guide, Vocabulary, allocate_bitmask
from harness import inputs, slow_inputs
from harness.slow_inputs import lines, prose, sentences


class Case(NamedTuple):
    grammar: Grammar
    text: str
    budget: int | None = None


def _regex(pattern: str, text: str) -> Case:
    return Case(Grammar.regex(pattern), text)


def _json(schema: Any, text: str, **options: Any) -> Case:
    return Case(Grammar.json(schema, **options), text)


def _thought(size: int) -> Case:
    grammar = Grammar.text(until="</think>", max_length=8 * size, reserve=50)
    return Case(grammar, prose(size) + "</think>", 2 * size)


# Each has its smaller size, and is also run at ten times that.
LIMITS: dict[str, tuple[int, Callable[[int], Case]]] = {
    r"`(\w{1,20} ?){1,N}`": (100, lambda n: _regex(slow_inputs.WORD_LIMIT % n, prose(n))),
    r"`(\w+\s?){1,N}`": (100, lambda n: _regex(rf"(\w+\s?){{1,{n}}}", prose(n))),
    r"`(\S+\s*){10,N}`": (100, lambda n: _regex(rf"(\S+\s*){{10,{n}}}", prose(n))),
    r"`(.{1,80}\n?){1,N}`": (20, lambda n: _regex(rf"(.{{1,80}}\n?){{1,{n}}}", lines(n))),
    r"`([^.]+\. ?){1,N}`": (20, lambda n: _regex(rf"([^.]+\. ?){{1,{n}}}", sentences(n))),
    r"`([a-z]{1,15} ){0,N}[a-z]+`": (
        100,
        lambda n: _regex(slow_inputs.UNAMBIGUOUS_WORD_LIMIT % n, prose(n)),
    ),
}
GROWING: dict[str, tuple[int, Callable[[int], Case]]] = {
    "N words of thought, under a budget": (1000, _thought),
    "N strings with `uniqueItems`": (200, lambda n: _json(*slow_inputs.distinct_strings(n))),
    "N keys with `minProperties`": (200, lambda n: _json(*slow_inputs.distinct_keys(n))),
    "N keys in any order": (
        200,
        lambda n: _json(True, slow_inputs.distinct_keys(n)[1], key_order="any"),
    ),
    "N words with a large `maxLength`": (
        30_000,
        lambda n: _json({"type": "string", "maxLength": 10**8}, f'"{prose(n)}"'),
    ),
    "40 of N optional properties": (1000, lambda n: _json(*slow_inputs.wide_object(n))),
}
_PASSWORD = "correct horse Battery staple, 42 times over!"


def _encode(text: str) -> list[int]:
    return inputs.llama3().encode(text, add_special_tokens=False, split_special_tokens=True)


def _time_steps(fill: Callable[[], Any], advance: Callable[[int], Any], text: str) -> list[float]:
    """Microseconds for each step after the first mask."""
    tokens, times = _encode(text), []
    fill()
    for token in tokens:
        began = perf_counter()
        is_taken = advance(token)
        fill()
        times.append(1e6 * (perf_counter() - began))
        if not is_taken:
            raise RuntimeError(f"the token {token} of a valid text was refused")
    return times


def _ours(make: Callable[[], Case]) -> list[float]:
    case, bitmask = make(), allocate_bitmask(1, len(inputs.llama3()))
    matcher = Guide(case.grammar, inputs.llama3()).matcher(max_tokens=case.budget)
    return _time_steps(lambda: matcher.fill_bitmask(bitmask), matcher.advance, case.text)


def _llguidance(pattern: str, text: str) -> list[float]:
    engine = ENGINES["llguidance"](inputs.llama3(), allocate_bitmask(1, len(inputs.llama3())))
    sequence = engine.compile(Regex(pattern))()
    return _time_steps(sequence.fill, sequence.advance, text)


def in_new_process(run: Callable[..., Any], *arguments: Any) -> Any:
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    process = context.Process(target=lambda: theirs.send(run(*arguments)))
    process.start()
    theirs.close()
    try:
        return ours.recv()
    finally:
        process.join()


def _growth_rows(cases: dict[str, tuple[int, Callable[[int], Case]]]) -> list[list[Any]]:
    rows = []
    for name, (size, make) in cases.items():
        small, large = (in_new_process(_ours, lambda n=n, m=make: m(n)) for n in (size, 10 * size))
        cells = np.mean(small), np.mean(large), np.mean(large) / np.mean(small), max(small + large)
        rows.append([name, f"{size:,}", *map(report.figure, cells)])
    return rows


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    report.use_one_thread()
    report.print_setting("numba", "llguidance")
    ENGINES["fastguide"](inputs.llama3(), allocate_bitmask(1, len(inputs.llama3())))
    Guide(Grammar.regex("a"), Vocabulary([b"a", None], 1)).min_tokens()  # Loads those kernels too.
    columns = ["N", "mean at N", "mean at 10 N", "ratio", "worst step"]
    report.print_table(["Microseconds a step", *columns], _growth_rows(LIMITS | GROWING))
    unambiguous = slow_inputs.UNAMBIGUOUS_WORD_LIMIT % 200, prose(200)
    runs = {
        "llguidance, `([a-z]{1,15} ){0,200}[a-z]+`": in_new_process(_llguidance, *unambiguous),
        "fastguide, a password with four lookaheads": in_new_process(
            _ours, lambda: _regex(slow_inputs.PASSWORD, _PASSWORD)
        ),
    }
    report.print_table(
        ["Microseconds a step", "mean", "worst step"],
        ([name, *map(report.figure, (np.mean(t), max(t)))] for name, t in runs.items()),
    )


if __name__ == "__main__":
    main()
