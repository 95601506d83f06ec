"""Back-references. Where a group has few texts, the regex is written out once for each of them."""

from collections.abc import Callable

from fastguide import limits
from fastguide.grammar.input.work import spend
from fastguide.grammar.regex import tree
from fastguide.grammar.regex.tree import Node
from fastguide.ir import charset
from fastguide.ir.charset import CharSet


class NotFiniteError(Exception):
    """The back-reference cannot be written out. The message says why."""


class Group(tree.Sequence):
    """A capturing group. Only trees with a `Reference` need these, and those that find groups."""

    def __init__(self, number: int, body: Node) -> None:
        super().__init__([body])
        self.number = number

    def with_children(self, children: list[Node]) -> Node:
        return Group(self.number, children[0])


class Reference(Node):
    def __init__(self, number: int, fold: Callable[[CharSet], CharSet]) -> None:
        self.number = number
        self.fold = fold
        self.longest = tree.ENDLESS

    def spelled(self, value: str) -> Node:
        return tree.sequence([tree.Chars(self.fold(charset.of(each))) for each in value])


def written_out(root: Node, unset: Node) -> Node:
    """The same texts, with no `Reference`. `unset` is what one matches if its group has not."""
    while references := [node for node in _nodes(root) if isinstance(node, Reference)]:
        root = _Expansion(min(each.number for each in references), unset).within(root, False)
    return root


def _nodes(root: Node) -> list[Node]:
    nodes = [root]
    for node in nodes:
        spend(1)
        nodes += node.children
    return nodes


class _Expansion:
    """Removes the references to one group."""

    def __init__(self, number: int, unset: Node) -> None:
        self._number = number
        self._unset = unset

    def _find(self, root: Node, kind: type[Group | Reference]) -> Node | None:
        matches = (node for node in _nodes(root) if isinstance(node, kind))
        return next((node for node in matches if node.number == self._number), None)

    def within(self, node: Node, is_repeated: bool) -> Node:
        """Find the smallest parts that hold both the group and its references, and expand them."""
        if not self._find(node, Reference):
            return node
        if not self._find(node, Group) or (isinstance(node, Group) and node.number == self._number):
            raise NotFiniteError("it does not follow its group in one sequence")
        items = list(node.children)
        last = max(n for n, item in enumerate(items) if self._find(item, Reference))
        first = min(n for n, item in enumerate(items) if self._find(item, Group))
        if isinstance(node, tree.Sequence) and first < last:
            if any(self._find(item, Reference) for item in items[: first + 1]):
                raise NotFiniteError("it is used both within a group and after it")
            rest = tree.Sequence(items[first + 1 : last + 1])
            expanded = self._cases(items[first], rest, is_repeated)
            return tree.sequence([*items[:first], expanded, *items[last + 1 :]])
        is_repeated |= isinstance(node, tree.Repeat) and node.high != 1
        return node.with_children([self.within(item, is_repeated) for item in items])

    def _cases(self, holder: Node, rest: Node, is_repeated: bool) -> Node:
        cases: list[Node] = []
        for head, value in self._captures(holder):
            if value is None and is_repeated:
                raise NotFiniteError("its group may be left out of a round")
            cases.append(tree.Sequence([head, self._replaced(rest, value)]))
        return tree.choice(cases)

    def _captures(self, node: Node) -> list[tuple[Node, str | None]]:
        """The node as alternatives, each with the text that it gives the group, if any."""
        if not self._find(node, Group):
            return [(node, None)]
        items = list(node.children)
        if isinstance(node, Group) and node.number == self._number:
            if any(isinstance(inner, Group) for inner in _nodes(items[0])):
                raise NotFiniteError("its group holds another")
            return [(Group(node.number, tree.text(value)), value) for value in _texts(items[0])]
        if isinstance(node, tree.Choice):
            return [case for option in items for case in self._captures(option)]
        if isinstance(node, tree.Repeat) and (node.low, node.high) == (0, 1):
            options = [node.body, tree.EMPTY]
            return self._captures(tree.Choice(options[::-1] if node.is_lazy else options))
        if not isinstance(node, tree.Sequence):
            raise NotFiniteError("its group is in a repeat or a lookaround")
        index = next(n for n, item in enumerate(items) if self._find(item, Group))
        return [
            (node.with_children([*items[:index], head, *items[index + 1 :]]), value)
            for head, value in self._captures(items[index])
        ]

    def _replaced(self, node: Node, value: str | None) -> Node:
        if isinstance(node, Reference) and node.number == self._number:
            return self._unset if value is None else node.spelled(value)
        children = [self._replaced(child, value) for child in node.children]
        spend(1)
        return node if tuple(children) == node.children else node.with_children(children)


def _texts(node: Node) -> list[str]:
    """All the texts of a node, in the order of preference."""
    most = limits.GROUP_VALUES
    if node.has_looks or node.longest > most:
        raise NotFiniteError("its group has a lookaround, or no short list of texts")
    if isinstance(node, tree.Text):
        return [node.string]
    if isinstance(node, tree.Chars):
        spans = charset.ranges(node.members)
        texts = [chr(point) for start, end in spans for point in range(start, end)[: most + 1]]
    elif isinstance(node, tree.Choice):
        texts = [text for option in node.children for text in _texts(option)]
    elif isinstance(node, tree.Repeat) and node.longest:
        counts = range(node.low, (node.high or 0) + 1)
        options = [tree.Sequence([node.body] * count) for count in counts]
        texts = _texts(tree.Choice(options if node.is_lazy else options[::-1]))
    else:
        texts = [""]
        if node.longest:
            for endings in map(_texts, node.children):
                texts = [text + ending for text in texts[: most + 1] for ending in endings]
                spend(len(texts) // 8)
    spend(len(texts))
    if len(texts) > most:
        raise NotFiniteError(f"its group has more than {most:,} texts")
    return list(dict.fromkeys(texts))
