"""The `Guide`, and the functions that make one in a line."""

import enum
import functools
import os
import re
import sys
import threading
import weakref
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from fastguide import limits
from fastguide.decoding.matcher import Matcher, Rules
from fastguide.decoding.processor import GuideProcessor
from fastguide.errors import GrammarError
from fastguide.grammar import Grammar
from fastguide.grammar.grammar import read_rules
from fastguide.ir.expression import NamedToken
from fastguide.ir.program import flatten
from fastguide.masks.engine import Engine
from fastguide.native.locks import new_lock
from fastguide.vocabulary import Vocabulary
from fastguide.vocabulary.tables import TokenTables
from fastguide.vocabulary.vocabulary import checked_token_ids

if TYPE_CHECKING:
    import torch

    from fastguide.device.token_fsm import Device, TokenFSM

TokenIds: TypeAlias = int | Iterable[int] | None

_MAX_RULES = 64
_MAX_ENGINES = 8


class Guide:
    """A grammar on a vocabulary, and a logits processor for transformers.

    It is thread-safe, and pickles as its grammar and vocabulary.

    Args:
        grammar: The texts to allow.
        tokenizer: A tokenizer, a multimodal processor or a `Vocabulary`.
        eos_token_ids: The id or ids that end a sequence; by default the tokenizer's.
        leading_space: Also allow one space before the text.
    """

    def __init__(
        self,
        grammar: Grammar,
        tokenizer: Any,
        *,
        eos_token_ids: TokenIds = None,
        leading_space: bool = False,
    ) -> None:
        if not isinstance(grammar, Grammar):
            raise TypeError(
                f"expected a Grammar, got {type(grammar).__name__}; "
                "make one with Grammar.json, .regex, .choice, .lark or .gbnf"
            )
        self.grammar = grammar
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer)
        self.eos_token_ids = self.vocabulary.eos_token_ids
        self.eos_token_ids = self._stop_ids(eos_token_ids)
        self._leading_space = leading_space
        self._language = Grammar.choice(["", " "]) + grammar if leading_space else grammar
        self._lock = new_lock()
        self._named = {token: _id_of(token, self.vocabulary) for token in grammar.language.named}
        self._engines: dict[Hashable, Engine] = {}
        self._rules: dict[Hashable, Rules] = {}
        self._per_thread = threading.local()
        self._default_rules = self._rules_for(self.eos_token_ids)

    @property
    def unenforced(self) -> tuple[str, ...]:
        """The JSON pointers of the keywords that `strict=False` let pass."""
        return self.grammar.unenforced

    def __call__(self, input_ids: "torch.Tensor", scores: "torch.Tensor") -> "torch.Tensor":
        """Mask the scores for one step of `generate`. Each thread has its own sequences."""
        try:
            processor: GuideProcessor = self._per_thread.processor
        except AttributeError:
            # A weak reference, so that a guide is freed as soon as its last user drops it.
            processor = self._per_thread.processor = GuideProcessor(weakref.proxy(self))
        return processor(input_ids, scores)

    def processor(
        self,
        *,
        max_new_tokens: int | None = None,
        eos_token_ids: TokenIds = None,
        precompute: bool = False,
    ) -> GuideProcessor:
        """A logits processor with state of its own, and a `reset()`. See `GuideProcessor`."""
        return GuideProcessor(
            self, max_new_tokens=max_new_tokens, eos_token_ids=eos_token_ids, precompute=precompute
        )

    def matcher(self, *, max_tokens: int | None = None, eos_token_ids: TokenIds = None) -> Matcher:
        """A matcher at the start of a new sequence.

        With `max_tokens`, the text is complete within so many tokens, its stop token included.
        Too few raise a `ValueError` that says how many are needed.
        """
        if eos_token_ids is None:
            return Matcher(self._default_rules, max_tokens)
        return Matcher(self._rules_for(self._stop_ids(eos_token_ids)), max_tokens)

    def min_tokens(self) -> int:
        """The smallest budget that `matcher` and `processor` take."""
        return self.matcher()._least()

    def precompute(
        self,
        device: "Device" = "cpu",
        *,
        max_bytes: int | None = None,
        progress: bool = False,
        eos_token_ids: TokenIds = None,
    ) -> "TokenFSM":
        """Every state and mask, as tables on a device, where a step then needs no host.

        Raises `LimitError` for a grammar that can nest without limit, that must remember values,
        or that needs more than `max_bytes`, by default 256 MiB. `progress` shows a bar.
        """
        rules = self._rules_for(self._stop_ids(eos_token_ids))
        return self._precompute(rules, device, max_bytes, progress)

    def _precompute(
        self, rules: Rules, device: "Device", max_bytes: int | None = None, progress: bool = False
    ) -> "TokenFSM":
        from fastguide.device.token_fsm import TokenFSM
        from fastguide.fsm.builder import build, progress_bar

        if not rules.engine.has_grammar:
            raise TypeError("a guide from an outlines Index cannot be precomputed")
        program = flatten(self._language.language.expression, rules.engine.automaton.named)
        max_bytes = limits.FSM_BYTES if max_bytes is None else max_bytes
        with progress_bar(progress) as show:
            tables = build(program, rules.engine.vocabulary, (*rules.stop_ids,), max_bytes, show)
        return TokenFSM(tables, self.vocabulary, device)

    def accepts(self, text: str) -> bool:
        """Whether the whole text is in the grammar."""
        if not isinstance(text, str):
            raise TypeError(f"expected a str, got {type(text).__name__}")
        return self._default_rules.engine.accepts(text)

    @property
    def _nbytes(self) -> int:
        fsms = [rules.fsm for rules in list(self._rules.values()) if rules.fsm]
        return sum([each.nbytes for each in (*self._engines.values(), *fsms)])

    def __getstate__(self) -> tuple[Any, ...]:
        return self.grammar, self.vocabulary, self.eos_token_ids, self._leading_space

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        grammar, vocabulary, stop_ids, leading_space = state
        Guide.__init__(
            self, grammar, vocabulary, eos_token_ids=stop_ids, leading_space=leading_space
        )

    def _stop_ids(self, eos_token_ids: TokenIds) -> tuple[int, ...]:
        stop_ids = self.eos_token_ids
        if eos_token_ids is not None:
            stop_ids = checked_token_ids(eos_token_ids, len(self.vocabulary), "eos_token_ids")
        if not stop_ids:
            raise ValueError("there is no token to stop with; pass one as eos_token_ids")
        return stop_ids

    def _rules_for(self, stop_ids: tuple[int, ...], width: int = sys.maxsize) -> Rules:
        """The rules for these stop ids, with only the tokens that logits of this width have."""
        if min(stop_ids) >= width:
            raise ValueError(
                f"the logits have {width} columns, and so no stop token of {stop_ids}; "
                "is this the model's own tokenizer?"
            )
        token_ids = self._usable_named(stop_ids, width) if self._named else {}
        named, width = tuple(token_ids.values()), min(width, self.vocabulary.tables.text_end)
        with self._lock:
            if (rules := self._rules.get(key := (stop_ids, width, named))) is None:
                vocabulary = self.vocabulary.tables.without(stop_ids, width)
                if (engine := self._engines.get((vocabulary, named))) is None:
                    engine = self._new_engine(vocabulary, token_ids)
                    _keep(self._engines, (vocabulary, named), engine, _MAX_ENGINES)
                rules = Rules(engine, stop_ids, self.vocabulary)
                _keep(self._rules, key, rules, _MAX_RULES)
            return rules

    def _new_engine(
        self, vocabulary: TokenTables, token_ids: dict[NamedToken, int | None]
    ) -> Engine:
        return Engine(functools.partial(self._language.language.automaton, token_ids), vocabulary)

    def _usable_named(self, stop_ids: tuple[int, ...], width: int) -> dict[NamedToken, int | None]:
        usable = dict(self._named)
        for token, token_id in self._named.items():
            if token_id is not None and (token_id in stop_ids or token_id >= width):
                if not token.is_marker:
                    raise GrammarError(
                        f"the grammar names the token {token.name!r}, which is a stop token or "
                        "has no logit; a stop token follows every grammar, so leave it out"
                    )
                usable[token] = None
        return usable


