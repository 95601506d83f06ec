"""The whole logits-processor call, inside a JSON string, on float32 logits for Llama 3.

The processors take turns in random order, and each call gets a fresh copy of the same scores.
With turns of one step, a call finds the CPU's caches cold, as it does after a forward pass. Back
to back, a turn is 50 steps.
"""

import argparse
import ctypes
import itertools
import json
import platform
import random
import statistics
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import numpy as np
import torch

import fastguide
from benchmarks import report
from harness import inputs
from harness.baselines import outlines_vocabulary

SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}},
    "required": ["text"],
    "additionalProperties": False,
}
OPENING = '{"text": "Once'
STORY = (
    " upon a time, a small model wrote a long string, one token after another, and never stopped."
)
PROMPT_LENGTH = 512
BASELINE = "list to numpy"

Processor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
Factory = Callable[[int], Processor]  # Takes the batch size.


def stepping(advance: Callable[[int, int], Any], mask: Callable[[torch.Tensor], Any]) -> Processor:
    """A processor from an engine's low-level calls. It masks in place."""

    def call(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if input_ids.shape[1] > PROMPT_LENGTH:
            for row, token in enumerate(input_ids[:, -1].tolist()):
                advance(row, token)
        mask(scores)
        return scores

    return call


def fastguide_processor(tokenizer: Any) -> Factory:
    return lambda batch: fastguide.json_guide(SCHEMA, tokenizer)


def fastguide_in_place(tokenizer: Any) -> Factory:
    def make(size: int) -> Processor:
        batch = fastguide.Batch([fastguide.json_guide(SCHEMA, tokenizer)] * size)

        def call(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            if input_ids.shape[1] > PROMPT_LENGTH:
                return batch.step(scores, input_ids[:, -1])
            return batch.mask(scores)

        return call

    return make


def outlines_index(tokenizer: Any) -> Any:
    from outlines_core import Index, json_schema

    pattern = json_schema.build_regex_from_schema(json.dumps(SCHEMA))
    return Index(pattern, outlines_vocabulary(tokenizer))


def list_to_numpy(tokenizer: Any) -> Factory:
    """What vLLM did with outlines. The token lists are cached, which is to its advantage."""
    index, lists = outlines_index(tokenizer), {}

    def make(batch: int) -> Processor:
        states = [index.get_initial_state()] * batch

        def advance(row: int, token: int) -> None:
            states[row] = index.get_next_state(states[row], token)

        def mask(scores: torch.Tensor) -> None:
            for row, state in zip(scores, states, strict=True):
                if state not in lists:
                    lists[state] = sorted(index.get_allowed_tokens(state))
                bias = torch.full_like(row, -torch.inf)
                bias.index_fill_(0, torch.from_numpy(np.array(lists[state], np.int64)), 0)
                row.add_(bias)

        return stepping(advance, mask)

    return make


def outlines(tokenizer: Any) -> Factory:
    from outlines.backends.outlines_core import OutlinesCoreLogitsProcessor

    index = outlines_index(tokenizer)
    return lambda batch: OutlinesCoreLogitsProcessor(index, "torch")


def xgrammar(tokenizer: Any) -> Factory:
    import xgrammar
    from xgrammar.contrib.hf import LogitsProcessor

    info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=len(tokenizer))
    compiled = xgrammar.GrammarCompiler(info, max_threads=1).compile_json_schema(SCHEMA)
    return lambda batch: LogitsProcessor(compiled)


def llguidance(tokenizer: Any) -> Factory:
    """It ships no processor, so this one is made of its torch helpers."""
    from llguidance import LLMatcher, hf, torch as helpers

    first = LLMatcher(hf.from_tokenizer(tokenizer), LLMatcher.grammar_from_json_schema(SCHEMA))

    def make(batch: int) -> Processor:
        matchers = [first.deep_copy() for _ in range(batch)]
        bitmask = helpers.allocate_token_bitmask(batch, len(tokenizer))
        address, size = bitmask.data_ptr(), 4 * bitmask.shape[1]

        def mask(scores: torch.Tensor) -> None:
            for row, matcher in enumerate(matchers):
                matcher.unsafe_compute_mask_ptr(address + row * size, size)
            helpers.apply_token_bitmask_inplace(scores, bitmask)

        return stepping(lambda row, token: matchers[row].consume_token(token), mask)

    return make


def lm_format_enforcer(tokenizer: Any) -> Factory:
    """Its bitmask mode is its quickest. It has no kernel to apply one, so it borrows XGrammar's."""
    from lmformatenforcer import JsonSchemaParser, TokenEnforcer, TokenEnforcerTokenizerData
    from xgrammar import apply_token_bitmask_inplace

    spellings = fastguide.Vocabulary.from_tokenizer(tokenizer).tokens
    tokens = [(i, text.decode(errors="replace"), False) for i, text in enumerate(spellings) if text]
    data = TokenEnforcerTokenizerData(
        tokens, tokenizer.decode, tokenizer.eos_token_id, True, len(tokenizer)
    )

    def make(batch: int) -> Processor:
        enforcer = TokenEnforcer(data, JsonSchemaParser(SCHEMA))

        def call(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            rows = [enforcer.get_allowed_tokens(ids).allowed_tokens for ids in input_ids.tolist()]
            apply_token_bitmask_inplace(scores, torch.stack(rows))
            return scores

        return call

    return make


PROCESSORS = {
    "fastguide": fastguide_processor,
    "fastguide, in place": fastguide_in_place,
    BASELINE: list_to_numpy,
    "outlines": outlines,
    "XGrammar": xgrammar,
    "llguidance": llguidance,
    "lm-format-enforcer": lm_format_enforcer,
}


def median_times(factories: dict[str, Factory], batch: int, turn: int) -> dict[str, float]:
    """Microseconds a call. Each row is at another place in the story."""
    tokenizer = inputs.llama3()
    opening, story = tokenizer.encode(OPENING), tokenizer.encode(STORY)
    steps = max(400 // batch, 16)
    rows = [[story[(row + step) % len(story)] for step in range(steps)] for row in range(batch)]
    ids = torch.tensor([[1000 + n] * PROMPT_LENGTH + opening + row for n, row in enumerate(rows)])
    original = torch.randn(batch, len(tokenizer))
    scores = original.clone()
    processors = {name: make(batch) for name, make in factories.items()}
    rng = random.Random(0)
    times: dict[str, list[int]] = {name: [] for name in processors}
    lengths = range(PROMPT_LENGTH, ids.shape[1])
    for first in range(0, len(lengths), turn):
        order = rng.sample(list(processors), len(processors))
        for name, length in itertools.product(order, lengths[first : first + turn]):
            input_ids = ids[:, :length].contiguous()
            scores.copy_(original)
            began = perf_counter_ns()
            masked = processors[name](input_ids, scores)
            times[name].append(perf_counter_ns() - began)
            next_and_stop = [ids[0, length], tokenizer.eos_token_id]
            if masked[0, next_and_stop].isinf().tolist() != [False, True]:
                raise RuntimeError(f"{name} gave a wrong mask")
            del masked
    return {
        name: statistics.median(each[len(opening) + 1 :]) / 1000 for name, each in times.items()
    }


def keep_freed_memory() -> None:
    """Otherwise page faults in temporary arrays make the rivals up to three times slower."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16, 256])
    parser.add_argument("--processors", nargs="+", choices=PROCESSORS, default=list(PROCESSORS))
    parser.add_argument("--chart", type=Path, help="where to save a chart")
    arguments = parser.parse_args()
    report.use_one_thread()
    torch.set_num_threads(1)
    keep_freed_memory()
    report.print_setting("torch", "outlines", "xgrammar", "llguidance", "lm-format-enforcer")
    names = dict.fromkeys(["fastguide", *arguments.processors])
    factories = {name: PROCESSORS[name](inputs.llama3()) for name in names}
    results = {"batch 1, back to back": median_times(factories, 1, turn=50)}
    for batch in arguments.batches:
        results[f"batch {batch}"] = median_times(factories, batch, turn=1)

    def cell(times: dict[str, float], name: str) -> str:
        return f"{report.figure(times[name])} ({report.figure(times[name] / times['fastguide'])}x)"

    rows = ([name, *(cell(times, name) for times in results.values())] for name in names)
    report.print_table(["Microseconds a call", *results], rows)
    if arguments.chart:
        report.save_chart(arguments.chart, results, "microseconds a call; lower is better")


if __name__ == "__main__":
    main()
