"""Packed token masks: int32, token `t` at bit `t % 32` of word `t // 32`, and 1 for allowed."""

import operator
import sys
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Bitmask: TypeAlias = "NDArray[np.int32] | torch.Tensor"

INT32 = np.dtype(np.int32)


def allocate_bitmask(rows: int, vocab_size: int) -> NDArray[np.int32]:
    """A numpy bitmask in which every token is allowed.

    Token `t` is bit `t % 32` of word `t // 32` in its row, and 1 means allowed.

    Examples:
        >>> allocate_bitmask(rows=2, vocab_size=100).shape
        (2, 4)
    """
    if operator.index(rows) < 0 or operator.index(vocab_size) < 1:
        raise ValueError(f"cannot allocate a bitmask of {rows} rows for {vocab_size} tokens")
    return np.full((rows, (vocab_size + 31) // 32), -1, np.int32)


def locate_row(bitmask: Bitmask, row: int, least_words: int) -> tuple[int, int]:
    """The address of a row that is safe to write, and its length in words."""
    check_type(bitmask)
    if isinstance(bitmask, np.ndarray):
        is_writable = bitmask.flags.carray
        address = bitmask.__array_interface__["data"][0]
    else:
        is_writable = bitmask.is_cpu and bitmask.is_contiguous()
        address = bitmask.data_ptr()
    if not is_writable:
        raise ValueError("the bitmask must be contiguous, writable and on the CPU")
    shape = bitmask.shape
    if len(shape) != 2 or shape[1] < least_words:
        raise ValueError(
            f"the bitmask has shape {tuple(shape)}, but this vocabulary needs "
            f"(rows, {least_words}); allocate_bitmask(rows, vocab_size) makes one"
        )
    count, words = shape
    row = operator.index(row)
    if not 0 <= row < count:
        raise IndexError(f"row {row} is outside a bitmask of {count} rows")
    return address + 4 * row * words, words


def check_type(bitmask: object) -> None:
    torch = sys.modules.get("torch")
    if torch and isinstance(bitmask, torch.Tensor):
        is_int32 = bitmask.dtype is torch.int32
    elif isinstance(bitmask, np.ndarray):
        is_int32 = bitmask.dtype == INT32
    else:
        raise TypeError(f"a bitmask is a numpy array or a tensor, got {type(bitmask).__name__}")
    if not is_int32:
        raise TypeError(f"a bitmask must be int32, got {bitmask.dtype}")
