"""Guided requests in vLLM. `guided_args` and `check_server` are for clients, and need no vLLM."""

from typing import TYPE_CHECKING

from fastguide.lazy import exports

if TYPE_CHECKING:
    from fastguide.integrations.vllm.arguments import guided_args as guided_args
    from fastguide.integrations.vllm.client import check_server as check_server
    from fastguide.integrations.vllm.processor import VLLMGuideProcessor as VLLMGuideProcessor


# Names load on first use, so that an idle plugin costs nothing.
__all__, __getattr__ = exports(
    __name__,
    {"arguments": "guided_args", "client": "check_server", "processor": "VLLMGuideProcessor"},
)
