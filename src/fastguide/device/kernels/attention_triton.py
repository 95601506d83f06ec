"""Attention over packed rows in Triton, by a running softmax.

Each row is read only up to its own length, and that comes from a tensor. So one CUDA graph serves
any rows, blocks and lengths that have as many tokens in all.
"""

import torch
import triton
import triton.language as tl

from fastguide.device.kernels import attention_arguments as arguments
from fastguide.device.kernels.attention_arguments import AttentionOptions, Packing

TILE = tl.constexpr(arguments.TILE)  # Triton reads only globals that are constexpr.
_MOST_SHARING = 4  # Query heads that one program serves.
_STEP_BYTES = 16 << 10  # Of the keys that it reads at once. More would not fit shared memory.
_NO_WINDOW = 1 << 30


# Its other arguments are the same in every pass of a model, so it compiles only once.
@triton.jit(
    do_not_specialize=["cell_count", "window"],
    do_not_specialize_on_alignment=["cells", "indices", "tiles"],
)
def attend_tiles(
    query: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    result: tl.tensor,
    sinks: tl.tensor,
    cells: tl.tensor,
    indices: tl.tensor,
    tiles: tl.tensor,
    cell_count: tl.int64,
    window: tl.int32,
    scale: tl.float32,
    softcap: tl.constexpr,
    has_sinks: tl.constexpr,
    heads: tl.constexpr,
    group: tl.constexpr,
    sharing: tl.constexpr,
    key_size: tl.constexpr,
    key_room: tl.constexpr,
    value_size: tl.constexpr,
    value_room: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """Each program serves a tile's tokens, for `sharing` of the `group` heads that have one key."""
    first_token = tl.program_id(0)
    length = tl.load(tiles + first_token).to(tl.int32)
    if length > 0:
        key_head = tl.program_id(1)
        lines = tl.arange(0, TILE * sharing)  # One for each token and head.
        offsets = lines // sharing
        in_group = tl.program_id(2) * sharing + lines % sharing
        is_line = (offsets < length) & (in_group < group)
        own_heads = key_head * group + in_group
        places = (first_token + offsets).to(tl.int64) * heads + own_heads
        key_lanes = tl.arange(0, key_room)[None, :]
        value_lanes = tl.arange(0, value_room)[None, :]
        queries = tl.load(
            query + places[:, None] * key_size + key_lanes,
            is_line[:, None] & (key_lanes < key_size),
            0,
        )
        first_index = tl.load(indices + first_token).to(tl.int32)
        own_indices = first_index + tl.minimum(offsets, length - 1)
        slot = key_head.to(tl.int64) * cell_count + tl.load(cells + first_token) - first_index
        peaks = tl.full((TILE * sharing,), -1e30, tl.float32)  # Finite, so that no weight is NaN.
        totals = tl.zeros((TILE * sharing,), tl.float32)
        if has_sinks:
            peaks = tl.load(sinks + own_heads, is_line, 0).to(tl.float32)
            totals += 1
        sums = tl.zeros((TILE * sharing, value_room), tl.float32)
        end = first_index + length
        for start in range(tl.maximum(first_index - window + 1, 0), end, step):
            seen = start + tl.arange(0, step)
            is_cell = (seen < end)[:, None]
            own_cells = (slot + seen)[:, None]
            own_keys = tl.load(
                keys + own_cells * key_size + key_lanes, is_cell & (key_lanes < key_size), 0
            )
            scores = tl.dot(queries, tl.trans(own_keys), input_precision="ieee") * scale
            if softcap > 0:
                scores = softcap * (2 / (1 + tl.exp(-2 * scores / softcap)) - 1)  # It is tanh.
            distances = own_indices[:, None] - seen[None, :]
            scores = tl.where((distances >= 0) & (distances < window), scores, -float("inf"))
            new_peaks = tl.maximum(peaks, tl.max(scores, 1))
            decay = tl.exp(peaks - new_peaks)
            weights = tl.exp(scores - new_peaks[:, None])
            own_values = tl.load(
                values + own_cells * value_size + value_lanes,
                is_cell & (value_lanes < value_size),
                0,
            )
            weighted = tl.dot(weights.to(own_values.dtype), own_values, input_precision="ieee")
            sums = sums * decay[:, None] + weighted
            totals = totals * decay + tl.sum(weights, 1)
            peaks = new_peaks
        tl.store(
            result + places[:, None] * value_size + value_lanes,
            sums / totals[:, None],
            is_line[:, None] & (value_lanes < value_size),
        )


def attend(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    packing: Packing,
    options: AttentionOptions,
) -> torch.Tensor:
    """Compute attention for packed tokens. It launches on the current device."""
    count, heads, key_size = query.shape
    key_heads, cell_count, value_size = values.shape
    group = heads // key_heads
    key_room, value_room = (
        max(triton.next_power_of_2(each), 16) for each in (key_size, value_size)
    )
    step = min(max(_STEP_BYTES // (key_room * query.element_size()), 16), 64)
    sharing = min(triton.next_power_of_2(group), _MOST_SHARING, step // 8)
    result = query.new_empty((count, heads, value_size))
    attend_tiles[count, key_heads, triton.cdiv(group, sharing)](
        *(query.contiguous(), keys, values, result),
        query if options.sinks is None else options.sinks,
        *(packing.cells, packing.indices, packing.tiles),
        *(cell_count, options.window or _NO_WINDOW, float(options.scale)),
        *(float(options.softcap or 0), options.sinks is not None),
        *(heads, group, sharing, key_size, key_room, value_size, value_room),
        step,
        num_warps=4,
        num_stages=2,
    )
    return result
