"""For transformers. Its logits processor needs nothing from here: it is `GuideProcessor`."""

from typing import TYPE_CHECKING

from fastguide.lazy import exports

if TYPE_CHECKING:
    from fastguide.integrations.transformers.continuous import (
        GuidedBatchingManager,
        generate_batch,
    )
    from fastguide.integrations.transformers.jump_forward import generate

__all__ = ["GuidedBatchingManager", "generate", "generate_batch"]

__getattr__ = exports(
    __name__, {"continuous": "GuidedBatchingManager generate_batch", "jump_forward": "generate"}
)
