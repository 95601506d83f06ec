"""The `Grammar` class."""

import contextlib
import enum
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from fastguide.automaton.automaton import Automaton
from fastguide.errors import GrammarError, LimitError
from fastguide.grammar import json_schema
from fastguide.grammar.choice import lower_choices, read_choices
from fastguide.grammar.regex import python
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.program import flatten

_JOINS = {"concat": ex.concat, "union": ex.union}


class Grammar:
    """A set of texts, independent of any tokenizer. It is immutable, and pickles as its source.

    Make one with `json`, `regex`, `choice` or `literal`. `a + b` is one after the other, and
    `a | b` is either; a string beside a grammar stands for itself.
    """

    unenforced: tuple[str, ...]
    """The JSON pointers of the keywords that `strict=False` let pass."""

    _source: tuple[Any, ...]
    _expression: Expression
    _spare: list[Automaton]

    def __init__(self, *arguments: object) -> None:
        raise TypeError("make a Grammar with Grammar.json, .regex, .choice or .literal")

    @classmethod
    def json(
        cls,
        schema: Any,
        *,
        whitespace: Literal["flexible", "compact", "spaced"] = "flexible",
        extra_keys: bool | None = None,
        key_order: Literal["schema", "any"] = "schema",
        max_depth: int | None = None,
        strict: bool = True,
        documents: Mapping[str, Any] | None = None,
    ) -> "Grammar":
        """The JSON documents that are valid under a schema.

        Args:
            schema: A dict, a bool, JSON text, a `Path`, or any type that pydantic can describe.
            whitespace: `"flexible"` admits compact, spaced and indented JSON. `"compact"` admits
                only `{"a":1,"b":2}`, and `"spaced"` only `{"a": 1, "b": 2}`.
            extra_keys: Whether an object that lists properties, and is silent on the rest, admits
                other keys. By default a schema does, and a Python type does not.
            key_order: `"schema"` admits keys in the schema's order, and `"any"` in every order.
            max_depth: How deeply arrays and objects may nest.
            strict: If False, a keyword that cannot be enforced is a warning, and not an error.
            documents: Other schemas that a `$ref` may name, by address. Nothing is ever fetched.
        """
        document, is_python_type = json_schema.read_schema(schema)
        options = {
            "whitespace": whitespace,
            "extra_keys": extra_keys,
            "key_order": key_order,
            "max_depth": max_depth,
            "strict": strict,
            "is_python_type": is_python_type,
            "documents": None if documents is None else json_schema.read_documents(documents),
        }
        grammar = _build("json", document, options)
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
        return _build("regex", text, int(flags))

    @classmethod
    def choice(cls, choices: Iterable[str] | type[enum.Enum]) -> "Grammar":
        """Exactly one of some strings, or of the values of an Enum."""
        return _build("choice", read_choices(choices))

    @classmethod
    def literal(cls, text: str) -> "Grammar":
        """Exactly this text."""
        return cls.choice([text])

    def __add__(self, other: "Grammar | str") -> "Grammar":
        return _join("concat", self, other)

    def __radd__(self, other: str) -> "Grammar":
        return _join("concat", other, self)

    def __or__(self, other: "Grammar | str") -> "Grammar":
        return _join("union", self, other)

    def __ror__(self, other: str) -> "Grammar":
        return _join("union", other, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _build, self._source

    def __deepcopy__(self, memo: object) -> "Grammar":
        return self

    def _automaton(self) -> Automaton:
        """An automaton that nobody else has: the one that checked the grammar, or a new one."""
        with contextlib.suppress(IndexError):
            return self._spare.pop()
        return Automaton(flatten(self._expression))


def _build(kind: str, *arguments: Any) -> Grammar:
    """Stored pickles name this function and hold its arguments, so both must stay as they are."""
    grammar = object.__new__(Grammar)
    grammar._source = (kind, *arguments)
    grammar._spare = []
    try:
        grammar._expression, grammar.unenforced = _lower(kind, *arguments)
        if kind not in _JOINS:  # Parts that match something join into a whole that does.
            grammar._spare.append(grammar._automaton())
            if grammar._spare[0].matches_nothing:
                raise _nothing_matches(kind, *arguments)
    except RecursionError:
        raise LimitError("the grammar is nested too deeply; flatten it") from None
    return grammar


def _lower(kind: str, *arguments: Any) -> tuple[Expression, tuple[str, ...]]:
    """The expression, and the pointers of what it leaves unenforced."""
    if kind == "json":
        return json_schema.lower(arguments[0], json_schema.Options(**arguments[1]))
    if kind == "regex":
        return ex.text(python.lower(*arguments)), ()
    if kind == "choice":
        return lower_choices(*arguments), ()
    unenforced = tuple(pointer for part in arguments for pointer in part.unenforced)
    return _JOINS[kind](*[part._expression for part in arguments]), unenforced


def _nothing_matches(kind: str, *arguments: Any) -> GrammarError:
    if kind == "json":
        return json_schema.explain_unsatisfiable(arguments[0], json_schema.Options(**arguments[1]))
    return GrammarError("the regex matches no text; look for assertions that contradict it")


def _join(kind: str, *operands: object) -> Grammar:
    parts: list[Grammar] = []
    for operand in operands:
        grammar = Grammar.literal(operand) if isinstance(operand, str) else operand
        if not isinstance(grammar, Grammar):
            return NotImplemented  # type: ignore[no-any-return]
        # A long chain of one operator stays flat, so that nothing has to recurse through it.
        parts += grammar._source[1:] if grammar._source[0] == kind else [grammar]
    return _build(kind, *parts)
