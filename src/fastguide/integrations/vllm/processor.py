"""The logits processor, for whichever of vLLM's two interfaces the engine uses."""

import importlib
from collections import OrderedDict
from typing import Any

import torch
from vllm.tokenizers import cached_tokenizer_from_config

from fastguide.budget import masks  # noqa: F401  (for `load_entries`)
from fastguide.device import apply
from fastguide.integrations.vllm.arguments import read_constraint
from fastguide.integrations.vllm.batch_update import BatchRows
from fastguide.integrations.vllm.model import ServedModel
from fastguide.native import load_entries

_INTERFACES = ("vllm.v1.worker.gpu.sample.logits_processor", "vllm.v1.sample.logits_processor")
_MAX_VALIDATED = 4096
_validated: OrderedDict[bytes, None] = OrderedDict()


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
        model = ServedModel.of(vllm_config, tokenizer)
        if len(runner_arguments) == 1:
            from fastguide.integrations.vllm.slots import SlotRows

            self._slots = SlotRows(model, runner_arguments[0], vllm_config.num_speculative_tokens)
            device = runner_arguments[0].device
        else:
            self._batch = BatchRows(model)
            device = runner_arguments[0]
        # A fault or a compilation here happens at start-up, and not in the middle of a batch.
        logits = torch.zeros((1, model.width), device=device)
        for has_bans in (False, True):
            apply.mask_unchecked(logits, [model.stopping_matcher(None)], has_bans)

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        """This is the one place where a request can be refused."""
        try:
            constraint = read_constraint(sampling_params.extra_args)
            if constraint is None:
                return
            if sampling_params.structured_outputs is not None:
                raise ValueError("a guided_* field cannot be combined with structured outputs")
            if (digest := constraint.digest()) not in _validated:
                constraint.grammar()
                _validated[digest] = None
                if len(_validated) > _MAX_VALIDATED:
                    _validated.popitem(last=False)
        except (TypeError, RecursionError) as error:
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


load_entries()  # vLLM imports this as it starts, and no request should have to wait for numba.
