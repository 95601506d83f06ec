"""The rest of a grammar's texts, after a start that has been written already."""

from collections.abc import Mapping

from fastguide.automaton.automaton import Automaton
from fastguide.decoding.mismatch import explain_mismatch
from fastguide.grammar.language import Language
from fastguide.ir.expression import Named, Resolved


class Continuation(Language):
    """Its automata start where the prefix leads. `expression` is that of the whole texts."""

    def __init__(self, whole: Language, prefix: str | bytes) -> None:
        super().__init__(whole.expression, whole.named)
        self._whole, self._prefix = whole, as_bytes(prefix)

    def automaton(self, token_ids: Mapping[Named, Resolved] = {}) -> Automaton:
        automaton = self._whole.automaton(token_ids)
        progress = automaton.read(automaton.start, self._prefix)
        if progress.length < len(self._prefix):
            mismatch = explain_mismatch(self._whole, self._prefix.decode(errors="replace"))
            raise ValueError(f"no text of the grammar starts with this prefix: {mismatch}")
        automaton.start = progress.state
        return automaton


def as_bytes(prefix: str | bytes) -> bytes:
    return prefix if isinstance(prefix, bytes) else prefix.encode(errors="surrogatepass")
