"""XGrammar's macros and rule attributes, within GBNF."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from fastguide.errors import GrammarError, UnsupportedError
from fastguide.grammar import free_text
from fastguide.grammar.cfg import token_counts, tokens
from fastguide.grammar.cfg.graph import STRUCTURE, Linker, OpaqueLeaf, cycles, postorder, rules_in
from fastguide.grammar.cfg.substrings import substrings
from fastguide.grammar.regex import python
from fastguide.ir import charset, expression as ex, kinds
from fastguide.ir.expression import Expression, NamedToken

T = TypeVar("T", str, int)

Value: TypeAlias = "str | int | float | Expression | tuple[Value, ...]"
"""An argument. An `Expression` is a rule."""

_UNESCAPED = ex.repeat(ex.chars(charset.complement(charset.of([*'"\\', *map(chr, range(32))]))))


def _tag_dispatch(
    *pairs: Value, loop_after_dispatch: Value = True, excludes: Value = ()
) -> Expression:
    branches, barred = _branches(pairs, excludes, str)
    everything = [*branches, *barred]
    options = [
        ex.concat(
            OpaqueLeaf(ex.concat(free_text.without(everything, None, tag), ex.literal(tag))), rule
        )
        for tag, rule in branches.items()
    ]
    return _dispatch(options, OpaqueLeaf(free_text.without(everything)), loop_after_dispatch)


def _token_tag_dispatch(
    *pairs: Value, loop_after_dispatch: Value = True, excludes: Value = ()
) -> Expression:
    branches, barred = _branches(pairs, excludes, int)
    others = ex.repeat(tokens.token_set([*branches, *barred], is_negated=True))
    options = [ex.concat(others, NamedToken(tag), rule) for tag, rule in branches.items()]
    return _dispatch(options, others, loop_after_dispatch)


def _dispatch(options: list[Expression], free: Expression, loops: Value) -> Expression:
    return ex.concat(ex.repeat(ex.union(*options)), free) if loops else ex.union(*options, free)


def _branches(
    pairs: tuple[Value, ...], excludes: Value, kind: type[T]
) -> tuple[dict[T, Expression], list[T]]:
    branches: dict[T, Expression] = {}
    for pair in pairs:
        match pair:
            case (tag, Expression() as rule) if isinstance(tag, kind) and tag != "":
                branches[tag] = ex.union(branches.get(tag, ex.NOTHING), rule)
            case _:
                raise GrammarError("each argument is a pair of a trigger and a rule")
    return branches, _all_of(kind, excludes if isinstance(excludes, tuple) else (excludes,))


def _all_of(kind: type[T], values: tuple[Value, ...]) -> list[T]:
    found = [value for value in values if isinstance(value, kind)]
    if len(found) < len(values):
        raise GrammarError(f"expected {'strings' if kind is str else 'token ids'}")
    return found


def _regex(pattern: Value, /, *, json_string: Value = False, flags: Value = "s") -> Expression:
    """Read a regex macro.

    Given any flags, even none, `.` stops at a newline unless they include `s`.
    """
    text, letters = _all_of(str, (pattern, flags))
    if not set(letters) <= set("isu"):
        raise GrammarError("the flags are i, s and u")
    start = ("(?i)" if "i" in letters else "") + ("" if "s" in letters else "(?-s)")
    texts = python.lower_as_xgrammar(start + text)
    return OpaqueLeaf(ex.text(ex.intersection(texts, _UNESCAPED) if json_string else texts))


def _substring(*chunks: Value) -> Expression:
    return ex.optional(OpaqueLeaf(ex.text(substrings(_all_of(str, chunks)).expression)))


MACROS: dict[str, Callable[..., Expression]] = {
    "TagDispatch": _tag_dispatch,
    "TokenTagDispatch": _token_tag_dispatch,
    "Regex": _regex,
    "Substring": _substring,
    "Token": lambda *ids: tokens.token_set(_all_of(int, ids), is_negated=False),
    "ExcludeToken": lambda *ids: tokens.token_set(_all_of(int, ids), is_negated=True),
}


def apply_attributes(rule: Expression, attributes: dict[str, Value]) -> None:
    """Redefine a rule as its attributes say. A capture changes no text."""
    for name, value in attributes.items():
        if name == "temperature":
            raise UnsupportedError(
                "temperature= only steers sampling", hint="set the sampler's instead"
            )
        if name in ("max_chars", "max_tokens") and (type(value) is not int or value < 0):
            raise GrammarError(f"{name} is a count")
        if name not in ("lazy", "max_chars", "max_tokens") and "capture" not in name:
            raise GrammarError(f"unknown attribute {name!r}")
    most_characters = attributes.get("max_chars")
    most_tokens = attributes.get("max_tokens")
    if not attributes.get("lazy") and most_characters is None and most_tokens is None:
        return
    if any(cycles({each: rules_in(each) for each in postorder(rule, rules_in, set())})):
        raise UnsupportedError("such a rule cannot recurse", hint="write its recursion with * or +")
    texts = _CodePoints().link(rule)
    if attributes.get("lazy"):
        texts = ex.intersection(texts, ex.complement(ex.concat(texts, ex.ANY_CHAR, ex.ANY_TEXT)))
    if isinstance(most_characters, int):
        texts = ex.with_length(texts, 0, most_characters)
    if isinstance(most_tokens, int):
        ex.define(rule, token_counts.within(texts, most_tokens))
    else:
        ex.define(rule, OpaqueLeaf(ex.text(texts)))


class _CodePoints(Linker):
    """Makes one regular expression of a rule and all that it uses."""

    def rebuild(self, part: Expression) -> Expression:
        if isinstance(part, OpaqueLeaf) and part.content.kind == kinds.TEXT:
            return part.content.operands[0]
        if part.kind not in (*STRUCTURE, kinds.WORDS, kinds.CHARS, kinds.BLANK, kinds.NOTHING):
            raise UnsupportedError("such a rule can hold only text, and no token or dispatch")
        return super().rebuild(part)
