"""A hundred tools: the time to the first mask, and warm steps beside those of plain JSON.

Each set of tools is new to every engine. The first set meets an engine that has only been warmed.
"""

import argparse
import gc
import json
import random
import re
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import report, sentences
from benchmarks.engines import ENGINES, Sequence, Tools, warm_up
from benchmarks.maskbench import is_accepted
from fastguide import Grammar, Guide, allocate_bitmask
from harness import inputs

RIVALS = ("llguidance", "xgrammar", "xgrammar-dynamic")
FAMILIES = ("qwen_3", "qwen_3_coder", "deepseek_v4")
REPLIES = 50
PASSES = 9


def first_masks(
    runs: dict[str, Callable[[Any], object]], sets: list[Any]
) -> dict[str, list[float]]:
    """Milliseconds for each set. The engines take turns."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for each in sets:
        for name, run in runs.items():
            gc.collect()
            began = perf_counter()
            made = run(each)
            times[name].append(1000 * (perf_counter() - began))
            del made  # Freeing it is not timed.
    return times


def rows_of(title: str, times: dict[str, list[float]]) -> list[list[str]]:
    best = min(np.median(each[1:]) for name, each in times.items() if name in RIVALS)
    return [
        [
            *(title * (number == 0), name),
            *map(report.figure, (each[0], np.median(each[1:]))),
            f"{np.median(each[1:]) / best:.2g}",
        ]
        for number, (name, each) in enumerate(times.items())
    ]


def compare_first_masks(engines: dict[str, Any], sets: list[list[Any]]) -> None:
    import xgrammar

    ours = engines["fastguide"]

    def hermes(engine: Any, tools: list[Any]) -> object:
        sequence = engine.compile(Tools(tools))()
        return sequence, sequence.fill()

    def our_mask(grammar: Grammar) -> object:
        matcher = Guide(grammar, ours.vocabulary).matcher()
        return matcher, matcher.fill_bitmask(ours.bitmask)

    def their_mask(engine: Any, given: tuple[Any, str]) -> object:
        matcher = xgrammar.GrammarMatcher(engine.compiler.compile_structural_tag(given[1]))
        return matcher, matcher.fill_next_token_bitmask(engine.bitmask)

    def from_tools(family: str, given: tuple[Any, str]) -> object:
        return our_mask(Grammar.tools(given[0], format=family))

    runs = {name: partial(hermes, engine) for name, engine in engines.items()}
    rows = rows_of("hermes", first_masks(runs, sets))
    for family in FAMILIES:
        tags = (xgrammar.get_model_structural_tag(family, each, reasoning=False) for each in sets)
        given = [(tools, tag.model_dump_json()) for tools, tag in zip(sets, tags, strict=True)]
        by_family: dict[str, Callable[[Any], object]] = {
            "fastguide, from the tag": lambda each: our_mask(Grammar.structural_tag(each[1])),
            "fastguide, from the tools": partial(from_tools, family),
            "xgrammar-dynamic": partial(their_mask, engines["xgrammar-dynamic"]),
        }
        rows += rows_of(family, first_masks(by_family, given))
    columns = ["first set, ms", "later sets, median ms", "share of the quickest rival's"]
    report.print_table(["Time to the first mask", "engine", *columns], rows)


def compare_warm_steps(engines: dict[str, Any], tools: list[Any], replies: list[str]) -> None:
    """The same arguments are read within replies, and alone under their own schemas."""
    encode, stop = inputs.llama3_tiktoken().encode_ordinary, inputs.llama3().eos_token_id
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in tools}
    calls = [json.loads(call) for each in replies for call in re.findall(r"(?m)^\{.*", each)]
    rows = []
    for name, engine in engines.items():
        whole, row = engine.compile(Tools(tools)), engines["fastguide"].bitmask[0]
        alone = {call["name"]: engine.compile(schemas[call["name"]]) for call in calls}
        sides: list[list[tuple[Callable[[], Sequence], list[int]]]] = [
            [(whole, encode(each)) for each in replies],
            [(alone[call["name"]], encode(json.dumps(call["arguments"]))) for call in calls],
        ]
        means: list[list[float]] = [[], []]
        for _ in range(1 + (PASSES if name == "fastguide" else 1)):
            for side, found in zip(sides, means, strict=True):
                times: list[int] = []
                if not all(is_accepted(start(), ids, stop, row, times) for start, ids in side):
                    raise RuntimeError(f"{name} rejected a valid text")
                found.append(float(np.mean(times)) / 1000)
        with_tools, plain = (np.median(each[1:]) for each in means)
        rows.append([name, *map(report.figure, (with_tools, plain)), f"{with_tools / plain:.2f}"])
    report.print_table(["A warm step, mean µs", "in a reply", "in plain JSON", "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=int, default=100, help="in a set")
    parser.add_argument("--sets", type=int, default=12)
    arguments = parser.parse_args()
    report.use_one_thread()
    report.print_setting("numba", "llguidance", "xgrammar")
    tokenizer, rng = inputs.llama3(), random.Random(0)
    bitmask = allocate_bitmask(1, len(tokenizer))
    engines = {name: ENGINES[name](tokenizer, bitmask) for name in ("fastguide", *RIVALS)}
    for engine in engines.values():
        warm_up(engine)
    sets = [sentences.tools(rng, arguments.tools, REPLIES) for _ in range(arguments.sets)]
    gc.freeze()  # Or each collection would look through the tokenizers.
    compare_first_masks(engines, [tools for tools, _ in sets])
    compare_warm_steps(engines, *sets[0])


if __name__ == "__main__":
    main()
