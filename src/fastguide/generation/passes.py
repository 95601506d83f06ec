"""A model's forward passes over a batch whose rows advance unevenly, and leave when they end.

Between passes, the cache is always that of a left-padded batch, which every model understands.
"""

import contextlib
import copy
import enum
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import EncoderDecoderCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from fastguide.generation.calls import FOR_THE_PROMPT, Call
from fastguide.generation.output_layer import Wanted, computing_only
from fastguide.generation.rows import shared_length

_LEAST_SHARED = 64  # Tokens that sharing a start must save, to be worth a pass of its own.
_NOTHING = Wanted([0], [-1], np.zeros((1, 1), np.int32))


class Stride(enum.IntEnum):
    """How many tokens a model can take onto a warm cache, and give back."""

    ONE = 1
    EVEN = 2  # Several, if every row keeps as many.
    UNEVEN = 3


def stride_of_cache(call: Call) -> Stride:
    """The most that the kind of cache allows. A recurrent state cannot give tokens back."""
    kinds = set(map(type, _own_layers(call.cache)))
    if not kinds or not kinds <= {DynamicLayer, DynamicSlidingWindowLayer}:
        return Stride.ONE
    return Stride.EVEN if call.arguments.get("position_ids") is None else Stride.UNEVEN


class Passes:
    """Call `read_prompts` or `defer_prompts`, and then `feed` and `keep` in turn.

    Args:
        output_layer: If given, only the wanted logits are computed in it.
    """

    def __init__(self, call: Call, stride: Stride, output_layer: torch.nn.Linear | None) -> None:
        self._model, self._stride, self._output_layer = call.model, stride, output_layer
        self._prompts, self._cache, self._arguments = (
            call.input_ids,
            call.cache,
            call.arguments.copy(),
        )
        is_seq2seq = call.model.config.is_encoder_decoder
        self._mask_name = "decoder_attention_mask" if is_seq2seq else "attention_mask"
        self._mask = self._arguments.pop(self._mask_name, None)
        self._positions = self._arguments.pop("position_ids", None)  # Later, each row's next one.
        self._is_windowed = any(type(each) is not DynamicLayer for each in _own_layers(self._cache))
        self._columns = self._width = 0  # Of the cache, and of the last pass within it.
        self._padding = np.zeros(len(call.input_ids), np.int64)  # At the left of each row.
        if self._mask is not None:
            self._padding = self._mask.argmax(-1).cpu().numpy()

    def read_prompts(self, wanted: Wanted) -> torch.Tensor:
        """Run the prompts as they were given, with any images or embeddings."""
        logits = self._run(self._prompts, self._positions, wanted)
        embeddings: Any = self._arguments.get("inputs_embeds")
        is_embedded = embeddings is not None and not self._prompts.shape[1]
        self._columns = (embeddings if is_embedded else self._prompts).shape[1]
        if self._positions is not None:
            last = self._positions[..., -1:]
            self._positions = last.expand(*last.shape[:-2], len(self._prompts), 1) + 1
        for name in FOR_THE_PROMPT:
            self._arguments.pop(name, None)
        if self._stride > Stride.ONE:
            self._cache.activate_past_recording()
        return logits

    def defer_prompts(self) -> list[list[int]] | None:
        """The rest of each prompt, to be fed with its first drafts. None if they cannot be split.

        A start that all the prompts share, such as a system message, is run only once.
        """
        prompts = [
            row[start:] for row, start in zip(self._prompts.tolist(), self._padding, strict=True)
        ]
        if not self._has_only(prompts):
            return None
        self._mask, self._positions = None, self._prompts.new_zeros(len(prompts), 1)
        self._padding[:] = 0
        if len(prompts) == 1:
            return prompts
        shared = prompts[0][: shared_length([each[:-1] for each in prompts])]
        if len(shared) * (len(prompts) - 1) < _LEAST_SHARED:
            shared = []
        else:
            self.keep([0], [0])
            self.feed([shared], _NOTHING)
            self.keep([0] * len(prompts), [len(shared)] * len(prompts))
        rests = [each[len(shared) : -1] for each in prompts]
        if any(rests):
            self.feed(rests, _NOTHING)
            self.keep(range(len(prompts)), list(map(len, rests)))
        return [each[-1:] for each in prompts]

    def feed(self, blocks: Sequence[Sequence[int]], wanted: Wanted) -> torch.Tensor:
        """Run a block of tokens for each row. Shorter ones are padded at the right."""
        self._width = width = max(map(len, blocks))
        ids = self._prompts.new_tensor([[*each, *[0] * (width - len(each))] for each in blocks])
        positions = self._positions
        if positions is not None:
            # Padding repeats a position, since a later one might be beyond the model's last.
            offsets = np.minimum(np.arange(width), [[len(each) - 1] for each in blocks]).clip(0)
            positions = positions + torch.from_numpy(offsets).to(positions.device)
        if self._mask is not None:
            self._mask = torch.nn.functional.pad(self._mask, (0, width), value=1)
        logits = self._run(ids, positions, wanted)
        self._columns += width
        return logits

    def keep(self, rows: Sequence[int], counts: Sequence[int]) -> None:
        """Go on with these rows, and with so many of the tokens that each was last fed."""
        if list(rows) != list(range(len(self._padding))):
            self._select(list(rows))
        if self._positions is not None:
            self._positions = self._positions + self._positions.new_tensor(counts)[:, None]
        surplus, shifts = self._width - max(counts), max(counts) - np.array(counts)
        if shifts.any():
            self._shift_right(shifts)
        if self._stride > Stride.ONE and self._width:
            self._cache.crop(-surplus)  # Even 0 matters: a sliding window then drops its past.
        self._columns, self._width = self._columns - surplus, 0
        if self._mask is not None:
            self._mask = self._mask[:, : self._columns]

    def fork(self, rows: Sequence[int]) -> "Passes":
        """A copy with these rows, which leaves this one as it is."""
        twin = copy.copy(self)
        vars(twin).update(_cache=(cache := copy.deepcopy(self._cache)))
        vars(twin)["_arguments"] = {
            name: cache if each is self._cache else each for name, each in self._arguments.items()
        }
        twin.keep(rows, [0] * len(rows))
        return twin

    def _has_only(self, prompts: list[list[int]]) -> bool:
        """Whether the model is given nothing but these tokens, at their usual positions."""
        if self._stride < Stride.UNEVEN or self._is_windowed or not all(prompts):
            return False
        if any(self._arguments.get(name) is not None for name in FOR_THE_PROMPT):
            return False
        mask = torch.ones_like(self._prompts) if self._mask is None else self._mask
        lengths = list(map(len, prompts))
        return bool(
            self._positions.ndim == 2
            and mask.sum(-1).tolist() == lengths
            and (self._positions[:, -1] + 1).expand(len(prompts)).tolist() == lengths
        )

    def _run(
        self, ids: torch.Tensor, positions: torch.Tensor | None, wanted: Wanted
    ) -> torch.Tensor:
        arguments = self._arguments | {"is_first_iteration": not self._columns}
        if self._columns:
            arguments["next_sequence_length"] = ids.shape[1]
        if self._mask is not None:
            arguments[self._mask_name] = self._mask
        if positions is not None:
            arguments["position_ids"] = positions
        if "logits_to_keep" in arguments:
            arguments["logits_to_keep"] = -min(wanted.columns)
        inputs, layer = (
            self._model.prepare_inputs_for_generation(ids, **arguments),
            self._output_layer,
        )
        with computing_only(layer, wanted) if layer else contextlib.nullcontext():
            logits: torch.Tensor = self._model(**inputs, return_dict=True).logits
        return logits[0] if layer else logits[wanted.rows, wanted.columns]

    def _select(self, rows: list[int]) -> None:
        self._cache.reorder_cache(self._prompts.new_tensor(rows))
        self._padding = self._padding[rows]
        if self._mask is not None:
            self._mask = self._mask[rows]
        if self._positions is not None:
            self._positions = self._positions[..., rows, :]
        if (encoded := self._arguments.get("encoder_outputs")) is not None:
            self._arguments["encoder_outputs"] = selected = copy.copy(encoded)
            selected["last_hidden_state"] = encoded["last_hidden_state"][rows]
            if (mask := self._arguments.get("attention_mask")) is not None:
                self._arguments["attention_mask"] = mask[rows]

    def _shift_right(self, shifts: NDArray[np.int64]) -> None:
        """Push each row's rejected tokens out at the right, and pad it at the left instead."""
        self._padding = self._padding + shifts
        # A window counts the columns that it has seen, so there the padding has to stay.
        dropped = 0 if self._is_windowed else int(self._padding.min())

        @functools.cache
        def sources(heads: int, length: int, device: torch.device) -> torch.Tensor:
            columns = (np.arange(dropped, length) - shifts[:, None]).clip(0)
            starts = length * np.arange(len(shifts) * heads).reshape(-1, heads, 1)
            return torch.from_numpy((starts + columns[:, None]).ravel()).to(device)

        def shifted(states: torch.Tensor) -> torch.Tensor:
            rows, heads, length, size = states.shape
            moved = states.reshape(-1, size).index_select(0, sources(heads, length, states.device))
            return moved.view(rows, heads, -1, size)

        for layer in _own_layers(self._cache):
            if layer.get_seq_length():  # A layer that shares another's keys has none.
                layer.keys, layer.values = shifted(layer.keys), shifted(layer.values)
        mask = self._mask
        if mask is None:
            mask = self._prompts.new_ones(len(shifts), self._columns)
        self._padding, self._columns = self._padding - dropped, self._columns - dropped
        is_padding = np.arange(self._columns) < self._padding[:, None]
        mask = shifted(mask[:, None, :, None])[:, 0, :, 0]
        self._mask = mask.masked_fill(torch.from_numpy(is_padding).to(mask.device), 0)


def _own_layers(cache: Any) -> list[Any]:
    """Those of the decoder's own tokens."""
    own = cache.self_attention_cache if isinstance(cache, EncoderDecoderCache) else cache
    return list(own.layers)
