"""`TokenFSM` and `FSMArena`: tables on a device, and the calls that run rows of states on them."""

import functools
import importlib
import operator
import weakref
from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch

from fastguide import limits
from fastguide.device import kernels
from fastguide.device.apply import writable_rows
from fastguide.device.kernels.fsm_arguments import Launch
from fastguide.errors import LimitError
from fastguide.fsm import layout
from fastguide.fsm.builder import Tables
from fastguide.vocabulary import Vocabulary

Device: TypeAlias = torch.device | str | int
Rows: TypeAlias = int | Sequence[int] | torch.Tensor
_Spelling: TypeAlias = tuple[torch.Tensor, torch.Tensor]  # Where each token starts, and the bytes.

_spellings: "weakref.WeakKeyDictionary[Vocabulary, dict[torch.device, _Spelling]]" = (
    weakref.WeakKeyDictionary()
)


class _Runner:
    """Every call works in place on the device, reads nothing back, and can be part of a graph."""

    def __init__(self, vocabulary: Vocabulary, buffer: torch.Tensor, depth: int) -> None:
        self.vocabulary, self.device = vocabulary, buffer.device
        self._buffer = buffer
        self._frames = 1 << max(depth - 1, 1).bit_length()
        self._bounds = 0, 0, 0  # For the loops of `portable`.
        known = _spellings.setdefault(vocabulary, {})
        if self.device not in known:
            starts, spelling = (
                vocabulary.tables.trie.arrays[name] for name in ("token_start", "spelling")
            )
            known[self.device] = (
                _upload(starts.astype(np.int32), self.device),
                _upload(spelling, self.device),
            )
        self._constants: tuple[torch.Tensor, torch.Tensor, torch.Tensor, int, int, int] = (
            buffer,
            *known[self.device],
            len(vocabulary),
            self._frames,
            vocabulary.tables.trie.longest_token,
        )

    def mask(self, logits: torch.Tensor, states: torch.Tensor) -> None:
        """Set the score of every token that a row's state forbids to -inf."""
        self._launch(states, None, None, logits)

    def advance(self, states: torch.Tensor, token_ids: torch.Tensor) -> None:
        """Take a token in each row, or several in turn. A negative id is skipped.

        After a stop token or an illegal one, a row allows only stop tokens.
        """
        self._launch(states, self._ids(token_ids, states, "token_ids"), None, None)

    def step(
        self,
        logits: torch.Tensor,
        states: torch.Tensor,
        token_ids: torch.Tensor,
        drafts: torch.Tensor | None = None,
    ) -> None:
        """`advance` and then `mask`, in one launch.

        With `drafts` of shape `[rows, k]`, each row has k + 1 rows of logits, and each of those is
        masked after one more draft. The states do not take the drafts.
        """
        drafts = None if drafts is None else self._ids(drafts, states, "drafts")
        self._launch(states, self._ids(token_ids, states, "token_ids"), drafts, logits)

    def _ids(self, ids: Any, states: torch.Tensor, name: str) -> torch.Tensor | None:
        if not isinstance(ids, torch.Tensor) or ids.dtype not in (torch.int64, torch.int32):
            raise TypeError(f"{name} must be a tensor of int32 or int64")
        if ids.dim() not in (1, 2) or len(ids) != len(states) or ids.device != self.device:
            raise ValueError(
                f"{name} must have {len(states)} rows on {self.device}, "
                f"got {tuple(ids.shape)} on {ids.device}"
            )
        return (ids.unsqueeze(1) if ids.dim() == 1 else ids) if ids.numel() else None

    def _check(self, states: Any) -> None:
        if not (
            isinstance(states, torch.Tensor)
            and states.dtype is torch.int32
            and states.shape[1:] == (layout.STACK + 2 * self._frames,)
            and states.device == self.device
            and states.is_contiguous()
        ):
            raise ValueError("the states must be rows of a tensor that this object's start() made")

    def _launch(
        self,
        states: torch.Tensor,
        tokens: torch.Tensor | None,
        drafts: torch.Tensor | None,
        logits: torch.Tensor | None,
    ) -> None:
        self._check(states)
        if logits is not None:
            is_nested = isinstance(logits, torch.Tensor) and logits.dim() == 3
            logits = writable_rows(logits.view(-1, logits.shape[2]) if is_nested else logits)
            rows = len(states) * (1 if drafts is None else drafts.shape[1] + 1)
            if len(logits) != rows or logits.device != self.device:
                raise ValueError(
                    f"expected {rows} rows of logits on {self.device}, "
                    f"got {len(logits)} on {logits.device}"
                )
        if len(states):
            launch = Launch(*self._constants, *self._bounds, states, tokens, drafts, logits)
            kernel_for(states, logits).step(launch)

    def _row(self, tables: Tables | None, base: int) -> torch.Tensor:
        row = np.zeros(layout.STACK + 2 * self._frames, np.int32)
        row[layout.BASE] = base
        if tables:
            row[layout.STATE], row[layout.COUNTER], places, saved = tables.start
            row[layout.DEPTH] = len(places)
            row[layout.STACK :].reshape(2, -1)[:, : len(places)] = places, saved
            own = tables.longest_chain, tables.longest_list, int(tables.words[layout.NAMED_COUNT])
            self._bounds = tuple(map(max, self._bounds, own))  # type: ignore[assignment]
        return _upload(row, self.device)

    def _reset(self, states: torch.Tensor, rows: Rows, start: torch.Tensor) -> None:
        self._check(states)
        if isinstance(rows, torch.Tensor) and rows.dtype is torch.bool:
            states.copy_(start.where(rows.unsqueeze(1), states))
        else:
            states[list(rows) if isinstance(rows, Sequence) else rows] = start


