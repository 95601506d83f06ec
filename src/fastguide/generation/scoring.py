"""The likelihood of each of several replies to one prompt."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fastguide.decoding.bitmask import allocate_bitmask
from fastguide.generation import abilities
from fastguide.generation.calls import Call, logits_width, prepare
from fastguide.generation.output_layer import Wanted
from fastguide.generation.passes import Passes, Stride


@torch.no_grad()
def log_likelihoods(
    model: Any,
    inputs: dict[str, Any],
    replies: Sequence[list[int]],
    stop_ids: list[int],
    batch_size: int,
) -> torch.Tensor:
    """Each counts the stop token after it. Otherwise "new" could never lose to "new york"."""
    options = {
        "max_new_tokens": 1,
        "num_beams": 1,
        "num_return_sequences": 1,
        "pad_token_id": stop_ids[0],
        "use_cache": True,
    }
    call = prepare(model, **inputs, **options) if abilities.can_run(model) else None
    if call and call.is_plain:
        all_logits = _after_one_prompt(call, replies, batch_size)
    else:
        all_logits = (_from_the_start(model, inputs, reply) for reply in replies)
    totals = []
    for reply, logits in zip(replies, all_logits, strict=True):
        logs = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)
        totals.append(logs[range(len(reply)), reply].sum() + logs[-1, stop_ids].logsumexp(0))
    return torch.stack(totals).cpu().double()


def _after_one_prompt(
    call: Call, replies: Sequence[list[int]], batch_size: int
) -> Iterator[torch.Tensor]:
    """For each reply, the logits before each of its tokens and after the last."""
    (passes, stride), width = abilities.passes_for(call), logits_width(call.model)
    first = passes.read_prompts(Wanted([0], [-1], allocate_bitmask(1, width)))
    for start in range(0, len(replies), batch_size):
        group = replies[start : start + batch_size]
        rest = _read(passes.fork([0] * len(group)), group, stride, width)
        yield from (torch.cat([first, *each]) for each in rest)


def _read(
    passes: Passes, replies: Sequence[list[int]], stride: Stride, width: int
) -> list[list[torch.Tensor]]:
    longest = max(map(len, replies))
    step = 1 if stride == Stride.ONE else max(longest, 1)
    found: list[list[torch.Tensor]] = [[] for _ in replies]
    for start in range(0, longest, step):
        blocks = [reply[start : start + step] for reply in replies]
        rows = [row for row, block in enumerate(blocks) for _ in block]
        columns = [column - step for block in blocks for column in range(len(block))]
        logits = passes.feed(blocks, Wanted(rows, columns, allocate_bitmask(len(rows), width)))
        for own, more in zip(found, torch.split(logits, [*map(len, blocks)]), strict=True):
            own.append(more)
        passes.keep(range(len(replies)), [step] * len(replies))
    return found


def _from_the_start(model: Any, inputs: dict[str, Any], reply: list[int]) -> torch.Tensor:
    """For a model whose cache cannot be forked: `generate` is made to write the reply."""
    forced = iter(reply)

    def force(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        chosen = torch.full_like(scores, -torch.inf)
        chosen[:, next(forced, 0)] = 0
        return chosen

    output = model.generate(
        **inputs,
        logits_processor=[force],
        max_new_tokens=len(reply) + 1,
        do_sample=False,
        num_beams=1,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat(output.logits)
