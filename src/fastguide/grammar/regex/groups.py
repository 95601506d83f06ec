"""The named groups of a text that a regex matches, as `re.fullmatch` would give them.

It backtracks as `re` does, but never tries one instruction twice at one place. So its time grows
only with the lengths of the regex and the text. It also means that a repeated part which can match
nothing may end with another round than it does in `re`.
"""

from typing import TypeAlias

from fastguide.grammar.regex import dialects, nfa, tree
from fastguide.grammar.regex.back_references import Group
from fastguide.grammar.regex.reader import read_with_groups
from fastguide.grammar.regex.tree import Node
from fastguide.ir import charset

_Marks: TypeAlias = "tuple[int, int, _Marks] | None"
"""A group's number, negated at its end; a place in the text; and the earlier marks."""

_UNROLLED = 64  # A larger count is cut to the text's length first.


class NamedGroups:
    def __init__(self, pattern: str, flags: int) -> None:
        self._root, self.names = read_with_groups(pattern, dialects.PYTHON, flags)
        self._program: _Program | None = None
        self._has_large_counts = _has_large_counts(self._root)

    def of(self, text: str, is_open: bool) -> dict[str, str | None]:
        """With `is_open`, the text may be only the start of a match."""
        if self._program is None or self._has_large_counts:
            root = _within(self._root, len(text)) if self._has_large_counts else self._root
            self._program = _Program(tree.Sequence([root, tree.END]))
        program = self._program
        found = _Search(program, text, False).run(program.start, 0, None, set())
        if found is None and is_open:
            found = _Search(program, text, True).run(program.start, 0, None, set())
        values: dict[str, str | None] = dict.fromkeys(self.names.values())
        starts: dict[int, int] = {}
        for number, position in _in_order(found[0] if found else None):
            if name := self.names.get(abs(number)):
                starts[number] = position
                is_end = number < 0
                values[name] = (
                    text[starts[-number] : position] if is_end else text[position:] or None
                )
        return values


class _Program(nfa.Nfa):
    """A `FORK` with an argument marks an end of a group. A `BEHIND` has a body to run."""

    def __init__(self, root: Node) -> None:
        super().__init__(root)
        self.members = list(self.sets)

    def compile(self, node: Node, then: int) -> int:
        if isinstance(node, Group):
            body = self.compile(node.children[0], self.add(nfa.FORK, -node.number, then))
            return self.add(nfa.FORK, node.number, body)
        if isinstance(node, tree.Look) and not node.is_ahead:
            body = self.compile(node.body, nfa.MATCH)
            lengths = range(node.body.shortest, node.body.longest + 1)
            return self.add(nfa.BEHIND, (node.is_negated, body, lengths), then)
        return super().compile(node, then)


class _Search:
    def __init__(self, program: _Program, text: str, is_open: bool) -> None:
        self._program = program
        self._text = text
        self._is_open = is_open
        self._dead_ends: dict[int, set[tuple[int, int]]] = {}  # By lookahead.

    def run(
        self, start: int, position: int, marks: _Marks, tried: set[tuple[int, int]], end: int = -1
    ) -> tuple[_Marks] | None:
        """The marks of the first way to a match, which must stop at `end` if that is given."""
        code, text = self._program.code, self._text
        pending = [(start, position, marks)]
        while pending:
            number, position, marks = pending.pop()
            operation, argument, following = code[number]
            if operation == nfa.STOP:
                if end in (-1, position):
                    return (marks,)
                continue
            if operation != nfa.ROUND_END and (number, position) in tried:
                continue
            tried.add((number, position))
            if operation == nfa.TAKE:
                if position == len(text) and self._is_open and end < 0:
                    return (marks,)
                members = self._program.members[argument]
                if position == len(text) or not charset.contains(members, ord(text[position])):
                    continue
                position += 1
            elif operation == nfa.FORK and argument:
                marks = argument, position, marks
            elif operation in (nfa.AHEAD, nfa.BEHIND):
                found = self._look(operation, argument, position, marks)
                if bool(found) == argument[0]:
                    continue
                marks = found[0] if found else marks
            pending += [(each, position, marks) for each in reversed(following)]
        return None

    def _look(
        self, operation: int, argument: tuple[bool, int, range], position: int, marks: _Marks
    ) -> tuple[_Marks] | None:
        is_negated, body = argument[:2]
        if operation == nfa.BEHIND:
            starts = (position - each for each in argument[2] if each <= position)
            return next(
                filter(None, (self.run(body, at, marks, set(), position) for at in starts)), None
            )
        # What has not been written yet cannot make a negative lookahead fail.
        search = _Search(self._program, self._text, False) if is_negated and self._is_open else self
        tried = self._dead_ends.setdefault(body, set())
        if found := search.run(body, position, marks, tried):
            tried.clear()  # Some of those places have led to the match.
        return found


def _in_order(marks: _Marks) -> list[tuple[int, int]]:
    listed = []
    while marks:
        number, position, marks = marks
        listed.append((number, position))
    return listed[::-1]


def _has_large_counts(node: Node) -> bool:
    is_large = isinstance(node, tree.Repeat) and max(node.low, node.high or 0) > _UNROLLED
    return is_large or any(map(_has_large_counts, node.children))


def _within(node: Node, length: int) -> Node:
    """A node that matches texts of up to this length in the same way, with no larger count."""
    if not node.children:
        return node
    children = [_within(child, length) for child in node.children]
    if not isinstance(node, tree.Repeat):
        return node.with_children(children)
    high = node.high if node.high is not None and node.high <= length else None
    return tree.Repeat(children[0], min(node.low, length + 1), high, node.is_lazy)
