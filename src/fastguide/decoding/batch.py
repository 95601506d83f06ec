"""The `Batch`: many sequences, advanced and masked in one call."""

import operator
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NoReturn, TypeAlias, TypeVar, cast, get_args

import numpy as np

from fastguide import device as devices
from fastguide.decoding import arguments
from fastguide.decoding.arguments import Ids, Integers
from fastguide.decoding.bitmask import Bitmask, locate_row
from fastguide.decoding.compiled import Compiler, TokenIds
from fastguide.decoding.cpu_rows import CpuRows
from fastguide.decoding.row import GuidedRow, GuideLike, length_or_none
from fastguide.errors import LimitError
from fastguide.masks.rows import LIMIT_REACHED, UNGUIDED, shared_length

if TYPE_CHECKING:
    from fastguide.device.logits import Logits, Scores
    from fastguide.device.transfers import Device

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
        guides: Iterable[GuideLike | None] = (),
        *,
        max_tokens: int | Iterable[int | None] | None = None,
        eos_token_ids: TokenIds = None,
        vocab_size: int | None = None,
        device: "Device | None" = None,
        precompute: bool | Literal["background"] = False,
    ) -> None:
        if hasattr(guides, "compiler"):
            raise TypeError("a Batch takes a list with a guide for each row, as in Batch([guide])")
        width = None if vocab_size is None else operator.index(vocab_size)
        place = None if device is None else devices.resolve(device)
        if precompute:
            from fastguide.decoding.fsm_rows import FSMRows  # It imports torch.

            self.rows: CpuRows = FSMRows(width, place, precompute)
        else:
            self.rows = CpuRows(width, place)
        self._stop_ids = arguments.reusable(eos_token_ids)
        self._scores: Scores | None = None  # The last step's, without its tensors.
        guides = list(guides)
        budgets = arguments.one_for_each(max_tokens, len(guides), "max_tokens")
        self.rows.extend(list(map(self._new_row, guides, budgets)))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Batch cannot be copied or pickled; fork its rows with `select`")

    def __repr__(self) -> str:
        counts = "".join(f", {count} {status}" for status, count in Counter(self.status).items())
        return f"<Batch of {len(self)} rows{counts}>"

    def __len__(self) -> int:
        return len(self.rows.list)

    @property
    def status(self) -> list[Status]:
        """By row: "running", "stopped", "illegal token", "limit reached" or "unguided"."""
        return cast(list[Status], _STATUSES[self.rows.current().statuses()].tolist())

    @property
    def is_finished(self) -> list[bool]:
        """By row, whether it has ended. An unguided row never does."""
        return cast(list[bool], _HAS_ENDED[self.rows.current().statuses()].tolist())

    @property
    def is_accepting(self) -> list[bool]:
        """By row, whether its text is complete and valid. Any text is, for an unguided row."""
        return [each.is_accepting for each in self.rows.current().rows]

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
        rows = self.rows.list
        if not self.rows.history.has_errors:
            return [None] * len(rows)
        return [each.error if each.status == LIMIT_REACHED else None for each in rows]

    @property
    def vocab_size(self) -> int:
        """The number of tokens that its guides have, and that a bitmask must cover."""
        return len(self.rows.vocabulary or ())

    @property
    def is_precomputed(self) -> bool:
        """Whether the last step ran on FSMs. The status of the rows is then on the device."""
        return self.rows.is_precomputed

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
        self.rows.advance(token_ids, self._choose(rows, are_distinct=True))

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
        scores = self._scores
        self._scores = None  # After an error, it would keep the logits alive.
        if not (scores and scores.try_reuse(logits, out, override_bans)):
            scores = devices.Scores(logits, out, override_bans, drafts is not None)
        chosen = None if rows is None else self._choose(rows, token_ids is not None)
        drafted = None
        if drafts is not None:
            drafted = arguments.drafted(drafts, len(self if chosen is None else chosen))
        self.rows.step(scores, token_ids, drafted, chosen)
        self._scores = scores
        return scores.release()  # type: ignore[return-value]

    def prefetch(self, token_ids: Ids) -> None:
        """Start to read a device's tensor, and return at once. Call it before the forward pass.

        The next `advance` or `step` with that same tensor then waits only for this read. Drafts can
        be prefetched too.
        """
        self.rows.prefetch(token_ids)

    def fill_bitmask(self, bitmask: Bitmask) -> None:
        """Overwrite the first rows of an int32 bitmask on the CPU with the tokens allowed next."""
        if count := len(self.rows.list):
            vocabulary = self.rows.vocabulary
            least_words = vocabulary.tables.trie.row_words if vocabulary else 0
            last, words = locate_row(bitmask, count - 1, least_words)
            self.rows.current().write(last - 4 * words * (count - 1), words)

    def select(self, rows: Ids) -> None:
        """Keep, reorder and repeat rows, as for beams. Row `i` becomes the old row `rows[i]`."""
        self.rows.select(arguments.row_numbers(rows, len(self), least=0))

    def rollback(self, counts: int | Iterable[int], *, rows: "Ids | None" = None) -> None:
        """Undo the last tokens, stop tokens and illegal ones too.

        Args:
            counts: One count for all the rows, or one for each.
            rows: The rows to roll back, with -1 for none. By default all, in order.

        Raises:
            ValueError: A row has taken fewer tokens.
        """
        selection = self.rows.current()
        chosen = self._choose(rows, are_distinct=True)
        numbers = range(len(self)) if chosen is None else chosen.tolist()
        listed = arguments.one_for_each(counts, len(numbers), "counts")
        changes = {}
        for number, count in zip(numbers, listed, strict=True):
            if number == arguments.SKIPPED:
                continue
            row = selection.at(number)
            if count is None or count < 0 or (count > row.length and row.status != UNGUIDED):
                raise ValueError(
                    f"cannot roll back {count} tokens: row {number} has taken {row.length}"
                )
            if count:
                changes[number] = count
        self.rows.rollback(changes)

    def sync(self, row: int, token_ids: Ids) -> None:
        """Bring a row to this list of tokens, from whatever it had. A negative id is skipped.

        It keeps the start that the two have in common, undoes the rest, and takes the new tokens.

        Examples:
            >>> batch = Batch([regex_guide("1[0-9]", tokenizer)])
            >>> batch.sync(0, tokenizer.encode("1x"))
            >>> batch.sync(0, tokenizer.encode("12"))
            >>> batch.is_accepting
            [True]
        """
        number = arguments.row_number(row, len(self))
        tokens = arguments.one_list(token_ids, "token_ids")
        tokens = tokens[tokens >= 0]
        own = self.rows.current().at(number)
        if own.status == UNGUIDED:
            return
        kept = shared_length.run(own, tokens)
        if kept < own.length:
            self.rows.rollback({number: own.length - kept})
        if kept < len(tokens):
            self.rows.advance(tokens[None, kept:], np.array([number]))

    def append(
        self,
        guide: GuideLike | None,
        *,
        max_tokens: int | None = None,
        eos_token_ids: TokenIds = None,
    ) -> int:
        """Add a row, and return its number. It inherits the batch's stop ids, but no budget."""
        self.rows.extend([self._new_row(guide, max_tokens, eos_token_ids)])
        return len(self) - 1

    def reset(
        self,
        row: int,
        guide: GuideLike | None,
        *,
        max_tokens: int | None = None,
        eos_token_ids: TokenIds = None,
    ) -> None:
        """Start a new sequence in a row, as `append` would."""
        number = arguments.row_number(row, len(self))
        self.rows.replace(number, self._new_row(guide, max_tokens, eos_token_ids))

    def _with_budgets_checked(self) -> list[GuidedRow]:
        for row in self.rows.list:
            try:
                row.check_budget()
            except LimitError as error:
                row.end(error)
        return self.rows.list

    def _new_row(
        self, guide: GuideLike | None, max_tokens: int | None, eos_token_ids: TokenIds = None
    ) -> GuidedRow:
        compiler = getattr(guide, "compiler", None)
        if guide is not None and not isinstance(compiler, Compiler):
            raise TypeError(f"expected a Guide or None, got {type(guide).__name__}")
        stop_ids = self._stop_ids if eos_token_ids is None else eos_token_ids
        return self.rows.new_row(compiler, stop_ids, max_tokens)

    def _choose(self, rows: "Ids | None", are_distinct: bool) -> Integers | None:
        if rows is None:
            return None
        chosen = arguments.row_numbers(rows, len(self))
        if are_distinct:
            arguments.check_distinct(chosen)
        return chosen
