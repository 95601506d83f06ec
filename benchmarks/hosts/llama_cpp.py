"""llama-cpp-python, with a vocabulary and no weights. The scores lie in llama.cpp's own records."""

import ctypes
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from outlines.backends.outlines_core import OutlinesCoreLogitsProcessor

from benchmarks.hosts.replay import OUTPUT, PROMPT, SCHEMA, WIDTH, Step, compare, outlines_index
from fastguide import json_guide
from fastguide.integrations.llama_cpp import LlamaCppGuideProcessor, vocabulary_of

GGUF = Path(sys.prefix) / "llama.cpp" / "models" / "ggml-vocab-gpt-2.gguf"
RECORDS = np.zeros(WIDTH, [("id", np.intc), ("logit", np.single), ("p", np.single)])
RECORDS["id"] = np.arange(WIDTH)
SCORES, IDS = RECORDS["logit"], np.array(PROMPT + OUTPUT, np.intc)


class Replaying(llama_cpp.Llama):
    def generate(self, tokens: Any, logits_processor: Any, grammar: Any = None) -> Iterator[int]:
        for position, token in enumerate(OUTPUT):
            SCORES[:] = logits_processor[0](IDS[: len(PROMPT) + position], SCORES)
            yield token


LLM = Replaying(str(GGUF), vocab_only=True, verbose=False)
PROCESSOR = LlamaCppGuideProcessor(json_guide(SCHEMA, vocabulary_of(LLM)), LLM)


def through(processor: Any) -> Step:
    tokens = LLM.generate(PROMPT, logits_processor=[processor])
    return lambda position, scores: (next(tokens), scores)[1]


def fastguide() -> Step:
    return through(PROCESSOR)


def outlines() -> Step:
    return through(OutlinesCoreLogitsProcessor(outlines_index(), "numpy"))


def built_in() -> Step:
    """The sampler that `grammar=` and `response_format=` put in the chain."""
    rules = llama_cpp.llama_grammar.json_schema_to_gbnf(json.dumps(SCHEMA)).encode()
    vocab = llama_cpp.llama_model_get_vocab(LLM.model)
    sampler = llama_cpp.llama_sampler_init_grammar(vocab, rules, b"root")
    data = RECORDS.ctypes.data_as(llama_cpp.llama_token_data_p)
    candidates = llama_cpp.llama_token_data_array(data=data, size=WIDTH, selected=-1, sorted=False)

    def step(position: int, scores: Any) -> Any:
        if position:
            llama_cpp.llama_sampler_accept(sampler, OUTPUT[position - 1])
        llama_cpp.llama_sampler_apply(sampler, ctypes.byref(candidates))
        return scores

    return step


def new_scores() -> Any:
    SCORES[:] = 0
    return SCORES


if __name__ == "__main__":
    others = {"built in": built_in, "outlines": outlines}
    print(json.dumps(compare("llama-cpp-python", 1, fastguide, others, new_scores)))
