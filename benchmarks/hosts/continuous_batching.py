"""transformers' continuous batching has no engine of its own, so outlines gets the same batch."""

import json
from types import SimpleNamespace

import torch
from outlines.backends.outlines_core import OutlinesCoreLogitsProcessor
from transformers.generation.continuous_batching import RequestState

from benchmarks.hosts.replay import (
    OUTPUT,
    PROMPT,
    SCHEMA,
    STOP,
    TOKENIZER,
    WIDTH,
    Step,
    compare,
    outlines_index,
)
from fastguide import json_guide
from fastguide.integrations.transformers.continuous_rows import KEYWORD, Guidance, RowsProcessor

ROWS = 64
GUIDE = json_guide(SCHEMA, TOKENIZER)
LOGITS = torch.empty(ROWS, WIDTH)


def fastguide() -> Step:
    processor, output, requests = RowsProcessor(WIDTH), [], []
    for _ in range(ROWS):
        keywords = {KEYWORD: Guidance(GUIDE, (STOP,), None, len(PROMPT))}
        state = RequestState("", PROMPT, logit_processor_kwargs=keywords, generated_tokens=output)
        requests.append(SimpleNamespace(state=state))

    def step(position: int, logits: torch.Tensor) -> torch.Tensor:
        output[:] = OUTPUT[:position]
        return processor(logits, processor.prepare_tensor_args(requests))

    return step


def outlines() -> Step:
    processor = OutlinesCoreLogitsProcessor(outlines_index(), "torch")
    ids = torch.tensor([PROMPT + OUTPUT] * ROWS)
    return lambda position, logits: processor(ids[:, : len(PROMPT) + position], logits)


if __name__ == "__main__":
    print(
        json.dumps(compare("transformers", ROWS, fastguide, {"outlines": outlines}, LOGITS.zero_))
    )
