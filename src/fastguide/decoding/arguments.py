"""Checking the ids, rows and counts that a `Batch` is given, and bringing them to the CPU."""

import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from fastguide.decoding.compiled import TokenIds
from fastguide.vocabulary import Vocabulary

if TYPE_CHECKING:
    import torch

Ids: TypeAlias = "torch.Tensor | NDArray[np.integer] | Sequence[int] | Sequence[Sequence[int]]"

Integers: TypeAlias = NDArray[np.int64]

INT64 = np.dtype(np.int64)
NO_TOKENS: Integers = np.zeros(0, np.int64)
SKIPPED = -1
"""In place of a token or of a row."""


class Drafted(NamedTuple):
    ids: Ids
    counts: Integers  # By row.


def is_tensor(value: object) -> "TypeGuard[torch.Tensor]":
    """Whether it is a tensor. This does not import torch, which takes seconds."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_nested(values: object) -> TypeGuard[Sequence[Sequence[int]]]:
    return isinstance(values, list | tuple) and any(map(np.ndim, values[:1]))


def integers(values: Ids, name: str) -> Integers:
    """An int64 array. Lists of different lengths are padded with SKIPPED."""
    if is_tensor(values):
        if values.is_floating_point():
            raise TypeError(f"{name} must be integers, got {values.dtype}")
        array = (values if values.is_cpu else values.cpu()).numpy()
    elif is_nested(values):
        array = np.full((len(values), max(map(len, values))), SKIPPED)
        for row, each in zip(array, values, strict=True):
            row[: len(each)] = integers(each, name)
    else:
        array = np.asarray(values)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} must be integers of 64 bits or fewer, got {array.dtype}")
    return array.astype(INT64, copy=False)


def check_shape(shape: tuple[int, ...], rows: int, name: str) -> None:
    if not 1 <= len(shape) <= 2 or shape[0] != rows:
        raise ValueError(f"{name} must be [{rows}] or [{rows}, k] for {rows} rows, got {[*shape]}")


def row_numbers(rows: Ids, count: int, least: int = SKIPPED) -> Integers:
    chosen = integers(rows, "rows")
    if chosen.ndim != 1:
        raise ValueError(f"rows must be a list of row numbers, got shape {chosen.shape}")
    if chosen.size and not least <= chosen.min() <= chosen.max() < count:
        wrong = chosen[(chosen < least) | (chosen >= count)][0]
        raise IndexError(f"row {wrong} is outside a batch of {count} rows")
    return chosen


def row_number(row: int, count: int) -> int:
    if not 0 <= (row := operator.index(row)) < count:
        raise IndexError(f"row {row} is outside a batch of {count} rows")
    return row


def one_list(ids: Ids, name: str) -> Integers:
    tokens = integers(ids, name)
    if tokens.ndim != 1:
        raise ValueError(f"{name} must be one list of ids, got shape {tokens.shape}")
    return tokens


def check_distinct(rows: Integers) -> None:
    if np.bincount(rows - SKIPPED)[1:].max(initial=0) > 1:
        raise ValueError("rows names a row twice; give its tokens as one row of [rows, k] ids")


def one_for_each(
    values: int | Iterable[int | None] | None, rows: int, name: str
) -> list[int | None]:
    """From one value for all rows, or a list, array or tensor with one for each."""
    plain = values.tolist() if is_tensor(values) else values
    listed = list(plain) if isinstance(plain, Iterable) else [plain] * rows
    if len(listed) != rows:
        raise ValueError(f"{name} has {len(listed)} values for {rows} rows")
    return [each if each is None else operator.index(each) for each in listed]


def drafted(drafts: Ids, rows: int) -> Drafted:
    """The drafts, with how many each row has."""
    if is_nested(drafts):
        check_shape((len(drafts),), rows, "drafts")
        return Drafted(drafts, np.fromiter(map(len, drafts), np.int64))
    shape = np.shape(drafts)
    check_shape(shape, rows, "drafts")
    return Drafted(drafts, np.full(rows, shape[1] if len(shape) == 2 else 1))


def reusable(token_ids: TokenIds) -> TokenIds:
    return list(token_ids) if isinstance(token_ids, Iterator) else token_ids


def wider(new: Vocabulary, old: Vocabulary | None) -> Vocabulary:
    """The larger of two vocabularies of one tokenizer, which was loaded twice or gained tokens."""
    if old is None:
        return new
    if new.tokens[: len(old)] != old.tokens[: len(new)]:
        raise ValueError("the guides of a batch must have the same tokenizer")
    return max(old, new, key=len)
