"""The texts that `re.match` consumes whole. Here laziness and the order of alternatives count.

`re` takes a later way through a choice only if no earlier way matches any start of the remaining
text. A negative lookahead, a *guard*, says just that. Most regexes need none.
"""

import itertools
from typing import NamedTuple

from fastguide.grammar.regex import tree
from fastguide.grammar.regex.tree import Node
from fastguide.ir import charset
from fastguide.ir.charset import CharSet


class _NoGuardError(Exception):
    """The guard would differ from one round of a repeat to the next."""


class _Rest(NamedTuple):
    """What follows a place, up to the end of the regex. The lengths are bounds."""

    first: CharSet
    shortest: int
    longest: int
    test: Node | None  # It matches a start of the same texts, if that can be said without a count.

    def after(self, node: Node) -> "_Rest":
        first = node.first if node.shortest else tree.unite([node.first, self.first])
        test = self.test
        if test and (node.shortest or test is not tree.EMPTY):
            test = tree.Sequence([node, test])
        return _Rest(first, node.shortest + self.shortest, node.longest + self.longest, test)

    def can_preempt(self, other: "_Rest") -> bool:
        """Whether this may match a proper start of one of the other's texts. No is certain."""
        may_compete = self.shortest == 0 or charset.overlap(self.first, other.first)
        return may_compete and self.shortest < other.longest

    def guard(self) -> Node:
        if self.test is None:
            raise _NoGuardError
        return tree.not_ahead(self.test)


def with_guards(root: Node) -> Node | None:
    """A tree whose full matches are these texts, if there is one. `root` has no lookarounds."""
    try:
        return _guarded(root, _Rest((), 0, 0, tree.EMPTY))
    except _NoGuardError:
        return None


def _guarded(node: Node, rest: _Rest) -> Node:
    """The node itself, if it needs no guard."""
    if node.shortest == node.longest:
        return node
    if rest.shortest and not charset.overlap(node.alphabet, rest.first):
        return node  # However it matches, it ends at the same place.
    if isinstance(node, tree.Repeat):
        return _guarded_repeat(node, rest)
    if isinstance(node, tree.Choice):
        parts = _guarded_options(node.children, rest)
    else:
        parts = []
        for item in reversed(node.children):
            parts.append(_guarded(item, rest))
            rest = rest.after(item)
        parts.reverse()
    return node if tuple(parts) == node.children else node.with_children(parts)


def _guarded_options(options: tuple[Node, ...], rest: _Rest) -> list[Node]:
    words = [option.string for option in options if isinstance(option, tree.Text)]
    if len(words) == len(options) and _are_apart(words, rest):
        return list(options)
    guarded = [_guarded(options[0], rest)]
    earlier = options[0]
    for option in options[1:]:
        preferred = rest.after(earlier)
        guards = [preferred.guard()] if preferred.can_preempt(rest.after(option)) else []
        guarded.append(tree.sequence([*guards, _guarded(option, rest)]))
        earlier = tree.Choice([earlier, option])
    return guarded


def _are_apart(words: list[str], rest: _Rest) -> bool:
    """Whether no word is the start of another, unless it comes later and nothing follows."""
    ordered = sorted(zip(words, itertools.count()))
    starts: list[tuple[str, int]] = []  # Those of the current word, the shortest first.
    for word, index in ordered:
        while starts and not word.startswith(starts[-1][0]):
            starts.pop()
        if starts and (rest.longest or starts[-1][1] < index):
            return False
        starts.append((word, index))
    return True


def _guarded_repeat(node: tree.Repeat, rest: _Rest) -> Node:
    body = node.body
    low = node.low
    high = node.high
    if (low, high) == (0, 1):
        options = (tree.EMPTY, body) if node.is_lazy else (body, tree.EMPTY)
        parts = _guarded_options(options, rest)
        return node if tuple(parts) == options else tree.Choice(parts)
    if not body.shortest:
        raise _NoGuardError
    again = rest.after(tree.Repeat(body, 0, high))  # What follows a round that is not owed.
    if high is not None and rest.test is not tree.EMPTY:
        again = again._replace(test=None)
    inner = _guarded(body, again._replace(test=None) if low > 1 else again)
    more = again.after(body)
    preferred, other = (rest, more) if node.is_lazy else (more, rest)
    if low == high or not preferred.can_preempt(other):
        return node if inner is body else node.with_children([inner])
    if node.is_lazy:
        rounds = tree.Repeat(tree.Sequence([rest.guard(), inner]), 0, high and high - low)
        return tree.Sequence([tree.Repeat(inner, low, low), rounds])
    stuck = tree.Sequence([tree.Repeat(inner, low, high), more.guard()])
    return stuck if high is None else tree.Choice([stuck, tree.Repeat(inner, high, high)])
