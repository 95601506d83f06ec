"""The decoding loop: draft, verify, accept.

A pass runs each row's newest token and its drafts. A token is then chosen at every position, from
that position's own masked logits, and the drafts are kept for as long as they agree with those
choices. So the output is that of a loop that takes one token at a time.
"""

import collections
import time
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.decoding.arguments import NO_TOKENS, SKIPPED
from fastguide.decoding.cpu_rows import CpuRows, Selection
from fastguide.decoding.row_drafter import Drafts, RowDrafter, memory_for
from fastguide.device import transfers
from fastguide.device.kernels.draw_arguments import NO_TOKEN
from fastguide.device.logits import MaskUser
from fastguide.device.mask_pool import pool_of
from fastguide.generation.calls import Call, logits_width
from fastguide.generation.choosing import Choices, Chooser, Entry, Rules, seeds_for
from fastguide.generation.output import Output
from fastguide.generation.passes import MAX_DRAFTS, Passes
from fastguide.masks.rows import LIMIT_REACHED, RUNNING
from fastguide.vocabulary import Vocabulary


class DecodingLoop:
    """Runs rows through a model's slots. Output `i` of its batch is the row in slot `i`.

    Args:
        takes_any_stop: Whether it is all the same which stop token ends a row.
        learns_values: Whether one row's drafts may come from the values that another has written.
    """

    def __init__(
        self,
        model: Any,
        passes: Passes,
        vocabulary: Vocabulary,
        takes_any_stop: bool = False,
        learns_values: bool = True,
    ) -> None:
        self._passes = passes
        self._chooser = Chooser(model.device)
        self._takes_any_stop = takes_any_stop
        width = logits_width(model)
        self._guided = CpuRows(width)
        self._guided.extend([self._guided.new_row(None, None, None) for _ in range(passes.slots)])
        self._drafter = RowDrafter(self._guided, memory_for(vocabulary, True, learns_values))
        self._inputs = PassInputs(vocabulary, width, model.device)
        self._drafts = Drafts.empty(passes.slots, MAX_DRAFTS)  # Of the running rows, in order.
        self._waiting = collections.deque[Entry]()
        self._running: dict[int, Entry] = {}  # By slot, in order.
        self._slots = NO_TOKENS  # The same slots, and their rows of the batch.
        self._selection = self._guided.all

    @classmethod
    def for_call(
        cls, call: Call, passes: Passes, rows: Sequence[Output], **options: bool
    ) -> "DecodingLoop":
        """A loop with a row for each of the call's prompts."""
        loop = cls(call.model, passes, rows[0].matcher.row.compiler.vocabulary, **options)
        rules = Rules(call)
        for row, prompt in zip(rows, call.prompts(), strict=True):
            row.limit = min(row.limit, call.limit)
            loop.add(Entry(row, prompt, rules))
        return loop

    def add(self, entry: Entry) -> None:
        """Run one more row. After the first pass, that needs `SlotPasses`."""
        if entry.rules.samples and entry.row.seed is None:
            entry.row.seed = int(torch.randint(1 << 60, ()))
        self._waiting.append(entry)

    @torch.no_grad()
    def run(self) -> Generator[list[Output], None, None]:
        """Extend the rows to their ends. After each pass, it yields those that have ended."""
        is_sound = False
        try:
            while self._waiting or self._running:
                is_sound = False
                self._admit()
                began = time.perf_counter()
                unread = self._passes.unread(list(self._running))
                reads_no_prompt = unread == len(self._running)
                drafts = self._draft(unread)
                choices = self._verify(drafts)
                ended = self._accept(drafts, choices)
                if reads_no_prompt:
                    seconds = time.perf_counter() - began
                    self._passes.costs.note(len(choices.tokens), len(drafts), seconds)
                is_sound = True
                yield self._retire(ended)
        finally:
            self._passes.close(is_sound)

    def _admit(self) -> None:
        """Give free slots to waiting rows."""
        if not self._waiting or len(self._running) == self._passes.slots:
            return
        free = [slot for slot in range(self._passes.slots) if slot not in self._running]
        coming = [self._waiting.popleft() for _ in range(min(len(free), len(self._waiting)))]
        put_off: list[Entry] = []
        for number, entry in enumerate(coming):
            row = entry.row
            slot = free[number - len(put_off)]
            if not self._passes.admit(slot, entry.prompt, len(coming) - number + len(put_off)):
                put_off.append(entry)
                continue
            self._running[slot] = entry
            row.truncate(0)  # A run that was left, as for lack of memory, may have begun it.
            self._guided.replace(slot, self._guided.row_like(row.matcher.row))
            self._drafter.start(slot, np.array(row.context, np.int64))
        self._waiting.extendleft(reversed(put_off))
        self._list_slots()

    def _draft(self, unread: int) -> list[list[int]]:
        """Each row's drafts: as many in all as give the most tokens for the time of the pass."""
        count = len(self._running)
        most = self._passes.max_drafts(count)
        rows = [entry.row for entry in self._running.values()]
        limits = [min(most, row.limit - len(row.tokens) - 1) for row in rows]
        least_chance = self._passes.costs.least_chance(unread, count)
        costs = self._passes.costs.with_drafts(unread, most * count)
        self._drafter.propose(self._slots, np.array(limits), least_chance, costs, self._drafts)
        tokens, _, counts, _ = self._drafts
        for index, row in enumerate(rows):
            if row.expected and not row.tokens:
                expected = row.expected[: limits[index]]
                counts[index] = len(expected)
                tokens[index, : len(expected)] = expected
        return [tokens[index, : counts.item(index)].tolist() for index in range(count)]

    def _verify(self, drafts: list[list[int]]) -> Choices:
        """The model's choice before each draft and after the last."""
        entries = list(self._running.values())
        plan = self._passes.plan(list(self._running), drafts)
        seeds = seeds_for(entries, drafts)
        limited = self._load_masks(drafts, np.concatenate([plan, seeds]))
        sent = self._inputs.sent()
        logits = self._passes.run(sent[: len(plan)])
        masks = self._inputs.masks
        choices = self._chooser.choose(logits, masks, sent[len(plan) :], entries, drafts)
        for position in limited:
            choices.tokens[position] = NO_TOKEN
        return choices

    def _load_masks(self, drafts: list[list[int]], payload: NDArray[np.int32]) -> list[int]:
        """Send the masks, with the payload. Return the positions at which a limit left none."""
        count = len(drafts) + sum(map(len, drafts))
        tokens, _, counts, _ = self._drafts
        positions = self._guided.with_drafts(self._selection, tokens, counts, count)
        self._inputs.load(positions, payload)
        if not self._guided.history.has_errors:
            return []
        limited: list[int] = np.flatnonzero(positions.statuses() == LIMIT_REACHED).tolist()
        return limited

    def _accept(self, drafts: list[list[int]], choices: Choices) -> list[int]:
        """Each row takes its choices up to the first that is no draft. Return the ended slots."""
        accepted = []
        start = 0
        for (row, _, rules), drafted in zip(self._running.values(), drafts, strict=True):
            end = start
            for draft in drafted:
                if choices.tokens[end] != draft or draft in rules.stop_ids:
                    break
                end += 1
            # Without a choice after a draft, the row stops short, and meets that place on its own.
            end += choices.tokens[end] != NO_TOKEN
            accepted.append(choices.tokens[start:end])
            row.logprobs += choices.logprobs[start:end]
            row.allowed_mass += choices.allowed_mass[start:end]
            row.passes += 1
            start += len(drafted) + 1
        longest = max(map(len, accepted))
        padded = [tokens + [SKIPPED] * (longest - len(tokens)) for tokens in accepted]
        self._selection.advance(np.array(padded, np.int64))
        ended = []
        for (slot, entry), tokens in zip(self._running.items(), accepted, strict=True):
            entry.row.tokens.extend(tokens)
            if self._goes_on(slot, entry, tokens):
                self._passes.accept(slot, tokens)
            else:
                self._passes.free(slot, tokens)
                ended.append(slot)
        return ended

    def _goes_on(self, slot: int, entry: Entry, accepted: list[int]) -> bool:
        row = entry.row
        guided = self._guided.list[slot]
        if guided.status == LIMIT_REACHED:
            row.error = guided.error
        elif not accepted:
            row.error = ValueError("the model gave no allowed token a score above -inf")
        if row.error or guided.status != RUNNING:
            return False
        if len(row.tokens) >= row.limit or accepted[-1] in entry.rules.stop_ids:
            return False
        stop_ids = guided.compiled.stop_ids
        is_stop_known = (self._takes_any_stop or len(stop_ids) == 1) and not row.scores_stop
        if guided.can_only_stop and is_stop_known:  # It needs no pass.
            row.tokens.append(min(stop_ids))
            row.logprobs.append(0.0)
            row.allowed_mass.append(1.0)
            return False
        return not row.is_interrupted()

    def _retire(self, slots: list[int]) -> list[Output]:
        if not slots:
            return []
        self._drafter.learn(np.array(slots))
        rows = [self._running.pop(slot).row for slot in slots]
        self._list_slots()
        for row in rows:
            row.settle()
        return rows

    def _list_slots(self) -> None:
        self._running = dict(sorted(self._running.items()))
        self._slots = np.array(list(self._running), np.int64)
        self._selection = self._guided.choose(self._slots)


