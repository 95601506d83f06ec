"""Forward passes over packed rows, whose keys and values stay in a fixed buffer."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.device import transfers
from fastguide.device.kernels.attention_arguments import TILE, AttentionOptions, Block, Packing
from fastguide.generation import workspaces
from fastguide.generation.cpu_products import Products
from fastguide.generation.kv_cache import KVCache, LayerShape, shared_length
from fastguide.generation.packed_model import PackedModel, PackedPass
from fastguide.generation.pass_costs import PassCosts
from fastguide.generation.passes import MAX_DRAFTS, Passes
from fastguide.generation.replay import TOKEN_COUNTS
from fastguide.lazy import cached_property

_MOST_TOKENS = TOKEN_COUNTS[-1]  # In a pass. Longer prompts are read in parts.
_FIRST_ROOM = 256  # For each output. The buffer grows if one needs more.
_LEAST_SHARED = 64  # Tokens that sharing a start must save, to be worth waiting for a pass.

# A plan has these lines, each with an integer for every token, and then the wanted tokens.
_IDS, _POSITIONS, _CELLS, _INDICES, _TILES, _LINES = range(6)


class UntriedHookError(Exception):
    """A hook that came after the model's trial changes values. The trial has to be run again."""


class SlotRoute(NamedTuple):
    """How one model runs on this route."""

    shapes: list[LayerShape]
    attend: Callable[..., torch.Tensor]  # A kernel, as in `attention_arguments`.
    can_replay: bool  # Whether that kernel can be in a graph.
    products: Products | None  # On the CPU.
    costs: PassCosts
    tried_hooks: frozenset[int]  # The model had these in its trial.


@dataclass
class _Row:
    prompt: NDArray[np.int64]  # Empty if its keys and values do not follow from its tokens alone.
    length: int  # Of what the model has read.
    unread: list[int]
    shift: int = 0  # Of its positions from its indices. An image can take fewer of those.
    output: list[int] = field(default_factory=list)


