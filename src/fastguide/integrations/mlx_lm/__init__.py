"""For mlx-lm. Nothing here imports torch."""

from typing import TYPE_CHECKING

from fastguide.lazy import exports

if TYPE_CHECKING:
    from fastguide.integrations.mlx_lm.processor import MLXGuideProcessor

__all__ = ["MLXGuideProcessor"]

__getattr__ = exports(__name__, {"processor": "MLXGuideProcessor"})
