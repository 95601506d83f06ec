"""Stand-ins in torch for the compiled bookkeeping of vLLM's standalone CPU runner.

No CPU build of the newest vLLM is at hand, and the older one lacks these operations. They serve
steps without drafts or penalties. Each takes the arguments of its namesake in `vllm._cpu_ops`.
"""

from typing import Any

import torch
from torch import Tensor


def install() -> None:
    from vllm.v1.worker.cpu.input_batch import ops

    for each in (
        gather_block_table_cpu,
        compute_slot_mapping_cpu,
        prepare_prefill_inputs_cpu,
        prepare_pos_seq_lens_cpu,
        combine_sampled_and_draft_tokens_cpu,
        post_update_cpu,
    ):
        setattr(ops, each.__name__, each)


def gather_block_table_cpu(tables: Tensor, out: Tensor, slots: Tensor, *_: Any) -> None:
    out[: len(slots)] = tables[slots]


def compute_slot_mapping_cpu(
    tables: Tensor,
    out: Tensor,
    slots: Tensor,
    starts: Tensor,
    positions: Tensor,
    block_size: int,
    *_: Any,
) -> None:
    owners = slots.repeat_interleave(_counts(slots, starts))
    own = positions[: len(owners)]
    out[: len(owners)] = tables[owners, own // block_size] * block_size + own % block_size


def prepare_prefill_inputs_cpu(
    input_ids: Tensor,
    _next_tokens: Tensor,
    slots: Tensor,
    starts: Tensor,
    all_ids: Tensor,
    _prompt_lengths: Tensor,
    computed: Tensor,
) -> None:
    owners, positions = _places(slots, starts, computed)
    input_ids[: len(owners)] = all_ids[owners, positions]


def prepare_pos_seq_lens_cpu(
    slots: Tensor, starts: Tensor, computed: Tensor, positions: Tensor, lengths: Tensor
) -> None:
    owners, own = _places(slots, starts, computed)
    positions[: len(owners)] = own
    lengths.zero_()[: len(slots)] = computed[slots] + _counts(slots, starts)


def combine_sampled_and_draft_tokens_cpu(
    input_ids: Tensor,
    slots: Tensor,
    last_sampled: Tensor,
    starts: Tensor,
    lengths: Tensor,
    prompt_lengths: Tensor,
    *_: Any,
) -> Tensor:
    lasts = starts[1 : len(slots) + 1].long() - 1
    is_decoding = lengths[: len(slots)] > prompt_lengths[slots]
    input_ids[lasts[is_decoding]] = last_sampled.view(-1)[slots[is_decoding]].to(input_ids)
    return lasts


def post_update_cpu(
    slots: Tensor,
    computed: Tensor,
    last_sampled: Tensor,
    _token_counts: Tensor | None,
    sampled: Tensor,
    sampled_counts: Tensor,
    _rejected_counts: Tensor,
    starts: Tensor,
    all_ids: Tensor,
    lengths: Tensor,
) -> None:
    grown, tokens = slots[sampled_counts > 0], sampled[sampled_counts > 0, 0]
    last_sampled.view(-1)[grown] = tokens.to(last_sampled)
    all_ids[grown, lengths[grown]] = tokens.to(all_ids)
    lengths[grown] += 1
    computed[slots] += _counts(slots, starts)


def _counts(slots: Tensor, starts: Tensor) -> Tensor:
    """How many tokens each request has in this step."""
    return starts[: len(slots) + 1].diff()


def _places(slots: Tensor, starts: Tensor, computed: Tensor) -> tuple[Tensor, Tensor]:
    """For each token of the step, its request's slot and its position there."""
    rows = torch.repeat_interleave(_counts(slots, starts))
    return slots[rows], computed[slots[rows]] + torch.arange(len(rows)) - starts[rows]
