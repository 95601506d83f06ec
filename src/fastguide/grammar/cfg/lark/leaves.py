"""The leaves of a Lark grammar's rules, and what both dialects' terminals have in common."""

from operator import itemgetter
from typing import Protocol

from fastguide.errors import GrammarError, UnsupportedError, with_context
from fastguide.grammar.cfg.graph import with_operands
from fastguide.grammar.cfg.lark.definitions import Body, Definition
from fastguide.grammar.regex import terminals, tree
from fastguide.grammar.regex.determinise import ANY_SIDE
from fastguide.grammar.regex.terminals import TerminalVariant
from fastguide.ir import charset, expression as ex, kinds
from fastguide.ir.expression import Expression
from fastguide.ir.machine import Machine

_first = itemgetter(0)
_last = itemgetter(-1)


class Terminal(Expression):
    """A terminal, without its empty text. It stands in the rules until its neighbours are known."""

    __slots__ = ("forms", "is_lazy", "regex", "strings", "warnings")

    def __init__(self, forms: tuple[TerminalVariant, ...], regex: tree.Node | None = None) -> None:
        super().__init__(kinds.TEXT)
        self.forms = forms
        self.regex = regex  # Only llguidance's dialect needs it.
        self.strings: tuple[str, ...] = ()  # Its texts, if it is only a list of them.
        self.is_lazy = False
        self.warnings: tuple[str, ...] = ()

    @classmethod
    def of_strings(cls, *strings: str) -> "Terminal":
        first = charset.of(map(_first, strings))
        last = charset.of(map(_last, strings))
        word = cls((TerminalVariant(ex.words(strings), first, last),))
        word.strings = strings
        return word

    @classmethod
    def of_regex(cls, regex: tree.Node) -> "Terminal":
        if isinstance(regex, tree.Text):
            return cls.of_strings(regex.string)
        forms, warnings = terminals.all_matches(regex)
        word = cls(forms, regex)
        word.warnings = warnings
        return word

    def looks_outside(self) -> bool:
        return any((form.before, form.after) != (ANY_SIDE, ANY_SIDE) for form in self.forms)

    def as_regex(self) -> tree.Node:
        return self.regex or tree.choice([tree.text(string) for string in self.strings])


def texts_of(leaf: Expression) -> Expression:
    """What a word or an optional one matches, as code points, whatever its neighbours are."""
    if not isinstance(leaf, Terminal):
        return with_operands(leaf, [*map(texts_of, leaf.operands)]) if leaf.operands else leaf
    if leaf.looks_outside():
        raise UnsupportedError(
            "it has max_tokens= and looks at the text around it", hint="keep one of them"
        )
    return ex.union(*[form.body for form in leaf.forms])


class Terminals(Protocol):
    """One dialect's reading of terminals. An inline one is a `Body`."""

    def word(self, terminal: Definition | Body) -> Expression:
        """A `Terminal`, or an optional one."""

    def ignored(self, body: Body) -> Machine: ...


class Naming:
    """A context that puts a terminal's name and place before an error that has no place yet."""

    def __init__(self, terminal: Definition | Body) -> None:
        self._terminal = terminal

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, GrammarError) and not error.place:
            raise with_context(error, describe(self._terminal), _place_of(self._terminal)) from None


def _place_of(terminal: Definition | Body) -> str:
    if isinstance(terminal, Definition):
        return terminal.place
    part, scope = terminal
    return scope.source.place(part.position)


def describe(terminal: Definition | Body) -> str:
    if isinstance(terminal, Definition):
        return str(terminal)
    part, scope = terminal
    name = f" {part.value[:60]}" if part.kind in ("string", "regex", "terminal") else ""
    return f"the terminal{name} at {scope.source.place(part.position)}"


def bodies_of(definition: Definition) -> list[Body]:
    if not definition.bodies:
        raise only_declared(str(definition), definition.place)
    return definition.bodies


def only_declared(subject: str, place: str) -> UnsupportedError:
    return UnsupportedError(
        f"{subject} is only declared, and no post-lexer, such as one for indentation, can be "
        "honoured",
        place=place,
        hint="give it a pattern",
    )
