"""What the lowering of arrays and objects needs from that of values."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastguide.grammar.json_schema.algebra import Algebra
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.references import Registry
from fastguide.grammar.json_schema.shapes import Schema
from fastguide.grammar.json_schema.syntax import Style
from fastguide.ir.expression import Expression

NO_DEPTH_LIMIT = -1


class Context(NamedTuple):
    algebra: Algebra
    options: Options
    style: Style
    value: Callable[[Schema, int], Expression]  # Takes how many more containers may open.

    def constants(self, values: list[Any], depth: int) -> Expression:
        if depth != NO_DEPTH_LIMIT:
            values = [value for value in values if _depth_of(value) <= depth]
        return self.style.constants(values, is_ordered=self.options.key_order == "schema")

    def allows_point(self) -> bool:
        return allows_point(self.algebra.normaliser.registry, self.options)


def allows_point(registry: Registry, options: Options) -> bool:
    """Whether an integer may be written `1.0`."""
    return not (registry.uses_draft_4 or options.is_python_type)


def inside(depth: int) -> int:
    """How many more containers may open within one that has just opened."""
    return depth - 1 if depth > 0 else depth


def _depth_of(value: Any) -> int:
    if not isinstance(value, dict | list | tuple):
        return 0
    return 1 + max(map(_depth_of, value.values() if isinstance(value, dict) else value), default=0)
