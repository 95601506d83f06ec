"""A model's forward pass over packed rows: their tokens stand in one sequence, with no padding.

Only attention mixes tokens, so only that has to know the rows. The pass runs on a twin of the
model, whose modules share all their weights and hooks with the user's. That one is never changed,
so other threads can go on using it.
"""

import contextvars
import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedConfig

from fastguide.device import transfers
from fastguide.device.kernels.attention_arguments import AttentionOptions
from fastguide.generation.cpu_products import Products, is_plain_linear
from fastguide.generation.model_state import HOOKS

_IMPLEMENTATION = "fastguide"
# What models hand on to attention, and which changes nothing in it.
_UNUSED_OPTIONS = {
    "cache_position",
    "output_attentions",
    "output_hidden_states",
    "output_router_logits",
    "position_ids",
    "return_dict",
    "use_cache",
}


class UnservedError(Exception):
    """The model cannot take a route. The message completes "since ..."."""


class PackedPass(ABC):
    """What the twin's attention and output layer do during one pass."""

    wanted: torch.Tensor  # The tokens whose logits are needed.

    @abstractmethod
    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: AttentionOptions
    ) -> torch.Tensor:
        """Compute the next layer's attention.

        Each is `[heads, tokens, size]`; the result has the tokens first.
        """


_current = contextvars.ContextVar[PackedPass]("pass")


class PackedModel:
    """It is quick to make, and stands for the model as it is then."""

    def __init__(self, model: Any, products: Products | None = None) -> None:
        self.altering_hooks: set[int] = set()
        """The ids of the hooks that have changed a value. They may count on a row's own shape."""
        self._products = products
        self._output_layer = model.get_output_embeddings()
        self._configs: dict[int, Any] = {}
        self._twin = self._twin_of(model)

    def __call__(self, ids: torch.Tensor, positions: torch.Tensor, own: PackedPass) -> torch.Tensor:
        """The logits of the wanted tokens."""
        earlier = _current.set(own)
        try:
            output = self._twin(
                input_ids=ids[None],
                position_ids=positions[None],
                attention_mask=torch.ones_like(ids[None]),  # Without it, some look for padding.
                use_cache=False,
            )
        finally:
            _current.reset(earlier)
        logits: torch.Tensor = output.logits[0]
        return logits

    def _twin_of(self, module: Any) -> Any:
        twin = object.__new__(type(module))
        fields = vars(twin)
        fields.update(vars(module))
        fields["_modules"] = {
            name: None if each is None else self._twin_of(each)
            for name, each in fields["_modules"].items()
        }
        fields.pop("_compiled_call_impl", None)  # From `compile`, and bound to the original.
        for name in HOOKS:
            if fields[name]:
                hooks = fields[name].items()
                fields[name] = {
                    number: self._watched(module, number, each) for number, each in hooks
                }
        if isinstance(fields.get("config"), PreTrainedConfig):
            fields["config"] = self._config_for(module.config)
        if module is self._output_layer:
            fields["forward"] = _selecting(module, self._products)
        elif self._products and is_plain_linear(module):
            fields["forward"] = self._products.for_layer(module)
        return twin

    def _watched(self, module: Any, number: int, hook: Callable[..., Any]) -> Callable[..., Any]:
        """A hook for the twin, which is given the module that it was registered on."""
        altering = self.altering_hooks

        def call(_: object, *given: object) -> Any:
            before = _versions(given)
            result = hook(module, *given)
            may_write = torch.is_inference_mode_enabled() or _versions(given) != before
            if result is not None or may_write:
                altering.add(number)
            return result

        return call

    def _config_for(self, config: Any) -> Any:
        if id(config) not in self._configs:
            own = self._configs[id(config)] = copy.deepcopy(config)
            # Before transformers refused that, its SDPA ignored a cap on the scores.
            own.ignores_softcap = config._attn_implementation == "sdpa"  # noqa: SLF001
            own._attn_implementation = _IMPLEMENTATION  # noqa: SLF001
        return self._configs[id(config)]


def _versions(value: object) -> object:
    """Return a value that changes when a tensor within is written to, except in inference mode."""
    if isinstance(value, tuple | list):
        return list(map(_versions, value))
    return transfers.version_of(value) if isinstance(value, torch.Tensor) else None


def _selecting(layer: Any, products: Products | None) -> Any:
    """The output layer's `forward`. Whatever follows it, such as capping, still happens."""

    def forward(hidden: torch.Tensor) -> torch.Tensor:
        own = _current.get()
        hidden = hidden.index_select(1, own.wanted)
        if products and is_plain_linear(layer):
            return products(hidden[0], layer.weight, layer.bias)[None]
        logits: torch.Tensor = layer.forward(hidden)
        return logits

    return forward


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    is_causal: bool | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    """Stand in for transformers' attention function.

    transformers makes no mask for an attention that it does not know.
    """
    if unknown := [name for name in others.keys() - _UNUSED_OPTIONS if others[name] is not None]:
        raise UnservedError(f"its attention takes {', '.join(sorted(unknown))}")
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    if attention_mask is not None or dropout or not is_causal:
        raise UnservedError("its attention is not plainly causal")
    if softcap and module.config.ignores_softcap:
        softcap = None
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    options = AttentionOptions(scale, sliding_window, softcap, s_aux)
    return _current.get().attend(query[0], key[0], value[0], options)[None], None


AttentionInterface.register(_IMPLEMENTATION, _attention)
