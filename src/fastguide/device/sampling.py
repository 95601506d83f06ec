"""Checking logits, and handing them to the kernel that masks and draws in one go."""

import torch

from fastguide.device import kernels
from fastguide.device.kernels.draw_arguments import Draw, Sampling
from fastguide.device.logits import Logits, MaskUser, as_rows, as_tensor

_KERNEL_TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


class Sampler(MaskUser):
    """Draws a token from each row of logits, once it is given the masks. `draw` has the results.

    `seeds` and the options are those of a `Draw`. By default the seeds come from `generator`.
    """

    def __init__(
        self,
        logits: Logits,
        sampling: Sampling,
        *,
        seeds: torch.Tensor | None = None,
        generator: torch.Generator | None = None,
        override_bans: bool = True,
        has_probabilities: bool = False,
    ) -> None:
        rows = as_rows(as_tensor(logits, False), False, has_drafts=False)
        if rows.dtype not in _KERNEL_TYPES:
            rows = rows.float()
        if rows.stride(1) != 1:
            rows = rows.contiguous()
        self.count, self.width = rows.shape
        self.device = rows.device
        if self.count and not self.width:
            raise ValueError("the logits have no columns, and so no token to draw")
        if seeds is None:
            seeds = rows.new_empty(self.count, dtype=torch.int32)
            if sampling.temperature:
                seeds.random_(generator=generator)
        # Both results share a tensor, so that the host can fetch them in one read.
        self._results = rows.new_empty((1 + has_probabilities, self.count), dtype=torch.int64)
        tokens, probabilities = _unpacked(self._results)
        filters = sampling.filters(self.width)
        self.draw = Draw(rows, seeds, filters, override_bans, tokens, probabilities)

    def mask(self, masks: torch.Tensor, numbers: torch.Tensor) -> None:
        if self.count:
            kernels.version_for("draw", self.device).draw(self.draw, masks, numbers)

    def read(self) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The `tokens` and `probabilities` of the draw, on the host."""
        return _unpacked(self._results.cpu())


def _unpacked(results: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    if len(results) == 1:
        return results[0], None
    return results[0], results[1].view(torch.float32).view(2, results.shape[1])
