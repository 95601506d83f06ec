"""Grammars, tool calls, regexes, choices and CJK text. Each starts with empty caches."""

import argparse
import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import report, sentences
from benchmarks.engines import Choice, Fastguide, Gbnf, Lark, Regex, Tools
from benchmarks.maskbench import Worker, is_accepted
from fastguide import allocate_bitmask
from harness import inputs

RIVALS = ["llguidance", "xgrammar", "xgrammar-dynamic", "glrmask-fast-masks"]
LANGUAGES = {"arithmetic": sentences.arithmetic, "sql": sentences.sql, "c": sentences.c}
IN_GBNF_TOO = ("sql", "c")
FOLDER = Path(__file__).parent / "languages"
JOINTS = {"arithmetic": " + ", "sql": "\n", "c": "\n"}
NESTS = {
    "arithmetic": ("", "(size + ", "1", ")", ""),
    "sql": ("SELECT id FROM ", "(SELECT id FROM ", "item", ") AS item", ";"),
    "c": ("int main() {", " if (size) {", " return 1;", " }", " }"),
}
WINDOW = 500


def lark_of(name: str) -> Lark:
    return Lark((FOLDER / f"{name}.lark").read_text())


def languages() -> dict[str, Lark | Gbnf]:
    """By titles whose first word is the language's name."""
    return {f"{name} in Lark": lark_of(name) for name in LANGUAGES} | {
        f"{name} in GBNF": Gbnf((FOLDER / f"{name}.gbnf").read_text(), lark_of(name))
        for name in IN_GBNF_TOO
    }


def workloads(count: int) -> Iterator[tuple[str, Any, list[str]]]:
    rng = random.Random(0)
    programs = {name: [make(rng) for _ in range(count)] for name, make in LANGUAGES.items()}
    for title, source in languages().items():
        yield title, source, programs[title.split()[0]]
    for size in (10, 100, 500):
        definitions, replies = sentences.tools(rng, size, count)
        yield f"{size} tools", Tools(definitions), replies
    lines = [sentences.log_line(rng) for _ in range(count)]
    yield "a log line's regex", Regex(sentences.LOG_LINE), lines
    choices = sorted({sentences.phrase(rng, 5) + f" {n}" for n in range(10_000)})
    yield "10,000 choices", Choice(choices), rng.sample(choices, count)
    notes = {"type": "array", "items": {"type": "string", "maxLength": 80}}
    texts = ([sentences.cjk(rng) for _ in range(3)] for _ in range(count))
    yield "CJK strings", notes, [json.dumps(each, ensure_ascii=False) for each in texts]


def compare(engines: list[str], count: int, timeout: float) -> None:
    workers = {name: Worker(name, inputs.llama3()) for name in ["fastguide", *engines]}
    rows = []
    for title, source, texts in workloads(count):
        instances = [(inputs.llama3_tiktoken().encode_ordinary(text), True) for text in texts]
        for name, worker in workers.items():
            worker.relaunch()
            result = worker.run(source, instances, timeout)
            if result.outcome != "passed":
                rows.append(["", name, result.outcome, *[""] * 4])
                continue
            mean = np.mean(result.cold)
            if name == "fastguide":
                ours = mean
            times = result.first_mask / 1000, mean, np.percentile(result.cold, 99)
            cells = [report.figure(each / 1000) for each in (*times, np.mean(result.warm))]
            label = f"{title}, {len(result.cold):,} steps" if name == "fastguide" else ""
            rows.append([label, name, *cells, f"{ours / mean:.2g}"])
    columns = ["first mask, ms", "cold mean, µs", "cold p99, µs", "warm mean, µs"]
    report.print_table(["Grammar", "engine", *columns, "fastguide's share of the cold mean"], rows)


def step_times(source: Lark, text: str) -> list[int]:
    tokenizer, times = inputs.llama3(), []
    bitmask = allocate_bitmask(1, len(tokenizer))
    sequence = Fastguide(tokenizer, bitmask).compile(source)()
    tokens = inputs.llama3_tiktoken().encode_ordinary(text)
    if not is_accepted(sequence, tokens, tokenizer.eos_token_id, bitmask[0], times):
        raise RuntimeError("a valid text was rejected")
    return times


def scaling() -> None:
    rng, rows = random.Random(1), []
    for name, make in LANGUAGES.items():
        long = step_times(lark_of(name), JOINTS[name].join(make(rng) for _ in range(400)))
        start, opening, centre, closing, end = NESTS[name]
        deep = step_times(lark_of(name), start + opening * 1100 + centre + closing * 1100 + end)
        level = len(inputs.llama3_tiktoken().encode_ordinary(opening * 1000)) / 1000
        starts = [(long, 100), (long, 10_000), (deep, int(10 * level)), (deep, int(1000 * level))]
        windows = [times[at : at + WINDOW // (1 if times is long else 2)] for times, at in starts]
        pairs = ([report.figure(f(w) / 1000) for f in (np.median, np.mean)] for w in windows)
        rows.append([name, *(f"{median} ({mean})" for median, mean in pairs)])
    columns = ["at token 100", "at token 10,000", "at depth 10", "at depth 1,000"]
    report.print_table(["Microseconds a step, median (mean)", *columns], rows)

    counts, totals = (25, 50, 100, 200), []
    for count in counts:
        began = perf_counter()
        step_times(Lark('start: e\ne: e "-" e | "n"'), "-".join(itertools.repeat("n", count)))
        totals.append(report.figure(1000 * (perf_counter() - began)))
    report.print_table(["Operands", *map(str, counts)], [["milliseconds in all", *totals]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="*", choices=RIVALS, default=RIVALS)
    parser.add_argument("--texts", type=int, default=50, help="for each grammar")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one grammar")
    arguments = parser.parse_args()
    report.use_one_thread()
    report.print_setting("numba", "llguidance", "glrmask", "xgrammar")
    compare(arguments.engines, arguments.texts, arguments.timeout)
    scaling()


if __name__ == "__main__":
    main()
