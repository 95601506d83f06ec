"""What a step of the FSM is given. `fsm_numba` and `fsm_triton` act alike on it.

Each row of `states` takes its `tokens` in turn, and its mask is written to `masks`. With k
`drafts`, it has k + 1 masks, each after one more draft; the drafts are not kept. A negative token
is skipped. Another kernel then masks or draws with them, with a row split over many programs.
"""

from typing import NamedTuple

import torch

# The columns of a plan.
STATE_ROW, FIRST_MASK, DRAFT_COUNT = range(3)
PLAN_LENGTH = 3


class Machines(NamedTuple):
    buffer: torch.Tensor
    token_starts: torch.Tensor
    spelling: torch.Tensor
    vocab_size: int
    frames: int  # A power of two.


class Launch(NamedTuple):
    rows: int
    states: torch.Tensor
    tokens: torch.Tensor | None = None  # `[rows]` or `[rows, k]`, as are the drafts.
    drafts: torch.Tensor | None = None
    # For each row: its row of `states` or -1 for none, its first mask, and its drafts.
    plan: torch.Tensor | None = None
    # After the stack, a row of `states` then has a count of the tokens taken, and room for so many.
    log_length: int = 0
    # The results, as `mask` takes them. An unguided row gets the number -1, and no mask.
    masks: torch.Tensor | None = None
    numbers: torch.Tensor | None = None
