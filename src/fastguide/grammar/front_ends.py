"""From a grammar's source to its language, through the front end for its kind."""

from collections.abc import Callable
from typing import Any

from fastguide.errors import GrammarError, LimitError
from fastguide.grammar import json_schema
from fastguide.grammar.cfg import gbnf, lark
from fastguide.grammar.choice import lower_choices
from fastguide.grammar.language import Language
from fastguide.grammar.reading_work import Allowance
from fastguide.grammar.regex import python, xgrammar
from fastguide.grammar.tools import free_text, structural_tags, tool_calls
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression, NamedToken
from fastguide.ir.machine import Machine

_PLAIN_KINDS: dict[str, Callable[..., Expression]] = {
    "regex": lambda pattern, flags: ex.text(python.lower(pattern, flags)),
    "xgrammar_regex": lambda pattern: ex.text(xgrammar.lower(pattern)),
    "choice": lower_choices,
    "machine": lambda *parts: ex.text(Machine(*parts).expression()),
    "text": free_text.until,
    "marker": free_text.marker,
    "token": NamedToken,
    "lark": lark.lower,
    "gbnf": gbnf.lower,
}
# The last argument of each is the options for its schemas.
_SCHEMA_KINDS: dict[str, Callable[..., tuple[Expression, tuple[str, ...]]]] = {
    "json": json_schema.lower_schema,
    "tools": tool_calls.lower,
    "structural_tag": structural_tags.lower,
}
_RULE_PLACES = {"lark": lark.place_of_rule, "gbnf": gbnf.place_of_rule}


def language_of(kind: str, *arguments: Any) -> tuple[Language, tuple[str, ...]]:
    """The language, which has some text, and the pointers of what it leaves unenforced."""
    try:
        with Allowance():
            expression, unenforced = _lower(kind, *arguments)
        prelude = None
        if kind == "json":
            prelude = json_schema.prelude(arguments[1]["whitespace"], arguments[1]["key_order"])
        language = Language(expression, prelude=prelude)
        has_text = language.check()
    except RecursionError:
        raise LimitError("the grammar is nested too deeply; flatten it") from None
    if not has_text:
        raise _nothing_matches(kind, *arguments)
    return language, unenforced


def _lower(kind: str, *arguments: Any) -> tuple[Expression, tuple[str, ...]]:
    if kind in _SCHEMA_KINDS:
        return _SCHEMA_KINDS[kind](*arguments[:-1], options=json_schema.Options(**arguments[-1]))
    return _PLAIN_KINDS[kind](*arguments), ()


def _nothing_matches(kind: str, *arguments: Any) -> GrammarError:
    if kind == "json":
        return json_schema.explain_unsatisfiable(arguments[0], json_schema.Options(**arguments[1]))
    if kind in _RULE_PLACES:
        text, start = arguments[:2]
        return GrammarError(
            f"the rule {start!r} at {_RULE_PLACES[kind](text, start)} has no finite "
            "text; give each recursive rule an alternative without recursion"
        )
    if kind == "regex":
        return GrammarError("the regex matches no text; look for assertions that contradict it")
    return GrammarError("the grammar matches no text")
