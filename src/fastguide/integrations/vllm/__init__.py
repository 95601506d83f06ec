"""Guided requests in vLLM. `guided_args` works without vLLM, so that clients can use it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastguide.integrations.vllm.arguments import guided_args
    from fastguide.integrations.vllm.processor import VLLMGuideProcessor

__all__ = ["VLLMGuideProcessor", "guided_args"]

_MODULES = {"VLLMGuideProcessor": "processor", "guided_args": "arguments"}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that an idle plugin costs nothing."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
