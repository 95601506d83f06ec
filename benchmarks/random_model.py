"""`generate` on a randomly initialised Llama, guided against unguided. It downloads nothing."""

import statistics
from collections.abc import Callable, Mapping
from functools import partial
from time import perf_counter
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks import report
from benchmarks.rounds import interleaved, ratio_cell
from fastguide import Guide, Vocabulary, json_guide

ONE_BILLION = {  # The shape of Llama 3.2 1B.
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
EIGHT_BILLION = {  # That of Llama 3.1 8B.
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
TINY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
PROMPT_LENGTH = 32
GUIDED = ("a new guide", "a known guide", "`precompute=True`")

# Too long to finish. Its values are short, or random weights would never leave the first string.
SCHEMA = {
    "type": "array",
    "minItems": 100,
    "items": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "maxLength": 24},
            "population": {"type": "integer", "minimum": 0, "maximum": 99_999_999},
        },
        "required": ["city", "population"],
        "additionalProperties": False,
    },
}


class RandomModel:
    def __init__(self, shape: Mapping[str, int], vocabulary: Vocabulary, device: str) -> None:
        self.vocabulary, stop_id = vocabulary, vocabulary.eos_token_ids[0]
        config = LlamaConfig(
            **shape,
            vocab_size=len(vocabulary),
            tie_word_embeddings=True,
            eos_token_id=stop_id,
            pad_token_id=stop_id,
        )
        torch.manual_seed(0)
        with torch.device(device):
            self.model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        self.guide = self.new_guide()
        self.guide.precompute()  # It raises if there is no FSM; the processor would not say.

    def new_guide(self) -> Guide:
        return json_guide(SCHEMA, self.vocabulary, whitespace="spaced")

    def seconds(self, prompts: torch.Tensor, tokens: int, make: Callable[[], list[Any]]) -> float:
        """Making the processors is not timed. Every output is checked."""
        processors, attention_mask = make(), torch.ones_like(prompts)
        began = perf_counter()
        output = self.model.generate(
            prompts,
            attention_mask=attention_mask,
            logits_processor=processors,
            do_sample=False,
            min_new_tokens=tokens,
            max_new_tokens=tokens,
        ).cpu()
        seconds = perf_counter() - began
        for row in output[:, PROMPT_LENGTH:].tolist():
            if len(row) != tokens:
                raise RuntimeError(f"a run made {len(row)} tokens, not {tokens}")
            if processors and self.guide.matcher().validate(row) != tokens:
                raise RuntimeError(f"a guided run left its grammar: {row}")
        return seconds

    def compare(self, batch: int, tokens: int, rounds: int) -> list[str]:
        """Unguided tokens a second, and then each of `GUIDED` as a share of that speed."""
        prompts = torch.randint(256, (batch, PROMPT_LENGTH), device=self.model.device)
        makers = (
            list,  # Unguided.
            lambda: [self.new_guide().processor()],
            lambda: [self.guide.processor()],
            lambda: [self.guide.processor(precompute=True)],
        )
        runs = {make: partial(self.seconds, prompts, tokens, make) for make in makers}
        unguided, *guided = interleaved(runs, rounds).values()
        speed = report.figure(batch * tokens / statistics.median(unguided))
        return [speed, *(ratio_cell(unguided, times) for times in guided)]
