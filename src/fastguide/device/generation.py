"""Following the rows of a `generate` call on the device. `sequences.py` does so on the host."""

from collections.abc import Sequence

import torch

from fastguide.device.token_fsm import FSMArena, TokenFSM


class DeviceGeneration:
    """It serves the steps that add one token to each row, in which beams may swap places."""

    def __init__(
        self, fsms: Sequence[TokenFSM | None], input_ids: torch.Tensor, prompt_length: int
    ) -> None:
        distinct = list(dict.fromkeys(filter(None, fsms)))
        self._arena = FSMArena(
            distinct[0].vocabulary,
            input_ids.device,
            max_bytes=sum(fsm.nbytes for fsm in distinct),
            max_depth=max(fsm._tables.depth for fsm in distinct),
        )
        self._starts = self._arena.start(fsms)
        self._same_guide = self._starts[:, None, 0] == self._starts[None, :, 0]
        self._states = self._starts.clone()
        self._arena.advance(self._states, input_ids[:, prompt_length:])
        self.input_ids = input_ids.clone()
        self.prompt_lengths = input_ids.new_full((len(input_ids),), prompt_length)

    def is_next_step(self, input_ids: torch.Tensor) -> bool:
        count, length = self.input_ids.shape
        return input_ids.shape == (count, length + 1) and input_ids.device == self._arena.device

    def step(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """A row that continues none is a new prompt, which happens to have the next length."""
        is_parent = (input_ids[:, None, :-1] == self.input_ids).all(2) & self._same_guide
        parents, goes_on = is_parent.int().argmax(1), is_parent.any(1).all()
        self._states = self._states[parents].where(goes_on, self._starts)
        self.prompt_lengths = self.prompt_lengths.where(goes_on, input_ids.shape[1])
        self.input_ids = input_ids.clone()
        bans = torch.zeros_like(scores)
        self._arena.step(bans, self._states, input_ids[:, -1].where(goes_on, -1))
        masked = scores.where(bans == 0, bans)
        is_hopeless = (masked <= torch.finfo(scores.dtype).min).all(1, keepdim=True)
        return bans.where(is_hopeless & (self._starts[:, :1] >= 0), masked)
