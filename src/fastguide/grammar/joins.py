"""The sources of grammars that are made of others, with `+`, `|` and `repeat`."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Protocol

from fastguide.grammar.language import Language
from fastguide.grammar.origin import Origin
from fastguide.grammar.sources import Lowered, Source
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

_SHOWN_PARTS = 6


class Part(Protocol):
    """A `Grammar`. That class is built on this module, which knows it only by these names."""

    source: Source
    language: Language
    unenforced: tuple[str, ...]
    origin: Origin | None


@dataclass(frozen=True)
class Join(Source):
    parts: tuple[Part, ...]

    def lower(self) -> Lowered:
        expression = self._join([part.language.expression for part in self.parts])
        return Lowered(expression, tuple(each for part in self.parts for each in part.unenforced))

    def load(self) -> tuple[Language, tuple[str, ...]]:
        """Load the joined language.

        Nothing is checked, since parts that match something join into a whole that does.
        """
        expression, unenforced = self.lower()
        named = tuple(token for part in self.parts for token in part.language.named)
        return Language(expression, named), unenforced

    @abstractmethod
    def _join(self, operands: list[Expression]) -> Expression: ...


@dataclass(frozen=True)
class Chain(Join):
    """Parts with one operator between them."""

    operator: ClassVar[str]

    def describe(self, depth: int) -> str:
        if not depth:
            return "..."
        shown = [part.source.describe(depth - 1) for part in self.parts[:_SHOWN_PARTS]]
        if len(self.parts) > _SHOWN_PARTS:
            shown.append("...")
        return f"({f' {self.operator} '.join(shown)})"


class Concat(Chain):
    kind = "concat"
    operator = "+"

    def _join(self, operands: list[Expression]) -> Expression:
        return ex.concat(*operands)


class Union(Chain):
    kind = "union"
    operator = "|"

    def _join(self, operands: list[Expression]) -> Expression:
        return ex.union(*operands)


@dataclass(frozen=True)
class Repeat(Join):
    """Its one part, again and again."""

    kind = "repeat"
    at_least: int
    at_most: int | None

    def describe(self, depth: int) -> str:
        if not depth:
            return "..."
        return f"{self.parts[0].source.describe(depth - 1)}.repeat({self.at_least}, {self.at_most})"

    def _join(self, operands: list[Expression]) -> Expression:
        return ex.repeat(operands[0], self.at_least, self.at_most)


def leaves(grammar: Part) -> Iterator[Part]:
    """The grammars within one that are no joins, in order and each once."""
    pending = [grammar]
    seen = set()
    while pending:
        part = pending.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part.source, Join):
            pending += reversed(part.source.parts)
        else:
            yield part
