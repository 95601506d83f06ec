"""Masking logits. torch is imported on first use, since that takes seconds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastguide.bitmask import Bitmask, check_type
from fastguide.matcher import Matcher

if TYPE_CHECKING:
    import torch


def apply_bitmask(logits: "torch.Tensor", bitmask: Bitmask) -> None:
    """Set the score of every forbidden token to -inf, in place.

    `logits` is `[rows, width]`, or `[width]` for one row, and `bitmask` has as many rows. Ids
    beyond the bitmask's width are forbidden. A bitmask on another device is copied over.
    """
    import torch

    from fastguide.kernels import kernel_for

    logits = _writable_rows(logits)
    check_type(bitmask)
    shape = tuple(bitmask.shape)
    if len(shape) not in (1, 2) or (shape[:-1] or (1,)) != (len(logits),) or not shape[-1]:
        raise ValueError(f"a bitmask of shape {shape} does not fit {len(logits)} rows of logits")
    if isinstance(bitmask, np.ndarray):
        if bitmask.strides[-1] != 4 and shape[-1] > 1:
            raise ValueError("each row of the bitmask must be contiguous")
        bitmask = torch.from_numpy(np.require(bitmask, requirements=("C", "W")))
    elif bitmask.stride(-1) != 1 and shape[-1] > 1:
        raise ValueError("each row of the bitmask must be contiguous")
    if logits.numel():
        masks = bitmask.to(logits.device).reshape(len(logits), -1).contiguous()
        kernel_for(logits).mask(logits, logits, masks, range(len(logits)))


def mask_logits(logits: "torch.Tensor", matchers: Sequence[Matcher | None]) -> None:
    """Mask each row of the logits in place for its matcher; None leaves a row alone.

    The masks stay on the logits' device, so once they are known this is one kernel launch.
    """
    logits = _writable_rows(logits)
    if len(matchers) != len(logits):
        raise ValueError(f"got {len(matchers)} matchers for {len(logits)} rows of logits")
    for matcher in matchers:
        if matcher is not None and not isinstance(matcher, Matcher):
            raise TypeError(f"expected a Matcher or None, got {type(matcher).__name__}")
    mask_rows(logits, logits, matchers)


def mask_rows(
    source: "torch.Tensor", target: "torch.Tensor", matchers: Sequence[Matcher | None]
) -> None:
    """Mask checked logits. With a target of its own, no row comes out all -inf."""
    from fastguide.kernels import UNMASKED, kernel_for
    from fastguide.masks.device import DeviceRows

    families = {matcher._rules for matcher in matchers if matcher is not None}
    if not families or not source.shape[1]:
        if target is not source:
            target.copy_(source)
        return
    # One tensor serves the batch: that of the largest vocabulary, and among equals the oldest.
    widest = max(families, key=lambda rules: (rules.row_words, -rules.engine.serial))
    stores, device = widest.engine.shared.device_rows, source.device
    store = stores.get(device) or stores.setdefault(device, DeviceRows(device, widest.row_words))
    with store.lock:
        store.make_room(len(matchers))
        known, rows = store.row_by_key.get, []
        for matcher in matchers:
            if matcher is None:
                rows.append(UNMASKED)
                continue
            key = (matcher._rules.mask_family, matcher._path[-1])
            row = known(key)
            rows.append(store.add(key, matcher) if row is None else row)
        kernel_for(source).mask(source, target, store.tensor, rows, target is not source)


def check_logits(logits: Any) -> None:
    import torch

    if not isinstance(logits, torch.Tensor) or not logits.is_floating_point():
        found = logits.dtype if isinstance(logits, torch.Tensor) else type(logits).__name__
        raise TypeError(f"logits must be a tensor of floats, got {found}")


def _writable_rows(logits: Any) -> "torch.Tensor":
    import torch

    if isinstance(logits, np.ndarray) and logits.flags.writeable:
        logits = torch.from_numpy(logits)
    check_logits(logits)
    rows: torch.Tensor = logits.unsqueeze(0) if logits.dim() == 1 else logits
    if rows.dim() != 2:
        raise ValueError(f"logits must be [rows, width] or [width], got shape {tuple(rows.shape)}")
    if rows.numel() and len(rows) > 1 and rows.stride(1) == 1 and rows.stride(0) < rows.shape[1]:
        raise ValueError("the rows of the logits share memory; clone them first")
    return rows
