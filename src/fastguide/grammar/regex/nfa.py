"""A tree as numbered instructions, with every count unrolled. `determinise` runs them."""

from collections import deque
from typing import Any, TypeAlias

from fastguide.errors import UnsupportedError
from fastguide.grammar.input.work import spend
from fastguide.grammar.regex import tree
from fastguide.grammar.regex.tree import Node
from fastguide.ir import charset
from fastguide.ir.charset import CharSet

# An instruction is an operation, an argument, and the instructions that may follow, best first.
STOP = 0
TAKE = 1  # A character of the set with this number.
FORK = 2
AHEAD = 3  # The argument is whether it is negated, and the start of its body.
BEHIND = 4  # The argument is whether it is negated, and the last bit of each text that it seeks.
ROUND = 5  # An optional round of this loop begins. Its body may match nothing.
ROUND_END = 6  # It leads to another round, or else, if this one was empty, out of the loop.

MATCH = 0
MATCHED = 1
"""The first two instructions: a match ends here, or it ended some characters ago."""

Instruction: TypeAlias = tuple[int, Any, tuple[int, ...]]

_INSTRUCTION_WORK = 2
_PLAIN_CHARACTERS = "a0A "


class Nfa:
    def __init__(self, root: Node) -> None:
        self.code: list[Instruction] = [(STOP, None, ()), (STOP, None, ())]
        self.sets: dict[CharSet, int] = {}
        self.behind_sets: list[int] = []  # A bit for each character that a lookbehind seeks.
        self.behind_starts = 0  # The bits that begin a text.
        self._set_numbers: dict[Node, int] = {}
        self._behind_ends: dict[Node, int] = {}
        self.start = self.compile(root, MATCH)

    def add(self, operation: int, argument: object, *following: int) -> int:
        spend(_INSTRUCTION_WORK)
        self.code.append((operation, argument, following))
        return len(self.code) - 1

    def _number(self, members: CharSet) -> int:
        return self.sets.setdefault(members, len(self.sets))

    def compile(self, node: Node, then: int) -> int:
        """Add a node's instructions, which lead on to `then`, and return the first."""
        spend(1)
        match node:
            case tree.Chars():
                if node not in self._set_numbers:
                    self._set_numbers[node] = self._number(node.members)
                return self.add(TAKE, self._set_numbers[node], then)
            case tree.Text():
                for character in reversed(node.string):
                    then = self.add(TAKE, self._number((ord(character), ord(character) + 1)), then)
                return then
            case tree.Sequence():
                for item in reversed(node.children):
                    then = self.compile(item, then)
                return then
            case tree.Choice():
                return self.add(FORK, None, *[self.compile(each, then) for each in node.children])
            case tree.Repeat():
                return self._repeat(node, then)
            case tree.Look(is_ahead=True):
                return self.add(AHEAD, (node.is_negated, self.compile(node.body, MATCH)), then)
            case tree.Look():
                return self.add(BEHIND, (node.is_negated, self._behind(node.body)), then)
        raise UnsupportedError("it has &, ~ or an import where only a plain regex can stand")

    def _repeat(self, node: tree.Repeat, after: int) -> int:
        then = after
        for _ in range(1 if node.high is None else node.high - node.low):
            fork = self.add(FORK, None)
            again = fork if node.high is None else then
            if node.body.shortest:
                body = self.compile(node.body, again)
            else:
                end = self.add(ROUND_END, fork, again, after)
                body = self.add(ROUND, fork, self.compile(node.body, end))
            self.code[fork] = (FORK, None, (after, body) if node.is_lazy else (body, after))
            then = fork
        for _ in range(node.low):
            then = self.compile(node.body, then)
        return then

    def _behind(self, body: Node) -> int:
        if body not in self._behind_ends:
            ends = 0
            for spelling in _spellings(body):
                spend(len(self.behind_sets) // 64)
                self.behind_starts |= 1 << len(self.behind_sets)
                self.behind_sets += map(self._number, spelling or [()])
                ends |= 1 << len(self.behind_sets) - 1
            self._behind_ends[body] = ends
        return self._behind_ends[body]

    def text_through(self, wanted: int) -> str | None:
        """A short text whose match takes this instruction. The regex has no lookarounds."""
        sets = list(self.sets)
        texts = {(self.start, False): ""}
        queue = deque(texts)
        while queue:
            spend(_INSTRUCTION_WORK)
            number, has_passed = place = queue.popleft()
            operation, argument, following = self.code[number]
            if operation == TAKE and not sets[argument]:
                continue
            text = texts[place] + (_example(sets[argument]) if operation == TAKE else "")
            for target in following:
                if (reached := (target, has_passed or number == wanted)) not in texts:
                    texts[reached] = text
                    queue.append(reached)
        return texts.get((MATCH, True))


def _example(members: CharSet) -> str:
    plain = (each for each in _PLAIN_CHARACTERS if charset.contains(members, ord(each)))
    return next(plain, chr(members[0]))


def _spellings(node: Node) -> list[list[CharSet]]:
    """A lookbehind's body as sequences of sets."""
    match node:
        case tree.Chars():
            return [[node.members]]
        case tree.Text():
            return [[charset.of(character) for character in node.string]]
        case tree.Choice():
            return [spelling for option in node.children for spelling in _spellings(option)]
        case tree.Repeat() if node.longest:
            counts = range(node.low, (node.high or 0) + 1)
            return _spellings(tree.Choice(tree.Sequence([node.body] * count) for count in counts))
    spellings: list[list[CharSet]] = [[]]
    if node.longest:
        for item in node.children:
            endings = _spellings(item)
            spend(len(spellings) * len(endings) * (1 + node.longest // 16))
            spellings = [start + ending for start in spellings for ending in endings]
    return spellings
