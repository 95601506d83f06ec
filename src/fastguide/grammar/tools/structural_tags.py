"""Structural tags: XGrammar's tree of formats, which vLLM sends for tool calls."""

import copy
import json
import marshal
import os
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from fastguide.errors import GrammarError, LimitError, UnsupportedError, with_context
from fastguide.grammar import free_text, json_schema, markers
from fastguide.grammar.cfg import gbnf, lark
from fastguide.grammar.cfg.source import read_text
from fastguide.grammar.free_text import counted_text
from fastguide.grammar.input.files import Json, parse_json
from fastguide.grammar.json_schema.styles import NAMES
from fastguide.grammar.json_schema.syntax import MAX_INDENT, is_text
from fastguide.grammar.language import Language
from fastguide.grammar.regex import python
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression, NamedToken, TokenSet

T = TypeVar("T")
D = TypeVar("D")

_Lowered: TypeAlias = tuple[Expression, tuple[str, ...]]

_EXACT_MARSHAL = 2  # Later versions write equal values differently, by whether they are shared.
_LONGEST_CHARACTER = 4  # In bytes, each of which may be a token.
_LANGUAGE_KEYS = ("json_schema", "schema", "pattern", "grammar")
_COUNTS = {"optional": (0, 1), "star": (0, None), "plus": (1, None)}
_JSON_TYPES = {str: "a string", list: "an array", dict: "an object", bool: "a boolean"}
_RUN_OF_WHITESPACE = MAX_INDENT + 2  # The longest that "flexible" admits.


def read_spec(spec: object) -> Json:
    """A private copy, as JSON data."""
    try:
        if isinstance(spec, Mapping):
            spec = json.dumps(dict(spec))
        if isinstance(spec, str | bytes | os.PathLike):
            return parse_json(spec, "structural tag", "the structural tag is not JSON")
        if hasattr(spec, "model_dump"):
            dumped: Json = spec.model_dump(mode="json", by_alias=True)
            return dumped
    except RecursionError:
        raise LimitError("the structural tag is nested too deeply") from None
    raise TypeError(f"a structural tag is a dict, JSON text or a Path, got {type(spec).__name__}")


def holds_other_languages(spec: Json) -> bool:
    """Whether a tag holds a schema, a regex or a grammar."""
    parts = [spec]
    for part in parts:
        if isinstance(part, dict):
            if not part.keys().isdisjoint(_LANGUAGE_KEYS):
                return True
            parts += part.values()
        elif isinstance(part, list):
            parts += part
    return False


def lower(spec: Json, options: json_schema.Options, checks_schemas: bool = False) -> _Lowered:
    """With `checks_schemas`, it takes the time to raise for any schema that no value satisfies."""
    lowering = _Lowering(options, checks_schemas)
    root = _Part(spec, "#")
    if root.get("structures", list, None) is not None:
        expression = lowering.triggered(root, root.each("structures"), ())
    elif root.get("type", str, "structural_tag") == "structural_tag":
        expression = lowering.format(root.child("format"), ())
    else:
        expression = lowering.format(root, ())
    return expression, tuple(lowering.unenforced)


class _Part(NamedTuple):
    """A value in the spec. Its accessors check types, and name the place of a fault."""

    value: Json
    pointer: str

    def invalid(self, cause: str, hint: str | None = None) -> GrammarError:
        error = GrammarError(cause, hint=hint)
        return with_context(error, f"invalid structural tag at {self.pointer}", self.pointer)

    def refusal(self, what: str) -> UnsupportedError:
        cause = f"the structural tag has {what} at {self.pointer}"
        return UnsupportedError(cause, place=self.pointer)

    def of_type(self, kind: type[T]) -> T:
        value: object = self.value
        if type(value) is not kind or (kind is str and not is_text(str(value))):
            raise self.invalid(f"expected {_JSON_TYPES.get(kind, 'an integer')}")
        return value

    def child(self, key: str) -> "_Part":
        if (value := self.of_type(dict).get(key)) is None:
            raise self.invalid(f"{key!r} is missing")
        return _Part(value, f"{self.pointer}/{key}")

    def need(self, key: str, kind: type[T]) -> T:
        return self.child(key).of_type(kind)

    def get(self, key: str, kind: type[T], default: D) -> T | D:
        return default if self.of_type(dict).get(key) is None else self.need(key, kind)

    def items(self) -> list["_Part"]:
        return [_Part(item, f"{self.pointer}/{n}") for n, item in enumerate(self.of_type(list))]

    def each(self, key: str) -> list["_Part"]:
        return self.child(key).items() if self.get(key, list, None) else []

    def marker(self) -> str:
        if not self.of_type(str):
            raise self.invalid("it may not be empty")
        return str(self.value)

    def name(self) -> str | int:
        """A token's name or id, whether it stands alone or in a format of the type "token"."""
        if type(self.value) is dict:
            return self.child("token").name()
        return self.value if type(self.value) is int else self.marker()

    def maximum(self, key: str) -> int | None:
        if (count := self.get(key, int, None)) is not None and count < 0:
            raise self.invalid(f"{key} may not be negative")
        return count

    def barred_texts(self, ends: tuple["_Part", ...]) -> list[str]:
        """List the texts that free text must not hold.

        A token's id has no text to bar, but free text holds no special token anyway.
        """
        names = [each.name() for each in ends]
        excluded = [each.marker() for each in self.each("excludes")]
        return [name for name in names if isinstance(name, str)] + excluded

    def barred_tokens(self, ends: tuple["_Part", ...]) -> list[str | int]:
        by_token = [each for each in ends if type(each.value) is dict]
        return [each.name() for each in by_token + self.each("exclude_tokens")]


