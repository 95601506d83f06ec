"""Anchors and lookarounds as expressions."""

from fastguide.ir import charset, expression as ex, kinds
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression


def ahead(body: Expression, negated: bool = False) -> Expression:
    rest = ex.concat(body, ex.ANY_TEXT)
    return rest_is(ex.complement(rest) if negated else rest)


def rest_is(condition: Expression) -> Expression:
    return Expression(kinds.AHEAD, (condition,))


def _after_set(bit: int, negated: bool) -> Expression:
    contexts = range(2**kinds.CONTEXT_SETS)
    matching = sum(1 << context for context in contexts if bool(context >> bit & 1) != negated)
    return Expression(kinds.BEHIND, low=matching)


_NEWLINE = ex.chars(charset.of("\n"))

START = _after_set(0, negated=True)
END = rest_is(ex.BLANK)
END_OR_LAST_NEWLINE = rest_is(ex.optional(_NEWLINE))
LINE_END = rest_is(ex.optional(ex.concat(_NEWLINE, ex.ANY_TEXT)))


class BeyondContextError(Exception):
    """A lookbehind needs more than the engine keeps, which is a few classes of one character."""


class Lookbehinds:
    """The sets that one regex tests the previous character against."""

    def __init__(self) -> None:
        self._sets = [charset.EVERYTHING]  # The first tells the start of the text from the rest.

    def after(self, members: CharSet, negated: bool = False) -> Expression:
        if not members:
            return ex.BLANK if negated else ex.NOTHING
        if members not in self._sets:
            if len(self._sets) == kinds.CONTEXT_SETS:
                raise BeyondContextError
            self._sets.append(members)
        return _after_set(self._sets.index(members), negated)

    def whole_text(self, body: Expression, is_search: bool) -> Expression:
        """The texts that `body` matches in full, or for a search, anywhere."""
        padding = ex.ANY_TEXT if is_search else ex.BLANK
        ends = (END,) if is_search else (END, END_OR_LAST_NEWLINE, LINE_END)
        return self.around(_pad(_pad(body, 0, (START,), padding), -1, ends, padding))

    def around(self, body: Expression) -> Expression:
        """`body`, with the context that its lookbehinds need."""
        return Expression(kinds.CONTEXT, (body, ex.concat(*map(ex.chars, self._sets))))


def _pad(
    body: Expression, side: int, anchors: tuple[Expression, ...], padding: Expression
) -> Expression:
    """Put `padding` on one side of each branch, or remove the anchor that stands there.

    The engine understands anchors anywhere, but without them it need not search for dead ends.
    """
    if not _has_anchor(body, side, anchors):
        return ex.concat(body, padding) if side else ex.concat(padding, body)
    if body.kind == kinds.UNION:
        return ex.union(*(_pad(option, side, anchors, padding) for option in body.operands))
    if body.kind == kinds.CONCAT:
        parts = list(body.operands)
        parts[side] = _pad(parts[side], side, anchors, padding)
        return ex.concat(*parts)
    return ex.BLANK


def _has_anchor(body: Expression, side: int, anchors: tuple[Expression, ...]) -> bool:
    if body.kind == kinds.UNION:
        return any(_has_anchor(option, side, anchors) for option in body.operands)
    if body.kind == kinds.CONCAT:
        return _has_anchor(body.operands[side], side, anchors)
    return body in anchors
