"""What a server needs: a request's grammar as plain data, and guides that requests share."""

import hashlib
import json
from collections import OrderedDict
from typing import Any, NamedTuple

from fastguide import limits
from fastguide.decoding.guide import Guide
from fastguide.errors import GrammarError
from fastguide.grammar import Grammar
from fastguide.grammar.grammar import json_grammar, read_rules
from fastguide.grammar.json_schema import Options, read_schema
from fastguide.native.locks import new_lock
from fastguide.vocabulary import Vocabulary

_BYTES_PER_CHARACTER = 64  # An estimate, for the source and the expressions that a guide keeps.
_HITS_BETWEEN_SWEEPS = 64


class Constraint(NamedTuple):
    """`kind` is "json", "regex", "choice", "grammar" or "structural_tag"."""

    kind: str
    text: str
    whitespace: Any = "flexible"
    extra_keys: bool | None = None
    key_order: str = "schema"
    max_depth: int | None = None
    is_python_type: bool = False
    after: str | None = None  # Free text comes first, up to this marker.
    reserve: int = 0

    def digest(self) -> bytes:
        return hashlib.sha256(json.dumps(self).encode()).digest()

    def grammar(self) -> Grammar:
        """Nothing in a constraint can name a file."""
        answer = self._answer()
        if self.after is None:
            return answer
        return (
            Grammar.text(until=self.after, reserve=self.reserve)
            + Grammar.regex(r"\n{0,2}")
            + answer
        )

    def _answer(self) -> Grammar:
        match self.kind:
            case "json":
                layout = self.whitespace, self.extra_keys, self.key_order, self.max_depth
                options = Options(*layout, strict=True, is_python_type=self.is_python_type)
                return json_grammar(read_schema(self.text)[0], options)
            case "regex":
                return Grammar.regex(self.text)
            case "choice":
                return Grammar.choice(_read_choices(self.text))
            case "grammar":
                return read_rules(self.text, None, None, ())
        return Grammar.structural_tag(
            self.text, whitespace=self.whitespace, extra_keys=self.extra_keys
        )


def _read_choices(text: str) -> list[str]:
    try:
        choices = json.loads(text)
    except (ValueError, RecursionError):
        choices = None
    if not isinstance(choices, list) or not all(isinstance(each, str) for each in choices):
        raise GrammarError("the choices must be a list of strings")
    return choices


class GuideCache:
    """The guides used last, within `limits.GUIDE_CACHE_BYTES`. It is thread-safe.

    A guide that is dropped lives on for as long as a request uses it.
    """

    def __init__(self) -> None:
        self.hits = self.misses = 0
        self._lock = new_lock()
        self._guides: OrderedDict[tuple[Any, ...], tuple[Guide, int]] = OrderedDict()

    def get(self, constraint: Constraint, vocabulary: Vocabulary, stops: tuple[int, ...]) -> Guide:
        """`stops` serves only a new guide. Each matcher may have others."""
        key = constraint.digest(), vocabulary
        with self._lock:
            if key in self._guides:
                self._guides.move_to_end(key)
                guide, _ = self._guides[key]
                self.hits += 1
                if self.hits % _HITS_BETWEEN_SWEEPS == 0:  # Guides grow as they are used.
                    self._sweep()
                return guide
            self.misses += 1
        guide = Guide(constraint.grammar(), vocabulary, eos_token_ids=stops)
        with self._lock:
            entry = guide, _BYTES_PER_CHARACTER * len(constraint.text)
            guide, _ = self._guides.setdefault(key, entry)
            self._sweep()
        return guide

    @property
    def nbytes(self) -> int:
        return sum(guide._nbytes + fixed for guide, fixed in list(self._guides.values()))

    def info(self) -> tuple[int, ...]:
        with self._lock:
            return len(self._guides), self.nbytes, self.hits, self.misses

    def clear(self) -> None:
        with self._lock:
            self._guides.clear()

    def _sweep(self) -> None:
        excess = self.nbytes - limits.GUIDE_CACHE_BYTES
        while excess > 0 and self._guides:
            _, (guide, fixed) = self._guides.popitem(last=False)
            excess -= guide._nbytes + fixed


shared_guides = GuideCache()
