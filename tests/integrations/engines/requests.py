"""Requests for the processor's tests, each with an oracle of its masks."""

from types import SimpleNamespace

from vllm import SamplingParams
from vllm.config import ModelConfig, StructuredOutputsConfig

from fastguide import Guide
from fastguide.integrations.vllm import guided_args
from fastguide.integrations.vllm.arguments import read_constraint
from tests.integrations.engines.cases import CASES, MODEL

WIDTH, STOP, SLOTS = 49152, 2, 6


def new_config(drafts=2, **structured):
    return SimpleNamespace(
        model_config=ModelConfig(MODEL, dtype="float32", max_model_len=512),
        structured_outputs_config=StructuredOutputsConfig(**structured),
        num_speculative_tokens=drafts,
    )


class Request:
    """Its masks come from a new matcher each time, which knows nothing of rows or slots."""

    def __init__(self, rng, config, cases=()):
        from vllm.tokenizers import cached_tokenizer_from_config

        kind, source, _ = rng.choice(
            cases or [*CASES, ("json_object", True, None), (None, None, None)]
        )
        self.params = SamplingParams(extra_args=kind and guided_args(**{kind: source}))
        self.params.update_from_generation_config({}, STOP)
        self.prompt, self.output, self.guide = [5] * rng.randrange(1, 9), [], None
        if kind:
            tokenizer = cached_tokenizer_from_config(config.model_config)
            self.guide = Guide(read_constraint(self.params.extra_args).grammar(), tokenizer)

    def allowed(self, drafts=()):
        if not self.guide:
            return list(range(WIDTH))
        matcher = self.guide.matcher()
        is_legal = all(map(matcher.advance, [*self.output, *drafts]))
        return matcher.allowed_tokens() if is_legal else [STOP]


def finite(row):
    return row.isfinite().nonzero().flatten().tolist()
