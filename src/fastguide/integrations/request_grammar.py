"""A request's grammar as plain data, and the guides that a server's requests share."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from time import perf_counter
from typing import Any, Literal, NamedTuple

from fastguide import Grammar, GrammarError, Guide, Vocabulary
from fastguide.caches import clearers, reporters
from fastguide.decoding.guide_cache import GuideCache
from fastguide.grammar.grammar import from_source, read_rules
from fastguide.grammar.input.size import check_size
from fastguide.grammar.json_schema import Options, read_schema
from fastguide.grammar.json_schema.options import KEY_ORDERS, KeyOrder
from fastguide.grammar.sources import JsonSource, XGrammarRegexSource
from fastguide.integrations.switches import is_on

KEY_ORDER = "FASTGUIDE_KEY_ORDER"
EXTRA_KEYS = "FASTGUIDE_EXTRA_KEYS"

_served = GuideCache()
reporters["served_guides"] = _served.info
clearers.append(_served.clear)


class Constraint(NamedTuple):
    """What a server can compare, send and hash.

    `kind` is "json", "regex", "choice", "grammar" or "structural_tag".
    """

    kind: str
    text: str
    whitespace: Literal["flexible", "compact", "spaced"] = "flexible"
    extra_keys: bool | None = None
    key_order: KeyOrder = "required"
    max_depth: int | None = None
    is_python_type: bool = False
    after: str | None = None  # Free text comes first, up to this marker.
    reserve: int = 0
    is_xgrammar: bool = False  # Read a schema or a regex as XGrammar does.
    prefers_closed: bool = False  # Without `extra_keys`, close objects if any value then fits.

    def digest(self) -> bytes:
        return hashlib.sha256(json.dumps(self).encode()).digest()

    def grammar(self) -> Grammar:
        """Compile it. Nothing in a constraint can name a file."""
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
                if self.prefers_closed and self.extra_keys is None:
                    with contextlib.suppress(GrammarError):
                        return self._json(extra_keys=False)
                return self._json(self.extra_keys)
            case "regex" if self.is_xgrammar:
                check_size(len(self.text), "regex")
                return from_source(XGrammarRegexSource(self.text))
            case "regex":
                return Grammar.regex(self.text)
            case "choice":
                return Grammar.choice(_read_choices(self.text))
            case "grammar":
                return read_rules(self.text, None, None, ())
        return Grammar.structural_tag(
            self.text,
            whitespace=self.whitespace,
            extra_keys=self.extra_keys,
            key_order=self.key_order,
        )

    def _json(self, extra_keys: bool | None) -> Grammar:
        options = Options(
            whitespace=self.whitespace,
            extra_keys=extra_keys,
            key_order=self.key_order,
            max_depth=self.max_depth,
            is_python_type=self.is_python_type,
            is_xgrammar=self.is_xgrammar,
        )
        return from_source(JsonSource(read_schema(self.text)[0], options))


def served_constraint(kind: str, text: str, **options: Any) -> Constraint:
    """A constraint that has the server's own settings, where `options` name no others."""
    key_order = os.environ.get(KEY_ORDER) or "required"
    if key_order not in KEY_ORDERS:
        raise ValueError(f"{KEY_ORDER} must be one of {list(KEY_ORDERS)}, got {key_order!r}")
    defaults: dict[str, Any] = {"key_order": key_order, "prefers_closed": not is_on(EXTRA_KEYS)}
    return Constraint(kind, text, **defaults | options)


def served_guide(
    constraint: Constraint,
    vocabulary: Vocabulary,
    stops: tuple[int, ...],
    record_lookup: Callable[[float | None], None] = lambda compile_seconds: None,
) -> Guide:
    """The guide that all the requests with this constraint share.

    Args:
        stops: The stop ids of a new guide. Each matcher may have others.
        record_lookup: It is told the seconds that compiling took, or None if the guide was known.
    """
    seconds = None

    def make() -> Guide:
        nonlocal seconds
        began = perf_counter()
        # A server decodes the reply after its prompt, where a first space would show.
        guide = Guide(constraint.grammar(), vocabulary, eos_token_ids=stops, leading_space=False)
        seconds = perf_counter() - began
        return guide

    guide = _served.get((constraint.digest(), vocabulary), make, len(constraint.text))
    record_lookup(seconds)
    return guide


def _read_choices(text: str) -> list[str]:
    try:
        choices = json.loads(text)
    except (ValueError, RecursionError):
        choices = None
    if not isinstance(choices, list) or not all(isinstance(each, str) for each in choices):
        raise GrammarError("the choices must be a list of strings")
    return choices
