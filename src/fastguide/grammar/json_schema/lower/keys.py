"""Sorting the keys that a shape does not name into classes, within which the same rules apply."""

from collections.abc import Iterable
from typing import NamedTuple

from fastguide.automaton.queries import check_emptiness
from fastguide.caches import memoize
from fastguide.grammar.json_schema.normalise.algebra import Algebra
from fastguide.grammar.json_schema.normalise.keywords import unmatched
from fastguide.grammar.json_schema.normalise.shapes import NEVER, Rule, Schema, Shape
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.syntax import is_text
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

_MAX_SEARCH = 2_000_000


def with_closing(shape: Shape, options: Options) -> Shape:
    """The shape without undeclared keys, if it is silent on them and the options close it."""
    if shape.properties is None or shape.speaks_of_extras or not options.closes_objects:
        return shape
    closing = Rule(
        unmatched(shape.declared_patterns), {**shape.properties, **shape.required}, NEVER
    )
    return shape.replace(rules=(*shape.rules, closing), speaks_of_extras=True)


class KeyClass(NamedTuple):
    keys: Expression
    values: Schema
    witnesses: frozenset[Rule] = frozenset()  # Those that a key of this class can serve.


class KeyClasses:
    def __init__(self, algebra: Algebra) -> None:
        self._algebra = algebra
        self._splits: dict[tuple[Expression, Schema], list[tuple[Expression, bool]]] = {}

    def of(self, shape: Shape) -> list[KeyClass]:
        """List a shape's classes of keys.

        Those with no value are left out, as far as that is plain.
        """
        values = tuple(term for rule in shape.rules if not rule.keys for term in rule.values)
        classes = [KeyClass(ex.ANY_TEXT, values)]
        for rule in shape.rules:
            if rule.keys:
                classes = [
                    KeyClass(keys, each.values + rule.values if is_inside else each.values)
                    for each in classes
                    if not self._algebra.emptiness.is_empty(each.values)
                    for keys, is_inside in self._split(each.keys, rule.keys)
                ]
        for rule in shape.witnesses:
            classes = [
                KeyClass(
                    keys, each.values, each.witnesses | {rule} if is_inside else each.witnesses
                )
                for each in classes
                for keys, is_inside in self._split(each.keys, rule.keys)
            ]
        return classes

    def without(self, keys: Expression, names: Iterable[str]) -> Expression:
        names = filter(is_text, names)
        if keys is ex.ANY_TEXT:
            return ex.complement(ex.words(names))
        taken = [name for name in names if self._algebra.validator.matches(keys, name)]
        return _without(keys, tuple(taken)) if taken else keys

    def _split(self, keys: Expression, test: Schema) -> list[tuple[Expression, bool]]:
        if (keys, test) not in self._splits:
            self._splits[keys, test] = self._sides(keys, test)
        return self._splits[keys, test]

    def _sides(self, keys: Expression, test: Schema) -> list[tuple[Expression, bool]]:
        """The keys that pass a test, and those that fail. Each is put as simply as it can be."""
        if not test:
            return [(keys, True)]
        passing = self._algebra.strings(test)
        failing = ex.complement(passing)
        if self._is_disjoint(keys, passing):
            return [(keys, False)]
        if self._is_disjoint(keys, failing):
            return [(keys, True)]
        if keys is ex.ANY_TEXT:
            return [(passing, True), (failing, False)]
        if not self._is_disjoint(passing, ex.complement(keys)):
            passing = ex.intersection(keys, passing)
        return [(passing, True), (ex.intersection(keys, failing), False)]

    def _is_disjoint(self, first: Expression, second: Expression) -> bool:
        is_empty, work = check_emptiness(ex.text(ex.intersection(first, second)), _MAX_SEARCH)
        self._algebra.normaliser.spend(40 + work // 16)
        return is_empty


@memoize(maxsize=256)
def _without(keys: Expression, names: tuple[str, ...]) -> Expression:
    return ex.intersection(keys, ex.complement(ex.words(names)))