class TokenFSM(_Runner):
    """A guide's masks and transitions, all on one device. Get one from `guide.precompute`."""

    def __init__(self, tables: Tables, vocabulary: Vocabulary, device: Device) -> None:
        super().__init__(vocabulary, _upload(tables.words, device), tables.depth)
        self._start = self._row(tables, 0)
        self._tables = tables._replace(words=tables.words[: layout.HEADER_LENGTH].copy())

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes

    @property
    def state_count(self) -> int:
        return int(self._tables.words[layout.STATE_COUNT])

    @property
    def masks(self) -> torch.Tensor:
        """The distinct bitmask rows. Some tokens in them also depend on a row's stack."""
        words = self.vocabulary.tables.trie.row_words
        return self._buffer[int(self._tables.words[layout.MASKS]) :].view(-1, words)

    def __repr__(self) -> str:
        sizes = f"{self.state_count:,} states, {len(self.masks):,} masks, {self.nbytes:,} bytes"
        return f"<TokenFSM of {sizes}, on {self.device}>"

    def start(self, rows: int) -> torch.Tensor:
        """The states of so many new sequences."""
        if operator.index(rows) < 0:
            raise ValueError(f"cannot start {rows} rows")
        return self._start.repeat(rows, 1)

    def reset(self, states: torch.Tensor, rows: Rows) -> None:
        """Start some rows again. `rows` holds their indices, or is a boolean tensor."""
        self._reset(states, rows, self._start)


