"""What the lowering of arrays and objects needs from that of values."""

from collections.abc import Callable
from typing import NamedTuple

from fastguide.grammar.json_schema.algebra import Algebra
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.shapes import Schema
from fastguide.grammar.json_schema.syntax import Style
from fastguide.ir.expression import Expression


class Context(NamedTuple):
    algebra: Algebra
    options: Options
    style: Style
    value: Callable[[Schema, int], Expression]  # Takes how many more containers may open.
    constant: Callable[[object, int], Expression]
    allows_point: Callable[[], bool]  # Whether an integer may be written `1.0`.
