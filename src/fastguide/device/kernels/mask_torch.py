"""The plain torch kernel, for every device, type and layout. It reads nothing back to the host."""

import torch


def mask(
    source: torch.Tensor,
    target: torch.Tensor,
    masks: torch.Tensor,
    numbers: torch.Tensor,
    override_bans: bool,
) -> None:
    chosen = numbers[: len(source)].long()
    lanes = torch.arange(32, dtype=torch.int32, device=source.device)
    bits = ((masks[chosen.clamp(min=0)].unsqueeze(2) >> lanes) & 1).flatten(1).bool()
    allowed = torch.zeros(source.shape, dtype=torch.bool, device=source.device)
    allowed[:, : bits.shape[1]] = bits[:, : source.shape[1]]
    is_masked = (chosen >= 0).unsqueeze(1)
    if target is not source:
        target.copy_(source)
    target.masked_fill_(is_masked & ~allowed, -torch.inf)
    if override_bans:
        all_are_banned = (target <= torch.finfo(target.dtype).min).all(dim=1, keepdim=True)
        target.masked_fill_(is_masked & all_are_banned & allowed, 0)