class FSMArena(_Runner):
    """Several FSMs in one fixed buffer, so that one launch serves a batch of different grammars.

    Args:
        tokenizer: That of all the FSMs.
        device: Where the buffer is. The FSMs are copied to it from any device.
        max_bytes: The buffer's size.
        max_depth: How deeply the arrays and objects of any FSM can nest.
    """

    def __init__(
        self, tokenizer: Any, device: Device, *, max_bytes: int | None = None, max_depth: int = 30
    ) -> None:
        words = min((limits.FSM_BYTES if max_bytes is None else max_bytes) // 4, 2**31 - 1)
        with torch.inference_mode(False):
            buffer = torch.empty(max(words, 1), dtype=torch.int32, device=device)
        super().__init__(Vocabulary.from_tokenizer(tokenizer), buffer, max_depth + 2)
        self._starts: dict[TokenFSM | None, torch.Tensor] = {None: self._row(None, layout.UNGUIDED)}
        self._bases: dict[TokenFSM, int] = {}
        self._ends: dict[int, int] = {}  # By base, for dropped FSMs too.
        self._issued: list[weakref.ref[torch.Tensor]] = []

    def __contains__(self, fsm: object) -> bool:
        return fsm in self._bases

    def add(self, fsm: TokenFSM) -> None:
        """Copy an FSM in, unless it is there. Raises `LimitError` if there is no room."""
        if not isinstance(fsm, TokenFSM) or fsm.vocabulary is not self.vocabulary:
            raise ValueError("expected a TokenFSM for this arena's tokenizer")
        if fsm._tables.depth > self._frames:
            raise LimitError(f"this FSM needs an arena with max_depth={fsm._tables.depth - 2}")
        if fsm in self:
            return
        length = len(fsm._buffer)
        if (base := self._find_room(length)) is None:
            self._reclaim()
            if (base := self._find_room(length)) is None:
                raise LimitError(
                    f"the arena lacks {fsm.nbytes:,} bytes; drop an FSM, or raise max_bytes"
                )
        self._buffer[base : base + length].copy_(fsm._buffer, non_blocking=True)
        self._bases[fsm], self._ends[base] = base, base + length
        self._starts[fsm] = self._row(fsm._tables, base)

    def drop(self, fsm: TokenFSM) -> None:
        """Give up an FSM. Its room is used again once no row from `start` is on it."""
        self._bases.pop(fsm, None)
        self._starts.pop(fsm, None) if fsm else None

    def start(self, fsms: Sequence[TokenFSM | None]) -> torch.Tensor:
        """The states of a new sequence for each FSM, which is added. None leaves a row unguided."""
        rows = [self._start_of(fsm) for fsm in fsms]
        states = torch.stack(rows) if rows else self._starts[None].repeat(0, 1)
        self._issued = [*(each for each in self._issued if each() is not None), weakref.ref(states)]
        return states

    def reset(self, states: torch.Tensor, rows: Rows, fsm: TokenFSM | None) -> None:
        """Start some rows again, on this FSM."""
        self._reset(states, rows, self._start_of(fsm))

    def _start_of(self, fsm: TokenFSM | None) -> torch.Tensor:
        if fsm is not None:
            self.add(fsm)
        return self._starts[fsm]

    def _find_room(self, length: int) -> int | None:
        start = 0
        for base, end in [*sorted(self._ends.items()), (len(self._buffer), 0)]:
            if base - start >= length:
                return start
            start = end
        return None

    def _reclaim(self) -> None:
        """The one place that reads from the device."""
        used = set(self._bases.values())
        for reference in self._issued if len(used) < len(self._ends) else ():
            if (states := reference()) is not None:
                used.update(states[:, layout.BASE].tolist())
        self._ends = {base: end for base, end in self._ends.items() if base in used}


def _upload(array: Any, device: Device) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.from_numpy(array).to(device)


def kernel_for(states: torch.Tensor, logits: torch.Tensor | None) -> ModuleType:
    """The version that `kernels` would choose for masking."""
    sample = _sample_logits(states.device) if logits is None else logits
    return _version(kernels.kernel_for(sample).__name__.rpartition("_")[2])


@functools.cache
def _sample_logits(device: torch.device) -> torch.Tensor:
    return torch.empty((1, 1), dtype=torch.float32, device=device)


@functools.cache
def _version(name: str) -> ModuleType:
    return importlib.import_module(f"fastguide.device.kernels.fsm_{name}")
