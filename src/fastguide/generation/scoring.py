"""The likelihood of each of several replies to one prompt, on the model's own cache."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from fastguide.generation import model_probe
from fastguide.generation.cache_passes import CachedModel
from fastguide.generation.calls import prepare, why_generate_is_unusual
from fastguide.generation.kv_cache import shared_length
from fastguide.generation.packed_model import UnservedError
from fastguide.generation.tree_scoring import Reply


def options_for(stop_ids: list[int]) -> dict[str, Any]:
    """Those of a call of `generate` that only reads its prompt."""
    return {
        "max_new_tokens": 1,
        "num_beams": 1,
        "num_return_sequences": 1,
        "pad_token_id": stop_ids[0],
        "use_cache": True,
    }


def shared_start(replies: Sequence[Reply]) -> list[int]:
    contexts = [reply.context for reply in replies]
    first, last = min(contexts), max(contexts)  # In sorted order, these two share the least.
    return first[: shared_length(np.array(first), np.array(last))]


@torch.no_grad()
def log_likelihoods(
    model: Any,
    inputs: dict[str, Any],
    replies: Sequence[Reply],
    stop_ids: list[int],
    batch_size: int,
) -> torch.Tensor:
    """Each counts the stop token after it. Otherwise "new" could never lose to "new york".

    A reply's context is what the model reads between the inputs and that reply.
    """
    options = options_for(stop_ids)
    texts = [reply.context + reply.tokens for reply in replies]
    cached = None
    if (
        not why_generate_is_unusual(model)
        and (call := prepare(model, **inputs, **options)).is_plain
    ):
        with contextlib.suppress(UnservedError):
            cached = CachedModel(call, model_probe.cache_route(call.model).can_rewind)
    if cached:
        all_logits = _after_one_prompt(cached, texts, batch_size)
    else:
        all_logits = (_from_the_start(model, inputs, text) for text in texts)
    totals = []
    for (context, tokens), logits in zip(replies, all_logits, strict=True):
        dtype = torch.promote_types(logits.dtype, torch.float32)
        logs = logits[len(context) :].to(dtype).log_softmax(-1)
        totals.append(logs[range(len(tokens)), tokens].sum() + logs[-1, stop_ids].logsumexp(0))
    return torch.stack(totals).cpu().double()


def _after_one_prompt(
    model: CachedModel, replies: Sequence[list[int]], batch_size: int
) -> Iterator[torch.Tensor]:
    """For each reply, the logits before each of its tokens and after the last."""
    first = model.read_prompts()
    for start in range(0, len(replies), batch_size):
        group = replies[start : start + batch_size]
        rest = _read(model.fork([0] * len(group)), group)
        yield from (torch.cat([first, *each]) for each in rest)


def _read(model: CachedModel, replies: Sequence[list[int]]) -> list[list[torch.Tensor]]:
    longest = max(map(len, replies))
    step = max(longest, 1) if model.can_rewind else 1
    found: list[list[torch.Tensor]] = [[] for _ in replies]
    for start in range(0, longest, step):
        blocks = [reply[start : start + step] for reply in replies]
        for own, block, logits in zip(found, blocks, model.feed(blocks), strict=True):
            own.append(logits[: len(block)])
        model.keep(range(len(replies)), step)
    return found


def _from_the_start(model: Any, inputs: dict[str, Any], reply: list[int]) -> torch.Tensor:
    """Have `generate` write the reply and return its logits, where a cache cannot be forked."""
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
