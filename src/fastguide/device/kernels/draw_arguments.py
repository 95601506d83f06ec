"""What a draw is given. `draw_numba`, `draw_triton` and `draw_torch` have one behaviour on it.

Each is `draw(draw, masks, numbers)`, with the masks and numbers that `mask` takes. The logits are
read as float32, and never written. An allowed score of -inf counts as the lowest finite one, so a
row whose allowed tokens are all banned draws evenly among them. NaN is the highest, as in `argmax`.

The compiled kernels sort nothing. They first find the peak of each *word*: the 32 tokens that share
a word of the mask. Later passes read only the words whose peak can matter.

- Top-k bisects for the k-th score. The k-th highest peak is a lower bound on it.
- Min-p is a bound on the score.
- Top-p draws a token, and keeps it if the tokens ahead of it weigh less than `top_p`. If not, the
  nucleus lies among those, and it draws again from them. A token is ahead of another if its score
  is higher, or is equal and its id is lower.
"""

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

import torch

NO_TOKEN = -1
HIGHEST = torch.finfo(torch.float32).max
LOWEST = -HIGHEST

_LEAST_TEMPERATURE = 1e-30  # Its inverse is finite in float32.


@dataclass(frozen=True)
class Sampling:
    """The filters apply in this order, as in transformers. A temperature of 0 is greedy."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more, got {self.temperature}")
        if operator.index(self.top_k) < 0:
            raise ValueError(f"top_k must be 0 or more, got {self.top_k}; 0 keeps every token")
        for name in ("top_p", "min_p"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1, got {getattr(self, name)}")

    def filters(self, width: int) -> "Filters":
        if not self.temperature:
            return Filters(0.0, 0, 1.0, HIGHEST)
        temperature = min(max(self.temperature, _LEAST_TEMPERATURE), 1 / _LEAST_TEMPERATURE)
        reach = -temperature * math.log(self.min_p) if self.min_p else HIGHEST
        top_k = operator.index(self.top_k) if self.top_k < width else 0
        return Filters(1 / float(temperature), top_k, float(self.top_p), float(reach))


class Filters(NamedTuple):
    """A `Sampling`, as the kernels take it."""

    scale: float  # What the scores are multiplied by. 0 is greedy.
    top_k: int
    top_p: float
    reach: float  # How far below the peak min-p keeps scores. HIGHEST keeps all.


class Draw(NamedTuple):
    logits: torch.Tensor  # `[rows, width]`, each row contiguous.
    seeds: torch.Tensor  # An int32 for each row, from which all its random numbers follow.
    filters: Filters
    override_bans: bool  # Without it, a row whose allowed tokens are all banned gets NO_TOKEN.
    tokens: torch.Tensor  # The result: an int64 for each row.
    # If given, `[2, rows]` of float32: each token's log-probability among the allowed ones, and
    # their share of all the probability. Both are the model's own, before temperature and filters.
    probabilities: torch.Tensor | None
