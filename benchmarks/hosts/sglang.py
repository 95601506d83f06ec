"""SGLang's own function for a step's masks, on each backend, and the scheduler's `accept_token`."""

import json
import os
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.hosts.replay import OUTPUT, SCHEMA, STOP, TOKENIZER, WIDTH, Step, compare

os.environ["SGLANG_USE_CPU_ENGINE"] = "1"

from sglang.srt.constrained.llguidance_backend import GuidanceBackend
from sglang.srt.constrained.xgrammar_backend import XGrammarGrammarBackend
from sglang.srt.sampling.grammar_mask import build_grammar_mask

from fastguide.integrations.sglang.backend import Backend

ROWS = 64
LOGITS = torch.empty(ROWS, WIDTH)


def on(backend: Any) -> Callable[[], Step]:
    cached = backend.dispatch_json(json.dumps(SCHEMA))

    def start() -> Step:
        grammars = [cached.copy() for _ in range(ROWS)]

        def step(position: int, logits: torch.Tensor) -> torch.Tensor:
            for grammar in grammars if position else ():
                grammar.accept_token(OUTPUT[position - 1])
            build_grammar_mask(grammars, vocab_size=WIDTH, device="cpu").apply(logits)
            return logits

        return step

    return start


if __name__ == "__main__":
    others = {
        "XGrammar": on(XGrammarGrammarBackend(TOKENIZER, WIDTH, [STOP])),
        "llguidance": on(GuidanceBackend(TOKENIZER, n_vocab=WIDTH, eos_token_ids={STOP})),
    }
    ours = on(Backend(TOKENIZER, WIDTH, {STOP}))
    print(json.dumps(compare("sglang", ROWS, ours, others, LOGITS.zero_)))
