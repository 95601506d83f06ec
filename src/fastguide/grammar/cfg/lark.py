"""Lark grammars, with the language of Lark's Earley parser and its `dynamic_complete` lexer."""

import itertools
from collections.abc import Sequence

from lark.grammar import Symbol
from lark.lexer import Pattern

from fastguide.errors import GrammarError, UnsupportedError
from fastguide.grammar.cfg.graph import Linker
from fastguide.grammar.cfg.lark_loading import load, place_of_name
from fastguide.grammar.cfg.left_recursion import remove_left_recursion
from fastguide.grammar.cfg.source import line_and_column
from fastguide.grammar.regex import assertions
from fastguide.grammar.regex.priorities import whole_matches
from fastguide.ir import charset
from fastguide.ir import expression as ex
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression
from fastguide.ir.machine import Machine


def lower(
    text: str, start: str, imports: dict[str, str], max_ignored: int | None = None
) -> Expression:
    expanded, patterns, ignored = load(text, start, dict(imports))
    alternatives: dict[str, list[Sequence[Symbol]]] = {}
    for rule in expanded:
        alternatives.setdefault(str(rule.origin.name), []).append(rule.expansion)
    if start not in alternatives:
        raise GrammarError(
            f"invalid Lark at line 1, column 1: there is no rule {start!r} to start from; "
            "define it, or pass start="
        )
    terminals = _Terminals(text, patterns, ignored, max_ignored)
    rules = {name: ex.rule() for name in alternatives}
    for name, expansions in alternatives.items():
        rows = [
            [terminals.lower(each.name) if each.is_term else rules[each.name] for each in expansion]
            for expansion in expansions
        ]
        ex.define(rules[name], _factored(rows))
    remove_left_recursion(rules[start])
    return ex.concat(Linker().link(rules[start]), terminals.trailing())


def place_of_rule(text: str, name: str) -> str:
    return place_of_name(text, name, is_definition=True)


def _factored(rows: list[list[Expression]]) -> Expression:
    """Lark writes each optional part out as two alternatives. Their common starts merge again."""
    groups: dict[Expression, list[list[Expression]]] = {}
    for row in rows:
        groups.setdefault(row[0] if row else ex.BLANK, []).append(row)
    options = []
    for group in groups.values():
        columns = zip(*group, strict=False)
        shared = [
            each[0] for each in itertools.takewhile(lambda each: len(set(each)) == 1, columns)
        ]
        rests = [row[len(shared) :] for row in group]
        options.append(ex.concat(*shared, _factored(rests) if any(rests) else ex.BLANK))
    return ex.union(*options)


class _Terminals:
    """Each is one text, with the ignored terminals before it, since tokens so often span both."""

    def __init__(
        self, text: str, patterns: dict[str, Pattern], ignored: list[str], longest: int | None
    ) -> None:
        self._longest = longest
        self._text = text
        self._patterns = patterns
        self._ignored = [self._machine(name) for name in ignored]
        self._lowered: dict[str, Expression] = {}
        self._gaps: dict[tuple[bool, ...], Expression] = {}

    def lower(self, name: str) -> Expression:
        if name not in self._lowered:
            pattern = self._patterns.get(name)
            if pattern is None or pattern.type != "str" or pattern.flags or not pattern.value:
                machine = self._machine(name)
                text = self._after_gap(machine.first_characters(), machine.expression())
            elif self._ignored:
                text = self._after_gap(charset.of(pattern.value[0]), ex.words([pattern.value]))
            else:
                text = ex.literal(pattern.value)
            self._lowered[name] = text
        return self._lowered[name]

    def trailing(self) -> Expression:
        return ex.text(self._gap(())) if self._ignored and self._longest is None else ex.BLANK

    def _after_gap(self, first: CharSet, terminal: Expression) -> Expression:
        whole = ex.concat(self._gap(first), terminal)
        if self._longest is not None and self._ignored:
            loose = ex.repeat(ex.union(*[machine.expression() for machine in self._ignored]))
            short = ex.concat(ex.with_length(loose, 0, self._longest), terminal)
            whole = ex.intersection(whole, short)
        return ex.text(whole)

    def _machine(self, name: str) -> Machine:
        if (pattern := self._patterns.get(name)) is None:
            raise UnsupportedError(
                f"the terminal {name} at {place_of_name(self._text, name)} is only declared, and "
                "no post-lexer, such as one for indentation, can be honoured; give it a pattern"
            )
        try:
            machine = whole_matches(pattern.to_regexp())
            if 0 in machine.accepting:
                raise GrammarError("matches the empty text")
        except GrammarError as error:
            place = place_of_name(self._text, name, is_definition=True)
            if name.startswith("__") and pattern.raw and pattern.raw in self._text:  # Inline.
                name, place = pattern.raw, line_and_column(self._text, self._text.find(pattern.raw))
            raise type(error)(f"the terminal {name} at {place} {error}; rewrite it") from None
        return machine

    def _gap(self, following: CharSet) -> Expression:
        """Any ignored text before a terminal with these first characters, or before the end."""
        starts = [machine.first_characters() for machine in self._ignored]
        are_free = tuple(
            _may_stop_anywhere(machine, charset.union(following, *starts[:n], *starts[n + 1 :]))
            for n, machine in enumerate(self._ignored)
        )
        key = (bool(following), *are_free)
        if key not in self._gaps:
            options = [
                machine.expression() if is_free else _whole_match(machine, is_last=not following)
                for machine, is_free in zip(self._ignored, are_free, strict=True)
            ]
            self._gaps[key] = ex.repeat(ex.union(*options)) if options else ex.BLANK
        return self._gaps[key]


def _may_stop_anywhere(machine: Machine, following: CharSet) -> bool:
    """Whether an ignored terminal need not be held to its whole match.

    That is so if nothing else can follow with a character that would lengthen it, and if starting
    it afresh is the same as going on.
    """
    for state in machine.accepting:
        longer = machine.first_characters(state)
        if charset.difference(longer, following) != longer:
            return False
        moves, fresh = machine.moves[state], machine.moves[0]
        if any(fresh.get(symbol, target) != target for symbol, target in moves.items()):
            return False
    return True


def _whole_match(machine: Machine, is_last: bool) -> Expression:
    """An ignored terminal, where the text after it cannot lengthen its match."""
    options = []
    for state in machine.accepting:
        longer = machine.after(state)
        barred = ex.concat(longer.expression(), ex.ANY_TEXT)
        if not is_last:  # The next terminal must settle it, since the one after is out of sight.
            unsettled = longer._replace(accepting=range(1, len(longer.moves)))
            barred = ex.union(barred, unsettled.expression())
        ending_here = machine._replace(accepting={state}).expression()
        options.append(ex.concat(ending_here, assertions.rest_is(ex.complement(barred))))
    return ex.union(*options)
