"""The logits processor for transformers' `generate`. It lies here since a guide is one too."""
