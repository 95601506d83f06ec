"""What attention over packed rows is given. `attention_triton` and `attention_torch` act alike.

A pass has a *block* of new tokens for each row, and the blocks stand one after another. A row's
keys and values lie in its *slot*: a run of cells in a fixed buffer, with a cell for each token.

Each kernel is `attend(query, keys, values, packing, options)`:

- `query` is `[tokens, heads, size]`, and so is the result, with the size of the values.
- `keys` and `values` are `[heads, cells, size]`, and have the new tokens already. Neighbouring
  query heads share one of their heads.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

TILE = 16
"""The most tokens of a block that one program of the Triton kernel serves."""


class Block(NamedTuple):
    slot: int
    start: int  # The tokens that the slot had before.
    length: int


@dataclass
class Packing:
    """The tensors have an integer for each token. The Triton kernel reads nothing else."""

    cells: torch.Tensor
    indices: torch.Tensor  # Within the slot.
    tiles: torch.Tensor  # The length of the tile that starts at the token, or 0.
    blocks: list[Block]  # In the order of their slots.
    slot_length: int
    memo: dict[object, Any] = field(default_factory=dict)  # What a kernel keeps for the next layer.


class AttentionOptions(NamedTuple):
    scale: float
    window: int | None = None  # A token sees so many, with itself.
    softcap: float | None = None
    sinks: torch.Tensor | None = None  # For each head, a score that takes weight and has no value.
