"""The objects that users hold: `Guide`, `Matcher`, `Batch` and the logits processor."""
