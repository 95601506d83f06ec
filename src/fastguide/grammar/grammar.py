"""The `Grammar` class."""

import operator
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, cast

from fastguide import stored
from fastguide.errors import warn
from fastguide.grammar import free_text, json_schema, sources
from fastguide.grammar.cfg import lark
from fastguide.grammar.cfg.source import read_text, syntax_of
from fastguide.grammar.choice import Choices, literal_values, read_choices
from fastguide.grammar.input.size import check_size
from fastguide.grammar.interegular import read_fsm
from fastguide.grammar.joins import Chain, Concat, Join, Part, Repeat, Union
from fastguide.grammar.json_schema import Options
from fastguide.grammar.json_schema.options import KeyOrder
from fastguide.grammar.language import Language
from fastguide.grammar.origin import Origin
from fastguide.grammar.sources import Source, ToolsSource
from fastguide.grammar.tools import definitions, structural_tags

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

    source: Source
    language: Language
    origin: Origin | None

    def __init__(self, *arguments: object) -> None:
        raise TypeError("make a Grammar with Grammar.json, .regex, .choice, .lark or .gbnf")

    @classmethod
    def json(
        cls,
        schema: object,
        *,
        whitespace: Literal["flexible", "compact", "spaced"] = "flexible",
        extra_keys: bool | None = None,
        key_order: KeyOrder = "required",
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
            key_order: With `"required"`, required keys keep the schema's order, and optional ones
                stand anywhere. With `"schema"` all keys keep it, and with `"any"` none has to.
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
        options = Options(
            whitespace=whitespace,
            extra_keys=extra_keys,
            key_order=key_order,
            max_depth=max_depth,
            strict=strict,
            is_python_type=is_python_type,
            documents=None if documents is None else json_schema.read_documents(documents),
        )
        origin = Origin(schema) if is_python_type else None
        grammar = from_source(sources.JsonSource(document, options), origin)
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
        return from_source(sources.RegexSource(text, int(flags)))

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
        texts = read_choices(choices)
        origin = None
        if not isinstance(choices, list | tuple):
            origin = Origin(choices) if literal_values(choices) else None
        elif any(map(operator.is_not, texts, choices)):  # Some are members of an Enum.
            origin = Origin(tuple(choices))
        return from_source(sources.ChoiceSource(texts), origin)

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
        imports = lark.collect_imports(text, start, import_paths)
        return from_source(sources.LarkSource(text, start, imports, max_ignored, syntax))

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
        return from_source(sources.GbnfSource(read_text(text), start))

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
        max_length = max_length and operator.index(max_length)
        return from_source(sources.TextSource(markers, max_length, reserve))

    @classmethod
    def marker(cls, text: str) -> "Grammar":
        """This text, either spelled out or with the special tokens that it names.

        Examples:
            >>> grammar = Grammar.marker("<think>")
            >>> Guide(grammar, tokenizer).accepts("<think>")
            True
        """
        return from_source(sources.MarkerSource(*free_text.read_markers([text])))

    @classmethod
    def token(cls, token: str | int) -> "Grammar":
        """One token, by name or id, and no other spelling of it. It may be a special token.

        Examples:
            >>> grammar = Grammar.token("<|python_tag|>") + Grammar.text()
        """
        token = token if isinstance(token, str) else operator.index(token)
        return from_source(sources.TokenSource(token))

    @classmethod
    def tools(
        cls,
        tools: Iterable[Mapping[str, object] | Callable[..., object]],
        *,
        format: str | None = None,
        choice: str | Mapping[str, Any] = "auto",
        parallel: bool = True,
        reasoning: bool | Literal["auto"] = False,
        whitespace: Literal["flexible", "compact", "spaced"] = "flexible",
        extra_keys: bool = False,
        key_order: KeyOrder = "required",
        strict: bool = True,
    ) -> "Grammar":
        """A reply that may call tools, each with valid arguments.

        Args:
            tools: OpenAI-style definitions, custom tools too, or annotated Python functions.
            format: The model's family, such as `"qwen_3_coder"`. With `"auto"`, a guide works
                it out from its tokenizer's chat template. By default it does so if that template
                writes calls, and takes `"hermes"` otherwise.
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
        options = Options(whitespace, extra_keys, key_order, strict=strict)
        if type(reasoning) is not bool and reasoning != "auto":
            raise ValueError(f'reasoning must be True, False or "auto", got {reasoning!r}')
        tools = list(tools) if isinstance(tools, Iterator) else tools
        described, mode = definitions.choose(definitions.read_tools(tools), choice)
        if isinstance(choice, Mapping) and choice.get("disable_parallel_tool_use"):  # Anthropic's.
            parallel = False
        source = sources.ToolsSource(described, format, mode, bool(parallel), reasoning, options)
        if reasoning and source.request.family.thought is None:
            warn(f"reasoning has no effect: models of the format {format!r} have no way to think")
        return _with_warning(from_source(source, Origin(tuple(tools))))

    @classmethod
    def structural_tag(
        cls,
        spec: object,
        *,
        whitespace: Literal["flexible", "compact", "spaced"] = "flexible",
        extra_keys: bool | None = None,
        key_order: KeyOrder = "required",
        strict: bool = True,
    ) -> "Grammar":
        """XGrammar's tree of formats, or the older form with `structures` and `triggers`.

        Its regexes and schemas are read as XGrammar reads them, and every keyword is enforced.

        Args:
            spec: A dict, JSON text, a `Path`, or one of XGrammar's own models.
            whitespace: As for `Grammar.json`.
            extra_keys: As for `Grammar.json`.
            key_order: As for `Grammar.json`.
            strict: As for `Grammar.json`.

        Raises:
            GrammarError: It is malformed, or matches no text.

        Examples:
            >>> spec = {"type": "structural_tag", "format": {"type": "const_string", "value": "a"}}
            >>> Guide(Grammar.structural_tag(spec), tokenizer).accepts("a")
            True
        """
        options = Options(whitespace, extra_keys, key_order, strict=strict, is_xgrammar=True)
        source = sources.StructuralTagSource(structural_tags.read_spec(spec), options)
        return _with_warning(from_source(source))

    @classmethod
    def from_fsm(cls, fsm: Any) -> "Grammar":
        """The texts that an `interegular.FSM` accepts."""
        return from_source(sources.MachineSource(*read_fsm(fsm)))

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
        at_least = operator.index(at_least)
        at_most = at_most and operator.index(at_most)
        if at_least < 0 or (at_most is not None and at_most < at_least):
            raise ValueError(f"cannot repeat from {at_least} to {at_most} times")
        return from_source(Repeat((self,), at_least, at_most))

    def __add__(self, other: "Grammar | str") -> "Grammar":
        return _join(Concat, self, other)

    def __radd__(self, other: str) -> "Grammar":
        return _join(Concat, other, self)

    def __or__(self, other: "Grammar | str") -> "Grammar":
        return _join(Union, self, other)

    def __ror__(self, other: str) -> "Grammar":
        return _join(Union, other, self)

    def __repr__(self) -> str:
        return self.source.describe(sources.SHOWN_DEPTH)

    def __reduce__(self) -> tuple[object, ...]:
        fields = self.source.to_fields()
        parts = fields.pop("parts", ())  # Inside the dict, they would use up twice the stack.
        return _restore, (stored.pack(kind=self.source.kind, origin=self.origin, **fields), *parts)

    def __deepcopy__(self, memo: object) -> "Grammar":
        return self


def from_source(source: Source, origin: Origin | None = None) -> Grammar:
    grammar = object.__new__(Grammar)
    grammar.source = source
    grammar.origin = origin
    grammar.language, grammar.unenforced = source.load()
    return grammar


def with_max_ignored(grammar: Grammar, most: int) -> Grammar:
    """The grammar, with this bound in each Lark grammar of it that has none."""

    def bounded(source: Source) -> Source:
        if isinstance(source, sources.LarkSource) and source.max_ignored is None:
            return replace(source, max_ignored=most)
        return source

    return _rewritten(grammar, bounded)


def with_tools(grammar: Grammar, change: Callable[[ToolsSource], ToolsSource]) -> Grammar:
    """The grammar, with the source of each `Grammar.tools` in it changed."""

    def changed(source: Source) -> Source:
        if isinstance(source, ToolsSource) and (new := change(source)) != source:
            return new
        return source

    return _rewritten(grammar, changed)


def _rewritten(grammar: Part, change: Callable[[Source], Source]) -> Grammar:
    """The grammar with each source that is no join changed. What does not change is kept."""
    source = grammar.source
    if isinstance(source, Join):
        parts = tuple(_rewritten(part, change) for part in source.parts)
        source = source if parts == source.parts else replace(source, parts=parts)
    else:
        source = change(source)
    return (
        cast(Grammar, grammar) if source is grammar.source else from_source(source, grammar.origin)
    )


def _with_warning(grammar: Grammar) -> Grammar:
    if grammar.unenforced:
        places = ", ".join(grammar.unenforced)
        warnings.warn(f"these keywords are not enforced: {places}", stacklevel=3)
    return grammar


def _restore(*state: object) -> Grammar:
    """Unpickle. Stored pickles name this function, those of versions 1 and 2 as `_build`."""
    fields = stored.unpack("grammar", state)
    kind = Source.by_kind[fields.pop("kind")]
    origin = fields.pop("origin", None)  # In those versions, pickle sets it afterwards.
    return from_source(kind.from_fields(fields), origin)


_build = _restore


def _join(chain: type[Chain], *operands: object) -> Grammar:
    parts: list[Part] = []
    for operand in operands:
        grammar = Grammar.literal(operand) if isinstance(operand, str) else operand
        if not isinstance(grammar, Grammar):
            return NotImplemented  # type: ignore[no-any-return]
        # A long chain of one operator stays flat, so that nothing has to recurse through it.
        parts += grammar.source.parts if isinstance(grammar.source, chain) else [grammar]
    return from_source(chain(tuple(parts)))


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
