"""Forward passes on a model's own cache, for models that cannot use the fixed buffer.

Such a cache gives all its rows one length. So it checks drafts only while one row is running.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import EncoderDecoderCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from fastguide.generation.calls import FOR_THE_PROMPT, Call
from fastguide.generation.pass_costs import PassCosts
from fastguide.generation.passes import MAX_DRAFTS, Passes


def has_only_attention(call: Call) -> bool:
    """Whether the cache holds just keys and values. A recurrent state cannot give tokens back."""
    cache = call.cache
    own = cache.self_attention_cache if isinstance(cache, EncoderDecoderCache) else cache
    kinds = set(map(type, own.layers))
    return bool(kinds) and kinds <= {DynamicLayer, DynamicSlidingWindowLayer}


class CachedModel:
    """Call `read_prompts`, and then `keep` and `feed` in turn.

    Args:
        can_rewind: Whether the model can take several tokens in a pass, and give some back.
    """

    def __init__(self, call: Call, can_rewind: bool) -> None:
        self.can_rewind = can_rewind
        self._model = call.model
        self._prompts = call.input_ids
        self._cache = call.cache
        self._arguments = call.arguments.copy()
        is_seq2seq = call.model.config.is_encoder_decoder
        self._mask_name = "decoder_attention_mask" if is_seq2seq else "attention_mask"
        self._mask = self._arguments.pop(self._mask_name, None)
        self._positions = self._arguments.pop("position_ids", None)  # Later, each row's next one.
        self._rows = len(call.input_ids)
        self._width = 0  # Of the last pass that was fed.

    def read_prompts(self) -> torch.Tensor:
        """Run the prompts as they were given, with any images. Return each one's last logits."""
        logits = self._run(self._prompts, self._positions, 1, is_first_iteration=True)
        if self._positions is not None:
            last = self._positions[..., -1:]
            self._positions = last.expand(*last.shape[:-2], self._rows, 1) + 1
        for name in FOR_THE_PROMPT:
            self._arguments.pop(name, None)
        if self.can_rewind:
            self._cache.activate_past_recording()
        return logits[:, -1]

    def feed(self, blocks: Sequence[Sequence[int]]) -> torch.Tensor:
        """The `[rows, width, tokens]` logits of a block for each row, padded at the right."""
        self._width = width = max(map(len, blocks))
        ids = self._prompts.new_tensor([[*each, *[0] * (width - len(each))] for each in blocks])
        positions = self._positions
        if positions is not None:
            # Padding repeats a position, since a later one might be beyond the model's last.
            offsets = np.minimum(np.arange(width), [[len(each) - 1] for each in blocks]).clip(0)
            positions = positions + torch.from_numpy(offsets).to(positions.device)
        if self._mask is not None:
            self._mask = torch.nn.functional.pad(self._mask, (0, width), value=1)
        return self._run(
            ids, positions, width, is_first_iteration=False, next_sequence_length=width
        )

    def keep(self, rows: Sequence[int], count: int) -> None:
        """Go on with these rows, and with so many of the tokens that were last fed."""
        if list(rows) != list(range(self._rows)):
            self._select(list(rows))
        if self._positions is not None:
            self._positions = self._positions + count
        surplus = self._width - count
        if self.can_rewind and self._width:
            self._cache.crop(-surplus)  # Even 0 matters: a sliding window then drops its past.
        if self._mask is not None and surplus:
            self._mask = self._mask[:, :-surplus]
        self._width = 0

    def fork(self, rows: Sequence[int]) -> "CachedModel":
        """A copy with these rows, which leaves this one as it is."""
        twin = copy.copy(self)
        vars(twin).update(_cache=(cache := copy.deepcopy(self._cache)))
        vars(twin)["_arguments"] = {
            name: cache if each is self._cache else each for name, each in self._arguments.items()
        }
        twin.keep(rows, 0)
        return twin

    def _run(
        self, ids: torch.Tensor, positions: torch.Tensor | None, wanted: int, **options: Any
    ) -> torch.Tensor:
        arguments = self._arguments | options
        if self._mask is not None:
            arguments[self._mask_name] = self._mask
        if positions is not None:
            arguments["position_ids"] = positions
        if "logits_to_keep" in arguments:
            arguments["logits_to_keep"] = wanted
        inputs = self._model.prepare_inputs_for_generation(ids, **arguments)
        logits: torch.Tensor = self._model(**inputs, return_dict=True).logits
        return logits[:, -wanted:]

    def _select(self, rows: list[int]) -> None:
        self._cache.reorder_cache(self._prompts.new_tensor(rows))
        self._rows = len(rows)
        if self._mask is not None:
            self._mask = self._mask[rows]
        if self._positions is not None:
            self._positions = self._positions[..., rows, :]
        if (encoded := self._arguments.get("encoder_outputs")) is not None:
            self._arguments["encoder_outputs"] = selected = copy.copy(encoded)
            selected["last_hidden_state"] = encoded["last_hidden_state"][rows]
            if (mask := self._arguments.get("attention_mask")) is not None:
                self._arguments["attention_mask"] = mask[rows]


class CachePasses(Passes):
    """A `CachedModel` for the decoding loop. Rows that end leave its batch."""

    def __init__(self, model: CachedModel, slots: int, costs: PassCosts) -> None:
        self.slots = slots
        self.costs = costs
        self._model = model
        self._fed = list(range(slots))  # The slots of the rows in the cache.
        self._accepted: dict[int, list[int]] = {}
        self._blocks: list[list[int]] = []

    def admit(self, slot: int, prompt: list[int], free_slots: int) -> bool:
        return True

    def max_drafts(self, rows: int) -> int:
        return MAX_DRAFTS if self._accepted and self._model.can_rewind and rows == 1 else 0

    def unread(self, slots: Sequence[int]) -> int:
        return len(slots) if self._accepted else 0

    def plan(self, slots: Sequence[int], drafts: Sequence[list[int]]) -> NDArray[np.int32]:
        if self._accepted:
            count = len(self._accepted[slots[0]]) if self._blocks else 0
            self._model.keep(list(map(self._fed.index, slots)), count)
            self._fed = list(slots)
            pairs = zip(slots, drafts, strict=True)
            self._blocks = [self._accepted[slot][-1:] + drafted for slot, drafted in pairs]
        return np.zeros(0, np.int32)

    def run(self, plan: torch.Tensor) -> torch.Tensor:
        if not self._blocks:
            return self._model.read_prompts()
        return self._model.feed(self._blocks).flatten(0, 1)

    def accept(self, slot: int, tokens: list[int]) -> None:
        self._accepted[slot] = tokens

    def free(self, slot: int, tokens: list[int]) -> None:
        pass
