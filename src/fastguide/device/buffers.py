"""Output tensors on the CPU whose memory is used again once nothing refers to it.

Fresh memory costs a page fault every 4 KiB, which takes several times longer than masking it.
"""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.caches import clearers
from fastguide.locks import Rank, new_lock

_Buffer = NDArray[np.float32]

_KEPT = 2  # `generate` still holds one step's scores during the next, so two buffers take turns.
_LEAST_BYTES = 2 << 20  # The allocator serves less from memory that it kept.
_ALIGNMENT = 64


class _Loan(NamedTuple):
    buffer: _Buffer
    view: weakref.ref[_Buffer]


_lock = new_lock(Rank.BUFFERS)
_loans: list[_Loan] = []


def allocator_for(scores: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """What makes an empty tensor like these scores. `generate` always uses float32."""
    is_lent = scores.nbytes >= _LEAST_BYTES and scores.dtype is torch.float32 and scores.is_cpu
    return _lend if is_lent else torch.empty_like


def _lend(scores: torch.Tensor) -> torch.Tensor:
    shape = scores.shape
    with _lock:
        oldest = _loans.pop(0) if len(_loans) == _KEPT else None
        if oldest and oldest.view() is None and oldest.buffer.shape == shape:
            buffer = oldest.buffer
        else:
            buffer = _allocate(*shape)
        view = buffer[:]  # It lives exactly as long as the tensor's storage, views included.
        _loans.append(_Loan(buffer, weakref.ref(view)))
    return torch.from_numpy(view)


@clearers.append
def _release() -> None:
    with _lock:
        _loans.clear()


def _allocate(rows: int, width: int) -> _Buffer:
    memory = np.empty(rows * width + _ALIGNMENT, np.float32)
    start = -memory.ctypes.data % _ALIGNMENT // memory.itemsize
    return memory[start : start + rows * width].reshape(rows, width)
