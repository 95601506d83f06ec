"""The left-corner transform. A derivative of a rule that can start with itself would never end.

Rules that can start with each other form a group. A text of one of them is a *seed*, which starts
with no rule of the group, and then a *climb*: steps that each turn the rule so far into the start
of another, until the rule that was wanted is reached.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from fastguide import limits
from fastguide.errors import LimitError
from fastguide.grammar.cfg.graph import body_of, cycles, high_of, postorder, rules_in
from fastguide.grammar.input.work import spend
from fastguide.ir import expression as ex, kinds
from fastguide.ir.expression import Expression


def remove_left_recursion(start: Expression) -> None:
    """Redefine the rules that need it, in place."""
    _Transform(list(postorder(start, rules_in, set()))).run()


class _Transform:
    def __init__(self, rules: list[Expression]) -> None:
        self._bodies = {rule: body_of(rule) for rule in rules}
        self._nullable_rules: set[Expression] = set()
        self._nonempty_rules: dict[Expression, Expression] = {}
        self._undefined: list[Expression] = []
        count = -1
        while count < len(self._nullable_rules):
            count = len(self._nullable_rules)
            self._nullable_rules.update(r for r in rules if self.is_nullable(body_of(r)))

    def run(self) -> None:
        groups = list(cycles({r: list(self.corners(body)) for r, body in self._bodies.items()}))
        self._nonempty_rules = {rule: ex.rule() for group in groups for rule in group}
        for group in groups:
            self.transform(dict.fromkeys(group))
        while self._undefined:
            rule = self._undefined.pop()
            ex.define(self._nonempty_rules[rule], self.nonempty(self._bodies[rule]))

    def is_nullable(self, part: Expression) -> bool:
        spend(1)
        if part.kind == kinds.CONCAT:
            return all(map(self.is_nullable, part.operands))
        if part.kind == kinds.UNION:
            return any(map(self.is_nullable, part.operands))
        if part.kind == kinds.REPEAT:
            return part.low == 0 or self.is_nullable(part.operands[0])
        return part is ex.BLANK or part in self._nullable_rules

    def corners(self, part: Expression) -> Iterator[Expression]:
        return (first for first, _ in self.beginnings(part, False) if first.kind == kinds.RULE)

    def beginnings(
        self, part: Expression, with_rest: bool = True
    ) -> Iterator[tuple[Expression, Expression]]:
        """Each rule or terminal that can hold the first character, and what follows it."""
        if part.kind == kinds.UNION:
            for option in part.operands:
                yield from self.beginnings(option, with_rest)
        elif part.kind == kinds.CONCAT:
            for index, operand in enumerate(part.operands):
                after = part.operands[index + 1 :] if with_rest else ()
                for first, rest in self.beginnings(operand, with_rest):
                    spend(2 + len(after) // 8)
                    yield first, ex.concat(rest, *after)
                if not self.is_nullable(operand):
                    break
        elif part.kind == kinds.REPEAT:
            body = part.operands[0]
            high = high_of(part)
            low = 0 if self.is_nullable(body) else max(part.low - 1, 0)
            if high != 0:
                for first, rest in self.beginnings(body, with_rest):
                    yield first, ex.concat(rest, ex.repeat(body, low, high and high - 1))
        elif part is not ex.BLANK:
            yield part, ex.BLANK

    def nonempty(self, part: Expression) -> Expression:
        if not self.is_nullable(part):
            return part
        if part.kind != kinds.RULE:
            return ex.union(*[ex.concat(self.nonempty(a), b) for a, b in self.beginnings(part)])
        if part not in self._nonempty_rules:
            self._nonempty_rules[part] = ex.rule()
            self._undefined.append(part)
        return self._nonempty_rules[part]

    def transform(self, group: Collection[Expression]) -> None:
        seeds: dict[Expression, list[Expression]] = defaultdict(list)
        steps: dict[Expression, list[tuple[Expression, Expression]]] = defaultdict(list)
        free_steps: dict[Expression, list[Expression]] = defaultdict(list)  # They take no text.
        for rule in group:
            for first, rest in self.beginnings(self._bodies[rule]):
                if first not in group:
                    seeds[rule].append(ex.concat(self.nonempty(first), rest))
                    continue
                steps[first].append((self.nonempty(rest), rule))
                free_steps[first] += [rule] if self.is_nullable(rest) else []
        reach = {}
        ways = {}
        for rule in group:
            reach[rule] = dict.fromkeys(postorder(rule, free_steps.__getitem__, set()))
            ways[rule] = [step for each in reach[rule] for step in steps[each]]
            spend(3 * len(reach[rule]) + len(ways[rule]) // 8)
        if len(group) * sum(map(len, ways.values())) > limits.LEFT_RECURSION_STEPS:
            raise LimitError(
                f"{len(group)} rules can all start with each other, which is too many",
                hint="write some of their recursion with * or +",
            )
        for goal in group:
            spend(sum(10 + 5 * len(ways[rule]) + len(seeds[rule]) for rule in group))
            if len(group) == 1:
                climbs = {goal: ex.repeat(ex.union(*[step for step, _ in ways[goal]]))}
            else:
                climbs = {rule: ex.rule() for rule in group}
                for rule, climb in climbs.items():
                    options = [ex.concat(step, climbs[parent]) for step, parent in ways[rule]]
                    ex.define(
                        climb, ex.union(*options, ex.BLANK if goal in reach[rule] else ex.NOTHING)
                    )
            texts = ex.union(*[ex.concat(ex.union(*seeds[rule]), climbs[rule]) for rule in group])
            ex.define(self._nonempty_rules[goal], texts)
            ex.define(goal, ex.optional(texts) if goal in self._nullable_rules else texts)
