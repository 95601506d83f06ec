"""Masking logits from a bitmask, or from matchers."""

import threading
from collections.abc import Sequence as List
from typing import TYPE_CHECKING

from fastguide import device
from fastguide.decoding.bitmask import Bitmask, check_type
from fastguide.decoding.host_step import NO_SEQUENCE, NO_TOKENS, Selection
from fastguide.decoding.matcher import Matcher
from fastguide.decoding.sequence import Sequence
from fastguide.masks.history import History

if TYPE_CHECKING:
    from fastguide.device.apply import Logits

_last = threading.local()  # What is known about the logits of the last call.


def apply_bitmask(logits: "Logits", bitmask: Bitmask) -> None:
    """Set the score of every forbidden token to -inf, in place.

    `logits` is `[rows, width]`, or `[width]` for one row, and `bitmask` has as many rows. Ids
    beyond the bitmask's width are forbidden. A bitmask on another device is copied over.
    """
    scores = device.Scores(logits)
    check_type(bitmask)
    scores.apply_bitmask(bitmask)


def mask_logits(
    logits: "Logits", matchers: List[Matcher | None], *, override_bans: bool = False
) -> None:
    """Mask each row of the logits in place for its matcher; None leaves a row alone.

    The masks stay on the logits' device. With `override_bans`, a row whose legal tokens are all
    -inf already gets the score 0 for them. For many rows, a `Batch` is much quicker.
    """
    scores = vars(_last).pop("scores", None)
    if not (scores and scores.move_on(logits, None, override_bans)):
        scores = device.Scores(logits, None, override_bans)
    if not isinstance(matchers, (list, List)):
        raise TypeError(f"expected a list of matchers, got {type(matchers).__name__}")
    if len(matchers) != scores.count:
        raise ValueError(f"got {len(matchers)} matchers for {scores.count} rows of logits")
    rows, widest = [], None
    for matcher in matchers:
        if matcher is None:
            rows.append(NO_SEQUENCE)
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


def _within(matcher: Matcher, width: int) -> Sequence:
    """A row in the matcher's place that counts only on tokens below `width`."""
    row, narrow = matcher.row, Sequence(History())
    try:
        compiled = row.compiler.compile(row.compiled.stop_ids, width)
        if compiled.engine is row.compiled.engine:
            return row
        narrow.start(row.compiler, compiled, row.budget)
        Selection.of([narrow]).advance(row.tokens()[None])
        if narrow.status != row.status:
            raise ValueError(f"the text needs tokens beyond the logits' {width} columns")
    except ValueError:
        if width and matcher.allowed_tokens()[0] >= width:
            raise
        return row  # It cannot be finished, but it can go on.
    return narrow
