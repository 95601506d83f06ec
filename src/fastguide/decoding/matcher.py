"""The `Matcher`: one sequence's way through a guide."""

import operator
from collections.abc import Iterable

import numpy as np

from fastguide.decoding.bitmask import INT32, Bitmask, allocate_bitmask, locate_row
from fastguide.decoding.compiled import Compiler, TokenIds
from fastguide.decoding.row import GuidedRow, length_or_none
from fastguide.masks.history import History
from fastguide.masks.rows import MAX_TOKEN, STOPPED, TAKEN, roll_back, try_take, try_write_array
from fastguide.native import OK

_SMALL = 1 << 29  # Any integer below it can go to a kernel, and Python compares it quickly.
_ARRAY = np.ndarray
_SHOWN_TOKENS = 12


class Matcher:
    """Tracks one sequence. Get one from `guide.matcher()`, and use it from one thread at a time.

    Once it has taken a stop token, it allows only more stop tokens, so no mask is ever empty.

    Any step raises a `LimitError` if it needs too much work or memory, and then changes nothing.

    Examples:
        >>> matcher = regex_guide("[0-9]{2}", tokenizer).matcher()
        >>> [matcher.advance(tokenizer.encode(each)[0]) for each in "3x6"]
        [True, False, True]
        >>> matcher.allowed_tokens() == [tokenizer.eos_token_id]
        True
    """

    __slots__ = ("__weakref__", "_take", "_write", "row")

    def __init__(self, row: GuidedRow) -> None:
        self.row = row
        # A step takes about a microsecond, so even these look-ups are worth doing only once.
        self._take = try_take.run
        self._write = try_write_array.run

    def __repr__(self) -> str:
        row = self.row
        tokens = self.row.compiler.vocabulary.tokens
        text = b"".join(tokens[each] or b"" for each in row.tokens(_SHOWN_TOKENS))
        shown = ("..." if row.length > _SHOWN_TOKENS else "") + text.decode(errors="replace")
        state = "finished" if self.is_finished else "accepting" if self.is_accepting else "running"
        left = "" if row.budget is None else f", {self.tokens_left} left"
        return f"<Matcher {state} after {row.length} tokens{left}: {shown!r}>"

    @property
    def is_accepting(self) -> bool:
        """Whether the text so far is complete, so that a stop token is allowed."""
        return self.row.is_accepting

    @property
    def is_finished(self) -> bool:
        """Whether a stop token has been taken."""
        return self.row.status == STOPPED

    @property
    def was_limited(self) -> bool:
        """Whether the budget has masked a token at any step so far, or does so at this one.

        If not, the output is what it would have been without a budget.
        """
        return self.limited_at is not None

    @property
    def limited_at(self) -> int | None:
        """How many tokens had been taken when the budget first masked one, or None."""
        self.row.check_budget()
        return length_or_none(self.row.limited_at)

    @property
    def cut_at(self) -> int | None:
        """As `limited_at`, but closing a thought to keep its `reserve` does not count."""
        self.row.check_budget()
        return length_or_none(self.row.cut_at)

    @property
    def tokens_left(self) -> int | None:
        """What is left of the budget, the stop token included, or None without one."""
        return self.row.budget and max(self.row.budget - self.row.length, 0)

    @property
    def eos_token_ids(self) -> tuple[int, ...]:
        """The ids that end this sequence."""
        return self.row.compiled.stop_ids

    def fill_bitmask(self, bitmask: Bitmask, row: int = 0) -> None:
        """Overwrite one row of an int32 bitmask on the CPU with the tokens allowed next.

        Raises:
            ValueError: The bitmask is too narrow, or is not contiguous. `allocate_bitmask` makes
                one that fits.
            IndexError: It has no such row.
        """
        is_usual = type(bitmask) is _ARRAY and bitmask.dtype is INT32 and type(row) is int
        if not (
            is_usual and row < _SMALL and row >= 0 and self._write(self.row, bitmask, row) == OK
        ):
            self.row.write(*locate_row(bitmask, row, self.row.compiled.engine.row_words))

    def allowed_tokens(self) -> list[int]:
        """The ids allowed next, in order. For inspection: masks are much quicker."""
        bitmask = allocate_bitmask(1, self.row.vocab_size)
        self.fill_bitmask(bitmask)
        bits = np.unpackbits(bitmask.astype("<i4").view(np.uint8), bitorder="little")
        allowed: list[int] = np.flatnonzero(bits).tolist()
        return allowed

    def forced_tokens(self) -> list[int]:
        """The next tokens that the grammar leaves no choice about. The matcher does not move.

        They are split as the tokenizer would split them. Any that could merge with the text after
        them are left out, and so is the stop token.
        """
        from fastguide.masks.forced_tokens import CONTEXT_TOKENS, forced_tokens

        row = self.row
        vocabulary = self.row.compiler.vocabulary
        if self.is_accepting or row.compiled.language is None:
            return []
        context = b"".join([vocabulary.tokens[t] or b"" for t in row.tokens(CONTEXT_TOKENS)])
        tokens = row.with_lock(
            lambda: forced_tokens(row.compiled.engine, row.state, context, vocabulary)
        )
        return tokens[: self.validate(tokens)]

    def advance(self, token_id: int) -> bool:
        """Take a token if it is allowed. Otherwise return False and change nothing."""
        is_usual = type(token_id) is int and token_id < _SMALL and token_id >= 0
        if is_usual and self._take(self.row, token_id) == TAKEN:
            return True
        return 0 <= (token_id := operator.index(token_id)) <= MAX_TOKEN and self.row.take(token_id)

    def validate(self, token_ids: Iterable[int]) -> int:
        """How many of these tokens could be taken in turn. The matcher does not move."""
        start = self.row.length
        try:
            all(map(self.advance, token_ids))
            return self.row.length - start
        finally:
            roll_back.run(self.row, self.row.length - start)

    def rollback(self, n: int) -> None:
        """Undo the last `n` tokens, stop tokens included.

        Raises:
            ValueError: Fewer have been taken.
        """
        if not 0 <= (n := operator.index(n)) <= self.row.length:
            raise ValueError(f"cannot roll back {n} tokens: {self.row.length} have been taken")
        roll_back.run(self.row, n)

    def fork(self) -> "Matcher":
        """An independent matcher with the same history."""
        return Matcher(self.row.copy())

    __copy__ = fork

    def __deepcopy__(self, memo: object) -> "Matcher":
        return self.fork()

    def reset(self) -> None:
        """Go back to the start."""
        self.rollback(self.row.length)


def new_matcher(
    compiler: Compiler, stop_ids: TokenIds, max_tokens: int | None, width: int | None = None
) -> Matcher:
    row = GuidedRow(History())
    row.start(compiler, compiler.compile(stop_ids, width), max_tokens)
    return Matcher(row)
