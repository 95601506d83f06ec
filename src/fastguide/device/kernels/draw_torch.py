"""Masking and drawing in plain torch, for any device. It sorts a copy, and reads nothing back."""

import torch

from fastguide.device.kernels import mask_torch
from fastguide.device.kernels.draw_arguments import HIGHEST, LOWEST, NO_TOKEN, Draw

_RANDOM_BITS = 24  # What a float32 holds.


def draw(draw: Draw, masks: torch.Tensor, numbers: torch.Tensor) -> None:
    unmasked = draw.logits.float().nan_to_num(HIGHEST)
    scores = torch.empty_like(unmasked)
    mask_torch.mask(unmasked, scores, masks, numbers, False)
    peaks, tokens = scores.max(-1, keepdim=True)
    if draw.filters.scale:
        tokens = _sample(scores, draw)
    has_token = peaks >= LOWEST if draw.override_bans else peaks > LOWEST
    draw.tokens.copy_(tokens.where(has_token, NO_TOKEN)[:, 0])
    if draw.probabilities is not None:
        draw.probabilities[0] = scores.log_softmax(-1).gather(1, tokens)[:, 0]
        draw.probabilities[1] = (scores.logsumexp(-1) - unmasked.logsumexp(-1)).exp()


def _sample(scores: torch.Tensor, draw: Draw) -> torch.Tensor:
    scale, top_k, top_p, reach = draw.filters
    ranked, order = scores.sort(dim=-1, descending=True, stable=True)
    weights = ((ranked - ranked[:, :1]) * scale).exp()
    if top_k:
        weights *= ranked >= ranked[:, top_k - 1, None]
    if top_p < 1:
        totals = weights.cumsum(-1)
        weights[:, 1:] *= totals[:, :-1] < top_p * totals[:, -1:]
    if reach < HIGHEST:
        weights *= ranked >= ranked[:, :1] - reach
    totals = weights.cumsum(-1)
    uniforms = (draw.seeds[: len(scores), None] & (1 << _RANDOM_BITS) - 1) / (1 << _RANDOM_BITS)
    places = (totals <= uniforms * totals[:, -1:]).sum(-1, keepdim=True)
    last = ((weights > 0).sum(-1, keepdim=True) - 1).clamp(min=0)
    return order.gather(1, places.minimum(last))
