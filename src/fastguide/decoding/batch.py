"""The `Batch`: many sequences, advanced and masked in one call."""

import math
import operator
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NoReturn, TypeAlias, TypeVar, cast, get_args

import numpy as np

from fastguide import device as devices
from fastguide.decoding import arguments
from fastguide.decoding.arguments import INT64, Ids, integers, is_tensor
from fastguide.decoding.bitmask import Bitmask, locate_row
from fastguide.decoding.compiled import Compiler, TokenIds
from fastguide.decoding.host_rows import HostRows
from fastguide.decoding.host_step import NO_TOKENS, Integers, Selection
from fastguide.decoding.sequence import Sequence, length_or_none
from fastguide.errors import LimitError
from fastguide.masks.rows import LIMIT_REACHED, UNGUIDED
from fastguide.vocabulary import Vocabulary

if TYPE_CHECKING:
    from fastguide.decoding.guide import Guide
    from fastguide.decoding.matcher import Matcher
    from fastguide.decoding.precomputed import PrecomputedRows
    from fastguide.device.apply import Logits, Scores
    from fastguide.device.mask_pool import MaskPool
    from fastguide.device.mask_user import MaskUser
    from fastguide.device.transfers import Device, PendingRead

L = TypeVar("L", bound="Logits")
Status: TypeAlias = Literal["running", "stopped", "illegal token", "limit reached", "unguided"]

# By the status of a row.
_STATUSES = np.array(get_args(Status), object)
_HAS_ENDED = np.array([False, True, True, True, False])


