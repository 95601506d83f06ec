"""Cold steps on ordinary grammars that are hard: counts, lookaheads, distinct values and width.

Each run has a new process, so no cache holds anything from another.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import threading
import time
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks import report
from benchmarks.engines import ENGINES, Regex, warm_up
from fastguide import Grammar, Guide, LimitError, Vocabulary, allocate_bitmask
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
# Each number gives a grammar that no cache has seen.
HOSTILE: dict[str, Callable[[int], Case]] = {
    "ambiguous rules": lambda n: Case(
        Grammar.lark(f'start: start start | /[a-z ]/ | "{n}"'), prose(2000)
    ),
    "exponential regexes": lambda n: _regex(rf"(?s).*[a-m].{{{40 + n % 50}}}{n}", prose(2000)),
    "lookaheads": lambda n: _regex(rf"(?=.*{n})(?=.*[A-Z])(?=.*\d)(?=.*!).{{12,640}}", prose(90)),
}
_BYSTANDERS = 400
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
    warm_up(engine)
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


def _beside(hostile: Callable[[int], Case] | None) -> list[float]:
    """Cold steps of small schemas, while another thread sends hostile grammars without pause."""
    is_over, bitmasks = threading.Event(), [allocate_bitmask(1, len(inputs.llama3())) for _ in "ab"]

    def follow(case: Case, tokens: list[int], bitmask: Any) -> list[float]:
        matcher, times = Guide(case.grammar, inputs.llama3()).matcher(), []
        for token in itertools.takewhile(lambda _: not is_over.is_set(), tokens):
            began = perf_counter()
            matcher.fill_bitmask(bitmask)
            matcher.advance(token)
            times.append(1e6 * (perf_counter() - began))
        return times

    def attack(make: Callable[[int], Case]) -> None:
        tokens = _encode(make(0).text)
        for number in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count()):
            with contextlib.suppress(LimitError):
                follow(make(number), tokens, bitmasks[1])

    cases = [_json(*slow_inputs.record(seed)) for seed in range(_BYSTANDERS)]
    texts, times = [_encode(case.text) for case in cases], []
    if hostile:
        threading.Thread(target=attack, args=(hostile,)).start()
    for case, tokens in zip(cases, texts, strict=True):
        time.sleep(0.005)  # As for a forward pass. It spreads the steps over the other's work.
        times += follow(case, tokens, bitmasks[0])
    is_over.set()
    return times


def _isolation_rows() -> list[list[str]]:
    runs = {
        name: in_new_process(_beside, make) for name, make in {"nothing": None, **HOSTILE}.items()
    }
    alone = np.percentile(runs["nothing"], 99)
    return [
        [
            name,
            *map(report.figure, (*np.percentile(t, [50, 99, 100]), np.percentile(t, 99) / alone)),
        ]
        for name, t in runs.items()
    ]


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
    columns = ["Microseconds a step, beside", "p50", "p99", "worst", "p99, times that alone"]
    report.print_table(columns, _isolation_rows())


if __name__ == "__main__":
    main()
