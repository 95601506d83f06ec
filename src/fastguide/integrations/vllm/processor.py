"""The logits processor, for whichever of vLLM's two interfaces the engine uses."""

import importlib
import os
from typing import Any

import torch
from vllm.tokenizers import cached_tokenizer_from_config

from fastguide import limits
from fastguide.integrations.vllm.admission import add_check
from fastguide.integrations.vllm.arguments import constraint_of
from fastguide.integrations.vllm.batch_update import BatchUpdates
from fastguide.integrations.vllm.metrics import metrics
from fastguide.integrations.vllm.model import ServedModel
from fastguide.integrations.vllm.requests import Requests
from fastguide.integrations.vllm.slots import Slots

FSM_BYTES = "FASTGUIDE_VLLM_FSM_BYTES"
_INTERFACES = ("vllm.v1.worker.gpu.sample.logits_processor", "vllm.v1.sample.logits_processor")


def _admit(model: ServedModel, params: Any, prompt_length: int) -> None:
    if constraint := constraint_of(params):
        model.admit(constraint, params, prompt_length)


def _uses_fsms() -> bool:
    value = os.environ.get(FSM_BYTES, str(limits.FSM_BYTES))
    if not value.isdecimal():
        raise ValueError(f"{FSM_BYTES} must be a count of bytes, or 0 for none; got {value!r}")
    limits.FSM_BYTES = int(value) or limits.FSM_BYTES
    return bool(int(value))


def _base_classes() -> tuple[type, ...]:
    bases = []
    for name in _INTERFACES:
        try:
            bases.append(importlib.import_module(name).LogitsProcessor)
        except (ImportError, AttributeError):
            continue
    if not bases:
        raise ImportError("this vLLM has no logits processor interface that fastguide knows")
    return tuple(bases)


class VLLMGuideProcessor(*_base_classes()):  # type: ignore[misc]
    """Guides the requests that carry `guided_*` fields, and leaves the others alone."""

    def __init__(self, vllm_config: Any, *runner_arguments: Any) -> None:
        tokenizer = cached_tokenizer_from_config(vllm_config.model_config)
        model = ServedModel(vllm_config, tokenizer)
        if len(runner_arguments) == 1:
            (states,) = runner_arguments
            max_drafts = vllm_config.num_speculative_tokens
            precomputes = _uses_fsms() and not max_drafts
            self._requests = Requests(model, states.max_num_reqs, states.device, precomputes)
            self._slots = Slots(self._requests, states, max_drafts)
        else:
            self._requests = Requests(model, 1, runner_arguments[0], False)
            self._batch = BatchUpdates(self._requests)

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        """Check a request's fields. Its grammar is compiled once its prompt is known."""
        try:
            if constraint_of(sampling_params) and sampling_params.structured_outputs is not None:
                raise ValueError("a guided_* field cannot be combined with structured outputs")
        except ValueError:
            metrics.count("refusals")
            raise
        except (TypeError, RecursionError) as error:
            metrics.count("refusals")
            raise ValueError(f"invalid guided_* field: {error}") from None

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        if batch_update is not None:
            self._batch.update(batch_update)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        return self._slots.add(req_idx, sampling_params)

    def apply(self, logits: torch.Tensor, ctx: Any = None) -> torch.Tensor:
        return self._batch.apply(logits) if ctx is None else self._slots.apply(logits, ctx)


# The front process imports this module only if the server has been given the processor.
add_check(_admit)
