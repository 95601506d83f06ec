"""Checking logits, finding their masks on the device, and handing both to a kernel."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from fastguide.decoding.bitmask import Bitmask, check_type
from fastguide.decoding.matcher import Matcher
from fastguide.device import buffers, kernels
from fastguide.device.mask_pool import DeviceRows
from fastguide.errors import LimitError

# One tensor serves a batch: that of the largest vocabulary, and among equals the oldest guide's.
_precedence = attrgetter("precedence")


def apply_bitmask(logits: torch.Tensor, bitmask: Bitmask) -> None:
    logits = writable_rows(logits)
    check_type(bitmask)
    shape, count = tuple(bitmask.shape), logits.shape[0]
    if len(shape) not in (1, 2) or (shape[:-1] or (1,)) != (count,) or not shape[-1]:
        raise ValueError(f"a bitmask of shape {shape} does not fit {count} rows of logits")
    if not logits.numel():
        return
    is_dense = (
        bitmask.strides[-1] == 4 if isinstance(bitmask, np.ndarray) else bitmask.stride(-1) == 1
    )
    if not is_dense and shape[-1] > 1:
        raise ValueError("each row of the bitmask must be contiguous")
    if isinstance(bitmask, np.ndarray):
        bitmask = torch.from_numpy(np.require(bitmask, requirements=("C", "W")))
    masks = bitmask.to(logits.device).reshape(count, -1).contiguous()
    kernels.kernel_for(logits).mask(logits, logits, masks, range(count))


def mask_in_place(logits: torch.Tensor, matchers: Sequence[Matcher | None]) -> None:
    logits = writable_rows(logits)
    if not isinstance(matchers, Sequence):
        raise TypeError(f"expected a list of matchers, got {type(matchers).__name__}")
    if len(matchers) != logits.shape[0]:
        raise ValueError(f"got {len(matchers)} matchers for {len(logits)} rows of logits")
    for matcher in matchers:
        if matcher is not None and not isinstance(matcher, Matcher):
            raise TypeError(f"expected a Matcher or None, got {type(matcher).__name__}")
    _mask(logits, logits, matchers, False)


def masked_copy(scores: torch.Tensor, matchers: Sequence[Matcher | None]) -> torch.Tensor:
    """Takes a matcher for each row of 2-D scores. No row that has one comes out all -inf."""
    _check_floats(scores)
    masked = buffers.empty_like(scores)
    _mask(scores, masked, matchers, True)
    return masked


def mask_unchecked(
    logits: torch.Tensor, matchers: Sequence[Matcher | None], rescue: bool
) -> torch.Tensor:
    """For a host's own logits, in place if possible. See `kernels` for `rescue`."""
    if rescue and not logits.is_cpu:
        return masked_copy(logits, matchers)
    _mask(logits, logits, matchers, rescue)
    return logits


def _mask(
    source: torch.Tensor, target: torch.Tensor, matchers: Sequence[Matcher | None], rescue: bool
) -> None:
    families = {matcher._rules for matcher in matchers if matcher is not None}
    if not families or not source.shape[1]:
        if target is not source:
            target.copy_(source)
        return
    widest = max(families, key=_precedence)
    stores, device = widest.engine.shared.device_rows, source.device
    store = stores.get(device) or stores.setdefault(device, DeviceRows(device, widest.row_words))
    with store.lock:
        store.make_room(len(matchers))
        known, rows = store.row_by_key.get, []
        for matcher in matchers:
            if matcher is None:
                rows.append(kernels.UNMASKED)
                continue
            key: tuple[int, ...] = (matcher._rules.serial, matcher._path[-1])
            if matcher._narrowed is not None:
                key += (matcher._end - len(matcher._path),)
            row = known(key)
            try:
                rows.append(store.add(key, matcher) if row is None else row)
            except LimitError as error:
                error.row = len(rows)
                raise
        kernels.kernel_for(source).mask(source, target, store.tensor, rows, rescue)


def _check_floats(logits: Any) -> None:
    if not isinstance(logits, torch.Tensor) or not logits.is_floating_point():
        found = logits.dtype if isinstance(logits, torch.Tensor) else type(logits).__name__
        raise TypeError(f"logits must be a tensor of floats, got {found}")


def writable_rows(logits: Any) -> torch.Tensor:
    if isinstance(logits, np.ndarray) and logits.flags.writeable:
        logits = torch.from_numpy(logits)
    _check_floats(logits)
    rows: torch.Tensor = logits.unsqueeze(0) if logits.dim() == 1 else logits
    if rows.dim() != 2:
        raise ValueError(f"logits must be [rows, width] or [width], got shape {tuple(rows.shape)}")
    count, width = rows.shape
    if count > 1 and rows.stride(1) == 1 and rows.stride(0) < width:
        raise ValueError("the rows of the logits share memory; clone them first")
    return rows
