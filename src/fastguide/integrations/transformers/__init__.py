"""For transformers. Its logits processor needs nothing from here: it is `GuideProcessor`."""

from typing import TYPE_CHECKING

from fastguide.lazy import exports

if TYPE_CHECKING:
    from fastguide.integrations.transformers.continuous import (
        GuidedBatchingManager as GuidedBatchingManager,
        generate_batch as generate_batch,
    )
    from fastguide.integrations.transformers.one_sequence import generate as generate


__all__, __getattr__ = exports(
    __name__, {"continuous": "GuidedBatchingManager generate_batch", "one_sequence": "generate"}
)
