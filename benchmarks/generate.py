"""Tokens a second from `model.generate`, guided against unguided, in alternating runs."""

import argparse
import statistics
from time import perf_counter
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks import report
from fastguide import json_guide
from harness import inputs

# Too long to finish, so that both kinds of run make the same number of tokens.
SCHEMA = {
    "type": "array",
    "minItems": 100,
    "items": {
        "type": "object",
        "properties": {"city": {"type": "string"}, "population": {"type": "integer"}},
        "required": ["city", "population"],
        "additionalProperties": False,
    },
}


class Timed:
    """A guide, and the time spent in it."""

    def __init__(self, guide: Any) -> None:
        self.guide, self.seconds = guide, 0.0

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        began = perf_counter()
        masked = self.guide(input_ids, scores)
        self.seconds += perf_counter() - began
        return masked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=inputs.SMOLLM)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    report.print_setting("torch", "transformers")
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model.to(arguments.device)

    def seconds(batch: int, processors: list[Timed]) -> float:
        prompts = tokenizer(["The largest cities, as JSON:"] * batch, return_tensors="pt")
        counts = {"min_new_tokens": arguments.tokens, "max_new_tokens": arguments.tokens}
        began = perf_counter()
        model.generate(**prompts.to(model.device), logits_processor=processors, **counts).cpu()
        return perf_counter() - began

    rows = []
    for batch in arguments.batches:
        seconds(batch, [])  # Warms the model up.
        free, guided, shares = [], [], []
        for _ in range(arguments.rounds):
            guide = Timed(json_guide(SCHEMA, tokenizer))  # A new guide, so its states are cold.
            free.append(seconds(batch, []))
            guided.append(seconds(batch, [guide]))
            shares.append(guide.seconds / guided[-1])
        speeds = [batch * arguments.tokens / statistics.median(runs) for runs in (free, guided)]
        ratio, share = speeds[1] / speeds[0], statistics.median(shares)
        rows.append([batch, *map(report.figure, speeds), f"{ratio:.2f}", f"{share:.1%}"])
    report.print_table(["Batch", "unguided", "guided", "ratio", "time in the guide"], rows)


if __name__ == "__main__":
    main()
