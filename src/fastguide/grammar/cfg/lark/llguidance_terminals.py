"""Terminals as llguidance reads them. Each means all the texts of its regex, in Rust's syntax."""

import json
import re

from fastguide.errors import UnsupportedError
from fastguide.grammar.cfg.lark.definitions import Body, Definition, Scope, terminals_in_order
from fastguide.grammar.cfg.lark.embedded import substrings_of
from fastguide.grammar.cfg.lark.lark_terminals import (
    LarkTerminals,
    check_may_be_empty,
    check_range,
)
from fastguide.grammar.cfg.lark.leaves import Naming, Terminal, bodies_of, describe
from fastguide.grammar.cfg.lark.syntax import Part
from fastguide.grammar.input.work import counted
from fastguide.grammar.regex import dialects, terminals, tree
from fastguide.grammar.regex.reader import Regex, read
from fastguide.grammar.regex.tree import Node
from fastguide.ir import charset, expression as ex
from fastguide.ir.expression import Expression
from fastguide.ir.machine import Machine

# Lark's library writes these with lazy repeats, which would not end them in this dialect.
_COMMON = {"ESCAPED_STRING": r'"(?:[^"\\]|\\.)*"', "C_COMMENT": r"/\*(?:[^*]|\*+[^*/])*\*+/"}
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|.)")


class LlguidanceTerminals:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self.lazy_repeats: list[str] = []  # The terminals that have one.
        self._regexes: dict[Definition, Node] = {}
        self._literals: dict[str, Node] = {}
        self._words: dict[object, Expression] = {}

    def word(self, terminal: Definition | Body) -> Expression:
        regex = self._regex_of(terminal)
        if regex not in self._words:
            with Naming(terminal):
                word = self._words[regex] = _word(regex)
            if isinstance(word, Terminal):
                self.warnings += [f"{describe(terminal)} {warning}" for warning in word.warnings]
        return self._words[regex]

    def shortest_word(self, rule: Definition, ending: Body | None) -> Expression:
        """The word of a lazy rule, which ends as soon as it can."""
        parts = [self._regex_of(terminal) for terminal in (rule, ending) if terminal]
        with Naming(rule):
            regex = _without_looks(tree.sequence(parts))
            if regex.longest == 0:
                return ex.BLANK
            may_be_empty, regex = regex.shortest == 0, tree.nonempty(regex)
            word = Terminal.of_regex(terminals.without_starts(regex, regex, may_equal=True))
        word.regex = regex
        word.is_lazy = True
        return ex.optional(word) if may_be_empty else word

    def ignored(self, body: Body) -> Machine:
        regex = self._regex_of(body)
        with Naming(body):
            return terminals.machine_of(_nonempty(regex), is_ordered=False)

    def _regex_of(self, terminal: Definition | Body) -> Node:
        if isinstance(terminal, Body):
            with Naming(terminal):
                return self._regex(*terminal)
        for definition in terminals_in_order(terminal, self._regexes):
            with Naming(definition):
                self._regexes[definition] = self._defined(definition)
        return self._regexes[terminal]

    def _defined(self, definition: Definition) -> Node:
        name = definition.statement.name.value
        scope = definition.scope
        if scope.is_larks_own and name in _COMMON:
            return _read(_COMMON[name]).tree
        if scope.is_larks_own and "common" not in scope.source.name:  # llguidance has only that.
            word = LarkTerminals().word(definition)
            assert isinstance(word, Terminal)
            return tree.choice([tree.Lowered(*form[:3]) for form in word.forms])
        return tree.choice([self._regex(*body) for body in bodies_of(definition)])

    def _regex(self, part: Part, scope: Scope) -> Node:
        match part.kind:
            case "terminal" | "rule":
                return self._regex_of(scope.find_within_terminal(part))
            case "string" | "regex":
                if part.value not in self._literals:
                    self._literals[part.value] = self._literal(part, scope)
                return self._literals[part.value]
            case "range":
                first, last = (string_of(each, scope) for each in part.parts)
                check_range(part, scope, first, last)
                return tree.Chars(charset.between(first, last))
            case "%regex":
                return substrings_of(part, scope.source)
        inner = [self._regex(each, scope) for each in part.parts]
        match part.kind:
            case "sequence":
                return tree.sequence(inner)
            case "choice":
                return tree.choice(inner)
            case "repeat":
                return tree.Repeat(inner[0], *part.value[:2])
            case "&":
                return tree.Intersection(map(_without_looks, inner))
            case "~":
                return tree.Complement(_without_looks(inner[0]))
        raise scope.source.invalid(part.position, "this cannot stand in a terminal")

    def _literal(self, part: Part, scope: Scope) -> Node:
        written, _, flags = part.value[1:].rpartition(part.value[0])
        if part.kind == "string":
            if not flags:
                return tree.text(string_of(part, scope))
            written = re.escape(string_of(part, scope))
        root, warnings = _read(f"(?{flags}){written}" if flags else written)
        self.warnings += [f"{describe(Body(part, scope))} {warning}" for warning in warnings]
        if "?" in written and tree.has_lazy_repeat(root):
            self.lazy_repeats.append(describe(Body(part, scope)))
        return terminals.without_pasted_anchors(root)


def string_of(part: Part, scope: Scope) -> str:
    r"""Read a string, which has JSON's escapes and `\xNN`."""
    written = part.value.removesuffix("i")
    if "\\" not in written:
        return str(written[1:-1])
    written = _ESCAPE.sub(lambda each: rf"\u00{each[1]}" if each[1] else each[0], written)
    try:
        return str(json.loads(written, strict=False))
    except ValueError:
        cause = "this string has an escape that JSON lacks; write a backslash as \\\\"
        raise scope.source.invalid(part.position, cause) from None


@counted(maxsize=512)
def _read(regex: str) -> Regex:
    return read(regex, dialects.LLGUIDANCE)


def _word(regex: Node) -> Expression:
    if regex.longest == 0 and not regex.has_looks:
        return ex.BLANK if regex.shortest == 0 else ex.NOTHING
    word = Terminal.of_regex(_nonempty(regex))
    return word if regex.shortest else ex.optional(word)


def _nonempty(regex: Node) -> Node:
    if regex.shortest == 0:
        check_may_be_empty(regex)
    return tree.nonempty(regex)


def _without_looks(regex: Node) -> Node:
    if regex.has_looks:
        raise UnsupportedError(
            "it has an assertion beside &, ~ or lazy", hint="write it with & and ~ alone"
        )
    return regex
