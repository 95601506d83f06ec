"""A step of the FSM in plain torch. It may read nothing back, so each loop runs to its bound."""

import torch

from fastguide.device.kernels.fsm_arguments import Launch, Machines
from fastguide.fsm import layout


class _Rows:
    """Each field is a column, with a row for each sequence. Unguided rows compute nonsense."""

    def __init__(self, machines: Machines, states: torch.Tensor) -> None:
        self.machines = machines
        fields = states.long()
        self.base, self.state, self.depth, self.counter = torch.split(
            fields[:, : layout.STACK], 1, dim=1
        )
        self.places, self.saved = fields[:, layout.STACK :].chunk(2, dim=1)
        self.is_guided = self.base >= 0
        self.header = self.read(torch.arange(layout.BYTE_COLUMNS, device=fields.device))

    def read(self, offsets: torch.Tensor) -> torch.Tensor:
        buffer = self.machines.buffer
        return buffer[(self.base + offsets).clamp(0, len(buffer) - 1)].long()

    def field(self, name: int) -> torch.Tensor:
        return self.header[:, name : name + 1]

    def item(self, table: int, index: torch.Tensor) -> torch.Tensor:
        return self.read(self.field(table) + index)

    def move(self, state: torch.Tensor, column: torch.Tensor | int) -> torch.Tensor:
        return self.item(layout.MOVES, state * self.field(layout.COLUMNS) + column)

    def info(self, state: torch.Tensor, name: int) -> torch.Tensor:
        return self.item(layout.INFO, layout.INFO_LENGTH * state + name)

    def frame(self, stack: torch.Tensor, level: torch.Tensor) -> torch.Tensor:
        return stack.gather(1, level.clamp(0, self.machines.frames - 1))

    def settle(self, target: torch.Tensor) -> torch.Tensor:
        levels = torch.arange(self.machines.frames, device=target.device)
        parts = torch.arange(layout.ACTION_LENGTH, device=target.device)
        for _ in range(self.machines.longest_chain):
            action = self.item(layout.ACTIONS, layout.ACTION_LENGTH * ~target + parts)
            kind, following, operand = torch.split(action, 1, dim=1)
            returns, calls, sets, counts = (
                (kind == each) & (target < 0)
                for each in (layout.RETURN, layout.CALL, layout.SET, layout.COUNT)
            )
            counts = counts & (self.counter > 0)
            is_top = calls & (levels == self.depth)
            self.places = operand.where(is_top, self.places)
            self.saved = self.counter.where(is_top, self.saved)
            self.depth = self.depth + calls.long() - returns.long()
            resumed = self.item(layout.RETURNS, self.frame(self.places, self.depth))
            target = resumed.where(
                returns, operand.where(counts, following.where(target < 0, target))
            )
            counter = operand.where(sets, self.counter * ~calls - counts.long())
            self.counter = self.frame(self.saved, self.depth).where(returns, counter)
        return target

    def advance(self, token: torch.Tensor) -> None:
        machines, token = self.machines, token.long()
        known = token.clamp(0, machines.vocab_size - 1)
        start = machines.token_starts[known].long()
        length = (machines.token_starts[known + 1] - start) * (token == known)
        lanes = torch.arange(machines.most_named, device=token.device)
        count = self.field(layout.NAMED_COUNT)
        matches = (self.item(layout.NAMED, lanes) == token) & (lanes < count)
        column = self.field(layout.COLUMNS) - count + matches.long().argmax(1, keepdim=True)
        named = self.move(self.state, column)
        is_named = matches.any(1, keepdim=True) & (named != layout.BY_BYTES)
        length = length * ~is_named
        target = self.state.where((length > 0) | (token < 0), self.move(self.state, 0))
        target = self.settle(named.where(is_named, target))
        for offset in range(machines.longest_token):
            byte = machines.spelling[(start + offset).clamp(max=len(machines.spelling) - 1)].long()
            moved = self.move(target, self.read(layout.BYTE_COLUMNS + byte))
            target = self.settle(moved.where(offset < length, target))
        self.state = self.info(target, layout.SETTLED)

    def mask(self) -> torch.Tensor:
        machines, device = self.machines, self.state.device
        words = torch.arange((machines.vocab_size + 31) // 32, device=device)
        words = self.item(layout.MASKS, self.info(self.state, layout.MASK_START) + words).int()
        shifts = torch.arange(32, dtype=torch.int32, device=device)
        allowed = torch.nn.functional.pad(((words.unsqueeze(2) >> shifts) & 1).flatten(1), (0, 1))
        width = 32 * words.shape[1]  # The column after it takes the writes that ban nothing.
        lanes = torch.arange(machines.longest_list, device=device)
        verdicts = self.item(layout.LISTS, self.info(self.state, layout.LIST_START) + lanes)
        tokens = self.item(layout.SUFFIX_TOKENS, verdicts).clamp(0, width)
        verdicts = verdicts.where(lanes < self.info(self.state, layout.LIST_LENGTH), layout.FITS)
        for level in range(machines.frames):
            start = self.frame(self.places, self.depth - 1 - level) * self.field(
                layout.SUFFIX_COUNT
            )
            verdicts = self.item(layout.VERDICTS, start + verdicts).where(verdicts >= 0, verdicts)
        allowed = allowed.scatter(1, tokens.where(verdicts == layout.FAILS, width), 0)
        return (allowed[:, :width].reshape(-1, width // 32, 32) << shifts).sum(2).int()

    def store(self, states: torch.Tensor) -> None:
        fields = self.base, self.state, self.depth, self.counter, self.places, self.saved
        states.copy_(torch.cat(fields, dim=1).int().where(self.is_guided, states))


def step(machines: Machines, launch: Launch) -> None:
    rows = _Rows(machines, launch.states)
    if launch.tokens is not None:
        for token in torch.split(launch.tokens, 1, dim=1):
            rows.advance(token)
        rows.store(launch.states)
    if launch.masks is not None and launch.numbers is not None:
        drafts = () if launch.drafts is None else torch.split(launch.drafts, 1, dim=1)
        launch.masks[:: len(drafts) + 1] = rows.mask()
        for position, token in enumerate(drafts, 1):
            rows.advance(token)
            launch.masks[position :: len(drafts) + 1] = rows.mask()
        numbers = torch.arange(len(launch.masks), device=launch.masks.device).view(launch.rows, -1)
        launch.numbers[: numbers.numel()].copy_(numbers.where(rows.is_guided, -1).flatten())
