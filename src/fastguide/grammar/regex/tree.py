"""A regex as a tree, with its flags applied. It keeps the order of preference among matches.

Nodes may be shared, and compare by identity.
"""

from collections.abc import Iterable

from fastguide.grammar.input.work import spend
from fastguide.ir import charset
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression
from fastguide.lazy import cached_property

ENDLESS = 1 << 64
"""The longest length of a node that has no longest text. Lengths saturate here."""

_NODE_WORK = 3


class Node:
    """`shortest` and `longest` bound its texts' lengths, and the sets cover their characters."""

    children: tuple["Node", ...] = ()
    shortest = longest = 0
    has_looks = False

    def _adopt(self, children: Iterable["Node"]) -> None:
        self.children = tuple(children)
        spend(_NODE_WORK + len(self.children))
        for child in self.children:
            if child.has_looks:
                self.has_looks = True

    @cached_property
    def first(self) -> CharSet:
        return unite([child.first for child in self.children])

    @cached_property
    def last(self) -> CharSet:
        return unite([child.last for child in self.children])

    @cached_property
    def alphabet(self) -> CharSet:
        return unite([child.alphabet for child in self.children])

    @cached_property
    def size(self) -> int:
        """Its characters and classes, with every count unrolled."""
        return min(sum([child.size for child in self.children]), ENDLESS)

    def with_children(self, children: list["Node"]) -> "Node":
        raise NotImplementedError


class Chars(Node):
    """One character of a set."""

    shortest = longest = size = 1

    def __init__(self, members: CharSet) -> None:
        self.members = self.first = self.last = self.alphabet = members


class Text(Node):
    """A literal of two characters or more."""

    def __init__(self, string: str) -> None:
        self.string = string
        self.shortest = self.longest = self.size = len(string)

    @cached_property
    def first(self) -> CharSet:
        return charset.of(self.string[0])

    @cached_property
    def last(self) -> CharSet:
        return charset.of(self.string[-1])

    @cached_property
    def alphabet(self) -> CharSet:
        return charset.of(set(self.string))


class Sequence(Node):
    def __init__(self, items: Iterable[Node]) -> None:
        self._adopt(items)
        self.shortest = min(sum([item.shortest for item in self.children]), ENDLESS)
        self.longest = min(sum([item.longest for item in self.children]), ENDLESS)

    @cached_property
    def first(self) -> CharSet:
        return unite([item.first for item in _up_to_a_required_one(self.children)])

    @cached_property
    def last(self) -> CharSet:
        return unite([item.last for item in _up_to_a_required_one(self.children[::-1])])

    def with_children(self, children: list[Node]) -> Node:
        return sequence(children)


class Choice(Node):
    def __init__(self, options: Iterable[Node]) -> None:
        self._adopt(options)
        self.shortest = min([option.shortest for option in self.children])
        self.longest = max([option.longest for option in self.children])

    def with_children(self, children: list[Node]) -> Node:
        return choice(children)


class Repeat(Node):
    def __init__(self, body: Node, low: int, high: int | None, is_lazy: bool = False) -> None:
        self._adopt([body])
        self.body = body
        self.low = low
        self.high = high
        self.is_lazy = is_lazy
        self.shortest = min(body.shortest * low, ENDLESS)
        self.longest = min(body.longest * (ENDLESS if high is None else high), ENDLESS)

    @cached_property
    def size(self) -> int:
        return min((self.body.size + 1) * (self.high or self.low + 1), ENDLESS)

    def with_children(self, children: list[Node]) -> Node:
        return Repeat(children[0], self.low, self.high, self.is_lazy)


class Look(Node):
    """A lookahead or lookbehind. Anchors and word boundaries are made of these."""

    has_looks = True

    def __init__(self, body: Node, is_ahead: bool, is_negated: bool = False) -> None:
        self._adopt([body])
        self.body = body
        self.is_ahead = is_ahead
        self.is_negated = is_negated
        self.first = self.last = self.alphabet = ()

    def with_children(self, children: list[Node]) -> Node:
        return Look(children[0], self.is_ahead, self.is_negated)