class SlotPasses(Passes):
    """The buffer starts with room for `first_slots` rows, by default all, and grows as it must.

    `longest` is the length of their longest prompt, and `limit` bounds their outputs.
    """

    def __init__(
        self,
        model: Any,
        route: SlotRoute,
        slots: int,
        longest: int,
        limit: int,
        first_slots: int | None = None,
    ) -> None:
        self.slots = slots
        self.costs = route.costs
        self.model = model
        self._route = route
        self.workspace = workspaces.take(model, route.shapes)
        if not route.can_replay:
            self.workspace.replayer.turn_off("Triton cannot run its attention")
        self.workspace.check_weights(model, longest)
        self._reserved_slots = first_slots or slots
        self.workspace.reserve(self._reserved_slots, longest + min(limit, _FIRST_ROOM))
        self._rows: dict[int, _Row] = {}
        self._blocks: list[Block] = []  # Of the pass that has been planned.
        self._shape = 0, 0  # Its tokens and its wanted ones, with any padding.
        self._wanted = 0

    def admit(self, slot: int, prompt: list[int], free_slots: int) -> bool:
        """A row starts after the most of its prompt that any slot holds, or is about to."""
        if slot >= self._reserved_slots:
            self._reserved_slots = min(max(2 * self._reserved_slots, slot + free_slots), self.slots)
            self.workspace.reserve(self._reserved_slots, self.workspace.cache.length)
        cache = self.workspace.cache
        tokens = np.array(prompt, np.int64)
        length, source = cache.longest_start(tokens[:-1], slot)
        coming = (shared_length(tokens[:-1], row.prompt) for row in self._rows.values())
        if (max(coming, default=0) - length) * free_slots >= _LEAST_SHARED:
            return False
        if length and not cache.is_finite(source, length):
            length = 0
        cache.start_from(slot, source, length)
        self._rows[slot] = _Row(tokens, length, prompt[length:])
        return True

    def adopt(self, slot: int, length: int, position: int) -> None:
        """Start a row whose first keys and values the caller puts in its slot."""
        self.workspace.cache.start_from(slot, slot, 0)
        self.workspace.cache.written[slot] = length
        self._rows[slot] = _Row(np.zeros(0, np.int64), length, [], position - length)

    def max_drafts(self, rows: int) -> int:
        return MAX_DRAFTS

    def unread(self, slots: Sequence[int]) -> int:
        return sum([len(self._rows[slot].unread) for slot in slots])

    def plan(self, slots: Sequence[int], drafts: Sequence[list[int]]) -> NDArray[np.int32]:
        rows = [self._rows[slot] for slot in slots]
        pairs = list(zip(rows, drafts, strict=True))
        end = max([row.length + len(row.unread) + len(drafted) for row, drafted in pairs])
        if end > self.workspace.cache.length:
            self.workspace.reserve(self._reserved_slots, end + max(end // 2, _FIRST_ROOM))
        room = max(_MOST_TOKENS - sum(map(len, drafts)), len(rows))
        while (excess := self.unread(slots) - room) > 0:
            self._read_ahead(slots, min(excess, _MOST_TOKENS))
        blocks = [row.unread + drafted for row, drafted in pairs]
        return self._plan(slots, blocks, [len(each) + 1 for each in drafts])

    def run(self, plan: torch.Tensor) -> torch.Tensor:
        replayer = self.workspace.replayer
        with transfers.made_current(self.workspace.device):
            if replayer.is_on and self._shape[0] <= _MOST_TOKENS:
                return replayer.run(self._shape, self.forward, plan)[: self._wanted]
            return self.forward(plan)[: self._wanted]

    def forward(self, plan: torch.Tensor) -> torch.Tensor:
        """The pass that a graph holds. With the Triton kernel, all that varies is in `plan`."""
        count = self._shape[0]
        plan = plan.long()
        lines = plan[: _LINES * count].view(_LINES, count)
        cache = self.workspace.cache
        packing = Packing(lines[_CELLS], lines[_INDICES], lines[_TILES], self._blocks, cache.length)
        own = _Pass(cache, packing, self._route.attend, plan[_LINES * count :])
        logits = self._packed(lines[_IDS], lines[_POSITIONS], own)
        if self._packed.altering_hooks - self._route.tried_hooks:
            raise UntriedHookError(self.model)
        return logits

    def accept(self, slot: int, tokens: list[int]) -> None:
        row = self._rows[slot]
        if not row.output:
            self.workspace.cache.tokens[slot] = row.prompt
        row.length += len(row.unread) + len(tokens) - 1
        row.unread = tokens[-1:]
        row.output += tokens

    def free(self, slot: int, tokens: list[int]) -> None:
        row = self._rows.pop(slot)
        if len(row.prompt):  # The next turn of a chat starts with all of this.
            read = np.array(row.output + tokens[:-1], np.int64)
            self.workspace.cache.tokens[slot] = np.concatenate([row.prompt, read])

    def close(self, is_sound: bool) -> None:
        if is_sound:
            workspaces.keep(self.model, self.workspace)
        del self.workspace

    @cached_property
    def _packed(self) -> PackedModel:
        return PackedModel(self.model, self._route.products)

    def _read_ahead(self, slots: Sequence[int], count: int) -> None:
        """Read so many of the prompts' first tokens in a pass of their own. Each keeps its last."""
        parts = {}
        for slot in slots:
            unread = self._rows[slot].unread
            if part := unread[: min(count, len(unread) - 1)]:
                parts[slot] = part
                count -= len(part)
        plan = self._plan(list(parts), list(parts.values()), [1] + [0] * (len(parts) - 1))
        self.run(transfers.to_device(self.workspace.device, plan)[0])
        for slot, part in parts.items():
            self._rows[slot].length += len(part)
            del self._rows[slot].unread[: len(part)]

    def _plan(
        self, slots: Sequence[int], blocks: Sequence[list[int]], wanted_counts: Sequence[int]
    ) -> NDArray[np.int32]:
        """Lay out a pass.

        `wanted_counts` says for how many of each block's last tokens logits are needed.
        """
        cache = self.workspace.cache
        lines: list[list[int]] = [[] for _ in range(_LINES)]
        wanted: list[int] = []
        self._blocks = []
        for slot, block, wanted_count in zip(slots, blocks, wanted_counts, strict=True):
            row = self._rows[slot]
            start = row.length
            end = row.length + len(block)
            self._blocks.append(Block(slot, start, len(block)))
            cache.written[slot] = max(cache.written[slot], end)
            lines[_IDS] += block
            lines[_POSITIONS] += range(start + row.shift, end + row.shift)
            lines[_CELLS] += range(slot * cache.length + start, slot * cache.length + end)
            lines[_INDICES] += range(start, end)
            for first in range(start, end, TILE):
                length = min(end - first, TILE)
                lines[_TILES] += [length] + [0] * (length - 1)
            wanted += range(len(lines[_IDS]) - wanted_count, len(lines[_IDS]))
        self._wanted = len(wanted)
        if self.workspace.replayer.is_on and len(lines[_IDS]) <= _MOST_TOKENS:
            self._pad(lines, wanted)
        self._shape = len(lines[_IDS]), len(wanted)
        for line in lines[1:]:
            lines[0] += line
        return np.array(lines[0] + wanted, np.int32)

    def _pad(self, lines: list[list[int]], wanted: list[int]) -> None:
        """Pad a pass to a graph's size. Each token of padding is alone in the cell kept for it."""
        cache = self.workspace.cache
        count = len(lines[_IDS])
        size = TOKEN_COUNTS[bisect.bisect_left(TOKEN_COUNTS, count)]
        fillers = {_CELLS: cache.padding_cell, _TILES: 1}
        for number, line in enumerate(lines):
            line += [fillers.get(number, 0)] * (size - count)
        # Few sizes of the output make few graphs. A prompt's pass wants few of its tokens.
        wanted_size = next(each for each in (16, 64, 256, size) if each >= len(wanted))
        wanted += [0] * (min(wanted_size, size) - len(wanted))


class _Pass(PackedPass):
    def __init__(
        self,
        cache: KVCache,
        packing: Packing,
        attend: Callable[..., torch.Tensor],
        wanted: torch.Tensor,
    ) -> None:
        self.wanted = wanted
        self._layers = iter(cache.layers)
        self._packing = packing
        self._attend = attend

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: AttentionOptions
    ) -> torch.Tensor:
        keys, values = next(self._layers)
        keys.index_copy_(1, self._packing.cells, key.to(keys.dtype))
        values.index_copy_(1, self._packing.cells, value.to(values.dtype))
        found = self._attend(
            query.transpose(0, 1).to(keys.dtype), keys, values, self._packing, options
        )
        return found.to(value.dtype)
