"""From the text of a Lark grammar to its statements. One reader takes both dialects."""

import re
from typing import Any, NamedTuple

from fastguide.errors import GrammarError, UnsupportedError, with_context
from fastguide.grammar.cfg.source import unexpected
from fastguide.grammar.input.hints import line_and_column
from fastguide.grammar.input.work import spend

_COMMENT = r"(?://|\#)[^\n]*+"
_TOKEN = re.compile(
    rf"""(?:[ \t]|\\[ ]*\n|{_COMMENT})*+
    (?: (?P<rule>_?[a-z](?:[_a-z0-9]|-(?!>))*+) | (?P<terminal>_?[A-Z](?:[_A-Z0-9]|-(?!>))*+)
    | (?P<string>"(?:[^"\\\n]|\\.)*+"i?) | (?P<regex>/(?:[^/\\]|\\[\s\S])++/[imslux]*)
    | (?P<bar>(?:\n(?:\s|{_COMMENT})*+)?\|) | (?P<newline>\n(?:\s|{_COMMENT})*+)
    | (?P<count>\{{[ ]*(?=[0-9,])[0-9]{{0,12}}[ ]*(?:,[ ]*[0-9]{{0,12}}[ ]*)?\}})
    | (?P<number>0x[0-9a-fA-F]{{1,16}}|[+-]?[0-9]{{1,20}}(?:\.[0-9]+)?)
    | (?P<token><[^<>\s]+>|<\[[^\]\n]*\]>) | (?P<grammar>@[\w-]+) | (?P<directive>%[a-z_]+)
    | (?P<mark>->|\.\.|::=?|[-+*?~&!:,.=_()\[\]{{}}]) | (?P<end>\Z) | (?P<other>[\s\S]))""",
    re.VERBOSE | re.ASCII,
)
_JSON_PART = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}]', re.DOTALL)
_JSON_START = re.compile(r"\s*(?:(?=\{)|(true|false))")
_JSON_DIRECTIVES = ("%json", "%regex", "%int_ranges", "%llguidance", "%grammar_options")
_LLGUIDANCE_ONLY = {"count", "token", "grammar", "&", "::", "=", "%if", "%lark", *_JSON_DIRECTIVES}
_SEQUENCE_ENDS = {"bar", "newline", "end", ")", "]", "}", "->", "&", "%if"}
_SHORT_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_TOKEN_WORK = 5


class Source(NamedTuple):
    text: str
    name: str = ""  # That of an imported file.

    def place(self, position: int) -> str:
        return line_and_column(self.text, position) + (self.name and f" of {self.name}")

    def invalid(self, position: int, cause: str, hint: str | None = None) -> GrammarError:
        place = self.place(position)
        return with_context(GrammarError(cause, hint=hint), f"invalid Lark at {place}", place)

    def unsupported(
        self, position: int, what: str, why: str, hint: str | None = None
    ) -> UnsupportedError:
        place = self.place(position)
        return UnsupportedError(
            f"the grammar has {what} at {place}, which {why}", place=place, hint=hint
        )


class Part(NamedTuple):
    """A token, or a part of a statement. The value of a token is its text.

    | Kind | Value | Parts |
    |---|---|---|
    | choice, sequence, `&`, `~` | | The operands |
    | repeat | The low and high counts, and how Lark writes them in a regex | The body |
    | range | | Two strings |
    | template | Its name | The arguments |
    | `::` | A rule's name | Its parameter |
    | `%if` | | An alternative, and its condition |
    | call | A function's name | The arguments |
    | `%lark` | The statements | |
    | `%json` and its like | The JSON text | |
    """

    kind: str
    position: int
    value: Any = None
    parts: tuple["Part", ...] = ()


class Statement(NamedTuple):
    directive: str  # Empty for a plain definition.
    name: Part
    body: Part | None = None
    parameters: tuple[str, ...] = ()
    options: dict[str, Part] = {}  # noqa: RUF012  (never changed)
    path: tuple[str, ...] = ()  # Where `%import` finds the name: folders, a file, and a name there.


class File(NamedTuple):
    statements: list[Statement]
    needs_llguidance: bool


def read(source: Source) -> File:
    parser = _Parser(source)
    return File(parser.statements("end"), parser.needs_llguidance)


