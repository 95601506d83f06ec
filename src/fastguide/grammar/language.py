"""What a grammar has been lowered to. The packages above take their automata from here."""

import collections
import weakref
from collections.abc import Mapping

from fastguide.automaton.automaton import Automaton
from fastguide.ir.expression import Expression, Named, Resolved, TokenSet, concat, literals
from fastguide.ir.program import Prelude, flatten

# The parts of a joined grammar never use theirs, and each takes a quarter of a megabyte.
_MOST_SPARES = 16
_with_spares: "collections.deque[weakref.ref[Language]]" = collections.deque()


class Language:
    """An expression, and the special tokens that it names."""

    def __init__(
        self,
        expression: Expression,
        named: tuple[Named, ...] = (),
        prelude: Prelude | None = None,
    ) -> None:
        self.expression = expression
        self.named = named
        self._prelude = prelude
        self._spare: list[Automaton] = []

    @property
    def needs_tokens(self) -> bool:
        """Whether bytes alone cannot spell all its texts. They can spell a marker."""
        return any(isinstance(each, TokenSet) or not each.is_marker for each in self.named)

    def check(self) -> bool:
        """Load it, learn the tokens that it names, and say whether it has any text."""
        automaton = self.automaton()
        self.named = tuple(automaton.named)
        self._spare = [automaton]
        _with_spares.append(weakref.ref(self))
        if len(_with_spares) > _MOST_SPARES and (oldest := _with_spares.popleft()()):
            oldest._spare = []  # noqa: SLF001
        return not automaton.matches_nothing

    def after_optional_space(self) -> "Language":
        return Language(concat(literals(["", " "]), self.expression), self.named, self._prelude)

    def automaton(self, token_ids: Mapping[Named, Resolved] = {}) -> Automaton:
        """An automaton that nobody else has: the one that `check` loaded, or a new one."""
        try:
            if not token_ids or self._spare[0].named == token_ids:
                return self._spare.pop()
        except IndexError:
            pass
        return Automaton(flatten(self.expression, token_ids, self._prelude))
