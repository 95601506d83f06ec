"""The `Grammar` class."""

import operator
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from fastguide.grammar import json_schema
from fastguide.grammar.cfg import lark
from fastguide.grammar.cfg.source import read_text, syntax_of
from fastguide.grammar.choice import Choices, literal_values, read_choices
from fastguide.grammar.description import describe
from fastguide.grammar.front_ends import language_of
from fastguide.grammar.input_limits import check_size
from fastguide.grammar.interegular import read_fsm
from fastguide.grammar.json_data import Json
from fastguide.grammar.language import Language
from fastguide.grammar.origin import Origin
from fastguide.grammar.tools import definitions, families, free_text, structural_tags, tool_calls
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

_JOINS: dict[str, Callable[..., Expression]] = {
    "concat": ex.concat,
    "union": ex.union,
    "repeat": ex.repeat,
}
_LARK_DIALECTS = ("lark", "llguidance")


class Grammar:
    """A set of texts, independent of any tokenizer. It is immutable, and pickles as its source.

    Make one with a class method, such as `json`, `regex` or `tools`. `a + b` is one after the
    other, and `a | b` is either; a string beside a grammar stands for itself.

    Examples:
        >>> grammar = "Answer: " + (Grammar.json(int) | "unknown")
        >>> Guide(grammar, tokenizer).parse("Answer: 42")
        42
    """

    unenforced: tuple[str, ...]
    """The JSON pointers of the keywords that `strict=False` let pass."""

    source: tuple[Any, ...]
    language: Language
    origin: Origin | None = None

    def __init__(self, *arguments: object) -> None:
        raise TypeError("make a Grammar with Grammar.json, .regex, .choice, .lark or .gbnf")

    @classmethod
    def json(
        cls,
        schema: object,
        *,
        whitespace: Literal["flexible", "compact", "spaced"] = "flexible",
        extra_keys: bool | None = None,
        key_order: Literal["schema", "any"] = "schema",
        max_depth: int | None = None,
        strict: bool = True,
        documents: Mapping[str, object] | None = None,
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

        Raises:
            GrammarError: It is malformed, or no document is valid under it.
            UnsupportedError: A keyword cannot be enforced. Remove it, or pass `strict=False`.

        Examples:
            >>> grammar = Grammar.json(list[int], whitespace="compact")
            >>> Guide(grammar, tokenizer).accepts("[1, 2]")
            False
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
        if is_python_type:
            grammar.origin = Origin(schema)
        return _with_warning(grammar)

    @classmethod
    def regex(cls, pattern: str | re.Pattern[str]) -> "Grammar":
        """The texts that a Python regex matches in full.

        Raises:
            GrammarError: It is malformed, or matches no text.
            UnsupportedError: It uses a feature that cannot be enforced. The message says where.

        Examples:
            >>> grammar = Grammar.regex("[0-9]{4}")
            >>> Guide(grammar, tokenizer).accepts("18150")
            False
        """
        text, flags = (
            (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else (pattern, 0)
        )
        if not isinstance(text, str):
            raise TypeError(
                f"a regex is a str or a compiled str pattern, got {type(text).__name__}"
            )
        check_size(len(text), "regex")
        return _build("regex", text, int(flags))

    @classmethod
    def choice(cls, choices: Choices) -> "Grammar":
        """Exactly one of some strings, or of the values of a Literal or an Enum.

        Raises:
            GrammarError: There are no choices.
            TypeError: A choice is not a string, or a bare string stands for the list.

        Examples:
            >>> grammar = Grammar.choice(["yes", "no"])
            >>> Guide(grammar, tokenizer).parse("no")
            'no'
        """
        choices = list(choices) if isinstance(choices, Iterator | set) else choices
        grammar = _build("choice", texts := read_choices(choices))
        if not isinstance(choices, list | tuple):
            grammar.origin = Origin(choices) if literal_values(choices) else None
        elif any(map(operator.is_not, texts, choices)):  # Some are members of an Enum.
            grammar.origin = Origin(tuple(choices))
        return grammar

    @classmethod
    def lark(
        cls,
        text: str | os.PathLike[str],
        *,
        start: str = "start",
        import_paths: Iterable[str | os.PathLike[str]] = (),
        max_ignored: int | None = None,
        syntax: Literal["lark", "llguidance"] = "lark",
    ) -> "Grammar":
        """The texts that Lark's Earley parser accepts with its `dynamic_complete` lexer.

        Args:
            text: The grammar, or the `Path` of a file.
            start: The rule to start from.
            import_paths: Folders that `%import` may read, besides Lark's own library.
            max_ignored: The most characters that `%ignore` admits before a terminal. With a
                bound, it admits none after the last terminal.
            syntax: With `"llguidance"`, a terminal means all the texts of its regex. A grammar
                that only that dialect can read is taken in it either way.

        Raises:
            GrammarError: It is malformed, or has no finite text.
            UnsupportedError: It uses a feature that cannot be enforced. The message says where.

        Examples:
            >>> grammar = Grammar.lark('start: "(" start? ")"')
            >>> Guide(grammar, tokenizer).accepts("(())")
            True
        """
        if syntax not in _LARK_DIALECTS:
            raise ValueError(f'syntax must be "lark" or "llguidance", got {syntax!r}')
        if max_ignored is not None and (max_ignored := operator.index(max_ignored)) < 0:
            raise ValueError(f"max_ignored must be None or an integer from 0, got {max_ignored}")
        text = read_text(text)
        return _build(
            "lark",
            text,
            start,
            lark.collect_imports(text, start, import_paths),
            max_ignored,
            syntax,
        )

    @classmethod
    def gbnf(cls, text: str | os.PathLike[str], *, start: str = "root") -> "Grammar":
        """The texts of a grammar in GBNF, given as text or as the `Path` of a file.

        Raises:
            GrammarError: It is malformed, or has no finite text.

        Examples:
            >>> grammar = Grammar.gbnf('root ::= "(" root? ")"')
            >>> Guide(grammar, tokenizer).accepts("(()")
            False
        """
        return _build("gbnf", read_text(text), start)

    @classmethod
    def literal(cls, text: str) -> "Grammar":
        """Exactly this text."""
        return cls.choice([text])

    @classmethod
    def text(
        cls,
        *,
        until: str | Iterable[str] | None = None,
        max_length: int | None = None,
        reserve: int = 0,
    ) -> "Grammar":
        """Free text.

        Args:
            until: A marker such as `"</think>"`, or several. The text runs up to the first one,
                and includes it. It matches as `Grammar.marker` does.
            max_length: The most characters before the marker.
            reserve: Under a token budget, the marker comes while this many tokens are left.

        Examples:
            >>> grammar = Grammar.text(until="</think>") + Grammar.json(int)
            >>> Guide(grammar, tokenizer).parse("Six sevens.</think>42")
            42
        """
        if max_length is not None and operator.index(max_length) < 0:
            raise ValueError(f"max_length must be None or an integer from 0, got {max_length}")
        markers = () if until is None else free_text.read_markers(until)
        if (reserve := operator.index(reserve)) < 0 or (reserve and not markers):
            raise ValueError(f"reserve must be an integer from 0, and needs until; got {reserve}")
        return _build("text", markers, max_length and operator.index(max_length), reserve)

    @classmethod
    def marker(cls, text: str) -> "Grammar":
        """This text, either spelled out or with the special tokens that it names.

        Examples:
            >>> grammar = Grammar.marker("<think>")
            >>> Guide(grammar, tokenizer).accepts("<think>")
            True
        """
        return _build("marker", *free_text.read_markers([text]))

    @classmethod
    def token(cls, token: str | int) -> "Grammar":
        """One token, by name or id, and no other spelling of it. It may be a special token.

        Examples:
            >>> grammar = Grammar.token("<|python_tag|>") + Grammar.text()
        """
        return _build("token", token if isinstance(token, str) else operator.index(token))

    @classmethod
    def tools(
        cls,
        tools: Iterable[Mapping[str, object] | Callable[..., object]],
        *,
        format: str = "hermes",
        choice: str | Mapping[str, Any] = "auto",
        parallel: bool = True,
        reasoning: bool | Literal["auto"] = False,
        whitespace: Literal["flexible", "compact", "spaced"] = "flexible",
        extra_keys: bool = False,
        key_order: Literal["schema", "any"] = "schema",
        strict: bool = True,
    ) -> "Grammar":
        """A reply that may call tools, each with valid arguments.

        Args:
            tools: OpenAI-style definitions, custom tools too, or annotated Python functions.
            format: The model's family, such as `"qwen_3_coder"`. With `"auto"`, a guide takes it
                from its tokenizer's chat template.
            choice: `"auto"` admits text and calls, `"required"` only calls, and `"none"` only
                text. A tool's name admits one call of that tool.
            parallel: Whether a reply may hold several calls.
            reasoning: Whether the model thinks first. With `"auto"`, it may choose to.
            whitespace: As for `Grammar.json`.
            extra_keys: As for `Grammar.json`.
            key_order: As for `Grammar.json`.
            strict: As for `Grammar.json`.

        Raises:
            GrammarError: A tool or the choice is malformed.
            UnsupportedError: A tool's schema cannot be enforced, or written in this format.

        Examples:
            >>> def weather(city: str): ...
            >>> grammar = Grammar.tools([weather], format="hermes", choice="required")
        """
        options = _json_options(whitespace, extra_keys, key_order, strict)
        if type(reasoning) is not bool and reasoning != "auto":
            raise ValueError(f'reasoning must be True, False or "auto", got {reasoning!r}')
        tools = list(tools) if isinstance(tools, Iterator) else tools
        described, mode = definitions.choose(definitions.read_tools(tools), choice)
        grammar = _build("tools", described, format, mode, bool(parallel), reasoning, options)
        grammar.origin = Origin(tuple(tools))
        return _with_warning(grammar)

    @classmethod
    def structural_tag(
        cls,
        spec: object,
        *,
        whitespace: Literal["flexible", "compact", "spaced"] = "flexible",
        extra_keys: bool | None = None,
        strict: bool = True,
    ) -> "Grammar":
        """XGrammar's tree of formats, or the older form with `structures` and `triggers`.

        Its regexes and schemas are read as XGrammar reads them, and every keyword is enforced.

        Args:
            spec: A dict, JSON text, a `Path`, or one of XGrammar's own models.
            whitespace: As for `Grammar.json`.
            extra_keys: As for `Grammar.json`.
            strict: As for `Grammar.json`.

        Raises:
            GrammarError: It is malformed, or matches no text.

        Examples:
            >>> spec = {"type": "structural_tag", "format": {"type": "const_string", "value": "a"}}
            >>> Guide(Grammar.structural_tag(spec), tokenizer).accepts("a")
            True
        """
        options = _json_options(whitespace, extra_keys, "schema", strict) | {"is_xgrammar": True}
        return _with_warning(_build("structural_tag", structural_tags.read_spec(spec), options))

    @classmethod
    def from_fsm(cls, fsm: Any) -> "Grammar":
        """The texts that an `interegular.FSM` accepts."""
        return _build("machine", *read_fsm(fsm))

    def optional(self) -> "Grammar":
        """This, or nothing."""
        return self.repeat(0, 1)

    def repeat(self, at_least: int = 0, at_most: int | None = None) -> "Grammar":
        """This, again and again. With None there is no upper limit.

        Examples:
            >>> grammar = (Grammar.json(int) + ";").repeat(1, 3)
            >>> Guide(grammar, tokenizer).parse("2;3;")
            [2, 3]
        """
        at_least, at_most = operator.index(at_least), at_most and operator.index(at_most)
        if at_least < 0 or (at_most is not None and at_most < at_least):
            raise ValueError(f"cannot repeat from {at_least} to {at_most} times")
        return _build("repeat", self, at_least, at_most)

    def __add__(self, other: "Grammar | str") -> "Grammar":
        return _join("concat", self, other)

    def __radd__(self, other: str) -> "Grammar":
        return _join("concat", other, self)

    def __or__(self, other: "Grammar | str") -> "Grammar":
        return _join("union", self, other)

    def __ror__(self, other: str) -> "Grammar":
        return _join("union", other, self)

    def __repr__(self) -> str:
        return describe(self.source)

    def __reduce__(self) -> tuple[object, ...]:
        return _build, self.source, self.origin and {"origin": self.origin}

    def __deepcopy__(self, memo: object) -> "Grammar":
        return self


def json_grammar(document: Json, options: json_schema.Options) -> Grammar:
    return _build("json", document, vars(options).copy())


def with_max_ignored(grammar: Grammar, most: int) -> Grammar:
    """The grammar, with this bound in each Lark grammar of it that has none."""
    kind, *arguments = grammar.source
    if kind == "lark" and arguments[3:4] in ([], [None]):
        arguments[3:4] = [most]
    elif kind in _JOINS:
        arguments = [
            with_max_ignored(each, most) if isinstance(each, Grammar) else each
            for each in arguments
        ]
    return grammar if grammar.source[1:] == tuple(arguments) else _build(kind, *arguments)


def xgrammar_regex(pattern: str) -> Grammar:
    check_size(len(pattern), "regex")
    return _build("xgrammar_regex", pattern)


def for_tokenizer(grammar: Grammar, tokenizer: object) -> Grammar:
    """The grammar, with each `format="auto"` replaced by the family of the chat template."""
    kind, *arguments = grammar.source
    if kind == "tools" and arguments[1] == tool_calls.AUTO:
        arguments[1] = families.family_of(tokenizer)
    elif kind in _JOINS:
        arguments = [
            for_tokenizer(part, tokenizer) if isinstance(part, Grammar) else part
            for part in arguments
        ]
    if grammar.source[1:] == tuple(arguments):
        return grammar
    resolved = _build(kind, *arguments)
    resolved.origin = grammar.origin
    return resolved


def _json_options(
    whitespace: str, extra_keys: bool | None, key_order: str, strict: bool
) -> dict[str, object]:
    return vars(json_schema.Options(whitespace, extra_keys, key_order, None, strict, False))


def _with_warning(grammar: Grammar) -> Grammar:
    if grammar.unenforced:
        places = ", ".join(grammar.unenforced)
        warnings.warn(f"these keywords are not enforced: {places}", stacklevel=3)
    return grammar


def _build(kind: str, *arguments: Any) -> Grammar:
    """Stored pickles name this function and hold its arguments, so both must stay as they are."""
    grammar = object.__new__(Grammar)
    grammar.source = (kind, *arguments)
    if kind in _JOINS:  # Parts that match something join into a whole that does.
        parts = [part for part in arguments if isinstance(part, Grammar)]
        operands = [part.language.expression for part in parts]
        named = tuple(token for part in parts for token in part.language.named)
        grammar.language = Language(_JOINS[kind](*operands, *arguments[len(parts) :]), named)
        grammar.unenforced = tuple(pointer for part in parts for pointer in part.unenforced)
    else:
        grammar.language, grammar.unenforced = language_of(kind, *arguments)
    return grammar


def _join(kind: str, *operands: object) -> Grammar:
    parts: list[Grammar] = []
    for operand in operands:
        grammar = Grammar.literal(operand) if isinstance(operand, str) else operand
        if not isinstance(grammar, Grammar):
            return NotImplemented  # type: ignore[no-any-return]
        # A long chain of one operator stays flat, so that nothing has to recurse through it.
        parts += grammar.source[1:] if grammar.source[0] == kind else [grammar]
    return _build(kind, *parts)


def read_rules(
    text: str | os.PathLike[str],
    syntax: str | None,
    start: str | None,
    import_paths: Iterable[str | os.PathLike[str]],
    max_ignored: int | None = None,
) -> Grammar:
    """A grammar in Lark or GBNF. Without `syntax`, the text tells which."""
    if syntax not in (None, "gbnf", *_LARK_DIALECTS):
        raise ValueError(f'syntax must be "lark", "llguidance", "gbnf" or None, got {syntax!r}')
    text = read_text(text)
    if (syntax or syntax_of(text)) != "gbnf":
        return Grammar.lark(
            text,
            start=start or "start",
            import_paths=import_paths,
            max_ignored=max_ignored,
            syntax="llguidance" if syntax == "llguidance" else "lark",
        )
    return Grammar.gbnf(text, start=start or "root")
