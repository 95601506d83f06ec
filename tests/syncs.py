"""Catching whatever would wait for a device."""

import torch
from torch.overrides import TorchFunctionMode

_READS = {"item", "tolist", "numpy", "cpu", "nonzero", "equal", "unique", "masked_select"}
_READS |= {"__bool__", "__int__", "__index__", "__float__", "__array__"}


class NoReadingBack(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        assert name not in _READS, f"{name} reads a tensor back"
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            assert all(getattr(each, "dtype", None) is not torch.bool for each in indices)
        return function(*args, **kwargs or {})