class _Lowering:
    """`ends` holds what may end the enclosing tag, and so may not occur in its free text."""

    def __init__(self, options: json_schema.Options, checks_schemas: bool) -> None:
        self.options = options
        self._checks_schemas = checks_schemas
        self.unenforced: list[str] = []
        self._schemas: dict[Hashable, _Lowered] = {}

    def format(self, part: _Part, ends: tuple[_Part, ...]) -> Expression:
        match kind := part.need("type", str):
            case "const_string":
                return markers.with_special_tokens(part.need("value", str))
            case "token":
                return NamedToken(part.name())
            case "exclude_token":
                return TokenSet(part.barred_tokens(ends), is_negated=True)
            case "any_tokens":
                return free_text.tokens_without(
                    part.barred_tokens(ends), part.maximum("max_tokens")
                )
            case "any_text":
                return _any_text(part, ends)
            case "json_schema":
                return self.schema(part, "json_schema")
            case "qwen_xml_parameter":
                return self.schema(part, "json_schema", "qwen_xml")
            case "regex" | "grammar":
                return self.language(part, kind)
            case "sequence" | "or":
                if not (elements := [self.format(each, ends) for each in part.each("elements")]):
                    raise part.invalid("it has no elements")
                return (ex.union if kind == "or" else ex.concat)(*elements)
            case "optional" | "star" | "plus" | "repeat":
                low, high = _COUNTS.get(kind) or (part.need("min", int), part.need("max", int))
                if low < 0 or (high is not None and high != -1 and high < low):
                    raise part.invalid("min and max are not a range of counts")
                content = self.format(part.child("content"), ends)
                return ex.repeat(content, low, None if high == -1 else high)
            case "tag":
                return self.tag(part)
            case "triggered_tags" | "token_triggered_tags":
                return self.triggered(part, part.each("tags"), ends)
            case "tags_with_separator":
                return self.separated(part)
            case "dispatch" | "token_dispatch":
                return self.dispatch(part, by_token=kind == "token_dispatch")
        raise part.refusal(f"the format {kind!r}, which is not supported,")

    def schema(self, part: _Part, key: str, style: str = "json") -> Expression:
        if (style := part.get("style", str, style)) not in NAMES:
            raise part.refusal(f"the style {style!r}, which is not one of {', '.join(NAMES)},")
        if (longest := part.maximum("max_whitespace_cnt")) and longest >= _RUN_OF_WHITESPACE:
            longest = None
        changes = (
            ("style", style),
            ("excludes", tuple(each.marker() for each in part.each("excludes"))),
            ("key_order", "any" if part.get("any_order", bool, False) else self.options.key_order),
            ("max_whitespace", longest),
        )
        given = part.child(key)
        if not isinstance(given.value, dict | bool | str):
            raise given.invalid("expected a schema")
        # A tool has a tag for each way to begin its call, and each repeats the schema.
        if (identity := (marshal.dumps(given.value, _EXACT_MARSHAL), changes)) not in self._schemas:
            options = copy.copy(self.options)
            vars(options).update(changes)
            self._schemas[identity] = _lower_schema(given, options, self._checks_schemas)
        expression, pointers = self._schemas[identity]
        self.unenforced += [given.pointer + pointer.removeprefix("#") for pointer in pointers]
        return expression

    def language(self, part: _Part, kind: str) -> Expression:
        text = (
            read_text(part.need("grammar", str)) if kind == "grammar" else part.need("pattern", str)
        )
        if (syntax := part.get("syntax", str, "ebnf")) not in ("ebnf", "lark"):
            raise part.invalid('syntax must be "ebnf" or "lark"')
        try:
            if kind == "regex":
                is_xgrammar = self.options.is_xgrammar  # Only a released pickle says otherwise.
                return ex.text(
                    python.lower_as_xgrammar(text) if is_xgrammar else python.lower(text, 0)
                )
            return lark.lower(text, "start", {}) if syntax == "lark" else gbnf.lower(text, "root")
        except GrammarError as error:
            raise with_context(error, f"in the {kind} at {part.pointer}", part.pointer) from None

    def tag(self, part: _Part) -> Expression:
        end = part.child("end")
        options = end.items() if isinstance(end.value, list) else [end]
        closing = ex.union(*map(_delimiter, options))
        if "schema" in part.of_type(dict):
            content = self.schema(part, "schema")
        else:
            ends = tuple(each for each in options if each.value)
            content = self.format(part.child("content"), ends)
        return ex.concat(_delimiter(part.child("begin")), content, closing)

    def triggered(self, part: _Part, tags: list[_Part], ends: tuple[_Part, ...]) -> Expression:
        by_token = part.get("type", str, "") == "token_triggered_tags"
        triggers = [each.name() for each in part.each("trigger_tokens") if by_token]
        triggers += [each.marker() for each in part.each("triggers") if not by_token]
        groups: dict[Any, list[Expression]] = {trigger: [] for trigger in triggers}
        for tag in tags:
            begin = tag.child("begin")
            name = begin.name()
            matching = [each for each in groups if _starts(each, name)]
            if len(matching) != 1:
                raise begin.invalid("exactly one trigger must be the start of it")
            groups[matching[0]].append(self.tag(tag))
        branches = {trigger: ex.union(*group) for trigger, group in groups.items()}
        is_single = part.get("stop_after_first", bool, False)
        if by_token:
            free = free_text.dispatch_tokens(branches, part.barred_tokens(ends), not is_single)
        else:
            free = free_text.dispatch(branches, part.barred_texts(ends), loops=not is_single)
        if not part.get("at_least_one", bool, False):
            return free
        return ex.concat(ex.union(*branches.values()), ex.BLANK if is_single else free)

    def separated(self, part: _Part) -> Expression:
        tags = one = ex.union(*map(self.tag, part.each("tags")))
        separator = markers.with_special_tokens(part.need("separator", str))
        if not part.get("stop_after_first", bool, False):
            tags = ex.concat(one, ex.repeat(ex.concat(separator, one)))
        return tags if part.get("at_least_one", bool, False) else ex.optional(tags)

    def dispatch(self, part: _Part, by_token: bool) -> Expression:
        """As in XGrammar, its free text may hold the end of the enclosing tag."""
        branches: dict[Any, Expression] = {}
        for rule in part.each("rules"):
            if len(pair := rule.items()) != 2:
                raise rule.invalid("expected a pattern and a format")
            trigger: Any = pair[0].name() if by_token else pair[0].marker()
            start = NamedToken(trigger) if by_token else markers.with_special_tokens(trigger)
            branch = ex.concat(start, self.format(pair[1], ()))
            branches[trigger] = ex.union(branches.get(trigger, ex.NOTHING), branch)
        loops = part.get("loop", bool, True)
        if by_token:
            return free_text.dispatch_tokens(branches, part.barred_tokens(()), loops)
        return free_text.dispatch(branches, part.barred_texts(()), loops)


