"""Building the rules that the start can reach. Their leaves are words, or `OpaqueLeaf`."""

import itertools
import json
from collections.abc import Callable, Mapping
from typing import NamedTuple

from fastguide.grammar.cfg import token_counts
from fastguide.grammar.cfg.graph import OpaqueLeaf
from fastguide.grammar.cfg.lark import embedded, parametric
from fastguide.grammar.cfg.lark.definitions import Body, Definition, Scope
from fastguide.grammar.cfg.lark.leaves import Naming, Terminal, Terminals, only_declared, texts_of
from fastguide.grammar.cfg.lark.llguidance_terminals import LlguidanceTerminals, string_of
from fastguide.grammar.cfg.lark.syntax import Part
from fastguide.grammar.cfg.tokens import read_token
from fastguide.grammar.input.work import spend
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

_OPTIONS = ("capture", "stop_capture", "lazy", "stop", "suffix", "max_tokens")
_PART_WORK = 10  # With its share of the later passes.
_RULE_WORK = 30

_Argument = Expression | Definition | int
"""A template takes expressions and other templates, and a parametric rule takes a number."""


class _Place(NamedTuple):
    scope: Scope
    arguments: Mapping[str, _Argument]


class Rules:
    """`subgrammar` lowers an `@name` or a `%lark`."""

    def __init__(self, terminals: Terminals, subgrammar: Callable[[Body], Expression]) -> None:
        self.words: dict[Terminal, None] = {}
        self._terminals = terminals
        self._subgrammar = subgrammar
        self._rules: dict[tuple[_Argument, ...], Expression] = {}
        self._queue: list[tuple[Definition, tuple[_Argument, ...]]] = []
        self._leaves: dict[object, Expression] = {}

    def build(self, start: Definition) -> Expression:
        rule = self._use(start, (), start.statement.name, start.scope)
        for definition, arguments in self._queue:
            spend(_RULE_WORK)
            ex.define(self._rules[definition, *arguments], self._body(definition, arguments))
        return rule

    def _use(
        self, definition: Definition, arguments: tuple[_Argument, ...], use: Part, scope: Scope
    ) -> Expression:
        if not definition.bodies:
            place = scope.source.place(use.position)
            raise only_declared(f"the {use.kind} {use.value} at {place}", place)
        if definition.is_terminal and not arguments:
            return self._word(definition, definition)
        parameters = definition.statement.parameters
        if len(arguments) != len(parameters) or (parameters == ("_",)) != (use.kind == "::"):
            wanted = (
                "a parameter, after ::" if parameters == ("_",) else f"{len(parameters)} arguments"
            )
            raise scope.source.invalid(use.position, f"{use.value} takes {wanted}")
        if (key := (definition, *arguments)) not in self._rules:
            self._rules[key] = ex.rule()
            self._queue.append((definition, arguments))
        return self._rules[key]

    def _word(self, key: object, terminal: Definition | Body) -> Expression:
        if key not in self._leaves:
            self._leaves[key] = self._noted(self._terminals.word(terminal))
        return self._leaves[key]

    def _noted(self, leaf: Expression) -> Expression:
        for each in (leaf, *leaf.operands):
            if isinstance(each, Terminal):
                self.words[each] = None
        return leaf

    def _body(self, definition: Definition, arguments: tuple[_Argument, ...]) -> Expression:
        if definition.statement.options and (special := self._with_options(definition)):
            return special
        named = dict(zip(definition.statement.parameters, arguments, strict=True))
        bodies = definition.bodies
        return ex.union(*[self._lower(part, _Place(scope, named)) for part, scope in bodies])

    def _with_options(self, rule: Definition) -> Expression | None:
        """The body of a rule whose options change its texts. A capture changes none."""
        options = rule.statement.options
        source = rule.scope.source
        for name, value in options.items():
            if name == "temperature":
                way_out = "only steers sampling; remove it, and set the sampler's"
                raise source.unsupported(value.position, "temperature=", way_out)
            if name not in _OPTIONS:
                cause = f"unknown option {name!r}; the options are {', '.join(_OPTIONS)}"
                raise source.invalid(value.position, cause)
        if "stop" in options and "suffix" in options:
            raise source.invalid(options["stop"].position, "a rule has stop= or suffix=, not both")
        count = options.get("max_tokens")
        if count and not str(count.value).isdecimal():
            raise source.invalid(count.position, "max_tokens is a count")
        ending = options.get("stop") or options.get("suffix")
        if ending and ending.value == '""':  # It stops with the whole output.
            ending = None
        is_lazy = ending or "lazy" in options
        if not is_lazy and not count:
            return None
        assert isinstance(self._terminals, LlguidanceTerminals)
        if is_lazy:
            word = self._terminals.shortest_word(rule, ending and Body(ending, rule.scope))
        else:
            word = self._terminals.word(rule)
        if not count:
            return self._noted(word)
        with Naming(rule):
            return token_counts.within(texts_of(word), int(count.value))

    def _lower(self, part: Part, place: _Place) -> Expression:
        spend(_PART_WORK)
        scope = place.scope
        match part.kind:
            case "string" | "regex":
                return self._word(part.value, Body(part, scope))
            case "rule" | "terminal" | "template" | "::":
                if not isinstance(found := self._argument(part, place), Expression):
                    raise scope.source.invalid(part.position, f"{part.value} needs its arguments")
                return found
            case "sequence":
                return ex.concat(*self._items(part, place))
            case "choice":
                return self._factored([self._items(option, place) for option in part.parts])
            case "repeat":
                body = self._lower(part.parts[0], place)
                (low, high, _) = part.value
                return ex.optional(body) if (low, high) == (0, 1) else ex.repeat(body, low, high)
            case "%if":
                holds = self._evaluate(part.parts[1], place)
                return self._lower(part.parts[0], place) if holds else ex.NOTHING
            case "token" | "%json" | "%int_ranges" | "grammar" | "%lark":
                key = (scope, part.position)
                return self._leaves.get(key) or self._leaves.setdefault(
                    key, self._leaf(part, scope)
                )
        return self._word((scope, part.position), Body(part, scope))

    def _leaf(self, part: Part, scope: Scope) -> Expression:
        if part.kind == "token":
            with Naming(Body(part, scope)):
                return read_token(part.value)
        if part.kind == "%json":
            spend(part.position // 1000)  # To find its line.
            name = f"the schema at {scope.source.place(part.position)}"
            return OpaqueLeaf(embedded.lower_schema(part.value, name))
        if part.kind == "%int_ranges":
            return OpaqueLeaf(embedded.ranges_of(part, scope.source))
        return OpaqueLeaf(self._subgrammar(Body(part, scope)))

    def _argument(self, part: Part, place: _Place) -> _Argument:
        """A part's expression, unless it names a template and gives it no arguments."""
        if part.kind not in ("rule", "terminal", "template", "::"):
            return self._lower(part, place)
        found = place.arguments.get(part.value) or place.scope.find(part)
        if not isinstance(found, Definition):
            if part.parts:
                raise place.scope.source.invalid(part.position, f"{part.value} is not a template")
            return found
        if not part.parts:
            return found if found.statement.parameters else self._use(found, (), part, place.scope)
        evaluate = self._evaluate if part.kind == "::" else self._argument
        arguments = tuple(evaluate(each, place) for each in part.parts)
        return self._use(found, arguments, part, place.scope)

    def _evaluate(self, part: Part, place: _Place) -> int:
        spend(_PART_WORK)
        parameter = place.arguments.get("_", 0)
        assert isinstance(parameter, int)
        return parametric.evaluate(part, parameter, place.scope.source)

    def _items(self, part: Part, place: _Place) -> list[Expression]:
        parts = list(part.parts) if part.kind == "sequence" else [part]
        if isinstance(self._terminals, LlguidanceTerminals):
            parts[1:] = [_after_stop(*pair, place.scope) for pair in itertools.pairwise(parts)]
        return [item for each in parts if (item := self._lower(each, place)) is not ex.BLANK]

    def _factored(self, rows: list[list[Expression]], column: int = 0) -> Expression:
        """The alternatives, with their common starts merged, and all their lone strings as one."""
        groups: dict[Expression, list[list[Expression]]] = {}
        for row in rows:
            groups.setdefault(row[column] if column < len(row) else ex.BLANK, []).append(row)
        options = []
        for head, group in groups.items():
            if len(group) == 1:
                spend(1 + len(group[0]) - column)
                options.append(ex.concat(*group[0][column:]))
                continue
            end = column
            shortest = min(map(len, group))
            while end < shortest and all(row[end] is group[0][end] for row in group):
                end += 1
            spend(len(group) * (1 + end - column))
            is_over = head is ex.BLANK or all(len(row) == end for row in group)
            rest = ex.BLANK if is_over else self._factored(group, end)
            options.append(ex.concat(*group[0][column:end], rest))
        strings = [each for each in options if isinstance(each, Terminal) and each.strings]
        if len(strings) < 2:
            return ex.union(*options)
        texts = tuple(sorted({text for word in strings for text in word.strings}))
        joined = self._leaves.get(texts) or self._noted(Terminal.of_strings(*texts))
        others = [each for each in options if not (isinstance(each, Terminal) and each.strings)]
        return ex.union(self._leaves.setdefault(texts, joined), *others)


def _after_stop(previous: Part, part: Part, scope: Scope) -> Part:
    """Adjust a part that follows a rule with `stop=`.

    llguidance takes a rule's `stop=` back, for the next string to write again. Here it stays.
    """
    rule = scope.names.get(previous.value) if previous.kind == "rule" else None
    stop = rule.statement.options.get("stop") if rule else None
    if not stop or stop.kind != "string" or part.kind != "string":
        return part
    rest = string_of(part, scope).removeprefix(string_of(stop, scope))
    return part._replace(value=json.dumps(rest) + part.value.rpartition('"')[2])