class Intersection(Node):
    """The texts that all its children match. None of them has a `Look`."""

    size = ENDLESS

    def __init__(self, operands: Iterable[Node]) -> None:
        self._adopt(operands)
        self.shortest = max(operand.shortest for operand in self.children)
        self.longest = min(operand.longest for operand in self.children)


class Complement(Node):
    """The texts that its child does not match. That has no `Look`."""

    longest = size = ENDLESS

    def __init__(self, body: Node) -> None:
        self._adopt([body])
        self.body = body
        self.shortest = int(body.shortest == 0)
        self.first = self.last = self.alphabet = charset.EVERYTHING


class Lowered(Node):
    """An expression that is made already. It has no empty text, and no lookaround."""

    shortest = 1
    longest = ENDLESS
    size = ENDLESS

    def __init__(self, expression: Expression, first: CharSet, last: CharSet) -> None:
        self.expression = expression
        self.first = first
        self.last = last
        self.alphabet = charset.EVERYTHING


def unite(sets: list[CharSet]) -> CharSet:
    """`charset.union`, with its work counted."""
    if len(sets) == 1:
        return sets[0]
    sizes = [len(members) for members in sets]
    largest = max(sizes, default=0)
    spend(2 + sum(sizes) - largest + largest // 32)
    return charset.union(*sets)


def _up_to_a_required_one(items: tuple[Node, ...]) -> tuple[Node, ...]:
    return items[: next((n + 1 for n, item in enumerate(items) if item.shortest), len(items))]


def text(string: str) -> Node:
    spend(_NODE_WORK + len(string) // 8)
    if not string.isascii() and len(string.encode(errors="ignore").decode()) < len(string):
        return NOTHING  # No text holds a surrogate.
    if len(string) == 1:
        return Chars(charset.of(string))
    return Text(string) if string else EMPTY


def sequence(items: list[Node]) -> Node:
    return Sequence(items) if len(items) > 1 else items[0] if items else EMPTY


def choice(options: list[Node]) -> Node:
    if len(options) == 1:
        return options[0]
    if all(isinstance(option, Chars) for option in options):
        return Chars(unite([option.first for option in options]))
    return Choice(options)


def not_ahead(body: Node) -> Node:
    return Look(body, is_ahead=True, is_negated=True)


def word_boundary(word: Node, is_negated: bool) -> Node:
    return Choice(
        Sequence([Look(word, False, after_other), Look(word, True, after_other == is_negated)])
        for after_other in (False, True)
    )


def has_lazy_repeat(root: Node) -> bool:
    nodes = [root]
    for node in nodes:
        nodes += node.children
    return any(isinstance(node, Repeat) and node.is_lazy for node in nodes)


def nonempty(node: Node) -> Node:
    """The texts of a node without looks, but for the empty one."""
    if node.shortest:
        return node
    if isinstance(node, Choice):
        return choice([nonempty(option) for option in node.children])
    if isinstance(node, Sequence):
        items = node.children
        return choice([Sequence([nonempty(item), *items[n + 1 :]]) for n, item in enumerate(items)])
    if not isinstance(node, Repeat):
        return Intersection([node, Repeat(ANY, 1, None)])
    if node.high == 0:
        return NOTHING
    return Repeat(nonempty(node.body), 1, node.high)


EMPTY = Sequence([])
NOTHING = Chars(())
ANY = Chars(charset.EVERYTHING)
ANY_TEXT = Repeat(ANY, 0, None)
NOT_NEWLINE = Chars(charset.complement(charset.of("\n")))

START = Look(ANY, is_ahead=False, is_negated=True)
END = not_ahead(ANY)
END_OR_LAST_NEWLINE = Look(Sequence([Repeat(text("\n"), 0, 1), END]), is_ahead=True)
LINE_START = Look(NOT_NEWLINE, is_ahead=False, is_negated=True)
LINE_END = not_ahead(NOT_NEWLINE)
