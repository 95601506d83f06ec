"""Terminals as Lark reads them. It joins their parts into the text of one regex, for `re.match`."""

import re
from typing import NamedTuple

from fastguide.errors import GrammarError, UnsupportedError
from fastguide.grammar.cfg.lark.definitions import Body, Definition, Scope, terminals_in_order
from fastguide.grammar.cfg.lark.leaves import Naming, Terminal, bodies_of, describe
from fastguide.grammar.cfg.lark.syntax import Part
from fastguide.grammar.input.work import counted, spend
from fastguide.grammar.regex import dialects, terminals, tree
from fastguide.grammar.regex.reader import Regex, read
from fastguide.ir.expression import Expression
from fastguide.ir.machine import Machine

_ESCAPE = re.compile(
    r'\\(?:\\"?|["nftr]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})'
)
_ESCAPED = {
    r"\\": r"\\",
    r'\\"': r"\"",
    r"\"": '"',
    r"\n": "\n",
    r"\f": "\f",
    r"\t": "\t",
    r"\r": "\r",
}


class EmptyTerminalError(Exception):
    """A terminal matches the empty text, which only llguidance's dialect allows."""


class _Pattern(NamedTuple):
    value: str
    flags: str = ""
    is_string: bool = False

    def regex(self) -> str:
        written = re.escape(self.value) if self.is_string else self.value
        spend(1 + len(written) // 16)
        for flag in dict.fromkeys(self.flags):
            written = f"(?{flag}:{written})"
        return written


class LarkTerminals:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._patterns: dict[Definition, _Pattern] = {}
        self._words: dict[_Pattern, Terminal] = {}

    def word(self, terminal: Definition | Body) -> Expression:
        pattern = self._pattern_of(terminal)
        if pattern not in self._words:
            with Naming(terminal):
                self._words[pattern] = self._new_word(pattern, terminal)
        return self._words[pattern]

    def ignored(self, body: Body) -> Machine:
        pattern = self._pattern_of(body)
        with Naming(body):
            return _machine(pattern.regex())

    def _new_word(self, pattern: _Pattern, terminal: Definition | Body) -> Terminal:
        if pattern.is_string and pattern.value and not pattern.flags:
            _check_characters(pattern.value)
            return Terminal.of_strings(pattern.value)
        forms, warnings = _matches(pattern.regex())
        self.warnings += [f"{describe(terminal)} {warning}" for warning in warnings]
        return Terminal(forms)

    def _pattern_of(self, terminal: Definition | Body) -> _Pattern:
        if isinstance(terminal, Body):
            with Naming(terminal):
                return self._pattern(*terminal)
        for definition in terminals_in_order(terminal, self._patterns):
            with Naming(definition):
                options = [self._pattern(*body) for body in bodies_of(definition)]
                if len(options) > 1:  # It was extended, and its first alternatives stay a group.
                    *added, (original, scope) = definition.bodies
                    if original.kind == "choice":
                        options[len(added) :] = [self._pattern(p, scope) for p in original.parts]
                self._patterns[definition] = _longest_first(options)
        return self._patterns[terminal]

    def _pattern(self, part: Part, scope: Scope) -> _Pattern:
        if part.kind in ("terminal", "rule"):
            return self._pattern_of(scope.find_within_terminal(part))
        if part.kind in ("string", "regex"):
            return self._literal(part, scope)
        inner = [self._pattern(each, scope) for each in part.parts]
        match part.kind:
            case "range":
                check_range(part, scope, *[each.value for each in inner])
                first, last = (re.sub(r"^[\]^]", r"\\\g<0>", p.value[1:-1]) for p in part.parts)
                return _Pattern(f"[{first}-{last}]")
            case "sequence":
                self._check_joins(part, inner, scope)
                return _Pattern("".join(each.regex() for each in inner), is_string=not inner)
            case "choice":
                return _longest_first(inner)
            case "repeat":
                return _Pattern(f"(?:{inner[0].regex()}){part.value[2]}", inner[0].flags)
        raise scope.source.invalid(part.position, "this cannot stand in a terminal")

    def _literal(self, part: Part, scope: Scope) -> _Pattern:
        written, _, flags = part.value[1:].rpartition(part.value[0])
        if "\n" in written and "x" not in flags:
            raise scope.source.invalid(part.position, "this regex is not closed on its line")
        if "\\" in written:
            if part.kind == "regex" and r'\\"' in _ESCAPE.findall(written):
                self.warnings.append(
                    f'{describe(Body(part, scope))} has \\\\", which Lark reads as a quote alone; '
                    'write \\\\["] for a backslash and a quote'
                )
            written = _ESCAPE.sub(_unescaped, written)
        if part.kind == "string":
            return _Pattern(written.replace("\\\\", "\\"), flags, is_string=True)
        return _Pattern(written, flags)

    def _check_joins(self, part: Part, inner: list[_Pattern], scope: Scope) -> None:
        for item, pattern in zip(part.parts, inner, strict=True):
            may_split = "|" in pattern.value and not pattern.is_string and not pattern.flags
            if may_split and item.kind != "choice" and _has_bare_alternatives(pattern.value):
                self.warnings.append(
                    f"{describe(Body(item, scope))} has alternatives, and Lark joins a neighbour "
                    "to the nearest one alone; put the regex in (?:...)"
                )


def check_range(part: Part, scope: Scope, first: str, last: str) -> None:
    if len(first) != 1 or len(last) != 1 or first > last:
        raise scope.source.invalid(part.position, "a range goes up from one character to another")


def _check_characters(string: str) -> None:
    if not string.isascii() and tree.text(string) is tree.NOTHING:
        raise GrammarError("it has a surrogate, which is not a character")


def _unescaped(escape: re.Match[str]) -> str:
    return _ESCAPED.get(escape[0]) or chr(int(escape[0][2:], 16))


def _longest_first(options: list[_Pattern]) -> _Pattern:
    def rank(option: _Pattern) -> tuple[int, int, int]:
        length = len(option.value)
        if option.is_string:
            return -length, -length, -length
        root = _read(option.regex()).tree
        return -root.longest, -root.shortest, -length

    if len(options) == 1:
        return options[0]
    return _Pattern(f"(?:{'|'.join(each.regex() for each in sorted(options, key=rank))})")


def _has_bare_alternatives(regex: str) -> bool:
    depth = 0
    for piece in re.findall(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]?|[()|]", regex, re.DOTALL):
        depth += (piece == "(") - (piece == ")")
        if piece == "|" and not depth:
            return True
    return False


@counted(maxsize=512)
def _read(regex: str) -> Regex:
    return read(regex, dialects.LARK)


def _root(regex: str) -> tree.Node:
    root = terminals.without_pasted_anchors(_read(regex).tree)
    if root.shortest == 0:
        check_may_be_empty(root)
        raise EmptyTerminalError
    return root


def check_may_be_empty(root: tree.Node) -> None:
    if root.has_looks:
        raise UnsupportedError(
            "it has an assertion, and can match the empty text",
            hint="put the assertion in the terminal beside it",
        )


@counted(maxsize=512)
def _matches(regex: str) -> terminals.Terminal:
    root = _root(regex)
    # A lazy part or a lookaround shows that its writer counts on where the first match ends.
    is_ordered = root.has_looks or tree.has_lazy_repeat(root)
    forms, warnings = (terminals.first_matches if is_ordered else terminals.all_matches)(root)
    return terminals.Terminal(forms, _read(regex).warnings + warnings)


@counted(maxsize=64)
def _machine(regex: str) -> Machine:
    return terminals.machine_of(_root(regex), is_ordered=True)
