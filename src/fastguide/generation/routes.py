"""Choosing the quickest route that gives a call's own output, and logging why it is no quicker.

1. `SlotPasses`: packed rows in a fixed buffer, replayed from CUDA graphs.
2. `CachePasses`: the model's own cache.
3. `model.generate`, with a logits processor.
"""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import torch

from fastguide.generation import model_probe
from fastguide.generation.cache_passes import CachedModel, CachePasses
from fastguide.generation.calls import (
    FOR_THE_PROMPT,
    Call,
    prepare,
    why_generate_is_unusual,
)
from fastguide.generation.choosing import why_not_served
from fastguide.generation.media_passes import MediaPasses
from fastguide.generation.packed_model import UnservedError
from fastguide.generation.passes import Passes
from fastguide.generation.slot_passes import SlotPasses, UntriedHookError

logger = logging.getLogger("fastguide")

# With any of these, the call is left to `model.generate` before anything has been run.
_OTHER_OPTIONS = (
    "adapter_names",
    "assistant_model",
    "cache",
    "cache_implementation",
    "cache_params",
    "custom_generate",
    "logits_processor",
    "past_key_values",
    "prefill_chunk_size",
    "stop_strings",
    "synced_gpus",
    "token_healing",
)
# Gemma's configs ask for a "hybrid" cache, and get the usual one. `Call.is_plain` checks that.
_AS_USUAL: tuple[object, ...] = (None, False, [], "dynamic", "hybrid")


def choose(model: Any, *inputs: Any, **options: Any) -> tuple[Call, Passes] | None:
    """Choose the passes for the arguments of `model.generate`. None if the call needs that loop."""
    try:
        call = _served_call(model, inputs, options)
        try:
            return call, _slot_passes(call)
        except UnservedError as error:
            reason = str(error)
        route = model_probe.cache_route(call.model)
    except UnservedError as error:
        logger.info("%s runs in model.generate, since %s", type(model).__name__, error)
        return None
    drafts = "drafts only for a row that runs alone" if route.can_rewind else "no drafts"
    logger.info("%s runs on its own cache, with %s, since %s", type(model).__name__, drafts, reason)
    return call, CachePasses(CachedModel(call, route.can_rewind), len(call.input_ids), route.costs)


def call_for_slots(model: Any, options: dict[str, Any]) -> Call | None:
    """The call for these arguments, if rows with its options can join any `SlotPasses`."""
    try:
        call = _served_call(model, (), options)
        model_probe.slot_route(call.model)
        return call if _has_tokens_only(call, _mask_of(call)) else None
    except UnservedError:
        return None


@contextlib.contextmanager
def until_a_hook_interferes() -> Iterator[None]:
    """Leave a run quietly where a new hook alters it. `choose` then tries the model with that hook.

    A hook that only looks, as to count passes, costs no trial.
    """
    try:
        yield
    except UntriedHookError as error:
        model_probe.forget(*error.args)


def _served_call(model: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> Call:
    config = options.get("generation_config") or model.generation_config
    for name in _OTHER_OPTIONS:
        if options.get(name, getattr(config, name, None)) not in _AS_USUAL:
            raise UnservedError(f"the call has {name}")
    if reason := why_generate_is_unusual(model):
        raise UnservedError(reason)
    call = prepare(model, *inputs, **options)
    if not call.is_plain:
        raise UnservedError("it has a cache or inputs of its own kind")
    if reason := why_not_served(call):
        raise UnservedError(reason)
    if call.config.max_length > steady_length(call.model):
        raise UnservedError("its rotary embedding changes at a length that the output may reach")
    return call


def steady_length(model: Any) -> float:
    """The length beyond which some rotary embeddings depend on the length of their pass."""
    config = model.config.get_text_config(decoder=True)
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") not in ("dynamic", "longrope"):
        return float("inf")
    return int(rope.get("original_max_position_embeddings") or config.max_position_embeddings)


def _slot_passes(call: Call) -> Passes:
    route = model_probe.slot_route(call.model)
    mask = _mask_of(call)
    lengths = mask.sum(-1).long().tolist()
    if _has_tokens_only(call, mask):
        return SlotPasses(call.model, route, len(lengths), max(lengths), call.limit)
    return MediaPasses(call, model_probe.media_route(call.model), lengths, call.limit)


def _mask_of(call: Call) -> torch.Tensor:
    mask: torch.Tensor | None = call.arguments.get("attention_mask")
    if mask is None:
        return torch.ones(len(call.input_ids), call.arguments["position_ids"].shape[-1])
    mask = mask.cpu()
    if mask.ndim != 2 or (mask.diff() < 0).any() or not mask[:, -1].all():
        raise UnservedError("its attention mask hides more than padding at the left")
    return mask


def _has_tokens_only(call: Call, mask: torch.Tensor) -> bool:
    positions = call.arguments["position_ids"].cpu()
    has_usual_positions = ((positions == mask.cumsum(-1) - 1) | (mask == 0)).all()
    return has_usual_positions and all(call.arguments.get(name) is None for name in FOR_THE_PROMPT)