def _any_text(part: _Part, ends: tuple[_Part, ...]) -> Expression:
    barred = part.barred_texts(ends)
    most_characters = part.maximum("max_chars")
    most_tokens = part.maximum("max_tokens")
    if most_tokens is None:
        return free_text.without(barred, most_characters)
    if most_characters is None:
        return counted_text(most_tokens, barred)
    if most_characters * _LONGEST_CHARACTER > most_tokens:
        raise part.refusal("both max_chars and max_tokens; keep one of them")
    return free_text.without(barred, most_characters)


def _starts(trigger: str | int, begin: str | int) -> bool:
    if isinstance(trigger, str) and isinstance(begin, str):
        return begin.startswith(trigger)
    return trigger == begin


def _lower_schema(given: _Part, options: json_schema.Options, checks: bool) -> _Lowered:
    try:
        schema = json_schema.read_schema(given.value, f"the schema at {given.pointer}")[0]
        expression, pointers = json_schema.lower_schema(schema, options)
        if expression is ex.NOTHING or (checks and not Language(expression).check()):
            raise json_schema.explain_unsatisfiable(schema, options)
    except GrammarError as error:
        raise with_context(error, f"in the schema at {given.pointer}") from None
    return expression, pointers


def _delimiter(part: _Part) -> Expression:
    if type(part.value) is dict:
        return NamedToken(part.name())
    return markers.with_special_tokens(part.of_type(str))
