"""One document, which every engine follows token by token through a host's own interface."""

import functools
import json
import statistics
from collections.abc import Callable, Mapping
from importlib import metadata
from time import perf_counter
from typing import Any

import numpy as np
from transformers import AutoTokenizer

from benchmarks import report
from benchmarks.rounds import interleaved, ratio_cell

ROUNDS = 5
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "born": {"type": "integer"},
        "field": {"enum": ["mathematics", "physics", "chemistry"]},
        "works": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["name", "born", "field", "works"],
    "additionalProperties": False,
}
DOCUMENT = {
    "name": "Ada Lovelace",
    "born": 1815,
    "field": "mathematics",
    "works": ["Notes on the Analytical Engine", "A table for the Bernoulli numbers"],
}
TOKENIZER = AutoTokenizer.from_pretrained("openai-community/gpt2")
WIDTH, STOP = len(TOKENIZER), TOKENIZER.eos_token_id
PROMPT = TOKENIZER.encode("Describe one of the first programmers, as JSON. " * 20)
OUTPUT = [*TOKENIZER.encode(json.dumps(DOCUMENT, separators=(",", ":"))), STOP]

Step = Callable[[int, Any], Any]
"""Takes how many tokens of the output have been written, and logits. Returns them masked."""


def microseconds(start: Callable[[], Step], new_logits: Callable[[], Any], masks: bool) -> float:
    """The mean time of a step in one pass. Each mask must allow the next token, and not all."""
    step, total = start(), 0.0
    for position, token in enumerate(OUTPUT):
        logits = new_logits()
        began = perf_counter()
        masked = step(position, logits)
        total += perf_counter() - began
        row = np.asarray(masked).reshape(-1, WIDTH)[-1]
        if not np.isfinite(row[token]) or np.isfinite(row).all() == masks:
            raise RuntimeError(f"{start.__name__} has a wrong mask at token {position}")
    return 1e6 * total / len(OUTPUT)


def compare(
    host: str,
    rows: int,
    ours: Callable[[], Step],
    others: Mapping[str, Callable[[], Step]],
    new_logits: Callable[[], Any],
    unguided: Callable[[], Step] | None = None,
) -> list[list[str]]:
    """A row of the table for each of the other engines. `host` is the name of a package.

    Where a step takes time even `unguided`, each engine gets a second row without that time.
    """
    starts = {"fastguide": ours, **others, **({"unguided": unguided} if unguided else {})}
    runs = {
        name: functools.partial(microseconds, each, new_logits, each is not unguided)
        for name, each in starts.items()
    }
    times = {name: np.array(each) for name, each in interleaved(runs, ROUNDS).items()}

    def row(label: str, theirs: Any, own: Any) -> list[str]:
        medians = [report.figure(statistics.median(each)) for each in (theirs, own)]
        ratio = ratio_cell(own.tolist(), theirs.tolist())
        return [f"{host} {metadata.version(host)}", str(rows), label, *medians, ratio]

    table = [row(name, times[name], times["fastguide"]) for name in others]
    if unguided:
        added = {name: each - times["unguided"] for name, each in times.items()}
        table += [row(f"{name}, over unguided", added[name], added["fastguide"]) for name in others]
    return table


@functools.cache
def outlines_index() -> Any:
    from outlines_core import Index, json_schema

    from harness.baselines import outlines_vocabulary

    pattern = json_schema.build_regex_from_schema(json.dumps(SCHEMA))
    return Index(pattern, outlines_vocabulary(TOKENIZER))
