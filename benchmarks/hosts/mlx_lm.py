"""mlx-lm has no engine of its own, and outlines' kernel needs Metal, so this is against XGrammar.

A step includes evaluating the masked logits. Any evaluation wakes MLX's own thread, which mlx-lm
does once for each token with or without a guide. An unguided step here does only that.
"""

import json
from typing import Any

import mlx.core as mx
import xgrammar
from mlx_lm.tokenizer_utils import TokenizerWrapper
from xgrammar.contrib.mlxlm import XGrammarLogitsProcessor

from benchmarks.hosts.replay import OUTPUT, PROMPT, SCHEMA, TOKENIZER, WIDTH, Step, compare
from fastguide import json_guide
from fastguide.integrations.mlx_lm import MLXGuideProcessor

GUIDE, WRAPPER = json_guide(SCHEMA, TOKENIZER), TokenizerWrapper(TOKENIZER)
COMPILER = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(TOKENIZER))
IDS = [mx.array(PROMPT + OUTPUT[:position]) for position in range(len(OUTPUT))]
LOGITS = mx.zeros((1, WIDTH)) + mx.arange(WIDTH)


def through(processor: Any) -> Step:
    def step(position: int, logits: mx.array) -> mx.array:
        mx.eval(masked := processor(IDS[position], logits))
        return masked

    return step


def fastguide() -> Step:
    return through(MLXGuideProcessor(GUIDE, WRAPPER))


def unguided() -> Step:
    one = mx.array(1)

    def step(position: int, logits: mx.array) -> mx.array:
        mx.eval(one + one)
        return logits

    return step


def rival() -> Step:
    return through(XGrammarLogitsProcessor(COMPILER.compile_json_schema(json.dumps(SCHEMA))))


if __name__ == "__main__":
    rivals = {"XGrammar": rival}
    print(json.dumps(compare("mlx-lm", 1, fastguide, rivals, lambda: LOGITS, unguided)))
