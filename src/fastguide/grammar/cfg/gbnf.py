"""GBNF, as llama.cpp and XGrammar write it."""

import contextlib
import inspect
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from fastguide.errors import GrammarError, with_context
from fastguide.grammar.cfg.gbnf_macros import MACROS, Value, apply_attributes
from fastguide.grammar.cfg.graph import (
    STRUCTURE,
    Linker,
    body_of,
    postorder,
    rules_in,
    with_operands,
)
from fastguide.grammar.cfg.left_recursion import remove_left_recursion
from fastguide.grammar.cfg.source import (
    check_is_grammar,
    no_start_rule,
    unexpected,
    warn_of_invisible,
)
from fastguide.grammar.cfg.tokens import read_token
from fastguide.grammar.input.hints import line_and_column
from fastguide.grammar.input.work import spend
from fastguide.ir import charset, expression as ex, kinds
from fastguide.ir.expression import Expression

_NAME = r"[\w-]+(?:\.[\w-]+)*"
_SPACE = r"(?:\s|\#[^\n]*+)*+"
_TOKEN = re.compile(
    rf"""{_SPACE} (?:
    (?P<definition>(?>{_NAME})(?:\[(?:"[^"\n]*"|[^\]"\n]){{0,500}}+\])?){_SPACE}::=
    | (?P<name>{_NAME})
    | "(?P<string>(?:[^"\\]|\\.)*+)" | \[(?P<class>(?:[^\]\\]|\\.)*+)\]
    | (?P<count>[*+?]|\{{\s*[0-9]{{0,12}}\s*(?:,\s*(?:-1|[0-9]{{0,12}})\s*)?\}})
    | (?P<token>!?<[^>\n]*>) | (?P<mark>\(=|[()|.,=]) | (?P<end>\Z) | (?P<other>.))""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CHARACTER = re.compile(r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\?.", re.DOTALL)
_CONTROLS = dict(zip("abtnvfre0", "\a\b\t\n\v\f\r\x1b\0", strict=True))
_SHORT_COUNTS = {"*": "0,", "+": "1,", "?": "0,1"}
_ATTRIBUTE = re.compile(r'(\w+)(?:\s*=\s*(?:([0-9]{1,9})(?![\w.])|"[^"]*"|[^,\]]*))?')
_BOOLEANS = {"true": True, "false": False}
_TOKEN_WORK = 12  # With its share of the later passes.
_RULE_WORK = 20
_SHORT_REPEAT = 8
_REGULAR_LEAVES = (kinds.WORDS, kinds.CHARS, kinds.BLANK, kinds.NOTHING)


class _Token(NamedTuple):
    kind: str  # For punctuation, the mark itself.
    text: str
    position: int


def lower(text: str, start: str) -> Expression:
    check_is_grammar(text, start)
    parser = _Parser(text)
    warn_of_invisible(text)
    if start not in parser.defined:
        raise no_start_rule(parser.invalid, start)
    parser.apply_attributes(parser.rules[start])
    remove_left_recursion(parser.rules[start])
    return _TextFinder(parser.strings).link(parser.rules[start])


def place_of_rule(text: str, name: str) -> str:
    return line_and_column(text, _Parser(text).defined[name])


class _Parser:
    """Builds rules over code points. A rule goes on until the next one starts."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.rules: dict[str, Expression] = {}
        self.defined: dict[str, int] = {}
        self.strings: dict[Expression, str] = {}
        self._first_uses: dict[str, int] = {}
        self._attributes: dict[Expression, _Token] = {}
        self._leaves: dict[tuple[str, str], Expression] = {}
        self._tokens = self._tokenize()[::-1]
        names = {token.text for token in self._tokens if token.kind == "definition"}
        self._macros = MACROS.keys() - names
        self._definitions()

    def invalid(self, position: int, cause: str, hint: str | None = None) -> GrammarError:
        place = line_and_column(self.text, position)
        return with_context(GrammarError(cause, hint=hint), f"invalid GBNF at {place}", place)

    def _tokenize(self) -> list[_Token]:
        tokens: list[_Token] = []
        for match in _TOKEN.finditer(self.text):
            spend(_TOKEN_WORK)
            kind = str(match.lastgroup)
            position = match.start(kind) - (kind in ("string", "class"))
            if kind == "other":
                is_lark = match[kind] == ":" and len(tokens) == 1
                cause = unexpected(match[kind], '"[') + ("; GBNF has ::= here" if is_lark else "")
                raise self.invalid(position, cause)
            tokens.append(_Token(match[kind] if kind == "mark" else kind, match[kind], position))
        return tokens

    def _take(self, kind: str) -> _Token | None:
        return self._tokens.pop() if self._tokens[-1].kind == kind else None

    def _rule(self, name: str) -> Expression:
        return self.rules.get(name) or self.rules.setdefault(name, ex.rule())

    def _definitions(self) -> None:
        while not self._take("end"):
            spend(_RULE_WORK)
            kind, written, position = head = self._tokens.pop()
            if kind != "definition":
                raise self.invalid(position, f"expected a name and ::=, found {written!r}")
            name, has_attributes, _ = written.partition("[")
            if has_attributes:
                self._attributes[self._rule(name)] = head
            if self.defined.setdefault(name, position) != position:
                raise self.invalid(position, f"the rule {name!r} is defined twice")
            ex.define(self._rule(name), self._alternatives())
            if opening := self._take("(="):  # XGrammar's hint at what follows, which bars nothing.
                self._group(opening)
        for name, position in self._first_uses.items():
            if name not in self.defined:
                raise self.invalid(position, f"the rule {name!r} is not defined")

    def apply_attributes(self, start: Expression) -> None:
        if self._attributes:
            for rule in list(postorder(start, rules_in, set())):
                if head := self._attributes.get(rule):
                    listed = _ATTRIBUTE.findall(head.text.partition("[")[2])
                    with self._placing(head):
                        apply_attributes(rule, {name: int(n) if n else True for name, n in listed})

    @contextlib.contextmanager
    def _placing(self, token: _Token) -> Iterator[None]:
        try:
            yield
        except GrammarError as error:
            place = line_and_column(self.text, token.position)
            raise with_context(error, f"in {token.text} at {place}", place) from None

    def _alternatives(self) -> Expression:
        options = [self._sequence()]
        while self._take("|"):
            options.append(self._sequence())
        return ex.union(*options)

    def _sequence(self) -> Expression:
        parts = []
        while self._tokens[-1].kind not in ("|", ")", "(=", "definition", "end"):
            part = self._atom(self._tokens.pop())
            while count := self._take("count"):
                part = self._repeated(part, count)
            parts.append(part)
        return ex.concat(*parts)

    def _repeated(self, body: Expression, count: _Token) -> Expression:
        written = _SHORT_COUNTS.get(count.text, count.text[1:-1])
        least, comma, most = written.replace("-1", "").partition(",")  # XGrammar prints no end so.
        low = int(least.strip() or 0)
        high = (int(most) if most.strip() else None) if comma else low
        if (high is not None and low > high) or not (comma or least.strip()):
            raise self.invalid(count.position, f"{count.text} is not a range of counts")
        return ex.repeat(body, low, high)

    def _group(self, opening: _Token) -> Expression:
        body = self._alternatives()
        if not self._take(")"):
            raise self.invalid(opening.position, "this parenthesis is not closed")
        return body

    def _atom(self, token: _Token) -> Expression:
        match token.kind:
            case "name" if token.text in self._macros and self._take("("):
                return self._macro(token)
            case "name":
                self._first_uses.setdefault(token.text, token.position)
                return self._rule(token.text)
            case "string" | "class":
                if token[:2] not in self._leaves:
                    is_class = token.kind == "class"
                    self._leaves[token[:2]] = (
                        self._class(token) if is_class else self._literal(token)
                    )
                return self._leaves[token[:2]]
            case ".":
                return ex.ANY_CHAR
            case "(":
                return self._group(token)
            case "token":
                with self._placing(token):
                    return read_token(token.text)
            case "count":
                raise self.invalid(token.position, "there is nothing to repeat")
        raise self.invalid(token.position, f"unexpected {token.text!r}")

    def _macro(self, name: _Token) -> Expression:
        values, named = self._arguments(name)
        with self._placing(name):
            try:
                inspect.signature(MACROS[name.text]).bind(*values, **named)
            except TypeError as error:
                raise GrammarError(str(error)) from None
            return MACROS[name.text](*values, **named)

    def _arguments(self, opening: _Token) -> tuple[list[Value], dict[str, Value]]:
        values = []
        named = {}
        while not self._take(")"):
            token = self._tokens.pop()
            if token.kind == "name" and self._take("="):
                named[token.text] = self._value(self._tokens.pop())
            else:
                values.append(self._value(token))
            if not self._take(",") and self._tokens[-1].kind != ")":
                raise self.invalid(opening.position, "these arguments are not closed")
        return values, named

    def _value(self, token: _Token) -> Value:
        if token.kind == "string":
            return self._string(token)
        if token.kind == "(":
            return tuple(self._arguments(token)[0])
        if token.kind != "name":
            raise self.invalid(token.position, "expected a string, a number or a rule")
        if token.text.isdigit() and len(token.text) < 10:
            return int(token.text)
        return _BOOLEANS[token.text] if token.text in _BOOLEANS else self._atom(token)

    def _literal(self, token: _Token) -> Expression:
        string = self._string(token)
        literal = ex.words([string]) if string else ex.BLANK
        self.strings[literal] = string
        return literal

    def _string(self, token: _Token) -> str:
        if token.text.isascii() and "\\" not in token.text:
            return token.text
        spend(len(token.text))
        return "".join(self._decode(each, token) for each in _CHARACTER.findall(token.text))

    def _class(self, token: _Token) -> Expression:
        spend(3 * len(token.text))
        pieces = _CHARACTER.findall(token.text.removeprefix("^"))[::-1]
        spans = []
        while pieces:
            first = last = ord(self._decode(pieces.pop(), token, in_class=True))
            if len(pieces) > 1 and pieces[-1] == "-":
                pieces.pop()
                last = ord(self._decode(pieces.pop(), token, in_class=True))
            if first > last:
                raise self.invalid(token.position, "a range in this class is out of order")
            spans.append((first, last + 1))
        members = charset.from_ranges(spans)
        return ex.chars(charset.complement(members) if token.text.startswith("^") else members)

    def _decode(self, piece: str, token: _Token, in_class: bool = False) -> str:
        if len(piece) == 2:
            if piece[1].isalnum() and piece[1] not in _CONTROLS:
                raise self.invalid(token.position, f"unknown escape {piece}")
            return _CONTROLS.get(piece[1], piece[1])
        code = int(piece[2:], 16) if len(piece) > 2 else ord(piece)
        is_surrogate = kinds.SURROGATES_START <= code < kinds.SURROGATES_END
        if code >= kinds.UNICODE_END or (is_surrogate and not in_class):
            raise self.invalid(token.position, f"{piece!a} is not a character")
        return chr(code)


class _TextFinder(Linker):
    """GBNF has no terminals, so the regular stretches of each rule become texts.

    Those are what the lexeme cache shares. A rule with only short texts, such as a kind of
    character, counts as part of the stretches that use it.
    """

    def __init__(self, strings: dict[Expression, str]) -> None:
        super().__init__()
        self._strings = strings
        self._regular: dict[Expression, Expression | None] = {}

    def lower_rule(self, rule: Expression) -> Expression:
        body = body_of(rule)
        self._regular.setdefault(rule, self._as_regular(body) if _is_short(body) else None)
        return self.lower(body)

    def _as_regular(self, part: Expression) -> Expression | None:
        if part not in self._regular:
            regular = part if part.kind in _REGULAR_LEAVES else None
            if part.kind in STRUCTURE:
                operands = [*filter(None, map(self._as_regular, part.operands))]
                is_regular = len(operands) == len(part.operands)
                regular = with_operands(part, operands) if is_regular else None
            self._regular[part] = regular
        return self._regular[part]

    def rebuild(self, part: Expression) -> Expression:
        options = part.operands if part.kind == kinds.UNION else (part,)
        if all(option in self._strings for option in options):
            return ex.literals(self._strings[option] for option in options)
        if regular := self._as_regular(part):
            return ex.text(regular)
        if part.kind != kinds.CONCAT:
            return super().rebuild(part)
        stretches = itertools.groupby(part.operands, lambda each: bool(self._as_regular(each)))
        parts: list[Expression] = []
        for is_regular, stretch in stretches:
            parts += [self.lower(ex.concat(*stretch))] if is_regular else map(self.lower, stretch)
        return ex.concat(*parts)


def _is_short(part: Expression) -> bool:
    if part.kind == kinds.REPEAT and part.high > _SHORT_REPEAT:
        return False
    return part.kind not in STRUCTURE or all(map(_is_short, part.operands))
