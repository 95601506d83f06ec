"""The exceptions that fastguide raises for a grammar."""


class GrammarError(ValueError):
    """The grammar is malformed, matches nothing, or cannot be spelled with the vocabulary."""


class UnsupportedError(GrammarError):
    """The input is well formed, but uses something that fastguide cannot honour."""


class LimitError(GrammarError):
    """The grammar needs more work, depth or memory than the limits allow."""

    row: int | None = None
    """From `mask_logits`, the row whose matcher reached the limit. No row has been masked."""
