"""The speculative method "fastguide". Every process imports this, so it loads no drafter."""

from typing import Any

from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig

from fastguide.integrations.vllm.settings import DRAFT_METHOD

# From a count of requests up to another, how many drafts each gets. A GPU's pass costs about the
# same up to a few hundred tokens, and these keep it within that. They have not been measured.
_SCHEDULE = [(1, 16, 16), (17, 32, 8), (33, 64, 4), (65, 128, 2), (129, 1 << 20, 0)]


class DraftConfig(SpeculatorConfig):  # type: ignore[misc]
    speculator_class = "fastguide.integrations.vllm.speculator.Speculator"
    adaptive_verification_uses_draft_logits = False

    @classmethod
    def default_model(cls, spec: Any) -> str:
        return DRAFT_METHOD

    @classmethod
    def configure(cls, spec: Any) -> None:
        super().configure(spec)
        spec.model = DRAFT_METHOD
        if spec.num_speculative_tokens is not None:
            return
        schedule = spec.num_speculative_tokens_per_batch_size
        spec.num_speculative_tokens = max(drafts for _, _, drafts in schedule or _SCHEDULE)
        if not (schedule or spec.enable_adaptive_verification):
            spec.num_speculative_tokens_per_batch_size = list(_SCHEDULE)
