"""Attention over packed rows in plain torch. Neighbouring slots with like blocks share a call."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from fastguide.device.kernels.attention_arguments import AttentionOptions, Block, Packing

_PADDING = 24  # Tokens of padding that take as long as another call.


class _Layer(NamedTuple):
    """Layers that agree in this share their groups."""

    window: int | None
    sharing: int  # Query heads for each key head.
    dtype: torch.dtype


class _Group(NamedTuple):
    """Blocks as a padded grid, with a row for each slot."""

    tokens: slice
    cells: slice
    shape: tuple[int, int]
    columns: slice  # Of each slot, those that any token sees.
    bias: torch.Tensor | None  # 0 where a token and head see a column, or None if all do.
    grid: torch.Tensor | None  # Each place's token, or None if there is no padding.
    places: torch.Tensor | None  # Each token's place.


def attend(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    packing: Packing,
    options: AttentionOptions,
) -> torch.Tensor:
    layer = _Layer(options.window, query.shape[1] // len(keys), query.dtype)
    if layer not in packing.memo:
        packing.memo[layer] = list(_groups(packing, layer))
    results = []
    for group in packing.memo[layer]:
        own = query[group.tokens] if group.grid is None else query.index_select(0, group.grid)
        own_keys, own_values = (
            torch.unflatten(each[:, group.cells], 1, (group.shape[0], -1))[:, :, group.columns]
            for each in (keys, values)
        )
        # The heads that share keys stand as more tokens, so that the keys are read only once.
        own = (
            own.reshape(*group.shape, len(keys), -1, query.shape[-1]).transpose(1, 2).flatten(2, 3)
        )
        found = attend_with_bias(
            own, own_keys.transpose(0, 1), own_values.transpose(0, 1), group.bias, options
        )
        found = torch.unflatten(found, 2, (group.shape[1], -1)).transpose(1, 2)
        found = found.reshape(-1, query.shape[1], values.shape[-1])
        results.append(found if group.places is None else found.index_select(0, group.places))
    return results[0] if len(results) == 1 else torch.cat(results)


def attend_with_bias(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    bias: torch.Tensor | None,
    options: AttentionOptions,
) -> torch.Tensor:
    """Compute attention. All the tensors are `[rows, key heads, tokens, size]`."""
    if options.softcap is None and options.sinks is None:
        return torch.nn.functional.scaled_dot_product_attention(
            query, keys, values, bias, scale=options.scale
        )
    scores = query @ keys.mT * options.scale
    if options.softcap is not None:
        scores = (scores / options.softcap).tanh() * options.softcap
    if bias is not None:
        scores = scores + bias
    if options.sinks is not None:
        sinks = options.sinks.view(keys.shape[1], -1)
        sinks = sinks.repeat(len(query), 1, query.shape[2] // sinks.shape[1])
        scores = torch.cat([scores, sinks[..., None]], -1)
    weights = scores.softmax(-1, torch.promote_types(scores.dtype, torch.float32))
    return weights[..., : keys.shape[2]].to(values.dtype) @ values


def _groups(packing: Packing, layer: _Layer) -> Iterator[_Group]:
    first_token = 0
    blocks: list[Block] = []
    for block in packing.blocks:
        if blocks and _padding([*blocks, block]) - _padding(blocks) > _PADDING:
            yield _group(packing, blocks, first_token, layer)
            first_token += sum(each.length for each in blocks)
            blocks = []
        blocks.append(block)
    yield _group(packing, blocks, first_token, layer)


def _padding(blocks: list[Block]) -> int:
    lengths = [each.length for each in blocks]
    return (blocks[-1].slot - blocks[0].slot + 1) * max(lengths) - sum(lengths)


def _group(packing: Packing, blocks: list[Block], first_token: int, layer: _Layer) -> _Group:
    window = layer.window
    slots, starts, lengths = np.array(blocks).T
    rows = int(slots[-1] - slots[0] + 1)
    width = int(lengths.max())
    count = int(lengths.sum())
    offsets = np.arange(count) - (lengths.cumsum() - lengths).repeat(lengths)
    places = (width * (slots - slots[0])).repeat(lengths) + offsets
    first = 0 if window is None else max(int(starts.min()) - window + 1, 0)
    end = int((starts + lengths).max())
    indices = np.full(rows * width, first)  # Padding must see something.
    indices[places] = starts.repeat(lengths) + offsets
    distances = indices.reshape(rows, 1, width, 1) - np.arange(first, end)
    is_seen = (distances >= 0) & (distances < (window or end))
    grid = np.full(rows * width, first_token)
    grid[places] = first_token + np.arange(count)

    def on_device(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(packing.cells.device)

    bias = None
    if not is_seen.all():
        bias = on_device(np.where(is_seen, np.float32(0), np.float32(-np.inf))).to(layer.dtype)
        bias = bias.repeat_interleave(layer.sharing, 2)
    is_padded = count < rows * width
    return _Group(
        slice(first_token, first_token + count),
        slice(int(slots[0]) * packing.slot_length, int(slots[-1] + 1) * packing.slot_length),
        (rows, width),
        slice(first, end),
        bias,
        on_device(grid) if is_padded else None,
        on_device(places) if is_padded else None,
    )