class Batch:
    """Follows many sequences at once. Use it from one thread at a time.

    A row that receives a stop token or an illegal one, or that reaches a limit, has ended. It then
    allows only stop tokens. That never raises, and never touches another row.

    Args:
        guides: One for each row, or None for an unguided row. They share a tokenizer.
        max_tokens: A budget for every row, or a list with a budget or None for each.
        eos_token_ids: The id or ids that end a sequence; by default each guide's.
        vocab_size: The width of the logits, if it is known already.
        device: The place of the logits, if it is known already. Memory is then reserved early.
        precompute: Step on precomputed FSMs, which read nothing back from the device. True builds
            them at once. `"background"` builds them on another thread, and steps on the host until
            they are ready. So does any step with a row that has a budget, or no FSM.

    Raises:
        ValueError: A budget is too small, or the guides have different tokenizers.

    Examples:
        >>> batch = Batch([regex_guide("[0-9]{4}", tokenizer)], max_tokens=9)
        >>> logits = batch.mask(torch.zeros(1, len(tokenizer)))
        >>> while not all(batch.is_finished):
        ...     token_ids = logits.argmax(-1)
        ...     logits = torch.zeros(1, len(tokenizer))  # Here the model would run.
        ...     logits = batch.step(logits, token_ids)
        >>> batch.status
        ['stopped']
    """

    def __init__(
        self,
        guides: Iterable["Guide | None"] = (),
        *,
        max_tokens: int | Iterable[int | None] | None = None,
        eos_token_ids: TokenIds = None,
        vocab_size: int | None = None,
        device: "Device | None" = None,
        precompute: bool | Literal["background"] = False,
    ) -> None:
        self._rows = HostRows()
        self._stop_ids = arguments.reusable(eos_token_ids)
        self._width = None if vocab_size is None else operator.index(vocab_size)
        self._device = None if device is None else devices.resolve(device)
        self._vocabulary: Vocabulary | None = None  # The largest of the guides'.
        self._pool: MaskPool | None = None
        self._scores: Scores | None = None  # The last step's, without its tensors.
        self._prefetched: dict[int, PendingRead] = {}  # By the `id` of its tensor.
        self._precomputed: PrecomputedRows | None = None
        if precompute:
            from fastguide.decoding import precomputed

            self._precomputed = precomputed.PrecomputedRows(self._rows, precompute)
        if hasattr(guides, "compiler"):
            raise TypeError("a Batch takes a list with a guide for each row, as in Batch([guide])")
        guides = list(guides)
        budgets = arguments.one_for_each(max_tokens, len(guides), "max_tokens")
        self._rows.assign(list(map(self._new_sequence, guides, budgets)))
        self._after_change(range(len(guides)))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Batch cannot be copied or pickled; fork its rows with `select`")

    def __repr__(self) -> str:
        counts = "".join(f", {count} {status}" for status, count in Counter(self.status).items())
        return f"<Batch of {len(self)} rows{counts}>"

    def __len__(self) -> int:
        return len(self._rows.sequences)

    @property
    def status(self) -> list[Status]:
        """By row: "running", "stopped", "illegal token", "limit reached" or "unguided"."""
        return cast(list[Status], _STATUSES[self._current().statuses()].tolist())

    @property
    def is_finished(self) -> list[bool]:
        """By row, whether it has ended. An unguided row never does."""
        return cast(list[bool], _HAS_ENDED[self._current().statuses()].tolist())

    @property
    def is_accepting(self) -> list[bool]:
        """By row, whether its text is complete and valid. Any text is, for an unguided row."""
        return [bool(each.state & 1) for each in self._current().sequences]

    @property
    def was_limited(self) -> list[bool]:
        """By row, whether its budget has masked a token at any step so far, or does so now."""
        return [each is not None for each in self.limited_at]

    @property
    def limited_at(self) -> list[int | None]:
        """By row, how many tokens it had taken when its budget first masked one, if it has."""
        return [length_or_none(each.limited_at) for each in self._with_budgets_checked()]

    @property
    def cut_at(self) -> list[int | None]:
        """As `limited_at`, but closing a thought to keep its `reserve` does not count."""
        return [length_or_none(each.cut_at) for each in self._with_budgets_checked()]

    @property
    def errors(self) -> list[LimitError | None]:
        """By row, the limit that has ended it, if any."""
        rows = self._rows.sequences
        if not self._rows.history.has_errors:
            return [None] * len(rows)
        return [each.error if each.status == LIMIT_REACHED else None for each in rows]

    @property
    def vocab_size(self) -> int:
        """The number of tokens that its guides have, and that a bitmask must cover."""
        return len(self._vocabulary or ())

    @property
    def is_precomputed(self) -> bool:
        """Whether the last step ran on FSMs. The status of the rows is then on the device."""
        return bool(self._precomputed and self._precomputed.took_last_step)

    def mask(
        self,
        logits: L,
        *,
        rows: "Ids | None" = None,
        out: L | Literal["new"] | None = None,
        override_bans: bool = False,
    ) -> L:
        """Set the score of every forbidden token to -inf, and return the result.

        Args:
            logits: `[rows, width]` floats: a tensor on any device, or a numpy array.
            rows: The batch's row for each row of logits, or -1 for none. By default all, in order.
            out: Where to write, or "new" for a new tensor. By default they are masked in place.
            override_bans: If all the legal tokens of a row are -inf already, give them the score 0.

        Raises:
            ValueError: The logits have another number of rows, or are too narrow for some row to
                reach its end.
        """
        return self.step(logits, None, rows=rows, out=out, override_bans=override_bans)

    def advance(self, token_ids: Ids, *, rows: "Ids | None" = None) -> None:
        """Take a token in each row, or with `[rows, k]` ids, several. A negative id is skipped."""
        chosen = self._choose(rows, True)
        if not (self._precomputed and self._precomputed.step(None, token_ids, None, chosen)):
            selection = self._rows.choose(chosen)
            selection.advance(self._read(token_ids, len(selection.addresses)))
        self._prefetched.clear()

    def step(
        self,
        logits: L,
        token_ids: "Ids | None",
        drafts: "Ids | None" = None,
        *,
        rows: "Ids | None" = None,
        out: L | Literal["new"] | None = None,
        override_bans: bool = False,
    ) -> L:
        """`advance` and then `mask`, in one call.

        A row with k `drafts` has k + 1 rows of logits, each masked after one more draft. The row
        does not take the drafts. They are `[rows, k]` ids, or a list of any length for each row.
        """
        scores, self._scores = self._scores, None
        if not (scores and scores.move_on(logits, out, override_bans)):
            scores = devices.Scores(logits, out, override_bans, drafts is not None)
        chosen = None if rows is None else self._choose(rows, token_ids is not None)
        drafted = None
        if drafts is not None:
            count = len(self._rows.sequences if chosen is None else chosen)
            drafted = drafts, arguments.draft_counts(drafts, count)
        self._give_masks(scores, token_ids, drafted, chosen)
        if self._prefetched and token_ids is not None:
            self._prefetched.clear()
        self._scores = scores
        return scores.release()  # type: ignore[return-value]

    def prefetch(self, token_ids: Ids) -> None:
        """Start to read a device's tensor, and return at once. Call it before the forward pass.

        The next `advance` or `step` with that same tensor then waits only for this read. Drafts can
        be prefetched too.
        """
        if is_tensor(token_ids) and not token_ids.is_cpu and not self.is_precomputed:
            self._prefetched[id(token_ids)] = devices.PendingRead(token_ids)

    def fill_bitmask(self, bitmask: Bitmask) -> None:
        """Overwrite the first rows of an int32 bitmask on the CPU with the tokens allowed next."""
        if self._current().sequences:
            words = self._vocabulary.tables.trie.row_words if self._vocabulary else 0
            locate_row(bitmask, len(self) - 1, words)
            self._rows.all.write(*locate_row(bitmask, 0, words))

    def select(self, rows: Ids) -> None:
        """Keep, reorder and repeat rows, as for beams. Row `i` becomes the old row `rows[i]`."""
        chosen = arguments.row_numbers(rows, len(self), least=0)
        if self._precomputed:
            self._precomputed.select(chosen)
        self._rows.select(chosen)

    def rollback(self, counts: int | Iterable[int]) -> None:
        """Undo the last tokens, stop tokens and illegal ones too. Give one count, or one by row.

        Raises:
            ValueError: A row has taken fewer tokens.
        """
        listed = arguments.one_for_each(counts, len(self), "counts")
        for row, sequence in enumerate(self._current().sequences):
            count, most = listed[row], math.inf if sequence.status == UNGUIDED else sequence.length
            if count is None or not 0 <= count <= most:
                raise ValueError(
                    f"cannot roll back {count} tokens: row {row} has taken {sequence.length}"
                )
        changed = {row: count for row, count in enumerate(listed) if count}
        for row, count in changed.items():
            self._rows.roll_back(row, count)
        self._after_change(changed)

    def append(
        self,
        guide: "Guide | None",
        *,
        max_tokens: int | None = None,
        eos_token_ids: TokenIds = None,
    ) -> int:
        """Add a row, and return its number. It inherits the batch's stop ids, but no budget."""
        sequence = self._new_sequence(guide, max_tokens, eos_token_ids)
        if self._precomputed:
            self._precomputed.reserve(len(self) + 1)
        self._rows.assign([*self._rows.sequences, sequence])
        self._after_change([len(self) - 1])
        return len(self) - 1

    def reset(
        self,
        row: int,
        guide: "Guide | None",
        *,
        max_tokens: int | None = None,
        eos_token_ids: TokenIds = None,
    ) -> None:
        """Start a new sequence in a row, as `append` would."""
        (row,) = arguments.row_numbers([row], len(self), least=0).tolist()
        self._rows.replace(row, self._new_sequence(guide, max_tokens, eos_token_ids))
        self._after_change([row])

    def _give_masks(
        self,
        user: "MaskUser",
        token_ids: "Ids | None",
        drafted: "tuple[Ids, Integers] | None",
        rows: Integers | None,
    ) -> None:
        """Advance, and give `user` its masks."""
        count = len(self._rows.sequences if rows is None else rows)
        expected = count + sum(drafted[1].tolist()) if drafted else count
        if user.count != expected:
            raise ValueError(f"expected {expected} rows of logits, got {user.count}")
        if not user.bound_kernel and (user.width, user.device) != (self._width, self._device):
            self._move_to(user)
        if self._precomputed and self._precomputed.step(user, token_ids, drafted, rows):
            return
        selection = self._rows.all if rows is None else self._rows.choose(rows)
        tokens = NO_TOKENS if token_ids is None else self._read(token_ids, count)
        if drafted and count:
            drafts = self._read(drafted[0], count, "drafts").reshape(count, -1)
            if token_ids is not None:
                selection.advance(tokens)
                tokens = NO_TOKENS
            selection = self._rows.with_drafts(selection, drafts, drafted[1], expected)
        if self._pool:
            selection.step(tokens, self._pool, user)
        else:
            user.leave_unmasked()

    def _with_budgets_checked(self) -> list[Sequence]:
        for sequence in self._rows.sequences:
            try:
                sequence.check_budget()
            except LimitError as error:
                sequence.end(error)
        return self._rows.sequences

    def _new_sequence(
        self, guide: "Guide | None", max_tokens: int | None, eos_token_ids: TokenIds = None
    ) -> Sequence:
        if guide is None:
            return Sequence(self._rows.history)
        if not isinstance(compiler := getattr(guide, "compiler", None), Compiler):
            raise TypeError(f"expected a Guide or None, got {type(guide).__name__}")
        stop_ids = self._stop_ids if eos_token_ids is None else eos_token_ids
        sequence = self._rows.new(compiler, compiler.compile(stop_ids, self._width), max_tokens)
        if self._precomputed:
            self._precomputed.admit(sequence)
        if compiler.vocabulary is not self._vocabulary:
            self._vocabulary = arguments.wider(compiler.vocabulary, self._vocabulary)
            self._find_pool()
        return sequence

    def _after_change(self, rows: Iterable[int]) -> None:
        """These rows are new, or have changed on the host."""
        if self._precomputed:
            self._precomputed.note_change(list(rows), self._vocabulary, self._device)

    def _find_pool(self) -> None:
        if self._vocabulary and self._device:
            self._pool = devices.pool_of(self._vocabulary, self._device)
            self._pool.enlarge(len(self))

    def _move_to(self, user: "MaskUser") -> None:
        """Logits that lack some tokens need guides without them, or a row could hit a dead end."""
        fitting = self._rows.misfits(user.width)
        if self._precomputed and (fitting or user.device != self._device):
            self._precomputed.refuse_if_captured("move to logits of another width or device")
        for row, sequence in fitting.items():
            Selection.of([sequence]).advance(self._current().sequences[row].tokens()[None])
            self._rows.replace(row, sequence)
        self._width, self._device = user.width, user.device
        self._find_pool()
        self._after_change(fitting)

    def _choose(self, rows: "Ids | None", will_advance: bool) -> Integers | None:
        chosen = None if rows is None else arguments.row_numbers(rows, len(self))
        if chosen is not None and will_advance:
            arguments.check_distinct(chosen)
        return chosen

    def _current(self) -> Selection:
        """The rows, with every token that FSMs have taken for them."""
        if self._precomputed:
            self._precomputed.catch_up()
        return self._rows.all

    def _read(self, ids: Ids, count: int, name: str = "token_ids") -> Integers:
        if self._prefetched and (read := self._prefetched.pop(id(ids), None)):
            ids = read.wait()
        tokens = ids if type(ids) is np.ndarray and ids.dtype is INT64 else integers(ids, name)
        if tokens.shape != (count,):
            arguments.check_shape(tokens.shape, count, name)
        return tokens  # type: ignore[return-value]


def give_masks(batch: Batch, user: "MaskUser") -> None:
    """`Batch.mask`, for another use of the masks."""
    batch._scores = None  # noqa: SLF001  (The batch may move away from those logits.)
    batch._give_masks(user, None, None, None)  # noqa: SLF001


def start_from(batch: Batch, row: int, matcher: "Matcher") -> None:
    """Put a row where a matcher is, with its guide, its stop ids and its budget."""
    own = matcher.row
    guide = cast("Guide", own)  # A batch needs only its `compiler`.
    batch.reset(row, guide, max_tokens=own.budget, eos_token_ids=own.compiled.stop_ids)
    if own.length:
        batch.advance(own.tokens()[None], rows=[row])


def host_rows_of(batch: Batch) -> HostRows:
    """The rows themselves, with every token that they have taken."""
    batch._current()  # noqa: SLF001
    return batch._rows  # noqa: SLF001
