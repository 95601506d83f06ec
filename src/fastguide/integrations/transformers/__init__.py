"""For transformers. Its logits processor needs nothing from here: it is `GuideProcessor`."""

from fastguide.integrations.transformers.jump_forward import generate

__all__ = ["generate"]
