"""Walks over rules that refer to each other. None recurses from one rule into the next."""

from collections.abc import Callable, Iterable, Iterator

from fastguide.grammar.input.work import spend
from fastguide.ir import expression as ex, kinds
from fastguide.ir.expression import Expression

STRUCTURE = (kinds.CONCAT, kinds.UNION, kinds.REPEAT)
"""Whatever else a rule's body holds is a rule, BLANK, or a terminal that is never empty."""

Edges = Callable[[Expression], Iterable[Expression]]


class OpaqueLeaf(Expression):
    """A finished expression over bytes, as a leaf. No walk goes into it, and linking unwraps it."""

    __slots__ = ("content",)

    def __init__(self, content: Expression) -> None:
        super().__init__(kinds.TEXT)
        self.content = content


def body_of(rule: Expression) -> Expression:
    return rule.operands[0]


def rules_in(rule: Expression) -> list[Expression]:
    parts = dict.fromkeys([body_of(rule)])
    queue = list(parts)
    for part in queue:
        if part.kind in STRUCTURE:
            for operand in part.operands:
                if operand not in parts:
                    parts[operand] = None
                    queue.append(operand)
    spend(len(queue) // 2)
    return [part for part in queue if part.kind == kinds.RULE]


def postorder(start: Expression, edges: Edges, seen: set[Expression]) -> Iterator[Expression]:
    """Each rule not yet seen, after those that it leads to, but for the way back in a cycle."""
    stack = [] if start in seen else [(start, iter(edges(start)))]
    seen.add(start)
    while stack:
        for following in stack[-1][1]:
            if following not in seen:
                seen.add(following)
                stack.append((following, iter(edges(following))))
                break
        else:
            yield stack.pop()[0]


def cycles(edges: dict[Expression, list[Expression]]) -> Iterator[list[Expression]]:
    """The largest groups of rules that all lead to each other, by Kosaraju's algorithm."""
    seen: set[Expression] = set()
    order = [rule for start in edges for rule in postorder(start, edges.__getitem__, seen)]
    backwards: dict[Expression, list[Expression]] = {rule: [] for rule in edges}
    for rule, targets in edges.items():
        for target in targets:
            backwards[target].append(rule)
    seen.clear()
    for start in reversed(order):
        group = list(postorder(start, backwards.__getitem__, seen))
        if len(group) > 1 or (group and start in edges[start]):
            yield group


def with_operands(like: Expression, operands: list[Expression]) -> Expression:
    if like.kind == kinds.REPEAT:
        return ex.repeat(operands[0], like.low, high_of(like))
    return ex.concat(*operands) if like.kind == kinds.CONCAT else ex.union(*operands)


def high_of(repeat: Expression) -> int | None:
    return None if repeat.high == kinds.UNBOUNDED else repeat.high


class Linker:
    """Rebuilds a grammar with each rule in its place. Only cycles still need references."""

    def __init__(self) -> None:
        self._built: dict[Expression, Expression] = {}

    def link(self, start: Expression) -> Expression:
        for rule in postorder(start, rules_in, set()):
            body = self.lower_rule(rule)
            if rule in self._built:
                ex.define(self._built[rule], body)
            else:
                self._built[rule] = body
        return self._built[start]

    def lower_rule(self, rule: Expression) -> Expression:
        return self.lower(body_of(rule))

    def lower(self, part: Expression) -> Expression:
        if part not in self._built:
            self._built[part] = ex.rule() if part.kind == kinds.RULE else self.rebuild(part)
        return self._built[part]

    def rebuild(self, part: Expression) -> Expression:
        if part.kind not in STRUCTURE:
            return part.content if isinstance(part, OpaqueLeaf) else part
        return with_operands(part, [self.lower(operand) for operand in part.operands])
