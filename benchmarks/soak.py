"""A long life in a server: memory and step time over many schemas and tokens, and at ten times the
usual sizes. The vocabulary is Llama 3's.
"""

import argparse
import json
import random
import statistics
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import torch

import fastguide
from benchmarks import report, sentences
from fastguide.integrations.request_grammar import Constraint, served_guide
from harness import hard_cases, inputs

STAGES = 10


def resident_mebibytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def follow(
    guide: fastguide.Guide, text: str, logits: torch.Tensor | None = None
) -> tuple[int, float]:
    """The steps and their seconds."""
    tokens, matcher = inputs.llama3_tiktoken().encode_ordinary(text), guide.matcher()
    bitmask = fastguide.allocate_bitmask(1, len(guide.vocabulary))
    began = perf_counter()
    for token in tokens:
        if logits is None:
            matcher.fill_bitmask(bitmask)
        else:
            fastguide.mask_logits(logits, [matcher] * len(logits))
        if not matcher.advance(token):
            raise RuntimeError(f"a valid text was rejected: {text}")
    return len(tokens), perf_counter() - began


def control() -> float:
    """The seconds for a task that never changes, which show how the machine's own speed drifts."""
    began = perf_counter()
    sorted(map(str, range(300)))
    return perf_counter() - began


def stages(title: str, total: int, work: Callable[[], tuple[int, int, float]]) -> None:
    """`work` returns the progress that it made, its steps and their seconds."""
    memory, times, controls, done = [], [], [], 0
    for stage in range(1, STAGES + 1):
        steps, seconds, peak, samples = 0, 0.0, 0.0, []
        while done < total * stage // STAGES:
            progress, count, elapsed = work()
            done, steps, seconds = done + progress, steps + count, seconds + elapsed
            peak = max(peak, resident_mebibytes())
            samples.append(control())
        controls.append(report.figure(1e6 * statistics.mean(samples)))
        memory.append(report.figure(peak))
        times.append(report.figure(1e6 * seconds / max(steps, 1)))
    header = [title, *(f"{100 * stage // STAGES}%" for stage in range(1, STAGES + 1))]
    report.print_table(
        header,
        [["peak resident MiB", *memory], ["µs a step", *times], ["µs for a fixed task", *controls]],
    )


def soak(schemas: int, tokens: int) -> None:
    rng, vocabulary = (
        random.Random(0),
        fastguide.Vocabulary.from_tokenizer(inputs.llama3_tiktoken()),
    )
    logits, any_json = torch.zeros(1, len(vocabulary)), fastguide.json_guide(True, vocabulary)
    print(f"{resident_mebibytes():,.0f} MiB resident at the start\n")

    def new_schema() -> tuple[int, int, float]:
        schema, instance = sentences.record(rng)
        word = sentences.name(rng).replace("_", "")
        schema["properties"][word] = {"type": "string", "pattern": f"^{word}[a-z ]*$"}
        text = json.dumps(instance | {word: word + " ok"})
        constraint = Constraint("json", json.dumps(schema))
        return 1, *follow(
            served_guide(constraint, vocabulary, vocabulary.eos_token_ids), text, logits
        )

    def new_nesting() -> tuple[int, int, float]:
        steps, seconds = follow(any_json, json.dumps(hard_cases.tangle(rng, 60)))
        return steps, steps, seconds

    stages(f"{schemas:,} schemas, with `mask_logits`", schemas, new_schema)
    stages(f"{tokens:,} tokens of any JSON", tokens, new_nesting)
    info = fastguide.cache_info().items()
    rows = (
        [n, f"{i.entries:,}", report.figure(i.nbytes / 2**20), f"{i.hit_rate:.0%}"] for n, i in info
    )
    report.print_table(["Cache", "entries", "MiB", "hit rate"], rows)


def scale() -> None:
    vocabulary = fastguide.Vocabulary.from_tokenizer(inputs.llama3_tiktoken())
    logits = torch.zeros(320, len(vocabulary))

    def properties(count: int) -> None:
        guide = fastguide.json_guide(hard_cases.optional_properties(count), vocabulary)
        follow(guide, json.dumps({f"key{n}": "a" for n in range(0, count, count // 10)}))

    def choices(count: int) -> None:
        follow(fastguide.choice_guide([f"item {n}" for n in range(count)], vocabulary), "item 77")

    def output(count: int) -> None:
        guide = fastguide.json_guide({"type": "array", "maxItems": 10**6}, vocabulary)
        follow(guide, json.dumps([{"n": n} for n in range(count // 8)]))

    def batch(count: int) -> None:
        follow(fastguide.json_guide(True, vocabulary), '{"a": ["b", 1]}', logits[:count])

    rows = []
    for work, usual in ((properties, 100), (choices, 1000), (output, 1000), (batch, 32)):
        seconds, peaks = [], []
        for size in (usual, 10 * usual):
            times = []
            for _ in range(5):
                began = perf_counter()
                work(size)
                times.append(perf_counter() - began)
            tracemalloc.start()
            work(size)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
            seconds.append(min(times))
        ratios = (f"{large / small:.1f}" for small, large in (seconds, peaks))
        rows.append([f"{work.__name__}: {usual:,} to {10 * usual:,}", *ratios])
    report.print_table(["Growth", "time", "memory, less the logits"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schemas", type=int, default=20_000)
    parser.add_argument("--tokens", type=int, default=5_000_000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    report.print_setting("numba")
    soak(arguments.schemas, arguments.tokens)
    scale()


if __name__ == "__main__":
    main()