def _id_of(token: NamedToken, vocabulary: Vocabulary) -> int | None:
    name = token.name
    if isinstance(name, int):
        if 0 <= name < len(vocabulary):
            return name
    elif name in vocabulary.special_tokens or token.is_marker:
        return vocabulary.special_tokens.get(name)
    elif (spelling := name.encode(errors="surrogatepass")) in vocabulary.tokens:
        return vocabulary.tokens.index(spelling)
    raise GrammarError(
        f"this vocabulary has no token {name!r}; Grammar.marker also allows a text spelled out"
    )


def _keep(cache: dict[Any, Any], key: Hashable, value: Any, limit: int) -> None:
    if len(cache) == limit:
        del cache[next(iter(cache))]
    cache[key] = value


def json_guide(
    schema: Any,
    tokenizer: Any,
    *,
    whitespace: Literal["flexible", "compact", "spaced"] = "flexible",
    extra_keys: bool | None = None,
    key_order: Literal["schema", "any"] = "schema",
    max_depth: int | None = None,
    strict: bool = True,
    documents: Mapping[str, Any] | None = None,
    eos_token_ids: TokenIds = None,
    leading_space: bool = False,
) -> Guide:
    """A guide to JSON that is valid under a schema or a Python type. See `Grammar.json`."""
    grammar = Grammar.json(
        schema,
        whitespace=whitespace,
        extra_keys=extra_keys,
        key_order=key_order,
        max_depth=max_depth,
        strict=strict,
        documents=documents,
    )
    return Guide(grammar, tokenizer, eos_token_ids=eos_token_ids, leading_space=leading_space)


def regex_guide(
    pattern: str | re.Pattern[str],
    tokenizer: Any,
    *,
    eos_token_ids: TokenIds = None,
    leading_space: bool = False,
) -> Guide:
    """A guide to the texts that a Python regex matches in full."""
    grammar = Grammar.regex(pattern)
    return Guide(grammar, tokenizer, eos_token_ids=eos_token_ids, leading_space=leading_space)


def choice_guide(
    choices: Iterable[str] | type[enum.Enum],
    tokenizer: Any,
    *,
    eos_token_ids: TokenIds = None,
    leading_space: bool = False,
) -> Guide:
    """A guide to exactly one of some strings, or of the values of an Enum."""
    grammar = Grammar.choice(choices)
    return Guide(grammar, tokenizer, eos_token_ids=eos_token_ids, leading_space=leading_space)


def grammar_guide(
    text: str | os.PathLike[str],
    tokenizer: Any,
    *,
    syntax: Literal["lark", "gbnf"] | None = None,
    start: str | None = None,
    import_paths: Iterable[str | os.PathLike[str]] = (),
    eos_token_ids: TokenIds = None,
    leading_space: bool = False,
) -> Guide:
    """A guide to the texts of a grammar in Lark or GBNF. See `Grammar.lark` and `Grammar.gbnf`."""
    grammar = read_rules(text, syntax, start, import_paths)
    return Guide(grammar, tokenizer, eos_token_ids=eos_token_ids, leading_space=leading_space)
