"""A logits processor for lmdeploy's PyTorch engine.

The engine says nothing of prompts or requests. It deep-copies a processor for each request, may
pickle that copy for each step, and pads a row's ids on the left and, when batches merge, in the
middle. So a copy is only a name, and each process keeps the sequences that it has seen by name.
"""

import functools
import pickle
import sys
import uuid
import zlib
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fastguide.decoding.guide import Guide, TokenIds
from fastguide.decoding.matcher import Matcher
from fastguide.device import apply
from fastguide.native.locks import new_lock

__all__ = ["LMDeployGuideProcessor"]

_MAX_REQUESTS = 4096  # The engine never says when one ends. Its batches are far smaller.
_PAD_WITHOUT_BOS = 0

_lock = new_lock()
_sequences: OrderedDict[bytes, list["_Sequence"]] = OrderedDict()


class LMDeployGuideProcessor:
    """For `GenerationConfig(logits_processors=[...])`. One can serve any number of requests.

    Args:
        guide: The guide for those requests.
        max_new_tokens: A budget. Each text is complete within it, its stop token included.
        eos_token_ids: The id or ids that end a sequence; by default the guide's.
    """

    def __init__(
        self, guide: Guide, *, max_new_tokens: int | None = None, eos_token_ids: TokenIds = None
    ) -> None:
        if not isinstance(guide, Guide):
            raise TypeError(f"expected a Guide, got {type(guide).__name__}")
        self._source = _Source(guide, guide._stop_ids(eos_token_ids), max_new_tokens)
        self._source.matcher(sys.maxsize)  # Too small a budget raises here.
        self._name = uuid.uuid4().bytes

    def __deepcopy__(self, memo: object) -> "LMDeployGuideProcessor":
        twin = object.__new__(type(self))
        twin._source, twin._name = self._source, uuid.uuid4().bytes
        return twin

    def __call__(self, input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """Mask one row of logits, given the prompt and the output so far."""
        row = input_ids.cpu().numpy()
        content = row[self._source.is_content.take(row, mode="clip")]
        with _lock:
            known = _sequences.setdefault(self._name, [])
            _sequences.move_to_end(self._name)
            if len(_sequences) > _MAX_REQUESTS:
                _sequences.popitem(last=False)
        sequence = next((each for each in known if each.has_prompt_of(content)), None)
        if sequence is None:
            sequence = _Sequence(self._source.matcher(len(logits)), row, content)
            known[:] = sequence, *known[: _MAX_REQUESTS - 1]
        return apply.mask_unchecked(logits[None], [sequence.follow(row, content)], True)[0]


class _Source:
    """A guide that is pickled once, and opened once in each process."""

    def __init__(self, guide: Guide, stop_ids: tuple[int, ...], budget: int | None) -> None:
        self._guide, self._stop_ids, self._budget = guide, stop_ids, budget
        self.is_content = np.fromiter(map(bool, guide.vocabulary.tokens), bool)
        self.is_content[[token for token in guide._named.values() if token is not None]] = True
        self.is_content[_PAD_WITHOUT_BOS] = False
        self.is_content = np.append(self.is_content, False)

    def matcher(self, width: int) -> Matcher:
        return Matcher(self._guide._rules_for(self._stop_ids, width), self._budget)

    @functools.cached_property
    def _packed(self) -> bytes:
        return zlib.compress(pickle.dumps((self._guide, self._stop_ids, self._budget)), 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._packed,)


@functools.lru_cache(maxsize=256)
def _unpack(packed: bytes) -> _Source:
    """Stored pickles name this function and hold its argument, so both must stay as they are."""
    source = _Source(*pickle.loads(zlib.decompress(packed)))
    source._packed = packed
    return source


class _Sequence:
    """Rows are compared by their content: the ids that cannot be padding."""

    def __init__(self, matcher: Matcher, row: NDArray[Any], content: NDArray[Any]) -> None:
        self._matcher = matcher
        self._prompt = content
        self._trailing = _after_content(row, content)
        self._output: list[int] = []
        self._steps_before: list[int] = []  # For each of those, the tokens that the matcher had.

    def has_prompt_of(self, content: NDArray[Any]) -> bool:
        return np.array_equal(content[: len(self._prompt)], self._prompt)

    def follow(self, row: NDArray[Any], content: NDArray[Any]) -> Matcher:
        matcher, output = self._matcher, content[len(self._prompt) :].tolist()
        trailing = _after_content(row, content)
        if output == self._output and trailing != self._trailing:
            # A step added no content, so its token is one that can also be padding.
            suspects = _PAD_WITHOUT_BOS, *matcher._rules.stop_ids
            any(matcher.advance(token) for token in suspects if token in trailing)
        self._trailing = trailing
        while output[: len(self._output)] != self._output:
            self._output.pop()
            matcher.rollback(len(matcher._tokens) - self._steps_before.pop())
        for token in output[len(self._output) :]:
            steps = len(matcher._tokens)
            if not matcher.advance(token):
                return matcher._stopped()
            self._output.append(token)
            self._steps_before.append(steps)
        return matcher


def _after_content(row: NDArray[Any], content: NDArray[Any]) -> list[int]:
    start = np.flatnonzero(row == content[-1])[-1] + 1 if len(content) else 0
    return list(row[start:].tolist())
