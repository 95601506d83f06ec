"""Telling whether a model is still as it was, so that what was kept from an earlier call holds."""

from typing import Any

import torch

_PLAIN = {bool, int, float, str, type(None)}
_SAMPLES = 16
HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_BOOKKEEPING = set(vars(torch.nn.Module())) - {"training", "_parameters", "_buffers"}
# `generate` sets these on the way, and no forward pass reads them.
_BOOKKEEPING |= {"generation_config", "prepare_inputs_for_generation", "rope_deltas"}


def structure_of(model: Any) -> tuple[object, ...]:
    """What decides which routes a model can take."""
    modules = [(type(each), "forward" in vars(each), each.training) for each in model.modules()]
    return model.device, model.dtype, autocast_type(model.device), modules


def autocast_type(device: torch.device) -> torch.dtype | None:
    is_on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_on else None


def settings_of(model: Any) -> list[object]:
    """All that decides a pass, but the weights' values: addresses, hooks, adapters and options.

    It refers to nothing of the model.
    """
    settings: list[object] = [autocast_type(model.device), foreign_hooks(model)]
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


def foreign_hooks(model: Any) -> frozenset[int]:
    """The ids of the user's forward hooks, global ones too. transformers' only record outputs."""
    tables = [vars(module)[name] for module in model.modules() for name in HOOKS]
    tables += [vars(torch.nn.modules.module)[f"_global{name}"] for name in HOOKS]
    return frozenset(
        number
        for table in tables
        for number, hook in table.items()
        if not getattr(hook, "__module__", "").startswith("transformers.")
    )
