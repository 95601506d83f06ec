"""Regexes as the terminals of a grammar, where a lookaround may see the neighbouring terminals."""

from typing import NamedTuple

from fastguide.errors import UnsupportedError
from fastguide.grammar.regex import tree
from fastguide.grammar.regex.determinise import (
    ANY_SIDE,
    AT_START,
    UNKNOWN,
    Determiniser,
    LooksOutsideError,
    Side,
    TooManyStatesError,
)
from fastguide.grammar.regex.lowering import Lowering
from fastguide.grammar.regex.priorities import with_guards
from fastguide.grammar.regex.tree import Node
from fastguide.ir import charset
from fastguide.ir.charset import CharSet
from fastguide.ir.expression import Expression
from fastguide.ir.machine import Machine

# A table gives quicker masks than lookaheads do, so one is built where it stays this small.
_SMALL_SIZE = 1_000
_SMALL_STATES = 500

_TOO_FAR = (
    "looks at more than one character after its end, so the texts in which that character does not "
    "settle it are left out; put its neighbour in the rule"
)
_NEVER_MATCHES = (
    "never matches {!r}, since Lark stops at the first match, and a shorter one comes first; put "
    'longer alternatives first, end it with no lazy repeat, or pass syntax="llguidance"'
)


class TerminalVariant(NamedTuple):
    """Some texts of a terminal, none of them empty, and what they need on either side."""

    body: Expression
    first: CharSet
    last: CharSet
    before: Side = ANY_SIDE
    after: Side = ANY_SIDE


class Terminal(NamedTuple):
    forms: tuple[TerminalVariant, ...]
    warnings: tuple[str, ...] = ()
    """Why it has fewer texts than its writer would expect. Each goes on from "the terminal"."""


def without_pasted_anchors(node: Node) -> Node:
    """Drop the `^` that a regex starts with, and the `$` that it ends with."""
    ends = (tree.END, tree.END_OR_LAST_NEWLINE)
    return _without(_without(node, 0, (tree.START,)), -1, ends)


def _without(node: Node, side: int, anchors: tuple[Node, ...]) -> Node:
    if not node.has_looks or not isinstance(node, tree.Sequence | tree.Choice):
        return node
    parts = list(node.children)
    if isinstance(node, tree.Choice):
        return tree.Choice([_without(option, side, anchors) for option in parts])
    if parts[side] in anchors:
        del parts[side]
    else:
        parts[side] = _without(parts[side], side, anchors)
    return tree.sequence(parts)


def first_matches(root: Node) -> Terminal:
    """The texts that `re.match` consumes whole, as in Lark. `root` matches no empty text."""
    guarded = None if root.has_looks else with_guards(root)
    if guarded is None:
        return _tabled(root, is_ordered=True)
    if guarded is not root and root.size <= _SMALL_SIZE:
        try:
            return _tabled(root, is_ordered=True, most_states=_SMALL_STATES)
        except TooManyStatesError:
            pass
    return _lazy(guarded)


def all_matches(root: Node) -> Terminal:
    """All the texts of a regex, as in llguidance. `root` matches no empty text."""
    return _tabled(root, is_ordered=False) if root.has_looks else _lazy(root)


def machine_of(root: Node, is_ordered: bool) -> Machine:
    """The automaton of a regex that must not look at its neighbours."""
    try:
        machines = Determiniser(root, is_ordered).machines(UNKNOWN)
    except LooksOutsideError:
        machines = {}
    if list(machines) != [ANY_SIDE]:
        raise UnsupportedError(
            "it matches nothing, or looks at the text around it", hint="rewrite it"
        )
    return machines[ANY_SIDE]


def without_starts(root: Node, starts: Node, may_equal: bool) -> Node:
    """The texts of `root` that do not start with one of `starts`. Neither has a lookaround."""
    longer = tree.Sequence([starts, tree.Repeat(tree.ANY, int(may_equal), None)])
    if root.size + starts.size <= _SMALL_SIZE:
        barred = tree.Sequence([starts, tree.ANY]) if may_equal else starts
        determiniser = Determiniser(tree.Sequence([tree.not_ahead(barred), root, tree.END]), False)
        try:
            machines = determiniser.machines(AT_START, _SMALL_STATES).values()
            return next((tree.Lowered(*_form(machine)[:3]) for machine in machines), tree.NOTHING)
        except TooManyStatesError:
            pass
    return tree.Intersection([root, tree.Complement(longer)])


def _lazy(root: Node) -> Terminal:
    return Terminal((TerminalVariant(Lowering().lower(root), root.first, root.last),))


def _form(machine: Machine, before: Side = ANY_SIDE, after: Side = ANY_SIDE) -> TerminalVariant:
    first = machine.first_characters()
    last = machine.last_characters()
    return TerminalVariant(machine.expression(), first, last, before, after)


def _tabled(root: Node, is_ordered: bool, most_states: int = 0) -> Terminal:
    determiniser = Determiniser(root, is_ordered)
    try:
        cases = [(ANY_SIDE, determiniser.machines(UNKNOWN, most_states))]
    except LooksOutsideError:
        cases = _by_preceding_character(determiniser)
    forms: dict[object, TerminalVariant] = {}
    for before, machines in cases:
        for after, machine in machines.items():
            form = _form(machine, before, after)
            if same := forms.get((form.body.data, after)):
                characters = charset.union(same.before.characters, before.characters)
                form = same._replace(before=Side(characters, same.before.is_edge or before.is_edge))
            forms[form.body.data, after] = form
    warnings: tuple[str, ...] = ()
    if determiniser.looks_too_far:
        warnings = (_TOO_FAR,)
    elif not forms:
        warnings = ("matches no text; look for assertions that contradict it",)
    elif not root.has_looks and (text := determiniser.lost_text(cases[0][1][ANY_SIDE])):
        warnings = (_NEVER_MATCHES.format(text),)
    return Terminal(tuple(forms.values()), warnings)


def _by_preceding_character(determiniser: Determiniser) -> list[tuple[Side, dict[Side, Machine]]]:
    sides = {each[0]: Side(each, False) for each in determiniser.preceding_classes()}
    sides[AT_START] = Side((), True)
    try:
        return [(side, determiniser.machines(point)) for point, side in sides.items()]
    except LooksOutsideError:
        raise UnsupportedError(
            "it looks at more than one character before it", hint="put its neighbour in the rule"
        ) from None
