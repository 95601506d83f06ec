"""The `Drafter`: guesses at the next tokens of a batch's rows, for speculative decoding."""

import operator
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from fastguide.decoding import arguments
from fastguide.decoding.arguments import Ids
from fastguide.decoding.batch import Batch
from fastguide.decoding.row_drafter import NO_COSTS, Drafts, RowDrafter, memory_for
from fastguide.vocabulary import Vocabulary


class Drafter:
    """Guesses the next tokens of a batch's rows, and learns from the tokens that they take.

    Each draft is allowed by its row's guide. Drafts depend only on the calls made so far, and
    never on time. Use a drafter from the thread that uses its batch.

    Args:
        batch: Its rows may come and go. An unguided row gets no drafts.
        tokenizer: That of the batch's guides.
        shared: Learn together with the other shared drafters of this tokenizer in the process.
        learns_values: With False, it learns keys, punctuation and layout, but never the text of a
            value or a prompt. One row's drafts then cannot give away that of another row.

    Examples:
        >>> batch = Batch([regex_guide("The end", tokenizer)])
        >>> drafter = Drafter(batch, tokenizer)
        >>> drafter.start(0, tokenizer.encode("The end"))
        >>> drafts = drafter.propose(4)
        >>> tokenizer.decode(drafts.token_ids[0, : drafts.counts[0]])
        'The end'
    """

    def __init__(
        self, batch: Batch, tokenizer: object, *, shared: bool = False, learns_values: bool = True
    ) -> None:
        if not isinstance(batch, Batch):
            raise TypeError(f"expected a Batch and then a tokenizer, got {type(batch).__name__}")
        memory = memory_for(Vocabulary.from_tokenizer(tokenizer), shared, bool(learns_values))
        self._batch = batch
        self._rows = RowDrafter(batch.rows, memory)

    def __repr__(self) -> str:
        return f"<Drafter for {self._batch!r}>"

    def start(self, row: int, prompt_ids: Ids) -> None:
        """Give a row's prompt, from which its drafts may copy. Call it for each new sequence."""
        number = arguments.row_number(row, len(self._batch))
        self._rows.start(number, arguments.one_list(prompt_ids, "prompt_ids"))

    def propose(
        self,
        max_drafts: int | Iterable[int],
        *,
        rows: "Ids | None" = None,
        min_chance: float = 0.05,
        costs: ArrayLike | None = None,
        tree: bool = False,
    ) -> Drafts:
        """Learn from the rows' new tokens, and draft their next ones. The rows do not move.

        Args:
            max_drafts: For every row, or a list with a limit for each. With 0 it only learns, as
                from a row that has just ended.
            rows: The rows to draft for. By default all, in order.
            min_chance: A row's drafts end where their chance falls below this.
            costs: What a forward pass costs with 0, 1, 2 and more drafts in all. It then keeps the
                likeliest drafts, as many as give the most tokens for their cost.
            tree: Let the drafts branch, where another token is likelier than a longer chain.

        Returns:
            `token_ids`, `chances` and `parents`, of `[rows, max_drafts]`, and `counts` by row.
        """
        total = len(self._batch.rows.current().rows)  # This reads what FSMs have taken.
        chosen = np.arange(total)
        if rows is not None:
            chosen = np.ascontiguousarray(arguments.row_numbers(rows, total, least=0))
        limits = np.array(arguments.one_for_each(max_drafts, len(chosen), "max_drafts"), np.int64)
        width = limits.max(initial=0) if np.iterable(max_drafts) else max_drafts
        if (least := limits.min(initial=width)) < 0:
            raise ValueError(f"max_drafts must be 0 or more, got {least}")
        if not 0 <= min_chance <= 1:
            raise ValueError(f"min_chance must be from 0 to 1, got {min_chance}")
        times = NO_COSTS if costs is None else np.ascontiguousarray(costs, np.float32)
        if costs is not None and not (times.ndim == 1 and times.size and times.min() > 0):
            raise ValueError("costs must be a list of numbers above 0")
        drafts = Drafts.empty(len(chosen), operator.index(width))
        self._rows.propose(chosen, limits, float(min_chance), times, drafts, bool(tree))
        return drafts
