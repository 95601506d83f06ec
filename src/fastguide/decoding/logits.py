"""Masking logits from a bitmask, or from matchers."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fastguide import device
from fastguide.decoding.arguments import NO_TOKENS
from fastguide.decoding.bitmask import Bitmask, check_type
from fastguide.decoding.cpu_rows import Selection, needs_recompiling, replayed
from fastguide.decoding.matcher import Matcher
from fastguide.decoding.row import GuidedRow
from fastguide.masks.history import History

if TYPE_CHECKING:
    from fastguide.device.logits import Logits

_UNGUIDED_ROW = GuidedRow(History())  # No kernel ever changes it.
_last = threading.local()  # What is known about the logits of the last call.


def apply_bitmask(logits: "Logits", bitmask: Bitmask, *, override_bans: bool = False) -> None:
    """Set the score of every forbidden token to -inf, in place.

    Args:
        logits: `[rows, width]` floats, or `[width]` for one row: a tensor or a numpy array.
        bitmask: As many rows of int32. Ids beyond its width are forbidden. If it is on another
            device, it is copied over.
        override_bans: If all the allowed tokens of a row are -inf already, give them the score 0.

    Raises:
        TypeError: The logits are not floats, or the bitmask is not int32.
        ValueError: They have different numbers of rows.

    Examples:
        >>> logits, bitmask = torch.zeros(1, 3), allocate_bitmask(1, 3)
        >>> bitmask[0, 0] = 0b101
        >>> apply_bitmask(logits, bitmask)
        >>> logits.tolist()
        [[0.0, -inf, 0.0]]
    """
    scores = device.Scores(logits, None, override_bans)
    check_type(bitmask)
    scores.apply_bitmask(bitmask)


def mask_logits(
    logits: "Logits", matchers: Sequence[Matcher | None], *, override_bans: bool = False
) -> None:
    """Mask each row of the logits in place for its matcher.

    The masks stay on the logits' device. For many rows, a `Batch` is much quicker.

    Args:
        logits: `[rows, width]` floats: a tensor on any device, or a numpy array.
        matchers: One for each row. None leaves a row alone.
        override_bans: If all the legal tokens of a row are -inf already, give them the score 0.

    Raises:
        ValueError: There is not one matcher for each row, or the logits lack every token that
            a matcher could go on with.
        LimitError: A matcher reached a limit. The error's `row` says which.

    Examples:
        >>> logits = torch.zeros(1, len(tokenizer))
        >>> mask_logits(logits, [regex_guide("7", tokenizer).matcher()])
        >>> tokenizer.decode(logits.argmax())
        '7'
    """
    scores = vars(_last).pop("scores", None)
    if not (scores and scores.try_reuse(logits, None, override_bans)):
        scores = device.Scores(logits, None, override_bans)
    if not isinstance(matchers, (list, Sequence)):
        raise TypeError(f"expected a list of matchers, got {type(matchers).__name__}")
    if len(matchers) != scores.count:
        raise ValueError(f"got {len(matchers)} matchers for {scores.count} rows of logits")
    rows = []
    widest = None
    for matcher in matchers:
        if matcher is None:
            rows.append(_UNGUIDED_ROW)
        elif not isinstance(matcher, Matcher):
            raise TypeError(f"expected a Matcher or None, got {type(matcher).__name__}")
        else:
            row = matcher.row
            rows.append(row if scores.width >= row.vocab_size else _within(matcher, scores.width))
            if widest is None or row.vocab_size > widest.vocab_size:
                widest = row
    if widest and scores.width:
        pool = device.pool_of(widest.compiler.vocabulary, scores.device)
        Selection.of(rows).step(NO_TOKENS, pool, scores, raises=True)
    scores.release()
    _last.scores = scores


def _within(matcher: Matcher, width: int) -> GuidedRow:
    """A row in the matcher's place that counts only on tokens below `width`."""
    row = matcher.row
    try:
        if not needs_recompiling(row, width):
            return row
        narrow = replayed(row, History(), width)
        if narrow.status != row.status:
            raise ValueError(f"the text needs tokens beyond the logits' {width} columns")
    except ValueError:
        if width and matcher.allowed_tokens()[0] >= width:
            raise
        return row  # It cannot be finished, but it can go on.
    return narrow
