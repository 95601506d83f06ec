"""Following the rows of a `generate` call, which says nothing of prompts, beams or rewinds.

Within one call, each row is the prompt, or one token more than a prefix of a row of the step
before. That covers sampling, beams that swap places, and drafts that are taken back. A step that
does not fit belongs to a new call.
"""

import ctypes
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fastguide.decoding.matcher import Matcher, Rules
from fastguide.errors import LimitError

if TYPE_CHECKING:
    import torch

_TOKEN_BYTES = 8
_Memory = ctypes.c_char * sys.maxsize


class _Row:
    """A matcher, and how many tokens have come since the first that it refused."""

    __slots__ = ("error", "matcher", "overrun")

    def __init__(self, matcher: Matcher | None, overrun: int = 0) -> None:
        self.matcher = matcher
        self.overrun = overrun
        self.error: LimitError | None = None

    def take(self, token: int) -> None:
        try:
            if self.overrun or self.error or not (self.matcher and self.matcher.advance(token)):
                self.overrun += 1
        except LimitError as error:
            self.error, self.overrun = error, 1

    def rewound(self, count: int) -> "_Row":
        matcher = self.matcher and self.matcher.fork()
        if matcher and count > self.overrun:
            matcher.rollback(count - self.overrun)
        row = _Row(matcher, max(self.overrun - count, 0))
        row.error = self.error if row.overrun or not count else None
        return row

    def next_matcher(self) -> Matcher | None:
        """A dead row (padding, or a beam with no legal token) may only stop."""
        is_dead = self.overrun or self.error
        return self.matcher._stopped() if self.matcher and is_dead else self.matcher


def _row_bytes(ids: "torch.Tensor") -> list[bytes]:
    """Read straight from memory: after a forward pass, each tensor operation costs dearly."""
    if not (ids.is_cpu and ids.element_size() == _TOKEN_BYTES and ids.stride(1) == 1):
        ids = ids.cpu().long().contiguous()
    (count, length), start, stride = ids.shape, ids.data_ptr(), ids.stride(0) * _TOKEN_BYTES
    memory: Any = _Memory.from_address(start)
    return [memory[row * stride : row * stride + length * _TOKEN_BYTES] for row in range(count)]


class Generation:
    """The rows of one `generate` call. A row descends only from one with the same rules."""

    def __init__(
        self, prompt: "torch.Tensor", width: int, rules: Sequence[Rules | None], budget: int | None
    ) -> None:
        self.width = width
        self.rules = rules
        self.is_irregular = False  # Whether a step has taken tokens back.
        self.is_in_step = True  # Whether each row of the last step continued its own.
        self.prompt_length = prompt.shape[1]
        self._prompt_rows = _row_bytes(prompt) if prompt.is_cpu else []
        self._prompt_on_device = None if prompt.is_cpu else prompt.clone()
        self._rows = [_Row(Matcher(each, budget) if each else None) for each in rules]
        self._generated = [b""] * len(rules)

    def matchers(self) -> list[Matcher | None]:
        return [row.next_matcher() for row in self._rows]

    def errors(self) -> list[LimitError | None]:
        return [row.error for row in self._rows]

    def fail(self, row: int, error: LimitError) -> None:
        self._rows[row].error = error

    def limited(self) -> list[bool]:
        return [bool(row.matcher and row.matcher.was_limited) for row in self._rows]

    def is_extended_by(self, input_ids: "torch.Tensor") -> bool:
        return any(self._after_prompt(input_ids) or ())

    def follow(self, input_ids: "torch.Tensor") -> bool:
        """Move to these rows, if they are a step of this call."""
        if not (generated := self._after_prompt(input_ids)):
            return False
        parents = [tokens[:-_TOKEN_BYTES] for tokens in generated]
        self.is_in_step = parents == self._generated
        if not self.is_in_step:
            if (rows := self._find_parents(parents)) is None:
                return False
            self._rows = rows
        for row, tokens in zip(self._rows, generated, strict=True):
            if tokens:
                row.take(int.from_bytes(tokens[-_TOKEN_BYTES:], sys.byteorder))
        self._generated = generated
        self.is_irregular = self.is_irregular and bool(generated[0])  # The same prompt, anew.
        return True

    def catch_up(self, input_ids: "torch.Tensor") -> None:
        """Move straight to these rows, each of which continues its own."""
        taken = self.prompt_length + len(self._generated[0]) // _TOKEN_BYTES
        rows = [row.rewound(0) for row in self._rows]  # An interrupt must leave the old ones.
        for row, tokens in zip(rows, input_ids[:, taken:].tolist(), strict=True):
            for token in tokens:
                row.take(token)
        self._rows, self._generated = rows, _row_bytes(input_ids[:, self.prompt_length :])

    def _after_prompt(self, input_ids: "torch.Tensor") -> list[bytes] | None:
        """Each row's generated tokens, or None under another prompt. Only they leave a device."""
        length, prompt = self.prompt_length, self._prompt_on_device
        if prompt is not None:
            if input_ids.device != prompt.device or not prompt.equal(input_ids[:, :length]):
                return None
            return _row_bytes(input_ids[:, length:])
        rows, known = _row_bytes(input_ids), self._prompt_rows
        if len(rows) != len(known) or not all(map(bytes.startswith, rows, known)):
            return None
        return [row[length * _TOKEN_BYTES :] for row in rows]

    def _find_parents(self, parents: list[bytes]) -> list[_Row] | None:
        size = len(parents[0])
        surplus = (len(self._generated[0]) - size) // _TOKEN_BYTES
        prefixes = zip(self.rules, (tokens[:size] for tokens in self._generated), strict=True)
        known = dict(zip(prefixes, self._rows, strict=True))
        keys = list(zip(self.rules, parents, strict=True))
        if not all(key in known for key in keys):
            return None
        self.is_irregular = self.is_irregular or surplus > 0
        return [known[key].rewound(surplus) for key in keys]
