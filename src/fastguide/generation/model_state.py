"""Telling whether a model is still as it was, so that what was kept from an earlier call holds."""

from typing import Any

import torch

_PLAIN = {bool, int, float, str, type(None)}
_SAMPLES = 16
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_BOOKKEEPING = set(vars(torch.nn.Module())) - {"training", "_parameters", "_buffers", *_HOOKS}
# `generate` sets these on the way, and no forward pass reads them.
_BOOKKEEPING |= {"generation_config", "prepare_inputs_for_generation", "rope_deltas"}


def structure_of(model: Any) -> tuple[object, ...]:
    """What decides which routes a model can take."""
    modules = [(type(each), "forward" in vars(each), each.training) for each in model.modules()]
    return model.device, model.dtype, modules


def settings_of(model: Any) -> list[object]:
    """All that decides a pass, but the weights' values: addresses, hooks, adapters and options.

    It refers to nothing of the model.
    """
    device = model.device.type
    is_cast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    settings: list[object] = [is_cast and torch.get_autocast_dtype(device)]
    settings.append(_describe(vars(model.config.get_text_config(decoder=True))))
    for module in model.modules():
        for name, value in vars(module).items():
            if name not in _BOOKKEEPING:
                settings.append(_describe(value))
    return settings


def _describe(value: Any) -> object:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, dict):
        return [(_describe(key), _describe(each)) for key, each in value.items()] if value else None
    if isinstance(value, list | tuple | set):
        return list(map(_describe, value))
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        return value.data_ptr(), value.shape, value.dtype
    return id(value)


def checksum_of(model: Any) -> torch.Tensor | None:
    """A sum and a sample of each weight's bits. None if some weights cannot be read as bits.

    It reads them all, since a write through `.data`, as in merging an adapter, leaves no other
    trace. The sum shows a change in few places, and the sample one that cancels out in the sum.
    """
    sums = []
    for tensor in (*model.parameters(), *model.buffers()):
        data = tensor.data
        if type(data) is not torch.Tensor and data.device.type != "meta":
            return None
        bits = data.reshape(-1).view(torch.uint8)
        is_whole = not (bits.numel() | bits.storage_offset()) % 8
        words = bits.view(torch.int64) if is_whole else bits.long()
        sums += [words.sum(0, keepdim=True), words[:: len(words) // _SAMPLES + 1]]
    return torch.cat(sums)


def has_foreign_hooks(model: Any) -> bool:
    """Whether Python of the user's runs in a pass. transformers' own hooks only record outputs."""
    return any(
        not getattr(hook, "__module__", "").startswith("transformers.")
        for module in model.modules()
        for name in _HOOKS
        for hook in vars(module)[name].values()
    )
