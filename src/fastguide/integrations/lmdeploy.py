"""A logits processor for lmdeploy's PyTorch engine.

The engine says nothing of prompts or requests. It deep-copies a processor for each request, may
pickle that copy for each step, and pads a row's ids on the left and, when batches merge, in the
middle. So a copy is only a name, and each process keeps the sequences that it has seen by name.
"""

import functools
import pickle
import uuid
import zlib
from collections import deque
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide import Batch, Guide, stored

__all__ = ["LMDeployGuideProcessor"]

_Ids: TypeAlias = NDArray[np.int64]

_MAX_REQUESTS = 4096  # The engine never says when one ends. Its batches are far smaller.
_PAD_WITHOUT_BOS = 0


class LMDeployGuideProcessor:
    """For `GenerationConfig(logits_processors=[...])`. One can serve any number of requests.

    Args:
        guide: The guide for those requests.
        max_new_tokens: A budget. Each text is complete within it, its stop token included.
        eos_token_ids: The id or ids that end a sequence; by default the guide's.
    """

    def __init__(
        self,
        guide: Guide,
        *,
        max_new_tokens: int | None = None,
        eos_token_ids: int | Iterable[int] | None = None,
    ) -> None:
        if not isinstance(guide, Guide):
            raise TypeError(f"expected a Guide, got {type(guide).__name__}")
        guide = guide.verbatim  # lmdeploy decodes a reply after its prompt.
        matcher = guide.matcher(max_tokens=max_new_tokens, eos_token_ids=eos_token_ids)
        self._source = _Source(guide, matcher.eos_token_ids, max_new_tokens)
        self._name = uuid.uuid4().bytes

    def __repr__(self) -> str:
        source = self._source
        return f"LMDeployGuideProcessor({source.guide!r}, max_new_tokens={source.budget})"

    def __deepcopy__(self, memo: object) -> "LMDeployGuideProcessor":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _name=uuid.uuid4().bytes)
        return twin

    def __call__(self, input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """Mask one row of logits, given the prompt and the output so far."""
        row = input_ids.cpu().numpy()
        content = row[self._source.is_content.take(row, mode="clip")]
        known = _sequences_named(self._name)
        sequence = next((each for each in known if each.has_prompt_of(content)), None)
        if sequence is None:
            known.appendleft(sequence := _Sequence(self._source, len(logits), row, content))
        batch = sequence.follow(row, content)
        batch.mask(logits, override_bans=True)
        if error := batch.errors[0]:
            raise error
        return logits


@functools.lru_cache(maxsize=_MAX_REQUESTS)
def _sequences_named(name: bytes) -> deque["_Sequence"]:
    return deque(maxlen=_MAX_REQUESTS)


class _Source:
    """A guide that is pickled once, and opened once in each process."""

    def __init__(
        self, guide: Guide, stop_ids: tuple[int, ...], budget: int | None, packed: bytes = b""
    ) -> None:
        self.guide = guide
        self.stop_ids = stop_ids
        self.budget = budget
        self._packed = packed
        self.is_content = np.fromiter(map(bool, (*guide.vocabulary.tokens, None)), bool)
        self.is_content[list(guide.named_token_ids)] = True
        self.is_content[_PAD_WITHOUT_BOS] = False

    def __reduce__(self) -> tuple[object, ...]:
        if not self._packed:
            state = stored.pack(guide=self.guide, stop_ids=self.stop_ids, budget=self.budget)
            self._packed = zlib.compress(pickle.dumps(state), 1)
        return _unpack, (self._packed,)


@functools.lru_cache(maxsize=256)
def _unpack(packed: bytes) -> _Source:
    """Open a `_Source`. Stored pickles name this function."""
    fields = stored.unpack("lmdeploy request", pickle.loads(zlib.decompress(packed)))
    return _Source(**fields, packed=packed)


class _Sequence:
    """Rows are compared by their content: the ids that cannot be padding."""

    def __init__(self, source: _Source, width: int, row: _Ids, content: _Ids) -> None:
        self._batch = Batch(
            [source.guide],
            max_tokens=source.budget,
            eos_token_ids=source.stop_ids,
            vocab_size=width,
        )
        self._suspects = _PAD_WITHOUT_BOS, *source.stop_ids
        self._prompt = content
        self._trailing = _after_content(row, content)
        self._output: list[int] = []
        self._hidden: list[tuple[list[int], int]] = []  # Tokens like padding, each after an output.

    def has_prompt_of(self, content: _Ids) -> bool:
        return np.array_equal(content[: len(self._prompt)], self._prompt)

    def follow(self, row: _Ids, content: _Ids) -> Batch:
        """Bring the batch to the output in this row."""
        output = content[len(self._prompt) :].tolist()
        trailing = _after_content(row, content)
        self._hidden = [each for each in self._hidden if output[: len(each[0])] == each[0]]
        if output == self._output and trailing != self._trailing:
            self._find_hidden_token(trailing)
        self._output = output
        self._trailing = trailing
        self._batch.sync(0, self._tokens())
        return self._batch

    def _find_hidden_token(self, trailing: list[int]) -> None:
        """Find the token of a step that added no content.

        A step added no content, so its token is a legal one that can also be padding.
        """
        for token in filter(trailing.__contains__, self._suspects):
            self._batch.sync(0, [*self._tokens(), token])
            if self._batch.status != ["illegal token"]:
                self._hidden.append((self._output, token))
                return

    def _tokens(self) -> list[int]:
        tokens = self._output.copy()
        for before, token in reversed(self._hidden):
            tokens.insert(len(before), token)
        return tokens


def _after_content(row: _Ids, content: _Ids) -> list[int]:
    start = np.flatnonzero(row == content[-1])[-1] + 1 if len(content) else 0
    return list(row[start:].tolist())
