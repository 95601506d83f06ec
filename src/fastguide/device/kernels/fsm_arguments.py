"""What a step of the FSM is given. Its three versions, `cpu`, `gpu` and `portable`, act alike.

Each row of `states` takes its `tokens` in turn, and its row of the logits is masked. With k
`drafts`, it has k + 1 rows of logits, each masked after one more draft; the drafts are not kept.
A negative token is skipped. Any of `tokens`, `drafts` and `logits` may be None.
"""

from typing import NamedTuple

import torch


class Launch(NamedTuple):
    buffer: torch.Tensor
    token_starts: torch.Tensor
    spelling: torch.Tensor
    vocab_size: int
    frames: int  # A power of two.
    longest_token: int
    longest_chain: int
    longest_list: int
    most_named: int
    states: torch.Tensor
    tokens: torch.Tensor | None
    drafts: torch.Tensor | None
    logits: torch.Tensor | None
