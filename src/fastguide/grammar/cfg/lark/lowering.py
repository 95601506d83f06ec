"""From the text of a Lark grammar to its expression."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fastguide.errors import GrammarError, warn
from fastguide.grammar.cfg.graph import Linker
from fastguide.grammar.cfg.lark import embedded, lookarounds
from fastguide.grammar.cfg.lark.definitions import Body, Library, Scope
from fastguide.grammar.cfg.lark.ignored_text import Gaps
from fastguide.grammar.cfg.lark.lark_terminals import EmptyTerminalError, LarkTerminals
from fastguide.grammar.cfg.lark.lazy_terminals import LazyTerminals
from fastguide.grammar.cfg.lark.leaves import Terminal
from fastguide.grammar.cfg.lark.llguidance_terminals import LlguidanceTerminals
from fastguide.grammar.cfg.lark.rules import Rules
from fastguide.grammar.cfg.lark.syntax import Part, Source, read
from fastguide.grammar.cfg.left_recursion import remove_left_recursion
from fastguide.grammar.cfg.source import check_is_grammar, no_start_rule, warn_of_invisible
from fastguide.grammar.input.work import metered
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

# `no_forcing` only keeps llguidance from skipping ahead, and changes no text.
_OPTIONS = ("allow_initial_skip", "ignore_once", "allow_invalid_utf8", "no_forcing")


def lower(
    text: str,
    start: str,
    imports: dict[str, str],
    max_ignored: int | None = None,
    syntax: str = "lark",
) -> Expression:
    """A grammar that only llguidance's dialect can read is always taken in that."""
    lowering = _Lowering(Library(dict(imports)), max_ignored)
    if _is_bundle(text):
        return lowering.bundle(text, start)
    check_is_grammar(text, start)
    source = Source(text)
    statements, needs_llguidance = read(source)
    warn_of_invisible(text)
    scope = Scope(source, statements, lowering.library)
    if syntax == "lark" and not needs_llguidance:
        scope.check_names()
        try:
            return lowering.grammar(scope, start, LarkTerminals())
        except EmptyTerminalError:
            pass
    terminals = LlguidanceTerminals()
    expression = lowering.grammar(scope, start, terminals)
    if syntax == "lark" and terminals.lazy_repeats:
        warn(
            f"{terminals.lazy_repeats[0]} has a lazy repeat, which does not end it early, since "
            "only llguidance's dialect reads this grammar; use a rule with [lazy], or pass "
            'syntax="llguidance" if that is meant'
        )
    return expression


def place_of_rule(text: str, name: str) -> str:
    source = Source(text)
    statements = [] if _is_bundle(text) else read(source).statements
    return source.place(next((s.name.position for s in statements if s.name.value == name), 0))


def collect_imports(
    text: str, start: str, folders: Iterable[str | os.PathLike[str]]
) -> dict[str, str]:
    """The files in `folders` that a grammar imports, by their relative paths."""
    if isinstance(folders, str | os.PathLike):
        raise TypeError("import_paths is a list of folders")
    imports: dict[str, str] = {}
    if (
        (paths := [Path(folder) for folder in folders])
        and "%import" in text
        and not _is_bundle(text)
    ):
        check_is_grammar(text, start)
        metered(lambda: Scope(Source(text), read(Source(text)).statements, Library(imports, paths)))
    return imports


def _is_bundle(text: str) -> bool:
    """Whether a text is llguidance's `{"grammars": [...]}`, whose first can name the others."""
    return text.lstrip().startswith("{") and '"grammars"' in text


class _Lowering:
    def __init__(self, library: Library, max_ignored: int | None) -> None:
        self.library = library
        self._max_ignored = max_ignored
        self._named: dict[object, Any] = {}  # A bundle's grammars, or None while one is lowered.

    def grammar(
        self, scope: Scope, start: str, terminals: LarkTerminals | LlguidanceTerminals
    ) -> Expression:
        if start not in scope.names or scope.names[start].is_terminal:
            raise no_start_rule(scope.source.invalid, start)
        is_lark = isinstance(terminals, LarkTerminals)
        options = _options(scope)
        rules = Rules(terminals, self._subgrammar)
        root = rules.build(scope.names[start])
        words = list(rules.words)
        ignored = [
            terminals.ignored(Body(statement.body, scope))
            for statement in scope.with_directive("%ignore")
            if statement.body
        ]
        for warning in dict.fromkeys(terminals.warnings):
            warn(warning)
        if any(word.is_lazy for word in words):
            lazy = LazyTerminals(root)
            root = lazy.apply()
            words = words + lazy.words
        gaps = Gaps(ignored, self._max_ignored, is_lark, bool(options.get("ignore_once")))
        has_last_gap = is_lark and self._max_ignored is None
        if (ignored and not is_lark) or any(word.looks_outside() for word in words):
            has_first_gap = is_lark or bool(options.get("allow_initial_skip"))
            root = lookarounds.Seams(words, gaps, has_first_gap).thread(root, has_last_gap)
            has_last_gap = False
        remove_left_recursion(root)
        last_gap = ex.text(gaps.before(ex.BLANK, ())) if ignored and has_last_gap else ex.BLANK
        return ex.concat(_TerminalLinker(gaps).link(root), last_gap)

    def bundle(self, text: str, start: str) -> Expression:
        source = Source(text)
        listed = embedded.object_of(Part("list of grammars", 0, text), source).get("grammars")
        if not isinstance(listed, list) or not listed or not all(type(e) is dict for e in listed):
            raise source.invalid(0, '"grammars" is a list of objects')
        self._named = {str(entry.get("name")): entry for entry in listed[1:]}
        return self._entry(listed[0], "the first grammar", start)

    def _entry(self, entry: dict[str, Any], name: str, start: str) -> Expression:
        if isinstance(text := entry.get("lark_grammar"), str):
            source = Source(text, name)
            scope = Scope(source, read(source).statements, self.library)
            return self.grammar(scope, start, LlguidanceTerminals())
        if "json_schema" not in entry:
            raise GrammarError(f"{name} has neither a lark_grammar nor a json_schema")
        return embedded.lower_schema(entry["json_schema"], name)

    def _subgrammar(self, body: Body) -> Expression:
        part, scope = body
        if part.kind == "%lark":
            inner = Scope(scope.source, part.value, self.library)
            return self.grammar(inner, "start", LlguidanceTerminals())
        name = part.value[1:]
        if not (found := self._named.get(name)):
            cause = "uses itself" if name in self._named else 'is not in a list of "grammars"'
            raise scope.source.invalid(part.position, f"the grammar {part.value} {cause}")
        if isinstance(found, dict):
            self._named[name] = None
            self._named[name] = self._entry(found, f"the grammar {part.value}", "start")
        return self._named[name]  # type: ignore[no-any-return]


def _options(scope: Scope) -> dict[str, object]:
    options: dict[str, object] = {}
    for statement in scope.with_directive("%llguidance"):
        position = statement.name.position
        for name, value in embedded.object_of(statement.name, scope.source).items():
            if name not in _OPTIONS:
                place = scope.source.place(position)
                warn(f"the option {name!r} at {place} is ignored; it is none of {_OPTIONS}")
            elif name == "allow_invalid_utf8" and value:
                raise scope.source.unsupported(position, name, "is not supported", hint="remove it")
            options[name] = value
    return options


class _TerminalLinker(Linker):
    def __init__(self, gaps: Gaps) -> None:
        super().__init__()
        self._gaps = gaps

    def rebuild(self, part: Expression) -> Expression:
        if isinstance(part, Terminal):
            return lookarounds.plain_text(part, self._gaps)
        return super().rebuild(part)
