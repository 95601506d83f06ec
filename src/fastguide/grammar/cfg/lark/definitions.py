"""What each name in a grammar stands for, once its imports and overrides are applied."""

import copy
import importlib.util
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fastguide.errors import GrammarError
from fastguide.grammar.cfg.lark.syntax import File, Part, Source, Statement, read
from fastguide.grammar.cfg.source import read_text
from fastguide.grammar.input.work import counted, spend

_STATEMENT_WORK = 4


class Definition:
    """A rule or a terminal. One that is only declared has no bodies."""

    def __init__(self, statement: Statement, scope: "Scope") -> None:
        self.statement = statement
        self.scope = scope
        self.is_terminal = statement.name.kind == "terminal"
        self.bodies = [Body(statement.body, scope)] if statement.body else []
        self.overridden: Definition | None = None

    def __str__(self) -> str:
        name = self.statement.name
        return f"the {name.kind} {name.value} at {self.place}"

    @property
    def place(self) -> str:
        return self.scope.source.place(self.statement.name.position)


class Body(NamedTuple):
    part: Part
    scope: "Scope"


class Library:
    """The files that `%import` can read, by their relative paths. Those in `folders` are added."""

    def __init__(self, files: dict[str, str], folders: Iterable[Path] = ()) -> None:
        self._files = files
        self._folders = list(folders)

    def find(self, name: str) -> Source | None:
        for file in (folder / name for folder in self._folders):
            if name not in self._files and file.is_file():
                self._files[name] = read_text(file)
        if name in self._files:
            return Source(self._files[name], name)
        return _from_larks_library(name)


@counted(maxsize=8)
def _from_larks_library(name: str) -> Source | None:
    package = importlib.util.find_spec("lark")  # Importing it would take longer than all the rest.
    assert package
    assert package.origin
    file = Path(package.origin).parent / "grammars" / name
    return Source(file.read_text("utf-8"), f"Lark's {name}") if file.is_file() else None


@counted(maxsize=16)
def _read_import(source: Source) -> File:
    return read(source)


class Scope:
    """The names of one file. Each import makes a scope of its own, since overrides change it."""

    def __init__(
        self,
        source: Source,
        statements: list[Statement],
        library: Library,
        importers: tuple[Source, ...] = (),
    ) -> None:
        self.source = source
        self.statements = statements
        self.library = library
        self.names: dict[str, Definition] = {}
        self.importers = importers
        spend(_STATEMENT_WORK * len(statements))
        imported: dict[tuple[str, ...], Scope] = {}
        for statement in self.with_directive("%import"):
            file = statement.path[:-1]
            imported[file] = imported.get(file) or self._import(statement)
            if not (definition := imported[file].names.get(statement.path[-1])):
                cause = f"{imported[file].source.name} does not define {statement.path[-1]}"
                raise source.invalid(statement.name.position, cause)
            if self.names.get(statement.name.value) is not definition:
                self._add(statement.name, definition)
        for statement in statements:
            if statement.directive in ("", "%declare"):
                self._add(statement.name, Definition(statement, self))
            elif statement.directive in ("%override", "%extend"):
                self._change(statement)

    @property
    def is_larks_own(self) -> bool:
        return self.source.name.startswith("Lark's ")

    def with_directive(self, directive: str) -> list[Statement]:
        return [statement for statement in self.statements if statement.directive == directive]

    def _import(self, statement: Statement) -> "Scope":
        name = "/".join(statement.path[:-1]) + ".lark"
        position = statement.name.position
        if not (source := self.library.find(name)):
            cause = f"{name} is not in Lark's library; pass its folder in import_paths"
            raise self.source.invalid(position, cause)
        if source in self.importers:
            raise self.source.invalid(position, f"{name} imports itself")
        statements = _read_import(source).statements
        return Scope(source, statements, self.library, (*self.importers, source))

    def _add(self, name: Part, definition: Definition) -> None:
        if self.names.setdefault(name.value, definition) is not definition:
            cause = f"the {name.kind} {name.value!r} is defined twice"
            raise self.source.invalid(name.position, cause)

    def _change(self, statement: Statement) -> None:
        """Change a definition in place, so that the rules of its own file see the change."""
        definition = self.find(statement.name)
        changed = Definition(statement, self)
        if statement.directive == "%override":
            changed.overridden = copy.copy(definition)
            vars(definition).update(vars(changed))
        elif statement.parameters != definition.statement.parameters:
            raise self.source.invalid(statement.name.position, "%extend needs the same parameters")
        else:
            definition.bodies = changed.bodies + definition.bodies

    def find(self, use: Part) -> Definition:
        if definition := self.names.get(use.value):
            return definition
        kind = "terminal" if use.kind == "terminal" else "rule"
        common = _from_larks_library("common.lark")
        is_common = (
            kind == "terminal" and common and f"\n{use.value}:" in common.text.replace(" ", "")
        )
        advice = f"; add the line %import common.{use.value}" if is_common else ""
        raise self.source.invalid(use.position, f"the {kind} {use.value!r} is not defined{advice}")

    def find_within_terminal(self, use: Part) -> Definition:
        """Find the definition of a name that a terminal uses.

        Lark joins a file's terminals up before any importer can override one.
        """
        definition = self.find(use)
        if not definition.is_terminal:
            cause = f"a terminal cannot hold the rule {use.value!r}; name it in upper case"
            raise self.source.invalid(use.position, cause)
        while definition.overridden and len(definition.scope.importers) < len(self.importers):
            definition = definition.overridden
        return definition

    def check_names(self) -> None:
        """Check that each name is defined, even where the start never reaches, as Lark does."""
        for statement in self.statements:
            if statement.body:
                for use in uses_in(statement.body):
                    if use.value not in statement.parameters:
                        self.find(use)


def uses_in(body: Part) -> Iterator[Part]:
    parts = [body]
    for part in parts:
        parts += part.parts
        if part.kind in ("rule", "terminal", "template"):
            yield part


def terminals_in_order(root: Definition, done: Container[Definition]) -> Iterator[Definition]:
    """A terminal and those that it is made of, each after its parts, but for those in `done`."""

    def parts_of(definition: Definition) -> Iterator[Definition]:
        for body, scope in definition.bodies:
            yield from map(scope.find_within_terminal, uses_in(body))

    path = {} if root in done else {root: parts_of(root)}
    while path:
        current = next(reversed(path))
        following = next((part for part in path[current] if part not in done), None)
        if following in path:
            raise GrammarError(
                f"{following} holds itself",
                place=following.place,
                hint="only a rule, in lower case, can recurse",
            )
        if following:
            path[following] = parts_of(following)
        else:
            yield path.popitem()[0]
