"""GBNF, as llama.cpp and XGrammar write it."""

import itertools
import re
from typing import NamedTuple

from fastguide.errors import GrammarError, UnsupportedError
from fastguide.grammar.cfg.graph import STRUCTURE, Linker, body_of, with_operands
from fastguide.grammar.cfg.left_recursion import remove_left_recursion
from fastguide.grammar.cfg.source import line_and_column
from fastguide.ir import charset, kinds
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

_NAME = r"[\w-]+(?:\.[\w-]+)*"
_TOKEN = re.compile(
    rf"""(?P<space>\s+|\#[^\n]*) | (?P<definition>{_NAME})(?:\s|\#[^\n]*+)*+::= | (?P<name>{_NAME})
    | "(?P<string>(?:[^"\\]|\\.)*+)" | \[(?P<class>(?:[^\]\\]|\\.)*+)\]
    | (?P<count>[*+?]|\{{\s*[0-9]{{0,12}}\s*(?:,\s*[0-9]{{0,12}}\s*)?\}})
    | (?P<token>!?<[^>\n]*>) | (?P<mark>\(=|[()|.])""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CHARACTER = re.compile(r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\?.", re.DOTALL)
_CONTROLS = dict(zip("abtnvfre0", "\a\b\t\n\v\f\r\x1b\0", strict=True))
_SHORT_COUNTS = {"*": "0,", "+": "1,", "?": "0,1"}
_UNCLOSED = {'"': "this string is not closed", "[": "this class is not closed"}
_SHORT_REPEAT = 8


class _Token(NamedTuple):
    kind: str  # For punctuation, the mark itself.
    text: str
    position: int


def lower(text: str, start: str) -> Expression:
    parser = _Parser(text)
    if start not in parser.defined:
        raise parser.invalid(
            0, f"there is no rule {start!r} to start from; define it, or pass start="
        )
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
        self._tokens = self._tokenize()[::-1]
        self._definitions()

    def invalid(self, position: int, cause: str) -> GrammarError:
        return GrammarError(f"invalid GBNF at {line_and_column(self.text, position)}: {cause}")

    def _tokenize(self) -> list[_Token]:
        tokens, position = [], 0
        while position < len(self.text):
            if not (match := _TOKEN.match(self.text, position)):
                found = self.text[position]
                raise self.invalid(position, _UNCLOSED.get(found, f"unexpected {found!r}"))
            kind = str(match.lastgroup)
            if kind != "space":
                tokens.append(_Token(match[0] if kind == "mark" else kind, match[kind], position))
            position = match.end()
        return [*tokens, _Token("end", "", position)]

    def _take(self, kind: str) -> _Token | None:
        return self._tokens.pop() if self._tokens[-1].kind == kind else None

    def _rule(self, name: str) -> Expression:
        return self.rules.get(name) or self.rules.setdefault(name, ex.rule())

    def _definitions(self) -> None:
        while not self._take("end"):
            kind, name, position = self._tokens.pop()
            if kind != "definition":
                raise self.invalid(position, f"expected a name and ::=, found {name!r}")
            if self.defined.setdefault(name, position) != position:
                raise self.invalid(position, f"the rule {name!r} is defined twice")
            ex.define(self._rule(name), self._alternatives())
            if opening := self._take("(="):  # XGrammar's hint at what follows, which bars nothing.
                self._group(opening)
        for name, position in self._first_uses.items():
            if name not in self.defined:
                raise self.invalid(position, f"the rule {name!r} is not defined")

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
        least, comma, most = _SHORT_COUNTS.get(count.text, count.text[1:-1]).partition(",")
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
            case "name":
                self._first_uses.setdefault(token.text, token.position)
                return self._rule(token.text)
            case "string":
                string = "".join(
                    self._decode(each, token) for each in _CHARACTER.findall(token.text)
                )
                literal = ex.words([string]) if string else ex.BLANK
                self.strings[literal] = string
                return literal
            case "class":
                return self._class(token)
            case ".":
                return ex.ANY_CHAR
            case "(":
                return self._group(token)
            case "token" if token.text.startswith("!"):
                place = line_and_column(self.text, token.position)
                raise UnsupportedError(
                    f"the grammar negates a token at {place}; use Grammar.text(until=...) instead"
                )
            case "token":
                number = re.fullmatch(r"<\[([0-9]{1,9})\]>", token.text)
                return ex.NamedToken(int(number[1]) if number else token.text)
        raise self.invalid(token.position, "there is nothing to repeat")

    def _class(self, token: _Token) -> Expression:
        pieces, spans = _CHARACTER.findall(token.text.removeprefix("^"))[::-1], []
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
            regular = None if part.kind in (kinds.RULE, kinds.TOKEN) else part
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
