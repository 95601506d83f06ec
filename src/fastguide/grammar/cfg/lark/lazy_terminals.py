"""llguidance's lexer stops as soon as a lazy word matches, and drops the others in progress.

So in `(call)* TEXT`, the free text cannot run past the start of a call. Here each word loses the
texts that start with a match of a *rival*: a lazy word that can begin at the same place.
"""

from typing import NamedTuple, TypeAlias

from fastguide.grammar.cfg.graph import body_of, high_of, postorder, rules_in
from fastguide.grammar.cfg.lark.leaves import Terminal
from fastguide.grammar.input.work import spend
from fastguide.grammar.regex import terminals, tree
from fastguide.ir import charset, expression as ex, kinds
from fastguide.ir.expression import Expression

_Words: TypeAlias = frozenset[Terminal]
_NONE: _Words = frozenset()
_PART_WORK = 4


class _Outline(NamedTuple):
    """The lazy words that can begin a part, and those that can go on with it where it could end."""

    may_be_empty: bool = False
    first: _Words = _NONE
    further: _Words = _NONE

    def then(self, other: "_Outline") -> "_Outline":
        return _Outline(
            self.may_be_empty and other.may_be_empty,
            self.first | other.first if self.may_be_empty else self.first,
            self.further | other.further if other.may_be_empty else other.further,
        )


class LazyTerminals:
    def __init__(self, start: Expression) -> None:
        self.words: list[Terminal] = []  # Those that it has made.
        self._start = start
        self._outlines: dict[Expression, _Outline] = {}
        self._copies: dict[tuple[Expression, _Words, _Words], Expression] = {}
        self._cut: dict[tuple[object, ...], Terminal] = {}
        rules = list(postorder(start, rules_in, set()))
        is_settled = False
        while not is_settled:
            is_settled = True
            for rule in rules:
                if (outline := self._outline(body_of(rule))) != self._outline(rule):
                    self._outlines[rule] = outline
                    is_settled = False

    def apply(self) -> Expression:
        """A rule for the same grammar, whose words give way to their rivals."""
        start = self._rewrite(self._start, _NONE, _NONE)
        done = 0
        while done < len(self._copies):
            for (rule, here, after), copy in list(self._copies.items())[done:]:
                ex.define(copy, self._rewrite(body_of(rule), here, after))
                done += 1
        return start

    def _outline(self, part: Expression) -> _Outline:
        spend(_PART_WORK)
        if part.kind == kinds.RULE:
            return self._outlines.get(part, _Outline())
        inner = [self._outline(operand) for operand in part.operands]
        if part.kind == kinds.CONCAT:
            return _in_sequence(inner)
        if part.kind not in (kinds.UNION, kinds.REPEAT):
            is_lazy = isinstance(part, Terminal) and part.is_lazy
            return _Outline(part is ex.BLANK, frozenset([part]) if is_lazy else _NONE)  # type: ignore[list-item]
        is_repeat = part.kind == kinds.REPEAT
        may_be_empty = any(each.may_be_empty for each in inner) or (is_repeat and not part.low)
        first = _NONE.union(*[each.first for each in inner])
        further = _NONE.union(*[each.further for each in inner])
        may_go_on = may_be_empty or (is_repeat and part.low < part.high)
        return _Outline(may_be_empty, first, further | first if may_go_on else further)

    def _rewrite(self, part: Expression, here: _Words, after: _Words) -> Expression:
        """Rewrite a part so that it has only the texts which no rival takes first.

        `here` has the rivals from outside at the part's start, and `after` those at its end.
        """
        outline = self._outline(part)
        here |= outline.first | after if outline.may_be_empty else outline.first
        if isinstance(part, Terminal):
            return self._without(part, here)
        if part.kind == kinds.RULE:
            return self._copies.setdefault((part, here, after), ex.rule())
        if part.kind == kinds.UNION:
            return ex.union(*[self._rewrite(option, here, after) for option in part.operands])
        if part.kind == kinds.CONCAT:
            return self._rewrite_sequence(part.operands, here, after)
        if part.kind != kinds.REPEAT or part.high == 0:
            return part
        body = part.operands[0]
        high = high_of(part)
        between = after | outline.first if high != 1 else after
        once = self._rewrite(body, here, between)
        later = between | outline.further
        if later == here or high == 1:
            return ex.repeat(once, part.low, high)
        others = ex.repeat(
            self._rewrite(body, later, between), max(part.low - 1, 0), high and high - 1
        )
        return ex.concat(once, others) if part.low else ex.optional(ex.concat(once, others))

    def _rewrite_sequence(
        self, items: tuple[Expression, ...], here: _Words, after: _Words
    ) -> Expression:
        outlines = [self._outline(item) for item in items]
        rests = [_Outline(False, after)]
        for outline in reversed(outlines[1:]):
            rests.append(outline.then(rests[-1]))
        parts = []
        for item, outline, rest in zip(items, outlines, reversed(rests), strict=True):
            parts.append(self._rewrite(item, here, rest.first))
            here = here | outline.further if outline.may_be_empty else outline.further
        return ex.concat(*parts)

    def _without(self, word: Terminal, rivals: _Words) -> Terminal:
        regex = word.as_regex()
        starts = [
            rival.as_regex()
            for rival in sorted(rivals, key=lambda rival: rival.serial)
            if charset.overlap(rival.as_regex().first, regex.first)
        ]
        spend(len(rivals))
        if starts in ([], [regex]) or regex.has_looks:
            return word
        key = (word, *dict.fromkeys(starts))
        if key not in self._cut:
            rest = terminals.without_starts(regex, tree.choice(list(key[1:])), word.is_lazy)  # type: ignore[arg-type]
            self._cut[key] = Terminal.of_regex(rest)
            self.words.append(self._cut[key])
        return self._cut[key]


def _in_sequence(outlines: list[_Outline]) -> _Outline:
    whole = _Outline(may_be_empty=True)
    for outline in outlines:
        whole = whole.then(outline)
    return whole
