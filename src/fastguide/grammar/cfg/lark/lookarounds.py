"""Words that depend on their neighbours, as a keyword that ends in `\\b` does.

A *seam* is what is known between two words: which tests the last character passes, and what the
next one may be. Each rule is copied for every pair of seams that it can start and end in, and each
word becomes the text that leads from one seam to the next.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from fastguide.errors import UnsupportedError
from fastguide.grammar.cfg.graph import body_of, high_of
from fastguide.grammar.cfg.lark.ignored_text import Gaps
from fastguide.grammar.cfg.lark.leaves import Terminal
from fastguide.grammar.cfg.token_counts import Counted
from fastguide.grammar.input.work import spend
from fastguide.grammar.regex import assertions
from fastguide.grammar.regex.determinise import ANY_SIDE, Side
from fastguide.grammar.regex.terminals import TerminalVariant
from fastguide.ir import charset, expression as ex, kinds
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression, Named
from fastguide.ir.machine import partition

_NOT_AT_START = Side(charset.EVERYTHING, False)
_PART_WORK = 6
_TEXT_WORK = 40


class _Seam(NamedTuple):
    passed: int  # A bit for each test of the preceding character that holds.
    following: Side


_Ways: TypeAlias = dict[_Seam, Expression]
"""The texts of a part, by the seam that they end in."""

_Copy: TypeAlias = tuple[Expression, _Seam]


def plain_text(word: Terminal, gaps: Gaps) -> Expression:
    """A word that needs nothing of its neighbours."""
    if word.strings and not gaps.first:
        return ex.literals(word.strings)
    return ex.text(ex.union(*[gaps.before(form.body, form.first) for form in word.forms]))


class Seams:
    def __init__(self, words: Iterable[Terminal], gaps: Gaps, has_first_gap: bool) -> None:
        self._gaps = gaps
        self._gap_test = ANY_SIDE if has_first_gap else _NOT_AT_START
        tests = [self._gap_test, *(form.before for word in words for form in word.forms)]
        self._bits = {side: 1 << number for number, side in enumerate(dict.fromkeys(tests))}
        self._classes = list(zip(*partition([side.characters for side in self._bits]), strict=True))
        self._copies: dict[_Copy, _Ways] = {}  # Their values are rules.
        self._users: dict[_Copy, dict[_Copy, None]] = {}
        self._queue: dict[_Copy, None] = {}
        self._current: _Copy
        self._walked: dict[_Copy, _Ways] = {}
        self._texts: dict[_Copy, _Ways] = {}
        self._rounds: dict[tuple[Expression, int, int | None], Expression] = {}

    def thread(self, start: Expression, has_last_gap: bool) -> Expression:
        """A rule for the same grammar, with texts in place of its words."""
        first = _Seam(sum(bit for side, bit in self._bits.items() if side.is_edge), ANY_SIDE)
        self._current = (start, first)
        ways = self._rule(start, first)
        while self._queue:  # A copy is built again when one that it uses can end in a new seam.
            rule, seam = self._current = self._queue.popitem()[0]
            self._walked = {}
            copies = self._copies[rule, seam]
            for end, body in self._walk(body_of(rule), seam).items():
                if end not in copies:
                    copies[end] = ex.rule()
                    self._queue |= self._users[rule, seam]
                ex.define(copies[end], body)
        options = [ex.concat(way, self._ending(end, has_last_gap)) for end, way in ways.items()]
        ex.define(whole := ex.rule(), ex.union(*options))
        return whole

    def _ending(self, seam: _Seam, has_last_gap: bool) -> Expression:
        gap = self._gaps.before(ex.BLANK, (), fewest=1) if has_last_gap else ex.NOTHING
        text = ex.text(_starting_with(seam.following.characters, gap, self._gaps.first))
        return ex.optional(text) if seam.following.is_edge else text

    def _rule(self, rule: Expression, seam: _Seam) -> _Ways:
        if (rule, seam) not in self._copies:
            self._copies[rule, seam] = {}
            self._queue[rule, seam] = None
        self._users.setdefault((rule, seam), {})[self._current] = None
        return self._copies[rule, seam]

    def _walk(self, part: Expression, seam: _Seam) -> _Ways:
        spend(_PART_WORK)
        if (part, seam) not in self._walked:
            self._walked[part, seam] = self._ways(part, seam)
        return self._walked[part, seam]

    def _ways(self, part: Expression, seam: _Seam) -> _Ways:
        match part.kind:
            case kinds.RULE:
                return self._rule(part, seam)
            case kinds.UNION:
                options = (self._walk(option, seam) for option in part.operands)
                return _merged(way for ways in options for way in ways.items())
            case kinds.CONCAT:
                return self._sequence(part.operands, seam)
            case kinds.REPEAT:
                return self._repeat(part.operands[0], part.low, high_of(part), seam)
            case kinds.BLANK | kinds.NOTHING:
                return {seam: part} if part is ex.BLANK else {}
        if (part, seam) not in self._texts:
            self._texts[part, seam] = self._leaf(part, seam)
        return self._texts[part, seam]

    def _sequence(self, items: tuple[Expression, ...], seam: _Seam) -> _Ways:
        so_far: dict[_Seam, list[Expression]] = {seam: []}
        for item in items:
            longer: dict[_Seam, list[list[Expression]]] = {}
            for middle, parts in so_far.items():
                spend(len(parts) // 16)
                for end, way in self._walk(item, middle).items():
                    longer.setdefault(end, []).append([*parts, way])
            so_far = {
                end: rows[0] if len(rows) == 1 else [_rule_for(rows)]
                for end, rows in longer.items()
            }
        return {end: ex.concat(*parts) for end, parts in so_far.items()}

    def _repeat(self, body: Expression, low: int, high: int | None, seam: _Seam) -> _Ways:
        ways = self._walk(body, seam) if high != 0 else {}
        if ways.keys() <= {seam}:
            return (
                {seam: ex.repeat(ways.get(seam, ex.NOTHING), low, high)} if ways or not low else {}
            )
        if (body, low, high) not in self._rounds:  # A rule for one round, and then the others.
            rule = self._rounds[body, low, high] = ex.rule()
            more = ex.concat(body, ex.repeat(body, max(low - 1, 0), high and high - 1))
            ex.define(rule, more if low else ex.optional(more))
        return self._rule(self._rounds[body, low, high], seam)

    def _leaf(self, leaf: Expression, seam: _Seam) -> _Ways:
        if isinstance(leaf, Terminal):
            return _merged(way for form in leaf.forms for way in self._word(leaf, form, seam))
        if seam.following != ANY_SIDE:
            raise UnsupportedError(
                "a terminal looks ahead at a token or an embedded grammar",
                hint="remove its assertion",
            )
        takes_gap = isinstance(leaf, Named | Counted) and self._passes(seam, self._gap_test)
        gap = ex.text(self._gaps.before(ex.BLANK, (), fewest=1)) if takes_gap else ex.NOTHING
        passed = sum(b for side, b in self._bits.items() if side.characters == charset.EVERYTHING)
        return {_Seam(passed, ANY_SIDE): ex.concat(ex.optional(gap), leaf)}

    def _passes(self, seam: _Seam, test: Side) -> bool:
        return bool(seam.passed & self._bits[test])

    def _word(
        self, word: Terminal, form: TerminalVariant, seam: _Seam
    ) -> Iterable[tuple[_Seam, Expression]]:
        for members, passed in self._classes:
            if charset.overlap(members, form.last):
                spend(_TEXT_WORK + len(members) // 4)
                context = assertions.Lookbehinds()
                body = ex.concat(form.body, _ending_with(members, form.last, context))
                if (text := self._with_gap(form, body, seam, context)) is not ex.NOTHING:
                    yield _Seam(passed, form.after), ex.text(context.around(text))

    def _with_gap(
        self, form: TerminalVariant, body: Expression, seam: _Seam, context: assertions.Lookbehinds
    ) -> Expression:
        allowed = seam.following.characters
        gaps = self._gaps
        bare = _starting_with(allowed, body, form.first)
        bare = bare if self._passes(seam, form.before) else ex.NOTHING
        if not gaps.first or not self._passes(seam, self._gap_test):
            return bare
        test = _ending_with(form.before.characters, gaps.last, context)
        if bare is body and test is ex.BLANK and charset.is_subset(gaps.first, allowed):
            return gaps.before(body, form.first)
        spaced = gaps.before(ex.concat(test, body), form.first, fewest=1)
        return ex.union(bare, _starting_with(allowed, spaced, gaps.first))


def _starting_with(allowed: CharSet, body: Expression, first: CharSet) -> Expression:
    if charset.is_subset(first, allowed):
        return body
    is_possible = charset.overlap(first, allowed)
    return ex.concat(assertions.ahead(ex.chars(allowed)), body) if is_possible else ex.NOTHING


def _ending_with(allowed: CharSet, last: CharSet, context: assertions.Lookbehinds) -> Expression:
    """A test that the character before, which is among `last`, is allowed."""
    if charset.is_subset(last, allowed):
        return ex.BLANK
    return context.after(allowed) if charset.overlap(last, allowed) else ex.NOTHING


def _merged(ways: Iterable[tuple[_Seam, Expression]]) -> _Ways:
    options: dict[_Seam, list[Expression]] = {}
    for seam, way in ways:
        options.setdefault(seam, []).append(way)
    return {seam: ex.union(*each) for seam, each in options.items()}


def _rule_for(rows: list[list[Expression]]) -> Expression:
    """A rule, so that no later walk goes through the shared rows once for each use."""
    ex.define(rule := ex.rule(), ex.union(*[ex.concat(*row) for row in rows]))
    return rule
