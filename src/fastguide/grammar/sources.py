"""What each kind of grammar is made from. A source lowers itself through its front end."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from fastguide.errors import GrammarError, LimitError
from fastguide.grammar import free_text, json_schema, markers
from fastguide.grammar.cfg import gbnf, lark
from fastguide.grammar.choice import lower_choices
from fastguide.grammar.input.files import Json
from fastguide.grammar.input.work import metered
from fastguide.grammar.json_schema import Options
from fastguide.grammar.language import Language
from fastguide.grammar.regex import python
from fastguide.grammar.tools import structural_tags, tool_calls
from fastguide.grammar.tools.definitions import Tool
from fastguide.grammar.tools.forms import Family, Reasoning, ThoughtState, from_data, to_data
from fastguide.ir import expression as ex
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression, NamedToken
from fastguide.ir.machine import Machine
from fastguide.ir.program import Prelude
from fastguide.stored import Fields

SHOWN_DEPTH = 3

_brief = reprlib.Repr()
_brief.maxlevel = SHOWN_DEPTH
_brief.maxstring = 60


class Lowered(NamedTuple):
    expression: Expression
    unenforced: tuple[str, ...] = ()  # The pointers of the keywords that `strict=False` let pass.


class Source(ABC):
    """Each subclass is a dataclass. Its `kind` and its fields' names are in stored pickles."""

    kind: ClassVar[str]
    by_kind: ClassVar[dict[str, type["Source"]]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Source.by_kind[cls.kind] = cls

    @abstractmethod
    def lower(self) -> Lowered: ...

    @abstractmethod
    def describe(self, depth: int) -> str:
        """The call that makes it, cut short and without options. It shows `depth` joins."""

    def load(self) -> tuple[Language, tuple[str, ...]]:
        """Its language, which has some text, and the pointers of what that leaves unenforced."""
        try:
            lowered, _ = metered(self.lower)
            language = Language(lowered.expression, prelude=self._prelude())
            has_text = language.check()
        except RecursionError:
            raise LimitError("the grammar is nested too deeply", hint="flatten it") from None
        if not has_text:
            raise self._why_empty()
        return language, lowered.unenforced

    def to_fields(self) -> Fields:
        """Its fields, with none of this package's own types but grammars."""
        fields = vars(self).copy()
        if "options" in fields:
            fields["options"] = vars(fields["options"]).copy()
        return fields

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        if "options" in fields:
            fields = fields | {"options": Options(**fields["options"])}
        return cls(**fields)

    def _prelude(self) -> Prelude | None:
        return None

    def _why_empty(self) -> GrammarError:
        return GrammarError("the grammar matches no text")

    def _call(self, argument: object) -> str:
        return f"Grammar.{self.kind}({_brief.repr(argument)})"


@dataclass(frozen=True)
class JsonSource(Source):
    kind = "json"
    schema: Json
    options: Options

    def lower(self) -> Lowered:
        return Lowered(*json_schema.lower_schema(self.schema, self.options))

    def describe(self, depth: int) -> str:
        return self._call(self.schema)

    def _prelude(self) -> Prelude:
        return json_schema.prelude(self.options.whitespace, self.options.has_distinct_extras)

    def _why_empty(self) -> GrammarError:
        return json_schema.explain_unsatisfiable(self.schema, self.options)


@dataclass(frozen=True)
class RegexSource(Source):
    kind = "regex"
    pattern: str
    flags: int

    def lower(self) -> Lowered:
        return Lowered(ex.text(python.lower(self.pattern, self.flags)))

    def describe(self, depth: int) -> str:
        return self._call(self.pattern)

    def _why_empty(self) -> GrammarError:
        hint = "look for assertions that contradict it"
        return GrammarError("the regex matches no text", hint=hint)


@dataclass(frozen=True)
class XGrammarRegexSource(Source):
    kind = "xgrammar_regex"
    pattern: str

    def lower(self) -> Lowered:
        return Lowered(ex.text(python.lower_as_xgrammar(self.pattern)))

    def describe(self, depth: int) -> str:
        return self._call(self.pattern)


@dataclass(frozen=True)
class ChoiceSource(Source):
    kind = "choice"
    texts: tuple[str, ...]

    def lower(self) -> Lowered:
        return Lowered(lower_choices(self.texts))

    def describe(self, depth: int) -> str:
        if len(self.texts) == 1:
            return f"Grammar.literal({_brief.repr(self.texts[0])})"
        return self._call(list(self.texts))


@dataclass(frozen=True)
class MachineSource(Source):
    kind = "machine"
    classes: Sequence[CharSet]
    moves: Sequence[dict[int, int]]
    accepting: Collection[int]

    def lower(self) -> Lowered:
        return Lowered(ex.text(Machine(self.classes, self.moves, self.accepting).expression()))

    def describe(self, depth: int) -> str:
        return f"Grammar.from_fsm(<{len(self.moves)} states>)"


@dataclass(frozen=True)
class TextSource(Source):
    kind = "text"
    markers: tuple[str, ...]
    max_length: int | None
    reserve: int = 0

    def lower(self) -> Lowered:
        return Lowered(free_text.until(self.markers, self.max_length, self.reserve))

    def describe(self, depth: int) -> str:
        until = f"until={_brief.repr(list(self.markers))}" if self.markers else ""
        return f"Grammar.text({until})"


@dataclass(frozen=True)
class MarkerSource(Source):
    kind = "marker"
    text: str

    def lower(self) -> Lowered:
        return Lowered(markers.marker(self.text))

    def describe(self, depth: int) -> str:
        return self._call(self.text)


@dataclass(frozen=True)
class TokenSource(Source):
    kind = "token"
    token: str | int

    def lower(self) -> Lowered:
        return Lowered(NamedToken(self.token))

    def describe(self, depth: int) -> str:
        return self._call(self.token)


@dataclass(frozen=True)
class RulesSource(Source):
    text: str
    start: str

    def describe(self, depth: int) -> str:
        return self._call(self.text)

    @abstractmethod
    def _place_of_start(self) -> str: ...

    def _why_empty(self) -> GrammarError:
        place = self._place_of_start()
        return GrammarError(
            f"the rule {self.start!r} at {place} has no finite text",
            place=place,
            hint="give each recursive rule an alternative without recursion",
        )


@dataclass(frozen=True)
class LarkSource(RulesSource):
    kind = "lark"
    imports: dict[str, str]  # The text of each imported file, by its relative path.
    max_ignored: int | None = None
    syntax: str = "lark"

    def lower(self) -> Lowered:
        return Lowered(
            lark.lower(self.text, self.start, self.imports, self.max_ignored, self.syntax)
        )

    def _place_of_start(self) -> str:
        return lark.place_of_rule(self.text, self.start)


@dataclass(frozen=True)
class GbnfSource(RulesSource):
    kind = "gbnf"

    def lower(self) -> Lowered:
        return Lowered(gbnf.lower(self.text, self.start))

    def _place_of_start(self) -> str:
        return gbnf.place_of_rule(self.text, self.start)


@dataclass(frozen=True)
class ToolsSource(Source):
    kind = "tools"
    tools: list[Tool]
    format: str | Family | None
    mode: str
    parallel: bool
    reasoning: Reasoning
    options: Options
    thought_state: ThoughtState = None  # Where the prompt is known.

    @property
    def request(self) -> tool_calls.Request:
        family = tool_calls.family_named(self.format)
        return tool_calls.Request(
            self.tools, family, self.mode, self.parallel, self.reasoning, self.thought_state
        )

    def lower(self) -> Lowered:
        return Lowered(*tool_calls.lower(self.request, self.options))

    def describe(self, depth: int) -> str:
        return self._call(list(map(tuple, self.tools)))

    def to_fields(self) -> Fields:
        return super().to_fields() | {
            "tools": list(map(tuple, self.tools)),
            "format": to_data(self.format),
        }

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        tools = list(map(Tool._make, fields["tools"]))
        return super().from_fields(fields | {"tools": tools, "format": from_data(fields["format"])})


@dataclass(frozen=True)
class StructuralTagSource(Source):
    kind = "structural_tag"
    spec: Json
    options: Options

    def lower(self) -> Lowered:
        return Lowered(*structural_tags.lower(self.spec, options=self.options))

    def describe(self, depth: int) -> str:
        return self._call(self.spec)

    def _why_empty(self) -> GrammarError:
        try:
            metered(lambda: structural_tags.lower(self.spec, self.options, checks_schemas=True))
        except GrammarError as error:
            return error
        return super()._why_empty()
