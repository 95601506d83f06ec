"""A guide made ready for one request: for its stop ids, and for the width of its logits."""

import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from fastguide import limits
from fastguide.automaton.automaton import Automaton
from fastguide.caches import alive
from fastguide.decoding.named_tokens import resolve, restrict
from fastguide.errors import LimitError
from fastguide.grammar.language import Language
from fastguide.ir.expression import Named, Resolved, TokenSet
from fastguide.ir.program import flatten
from fastguide.masks.engine import Engine, stops_of
from fastguide.native import import_kernels
from fastguide.parsing.mismatch import explain_mismatch
from fastguide.vocabulary import Vocabulary
from fastguide.vocabulary.tables import TokenTables
from fastguide.vocabulary.vocabulary import checked_token_ids

if TYPE_CHECKING:
    from fastguide.budget.masks import Budgets
    from fastguide.fsm.builder import Tables

TokenIds: TypeAlias = int | Iterable[int] | None
NewEngine: TypeAlias = Callable[[TokenTables], Engine]
_Named: TypeAlias = tuple[tuple[Named, Resolved], ...]

_MAX_COMPILED = 16
_serials = itertools.count(1)


class Continuation(Language):
    """Its automata start where the prefix leads. `expression` is that of the whole texts.

    Before the rest of a text they read `healed`, the end of a prompt that is written again.
    """

    def __init__(self, whole: Language, prefix: str | bytes, healed: bytes = b"") -> None:
        super().__init__(whole.expression, whole.named)
        self._whole = whole
        self._prefix = as_bytes(prefix)
        self._healed = healed

    def automaton(self, token_ids: Mapping[Named, Resolved] = {}) -> Automaton:
        automaton = self._whole.automaton(token_ids)
        progress = automaton.read(automaton.start, self._prefix)
        if progress.length < len(self._prefix):
            mismatch = explain_mismatch(self._whole, self._prefix.decode(errors="replace"))
            raise ValueError(f"no text of the grammar starts with this prefix: {mismatch}")
        automaton.start = progress.state
        if self._healed:
            automaton.start = automaton.prepend(self._healed, progress.state)
        return automaton


def as_bytes(prefix: str | bytes) -> bytes:
    return prefix if isinstance(prefix, bytes) else prefix.encode(errors="surrogatepass")


class CompiledGuide:
    """An engine and the stop ids to use with it. All the rows of one request share it."""

    def __init__(
        self, engine: Engine, stop_ids: tuple[int, ...], language: Language | None, named: _Named
    ) -> None:
        self.engine = engine
        self.stop_ids = stop_ids
        self.stops = stops_of(stop_ids)
        self.language = language  # None where the engine knows only tokens.
        self.key = engine.vocabulary, named  # Those that agree in this share their engine.
        self.serial = next(_serials)
        self.fsm: Tables | Exception | None = None  # It belongs to `fsm_worker`.
        self._budgets: Budgets | None = None

    @property
    def budgets(self) -> "Budgets":
        if self._budgets is None:
            if self.language is None:
                raise TypeError("a guide from an outlines Index cannot keep a token budget")
            self._budgets = import_kernels("fastguide.budget.masks").budgets_of(self.engine)
        return self._budgets

    def build_fsm(self, max_bytes: int | None = None, progress: bool = False) -> "Tables":
        from fastguide.fsm.builder import build, progress_bar

        if self.language is None:
            raise TypeError("a guide from an outlines Index cannot be precomputed")
        if isinstance(self.language, Continuation):
            raise LimitError("a guide with a prefix has no FSM", hint="it steps on the host")
        if any(isinstance(named, TokenSet) for named in self.language.named):
            raise LimitError(
                "a grammar with a set of tokens has no FSM", hint="it steps on the host"
            )
        program = flatten(self.language.expression, self.engine.automaton.named)
        max_bytes = limits.FSM_BYTES if max_bytes is None else max_bytes
        with progress_bar(progress) as show:
            return build(program, self.engine.vocabulary, self.stop_ids, max_bytes, show)


class Compiler:
    """Makes a guide's `CompiledGuide`s, and keeps those used last. It is thread-safe.

    Args:
        source: The guide's texts, or a function that makes an engine without a grammar.
    """

    def __init__(
        self, source: Language | NewEngine, vocabulary: Vocabulary, eos_token_ids: TokenIds
    ) -> None:
        self.vocabulary = vocabulary
        self.eos_token_ids = vocabulary.eos_token_ids
        self.eos_token_ids = self.stop_ids(eos_token_ids)
        self.has_chosen_stops = eos_token_ids is not None
        named = source.named if isinstance(source, Language) else ()
        self.named = resolve(named, vocabulary)
        self._source = source
        self._made: list[weakref.ref[CompiledGuide]] = []
        self._others: Callable[..., CompiledGuide] | None = None  # Most guides never need any.
        self._default_key = self._key(self.eos_token_ids, sys.maxsize)
        self.default = _compile(source, self._made, *self._default_key)

    @property
    def nbytes(self) -> int:
        made = alive(self._made)
        fsms = sum(each.fsm.words.nbytes for each in made if isinstance(each.fsm, tuple))
        return fsms + sum(engine.nbytes for engine in {each.engine for each in made})

    def stop_ids(self, eos_token_ids: TokenIds) -> tuple[int, ...]:
        stop_ids = self.eos_token_ids
        if eos_token_ids is not None:
            stop_ids = checked_token_ids(eos_token_ids, len(self.vocabulary), "eos_token_ids")
        if not stop_ids:
            raise ValueError("there is no token to stop with; pass one as eos_token_ids")
        return stop_ids

    def compile(self, eos_token_ids: TokenIds, width: int | None = None) -> CompiledGuide:
        """Compile for these stop ids, with only the tokens that logits of this width have."""
        if eos_token_ids is None and width is None:
            return self.default
        key = self._key(self.stop_ids(eos_token_ids), sys.maxsize if width is None else width)
        if key == self._default_key:
            return self.default
        if self._others is None:
            compile_anew = functools.partial(_compile, self._source, self._made)
            self._others = functools.lru_cache(_MAX_COMPILED)(compile_anew)
        return self._others(*key)

    def _key(
        self, stop_ids: tuple[int, ...], width: int
    ) -> tuple[TokenTables, _Named, tuple[int, ...]]:
        if min(stop_ids) >= width:
            raise ValueError(
                f"the logits have {width} columns, and so no stop token of {stop_ids}; "
                "is this the model's own tokenizer?"
            )
        usable = tuple(
            (named, restrict(named, found, stop_ids, width)) for named, found in self.named.items()
        )
        return self.vocabulary.tables.without(stop_ids, width), usable, stop_ids


def _compile(
    source: Language | NewEngine,
    made: list[weakref.ref[CompiledGuide]],
    tables: TokenTables,
    named: _Named,
    stop_ids: tuple[int, ...],
) -> CompiledGuide:
    if isinstance(source, Language):
        alike = (each.engine for each in alive(made) if each.key == (tables, named))
        engine = next(alike, None)
        engine = engine or Engine(functools.partial(source.automaton, dict(named)), tables)
        compiled = CompiledGuide(engine, stop_ids, source, named)
    else:
        compiled = CompiledGuide(source(tables), stop_ids, None, named)
    made[:] = map(weakref.ref, [*alive(made), compiled])
    return compiled
