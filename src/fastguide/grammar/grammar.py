"""The `Grammar` class."""

import contextlib
import enum
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal

from fastguide.automaton.automaton import Automaton
from fastguide.errors import GrammarError, LimitError
from fastguide.grammar import json_schema
from fastguide.grammar.choice import read_choices
from fastguide.grammar.regex import python
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import flatten


class Grammar:
    """A set of texts, independent of any tokenizer. It is immutable, and pickles as its source.

    Make one with `json`, `regex`, `choice` or `literal`. `a + b` is one after the other, and
    `a | b` is either; a string beside a grammar stands for itself.
    """

    unenforced: tuple[str, ...]
    """The JSON pointers of the keywords that `strict=False` let pass."""

    def __init__(self, *arguments: object) -> None:
        raise TypeError("make a Grammar with Grammar.json, .regex, .choice or .literal")

    @classmethod
    def json(
        cls,
        schema: Any,
        *,
        whitespace: Literal["flexible", "compact", "spaced"] = "flexible",
        extra_keys: bool | None = None,
        key_order: Literal["schema"] = "schema",
        max_depth: int | None = None,
        strict: bool = True,
    ) -> "Grammar":
        """The JSON documents that are valid under a schema.

        Args:
            schema: A dict, a bool, JSON text, a `Path`, or any type that pydantic can describe.
            whitespace: `"flexible"` admits compact, spaced and indented JSON. `"compact"` admits
                only `{"a":1,"b":2}`, and `"spaced"` only `{"a": 1, "b": 2}`.
            extra_keys: Whether an object that lists properties, and is silent on the rest, admits
                other keys. By default a schema does, and a Python type does not.
            key_order: Keys come in the order of the schema.
            max_depth: How deeply arrays and objects may nest.
            strict: If False, a keyword that cannot be enforced is a warning, and not an error.
        """
        document, is_python_type = json_schema.read_schema(schema)
        options = json_schema.Options(
            whitespace, extra_keys, key_order, max_depth, strict, is_python_type
        )
        grammar = _build(_json, document, options)
        if grammar.unenforced:
            places = ", ".join(grammar.unenforced)
            warnings.warn(f"these keywords are not enforced: {places}", stacklevel=2)
        return grammar

    @classmethod
    def regex(cls, pattern: str | re.Pattern[str]) -> "Grammar":
        """The texts that a Python regex matches in full."""
        text, flags = (
            (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else (pattern, 0)
        )
        if not isinstance(text, str):
            raise TypeError(
                f"a regex is a str or a compiled str pattern, got {type(text).__name__}"
            )
        return _build(_regex, text, flags)

    @classmethod
    def choice(cls, choices: Iterable[str] | type[enum.Enum]) -> "Grammar":
        """Exactly one of some strings, or of the values of an Enum."""
        return _build(_choice, read_choices(choices))

    @classmethod
    def literal(cls, text: str) -> "Grammar":
        """Exactly this text."""
        return cls.choice([text])

    def __add__(self, other: "Grammar | str") -> "Grammar":
        return _join(ex.concat, self, other)

    def __radd__(self, other: str) -> "Grammar":
        return _join(ex.concat, other, self)

    def __or__(self, other: "Grammar | str") -> "Grammar":
        return _join(ex.union, self, other)

    def __ror__(self, other: str) -> "Grammar":
        return _join(ex.union, other, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _build, self._source

    def __deepcopy__(self, memo: object) -> "Grammar":
        return self

    _source: tuple[Any, ...]
    _expression: Expression
    _spare: list[Automaton]

    def _automaton(self) -> Automaton:
        """An automaton that nobody else has: the one that checked the grammar, or a new one."""
        with contextlib.suppress(IndexError):
            return self._spare.pop()
        return Automaton(flatten(self._expression))


_Lowered = tuple[Expression, tuple[str, ...]]


def _build(lower: Callable[..., _Lowered], *arguments: Any) -> Grammar:
    grammar = object.__new__(Grammar)
    grammar._source = (lower, *arguments)
    grammar._spare = []
    try:
        grammar._expression, grammar.unenforced = lower(*arguments)
    except RecursionError:
        raise LimitError("the grammar is nested too deeply; flatten it") from None
    if lower is not _joined:  # Parts that match something join into a whole that does.
        automaton = grammar._automaton()
        if automaton.matches_nothing:
            raise _nothing_matches(lower, arguments)
        grammar._spare.append(automaton)
    return grammar


def _nothing_matches(lower: Callable[..., _Lowered], arguments: tuple[Any, ...]) -> GrammarError:
    if lower is _json:
        return json_schema.explain_unsatisfiable(*arguments)
    return GrammarError("the regex matches no text; look for assertions that contradict it")


def _json(document: Any, options: json_schema.Options) -> _Lowered:
    return json_schema.lower(document, options)


def _regex(pattern: str, flags: int) -> _Lowered:
    return ex.text(python.lower(pattern, flags)), ()


def _choice(texts: tuple[str, ...]) -> _Lowered:
    try:
        return ex.literals(texts), ()
    except UnicodeEncodeError as error:
        raise GrammarError(f"{error.object!r} holds a lone surrogate, which is no text") from None


def _joined(combine: Callable[..., Expression], parts: tuple[Grammar, ...]) -> _Lowered:
    unenforced = tuple(pointer for part in parts for pointer in part.unenforced)
    return combine(*[part._expression for part in parts]), unenforced


def _join(combine: Callable[..., Expression], *operands: object) -> Grammar:
    parts: list[Grammar] = []
    for operand in operands:
        grammar = Grammar.literal(operand) if isinstance(operand, str) else operand
        if not isinstance(grammar, Grammar):
            return NotImplemented  # type: ignore[no-any-return]
        # A long chain of one operator stays flat, so that nothing has to recurse through it.
        parts += grammar._source[2] if grammar._source[:2] == (_joined, combine) else [grammar]
    return _build(_joined, combine, tuple(parts))