class PassInputs(MaskUser):
    """After `load`, the first rows of `masks` are the positions', until the next time.

    They are copies, since the pool's own masks last only while it is locked.
    """

    payload: NDArray[np.int32]

    def __init__(self, vocabulary: Vocabulary, width: int, device: torch.device) -> None:
        self.width = width
        self.device = device
        self.masks = torch.zeros(0)
        self._words = vocabulary.tables.trie.row_words
        self._pool = None if device.type == "cpu" else pool_of(vocabulary, device)
        self._room = 0
        self._address = 0
        self._sent = self.masks

    def load(self, positions: Selection, payload: NDArray[np.int32]) -> None:
        """Load the masks of a pass, in which all the positions are guided."""
        self.count = len(positions.addresses)
        self.payload = payload
        if self._pool:
            positions.step(NO_TOKENS, self._pool, self)
            return
        if self.count > self._room:
            self._room = 2 * self.count
            self.masks = transfers.allocate((self._room, self._words), self.device)
            self._address = self.masks.data_ptr()
        positions.write(self._address, self._words)

    def sent(self) -> torch.Tensor:
        """The payload, on the device."""
        return self._sent if self._pool else torch.from_numpy(self.payload)

    def mask(self, masks: torch.Tensor, numbers: torch.Tensor) -> None:
        self.masks = masks.index_select(0, numbers[: self.count])
        if numbers.shape[0] == self.count + len(self.payload):
            self._sent = numbers[self.count :].clone()
        else:
            (self._sent,) = transfers.to_device(self.device, self.payload)
