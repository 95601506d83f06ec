"""A seeded search for slow grammars. Work is counted, so a seed always finds the same ones.

A grammar is drawn from a list of random numbers. The search keeps the costliest lists, and changes
a few numbers of one at a time.
"""

import contextlib
import itertools
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar
from unittest import mock

from fastguide import Grammar, GrammarError, Guide, LimitError, Vocabulary, clear_caches
from fastguide.masks import vocabulary_cache
from harness import samplers

T = TypeVar("T")

STEPS = 24
_GENES = 96
_KEPT = 6
_CLASSES = (r"\w", r"\S", ".", "[a-z]", "[a-zA-Z0-9]", r"\d", r"\s", " ", "[^,]", ",", "e", "the")
_COUNTS = ("*", "+", "?", "{1,5}", "{2,20}", "{0,100}", "{1,1000}", "{8}", "{10,}")


class Finding(NamedTuple):
    work: float  # The mean of a step. It is infinite for one that reached a limit.
    kind: str
    source: Any
    max_tokens: int | None


class _Genes:
    def __init__(self, numbers: list[int]) -> None:
        self._numbers = iter(numbers)

    def pick(self, options: Sequence[T]) -> T:
        """Once the numbers run out, it takes the first option, which must not recurse."""
        return options[next(self._numbers, 0) % len(options)]


def _regex(genes: _Genes, depth: int = 3) -> str:
    def part() -> str:
        return _regex(genes, depth - 1)

    makers: list[Callable[[], str]] = [
        lambda: genes.pick(_CLASSES) + genes.pick(("", *_COUNTS)),
        lambda: part() + part(),
        lambda: f"(?:{part()}|{part()})",
        lambda: f"(?:{part()}{part()}){genes.pick(_COUNTS)}",
        lambda: f"(?{genes.pick('=!')}.*{_regex(genes, 0)}){part()}",
    ]
    return genes.pick(makers if depth else makers[:1])()


def _schema(genes: _Genes, depth: int = 3) -> dict[str, Any]:
    def part() -> dict[str, Any]:
        return _schema(genes, depth - 1)

    makers: list[Callable[[], dict[str, Any]]] = [
        lambda: {"type": genes.pick(("string", "number", "object", "array"))},
        lambda: {"type": "string", "pattern": f"^{_regex(genes, 1)}$"},
        lambda: {"type": "string", "format": genes.pick(("email", "uri", "date-time", "hostname"))},
        lambda: {
            "type": "string",
            genes.pick(("minLength", "maxLength")): genes.pick((3, 40, 900)),
        },
        lambda: {"type": "number", "multipleOf": genes.pick((7, 0.01, 997)), "maximum": 1e6},
        lambda: {"type": "array", "items": part(), "uniqueItems": genes.pick((False, True))},
        lambda: {"type": "object", "properties": {"a": part(), "b": part()}, "required": ["a"]},
        lambda: {"type": "object", "additionalProperties": part(), "minProperties": 2},
        lambda: {genes.pick(("anyOf", "oneOf", "allOf")): [part(), part()]},
    ]
    return genes.pick(makers if depth else makers[:5])()


def _rules(genes: _Genes) -> str:
    def item() -> str:
        names = ['"("', '")"', '"+"', "A", "B", "a", "b", "start"]
        return genes.pick(names) + genes.pick(("", "", "", "?", "*", "+"))

    def body() -> str:
        options = (" ".join(item() for _ in range(genes.pick((1, 2, 3)))) for _ in range(2))
        return " | ".join([*options, genes.pick("AB")])

    lines = [f"{name}: {body()}" for name in ("start", "a", "b")]
    lines += [f"{name}: /{genes.pick(_CLASSES)}{genes.pick(('', '+', '{1,20}'))}/" for name in "AB"]
    return "\n".join([*lines, genes.pick(("", '%ignore " "'))])


SOURCES: dict[str, Callable[[_Genes], Any]] = {"regex": _regex, "json": _schema, "lark": _rules}


def work_of(grammar: Grammar, vocabulary: Vocabulary, max_tokens: int | None = None) -> float:
    """The mean work of a step along one random text, from empty caches."""
    clear_caches()
    with mock.patch.object(vocabulary_cache, "WORK_WITH_THE_GIL", 0):  # All of it is then counted.
        guide = Guide(grammar, vocabulary)
        matcher = guide.matcher(max_tokens=max_tokens and guide.min_tokens() + max_tokens)
        try:
            list(itertools.islice(samplers.sample(guide, matcher, random.Random(0), False), STEPS))
        except LimitError:
            return float("inf")
    return float(guide.compiler.default.engine.work_done / STEPS)


def search(kind: str, vocabulary: Vocabulary, rounds: int, seed: int = 0) -> Iterator[Finding]:
    """Every grammar that it tries and that loads. The first half are drawn afresh."""
    rng, kept = random.Random(seed), list[tuple[float, list[int]]]()
    for number in range(rounds):
        numbers = [rng.randrange(1 << 16) for _ in range(_GENES)]
        if kept and 2 * number >= rounds:
            pairs = zip(rng.choice(kept)[1], numbers, strict=True)
            numbers = [new if rng.random() < 0.1 else old for old, new in pairs]
        genes = _Genes(numbers)
        max_tokens, source = genes.pick((None, None, STEPS)), SOURCES[kind](genes)
        with contextlib.suppress(GrammarError), warnings.catch_warnings(action="ignore"):
            work = work_of(getattr(Grammar, kind)(source), vocabulary, max_tokens)
            kept = sorted([*kept, (work, numbers)], reverse=True)[:_KEPT]
            yield Finding(work, kind, source, max_tokens)
