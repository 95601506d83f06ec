"""The ways in which models spell a tool's arguments. Each is a `Style` for the one lowering."""

from typing import NamedTuple

from fastguide.caches import memoize
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.json_schema.options import Options
from fastguide.grammar.json_schema.styles.braces import Gemma, Keywords, Python
from fastguide.grammar.json_schema.styles.guarded import Guarded, GuardedJson, Settings
from fastguide.grammar.json_schema.styles.markup import MARKUPS, Elements, Markup, Parameters
from fastguide.grammar.json_schema.syntax import Style
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

NAMES = ("json", "json_line", "gemma", "pythonic", *MARKUPS)


class Spelling(NamedTuple):
    values: Style
    arguments: Style | None = None  # For the outermost object, if that differs.
    members: Elements | None = None  # For its members' values, if `values` is only for their parts.


_PLAIN = {name: Spelling(style) for name, style in syntax.STYLES.items()}


def spelling_of(options: Options) -> Spelling:
    is_guarded = options.excludes or options.is_xgrammar or options.max_whitespace is not None
    if options.style == "json" and not is_guarded:
        return _PLAIN[options.whitespace]
    return _spelling(
        options.style,
        options.whitespace,
        options.max_whitespace,
        frozenset(options.excludes),
        options.is_xgrammar,
        options.has_both_words,
    )


@memoize(maxsize=64)
def _spelling(
    name: str | Markup,
    whitespace: str,
    longest: int | None,
    barred: frozenset[str],
    is_xgrammar: bool,
    has_both_words: bool,
) -> Spelling:
    json = syntax.STYLES["compact" if longest == 0 else whitespace]
    gaps = syntax.flexible(longest) if longest and whitespace == "flexible" else json.gaps
    settings = Settings(gaps, barred, is_xgrammar, has_both_words)
    if name == "json":
        return Spelling(GuardedJson(settings))
    if name == "json_line":  # For readers whose pattern for the arguments stops at a line break.
        on_one_line = gaps._replace(inside=ex.BLANK, after_comma=gaps.after_colon)
        return Spelling(GuardedJson(settings._replace(gaps=on_one_line)))
    if name == "gemma":
        return Spelling(Gemma(settings))
    if name == "pythonic":
        return Spelling(Python(settings), Keywords(settings))
    if name == "python":
        return Spelling(Python(settings))
    markup = MARKUPS[name] if isinstance(name, str) else name
    barred |= set(
        markup.barred if is_xgrammar or markup.item else [markup.closing.partition("{")[0]]
    )
    has_both_words = markup.has_python_words and not is_xgrammar
    settings = settings._replace(barred=barred, has_both_words=has_both_words)
    elements = Elements(settings, markup, has_gaps=longest != 0)
    arguments = Parameters(settings, markup, has_gaps=longest != 0)
    if markup.item:
        return Spelling(elements, arguments)
    if markup.has_python_values:
        return Spelling(Python(settings._replace(has_both_words=True)), arguments, elements)
    return Spelling(GuardedJson(settings), arguments, elements)


def embedded(grammar: Expression, style: Style) -> Expression:
    """A string whose value is a text of a grammar."""
    if not isinstance(style, Guarded):
        style = Guarded(Settings(style.gaps, frozenset(), is_xgrammar=False))
    return style.embedded(grammar)
