"""Guided requests in vLLM. `guided_args` works without vLLM, so that clients can use it."""

from typing import TYPE_CHECKING

from fastguide.lazy import exports

if TYPE_CHECKING:
    from fastguide.integrations.vllm.arguments import guided_args
    from fastguide.integrations.vllm.processor import VLLMGuideProcessor

__all__ = ["VLLMGuideProcessor", "guided_args"]

# Names load on first use, so that an idle plugin costs nothing.
__getattr__ = exports(__name__, {"arguments": "guided_args", "processor": "VLLMGuideProcessor"})