class _Parser:
    def __init__(self, source: Source) -> None:
        self.needs_llguidance = False
        self._source = source
        self._tokens = self._tokenize()[::-1]

    def _tokenize(self) -> list[Part]:
        text = self._source.text
        tokens = []
        position = 0
        kind = ""
        while kind != "end":
            spend(_TOKEN_WORK)
            match = _TOKEN.match(text, position)
            assert match
            assert match.lastgroup
            kind = match.lastgroup
            value = match[kind]
            (start, position) = match.span(kind)
            if kind in ("mark", "directive"):
                kind = value
                if kind in _JSON_DIRECTIVES:
                    value, position = self._json_text(position)
            elif kind == "other":
                raise self._source.invalid(start, unexpected(value, '"/'))
            if kind in _LLGUIDANCE_ONLY or value == '""' or (kind in _NAMES and "-" in value):
                self.needs_llguidance = True
            tokens.append(Part(kind, start, value))
        return tokens

    def _json_text(self, position: int) -> tuple[str, int]:
        text = self._source.text
        depth = 0
        if not (start := _JSON_START.match(text, position)):
            raise self._source.invalid(position, "expected a JSON object")
        if start[1]:
            return start[1], start.end()
        for part in _JSON_PART.finditer(text, start.end()):
            depth += (part[0] == "{") - (part[0] == "}")
            if not depth:
                return text[start.end() : part.end()], part.end()
        raise self._source.invalid(start.end(), "this JSON object is not closed")

    def _take(self, kind: str) -> Part | None:
        return self._tokens.pop() if self._tokens[-1].kind == kind else None

    def _need(self, what: str, *kinds: str) -> Part:
        if self._tokens[-1].kind in kinds:
            return self._tokens.pop()
        found = self._tokens[-1]
        if found.kind == "::=":
            raise self._source.invalid(
                found.position, "::= is GBNF's", hint="use Grammar.gbnf for that"
            )
        shown = (
            "the end of the line" if found.kind in ("newline", "end") else repr(found.value[:30])
        )
        raise self._source.invalid(found.position, f"expected {what}, found {shown}")

    def statements(self, closing: str) -> list[Statement]:
        statements: list[Statement] = []
        while not self._take(closing):
            if not self._take("newline"):
                statements += self._statement()
                if self._tokens[-1].kind != closing:
                    self._need("the end of the line", "newline")
        return statements

    def _statement(self) -> list[Statement]:
        kind = self._tokens[-1].kind
        if not kind.startswith("%"):
            return [self._definition("")]
        directive = self._tokens.pop()
        match kind:
            case "%override" | "%extend":
                return [self._definition(kind)]
            case "%ignore":
                return [Statement(kind, directive, self._choice())]
            case "%llguidance" | "%grammar_options":
                return [Statement("%llguidance", directive)]
            case "%declare":
                names = [self._need("a name", *_NAMES)]
                while self._tokens[-1].kind in _NAMES:
                    names.append(self._tokens.pop())
                return [Statement(kind, name) for name in names]
            case "%import":
                return self._import()
        raise self._source.invalid(directive.position, f"no statement starts with {kind}")

    def _import(self) -> list[Statement]:
        self._take(".")
        names = self._separated(".", "a name", *_NAMES)
        path = tuple(name.value for name in names)
        if self._take("("):
            listed = self._separated(",", "a name", *_NAMES)
            self._need("a comma or )", ")")
            return [Statement("%import", name, path=(*path, name.value)) for name in listed]
        if len(path) == 1:
            raise self._source.invalid(names[0].position, f"say what to import: {path[0]}.NAME")
        alias = self._need("a name", *_NAMES) if self._take("->") else names[-1]
        return [Statement("%import", alias, path=path)]

    def _separated(self, separator: str, what: str, *kinds: str) -> list[Part]:
        parts = [self._need(what, *kinds)]
        while self._take(separator):
            parts.append(self._need(what, *kinds))
        return parts

    def _definition(self, directive: str) -> Statement:
        while self._take("?") or self._take("!"):  # They only shape a parse tree.
            pass
        name = self._need("a definition, or a line that starts with |", *_NAMES)
        if self._tokens[-1].kind in _NAMES and self._tokens[-1].position == name.position + len(
            name.value
        ):
            cause = "a rule's name is all in lower case, and a terminal's all in upper case"
            raise self._source.invalid(name.position, cause)
        parameters: tuple[str, ...] = ()
        if self._take("::"):
            parameters = (self._need("_", "_").value,)
        options = self._options() if self._take("[") else {}
        if self._take("{"):
            parameters = tuple(each.value for each in self._separated(",", "a parameter", "rule"))
            self._need("a comma or }", "}")
        if self._take("."):
            self._need("a priority", "number")
        self._need(f"a colon after {name.value}", ":")
        return Statement(directive, name, self._choice(), parameters, options)

    def _options(self) -> dict[str, Part]:
        self.needs_llguidance = True
        options = {}
        while not self._take("]"):
            name = self._need("an option", "rule")
            if self._take("="):
                options[name.value] = self._take("number") or self._value()
            else:
                options[name.value] = name
            self._take(",")
        return options

    def _choice(self) -> Part:
        options = [self._alternative()]
        while self._take("bar"):
            options.append(self._alternative())
        return _joined("choice", options)

    def _alternative(self) -> Part:
        operands = [self._sequence()]
        while self._take("&"):
            operands.append(self._sequence())
        part = _joined("&", operands)
        if self._take("%if"):
            part = Part("%if", part.position, None, (part, self._call()))
        if self._take("->"):
            self._need("an alias in lower case", "rule")
        return part

    def _sequence(self) -> Part:
        position = self._tokens[-1].position
        items = []
        while self._tokens[-1].kind not in _SEQUENCE_ENDS:
            items.append(self._counted(self._atom()))
        return items[0] if len(items) == 1 else Part("sequence", position, None, tuple(items))

    def _counted(self, body: Part) -> Part:
        count = self._tokens[-1]
        if count.kind in _SHORT_COUNTS:
            counts = (*_SHORT_COUNTS[self._tokens.pop().kind], count.kind)
            return Part("repeat", body.position, counts, (body,))
        if self._take("count"):
            least, comma, most = count.value[1:-1].replace(" ", "").partition(",")
            low = int(least or 0)
            high = (int(most) if most else None) if comma else low
            written = count.value
        elif count.kind == "~" and self._tokens[-2].kind == "number":
            self._tokens.pop()
            low = high = self._integer()
            written = f"{{{low}}}"
            if self._take(".."):
                high = self._integer()
                written = f"{{{low},{high}}}"
        else:
            return body
        if high is not None and low > high:
            raise self._source.invalid(count.position, "the minimum count exceeds the maximum")
        return Part("repeat", body.position, (low, high, written), (body,))

    def _integer(self) -> int:
        number = self._need("a count", "number")
        if not number.value.removeprefix("+").isdigit():
            raise self._source.invalid(number.position, f"{number.value} is not a count")
        return int(number.value)

    def _atom(self) -> Part:
        opening = self._tokens[-1]
        if opening.kind not in ("(", "[", "~"):
            return self._value()
        self._tokens.pop()
        if opening.kind == "~":
            self.needs_llguidance = True
            return Part("~", opening.position, None, (self._atom(),))
        body = self._choice()
        if not self._take(")" if opening.kind == "(" else "]"):
            cause = (
                f"this {opening.kind} is not closed; a line goes on only if the next starts with |"
            )
            raise self._source.invalid(opening.position, cause)
        return body if opening.kind == "(" else Part("repeat", body.position, (0, 1, "?"), (body,))

    def _value(self) -> Part:
        token = self._need("a name, a string or a regex", *_VALUES)
        following = self._tokens[-1].kind
        if token.kind == "string" and self._take(".."):
            return Part("range", token.position, None, (token, self._need("a string", "string")))
        if token.kind == "rule" and self._take("::"):
            return Part("::", token.position, token.value, (self._call(),))
        if token.kind == "rule" and following == "{":
            arguments: list[Part] = []
            while self._take(",") or (not arguments and self._take("{")):
                arguments.append(self._value())
            self._need("a comma or }", "}")
            return Part("template", token.position, token.value, tuple(arguments))
        if token.kind == "%lark":
            self._need("{", "{")
            return token._replace(value=self.statements("}"))
        return token

    def _call(self) -> Part:
        """A parameter or a condition of a parametric rule."""
        token = self._need("a number or a function", "number", "rule", "_", "[")
        if token.kind == "[":
            bounds = self._separated(":", "a bit's number", "number")
            self._need("]", "]")
            return Part("call", token.position, "bits", tuple(bounds))
        if token.kind != "rule":
            return token
        arguments = []
        if self._take("("):
            while not self._take(")"):
                arguments.append(self._call())
                self._take(",")
        return Part("call", token.position, token.value, tuple(arguments))


_NAMES = ("rule", "terminal")
_VALUES = (
    *_NAMES,
    "string",
    "regex",
    "token",
    "grammar",
    "%json",
    "%regex",
    "%int_ranges",
    "%lark",
)


def _joined(kind: str, parts: list[Part]) -> Part:
    return parts[0] if len(parts) == 1 else Part(kind, parts[0].position, None, tuple(parts))
