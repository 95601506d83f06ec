"""For mlx-lm. Nothing here imports torch."""

from typing import TYPE_CHECKING

from fastguide.lazy import exports

if TYPE_CHECKING:
    from fastguide.integrations.mlx_lm.processor import MLXGuideProcessor as MLXGuideProcessor


__all__, __getattr__ = exports(__name__, {"processor": "MLXGuideProcessor"})
