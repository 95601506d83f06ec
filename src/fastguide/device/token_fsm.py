"""`TokenFSM` and `FSMArena`: FSMs on a device, for callers who keep the states themselves."""

import operator
import weakref
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch

from fastguide import limits
from fastguide.caches import alive
from fastguide.device import transfers
from fastguide.device.fsm_store import FSMStore
from fastguide.device.kernels.fsm_arguments import Launch
from fastguide.device.logits import Scores
from fastguide.device.transfers import Device
from fastguide.fsm import layout
from fastguide.fsm.builder import Tables
from fastguide.vocabulary import Vocabulary

Rows: TypeAlias = int | Sequence[int] | torch.Tensor


class _Runner:
    """Every call works in place on the device, reads nothing back, and can be part of a graph."""

    def __init__(self, vocabulary: Vocabulary, device: Device, max_bytes: int, depth: int) -> None:
        self.store = FSMStore(vocabulary, device, max_bytes, depth)
        self.vocabulary = vocabulary
        self.device = self.store.device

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

    def _ids(self, ids: object, states: torch.Tensor, name: str) -> torch.Tensor | None:
        if not isinstance(ids, torch.Tensor) or ids.dtype not in (torch.int64, torch.int32):
            raise TypeError(f"{name} must be a tensor of int32 or int64")
        if ids.dim() not in (1, 2) or len(ids) != len(states) or ids.device != self.device:
            raise ValueError(
                f"{name} must have {len(states)} rows on {self.device}, "
                f"got {tuple(ids.shape)} on {ids.device}"
            )
        return (ids.unsqueeze(1) if ids.dim() == 1 else ids) if ids.numel() else None

    def _check(self, states: object) -> None:
        if not (
            isinstance(states, torch.Tensor)
            and states.dtype is torch.int32
            and states.shape[1:] == (self.store.row_length,)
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
        scores = None if logits is None else Scores(logits, has_drafts=True)
        rows = len(states) * (1 if drafts is None else drafts.shape[1] + 1)
        if scores and (scores.count != rows or scores.device != self.device):
            raise ValueError(
                f"expected {rows} rows of logits on {self.device}, "
                f"got {scores.count} on {scores.device}"
            )
        self.store.launch(Launch(len(states), states, tokens, drafts), scores)
        if scores:
            scores.release()

    def _start_row(self, tables: Tables | None, base: int) -> torch.Tensor:
        return transfers.to_device(self.device, self.store.start_row(tables, base))[0]

    def _reset(self, states: torch.Tensor, rows: Rows, start: torch.Tensor) -> None:
        self._check(states)
        if isinstance(rows, torch.Tensor) and rows.dtype is torch.bool:
            states.copy_(start.where(rows.unsqueeze(1), states))
        elif isinstance(rows, Sequence):  # Indexing with a list would wait for its copy.
            chosen = np.arange(len(states))[list(rows)]
            states[transfers.to_device(self.device, chosen)[0]] = start
        else:
            states[rows] = start


class TokenFSM(_Runner):
    """A guide's masks and transitions, all on one device. Get one from `guide.precompute`.

    Its steps work in place, read nothing back, and can be captured in a CUDA graph.

    Examples:
        >>> fsm = regex_guide("[0-9]{4}", tokenizer).precompute("cpu")
        >>> states, logits = fsm.start(2), torch.zeros(2, len(tokenizer))
        >>> fsm.mask(logits, states)
        >>> fsm.advance(states, logits.argmax(-1))
    """

    def __init__(self, tables: Tables, vocabulary: Vocabulary, device: Device) -> None:
        super().__init__(vocabulary, device, tables.words.nbytes, tables.depth)
        self.header = tables._replace(words=tables.words[: layout.HEADER_LENGTH].copy())
        self._start = self._start_row(tables, self.store.add(self.header, tables.words, set))

    @property
    def nbytes(self) -> int:
        """The memory of its tables."""
        return self.store.buffer.nbytes

    @property
    def state_count(self) -> int:
        """The number of its states."""
        return int(self.header.words[layout.STATE_COUNT])

    @property
    def masks(self) -> torch.Tensor:
        """The distinct bitmask rows. Some tokens in them also depend on a row's stack."""
        words = self.vocabulary.tables.trie.row_words
        return self.store.buffer[int(self.header.words[layout.MASKS]) :].view(-1, words)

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

    Examples:
        >>> year, word = (regex_guide(each, tokenizer).precompute() for each in ("[0-9]{4}", "ok"))
        >>> arena = FSMArena(tokenizer, "cpu", max_bytes=1 << 20)
        >>> arena.mask(torch.zeros(3, len(tokenizer)), arena.start([year, word, None]))
        >>> arena
        <FSMArena with 2 FSMs in 1,048,576 bytes, on cpu>
    """

    def __init__(
        self,
        tokenizer: object,
        device: Device,
        *,
        max_bytes: int | None = None,
        max_depth: int = 30,
    ) -> None:
        max_bytes = limits.FSM_BYTES if max_bytes is None else max_bytes
        super().__init__(Vocabulary.from_tokenizer(tokenizer), device, max_bytes, max_depth + 2)
        self._unguided = self._start_row(None, layout.UNGUIDED)
        self._added: dict[TokenFSM, tuple[int, torch.Tensor]] = {}  # Each one's base and start.
        self._issued: list[weakref.ref[torch.Tensor]] = []

    def __repr__(self) -> str:
        size = self.store.buffer.nbytes
        return f"<FSMArena with {len(self._added)} FSMs in {size:,} bytes, on {self.device}>"

    def __contains__(self, fsm: object) -> bool:
        return fsm in self._added

    def add(self, fsm: TokenFSM) -> None:
        """Copy an FSM in, unless it is there. Raises `LimitError` if there is no room."""
        if not isinstance(fsm, TokenFSM) or fsm.vocabulary is not self.vocabulary:
            raise ValueError("expected a TokenFSM for this arena's tokenizer")
        if fsm in self:
            return
        base = self.store.add(fsm.header, fsm.store.buffer, self._bases_in_use)
        self._added[fsm] = base, self._start_row(fsm.header, base)

    def drop(self, fsm: TokenFSM) -> None:
        """Give up an FSM. Its room is used again once no row from `start` is on it."""
        self._added.pop(fsm, None)

    def start(self, fsms: Sequence[TokenFSM | None]) -> torch.Tensor:
        """The states of a new sequence for each FSM, which is added. None leaves a row unguided."""
        rows = [self._start_of(fsm) for fsm in fsms]
        states = torch.stack(rows) if rows else self._unguided.repeat(0, 1)
        self._issued = [*(each for each in self._issued if each() is not None), weakref.ref(states)]
        return states

    def reset(self, states: torch.Tensor, rows: Rows, fsm: TokenFSM | None) -> None:
        """Start some rows again, on this FSM."""
        self._reset(states, rows, self._start_of(fsm))

    def _start_of(self, fsm: TokenFSM | None) -> torch.Tensor:
        if fsm is None:
            return self._unguided
        self.add(fsm)
        return self._added[fsm][1]

    def _bases_in_use(self) -> set[int]:
        """Those of the added FSMs, and those that rows are on. Only this reads from the device."""
        issued = (states[:, layout.BASE].tolist() for states in alive(self._issued))
        return {base for base, _ in self._added.values()}.union(*issued)
