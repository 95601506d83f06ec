"""The styles that a template's arguments may be in, and where they stand in a render."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from fastguide.grammar.json_schema.styles.cursor import Cursor
from fastguide.grammar.json_schema.styles.markup import CDATA, MARKUPS, TYPES, Markup
from fastguide.grammar.json_schema.styles.markup_reader import read_elements
from fastguide.parsing.replies import READERS
from fastguide.templates.pieces import common_end, common_start, pieces_of
from fastguide.templates.probes import KEY, LATER_KEY, VALUE

Style: TypeAlias = str | Markup
Render: TypeAlias = Callable[[Mapping[str, Any]], str]
"""Gives a turn with one call of these arguments, or "" if the template raises."""

_BRACKETS = {"json": "{", "python": "{", "gemma": "{", "pythonic": "("}
_OF_EACH_TYPE: list[tuple[str, Any]] = [
    *((KEY, VALUE), ("zqc", 75319), ("zqd", True), ("zqe", None)),
    *(("zqf", [{"zqi": True}]), ("zqg", {"zqi": True})),
]


def styles_of(render: Render) -> Iterator[Style]:
    """Those in which a plain call can be read, the likeliest first."""
    text = render({KEY: VALUE})
    nested = [each for each in MARKUPS.values() if each.item]
    styles: list[Style | None] = [*_BRACKETS, _markup(render), *nested]
    for style in styles:
        if style and span_of(text, style, 0):
            yield style


def span_of(text: str, style: Style, start: int) -> tuple[int, int] | None:
    """Where the next arguments stand, which are `KEY` and `VALUE` alone."""
    key = text.find(KEY, start)
    opening = _BRACKETS[style] if isinstance(style, str) else style.opening
    cursor = Cursor(text, is_partial=False)
    cursor.position = first = text.rfind(opening, start, max(key, 0))
    if first < 0:
        return None
    try:
        value = READERS[style](cursor) if isinstance(style, str) else read_elements(cursor, style)
    except (ValueError, SyntaxError):
        return None
    found = {key: getattr(each, "text", each) for key, each in dict(value or {}).items()}
    return (first, cursor.position) if found == {KEY: VALUE} and not cursor.has_failed else None


def _markup(render: Render) -> Markup | None:
    """The markup in which each argument would be an element."""
    pattern = rf"(.*?){KEY}(.*?){VALUE}(.*?){LATER_KEY}\2{VALUE}(.*)"
    found = re.fullmatch(pattern, render({KEY: VALUE, LATER_KEY: VALUE}), re.DOTALL)
    if not found:
        return None
    before, middle, between, after = found.groups()
    between, after = between.replace(KEY, "{key}"), after.replace(LATER_KEY, "{key}")
    opening = common_end(before, between).lstrip()
    closing = between.removesuffix(opening)
    # The end of the element before may look like the end of what precedes the first.
    while (
        opening
        and closing.strip() != common_start(between, after).strip()
        and not _is_whole(closing)
    ):
        closing += pieces_of(opening)[0]
        opening = between.removeprefix(closing)
    is_padded = middle.endswith("\n") and closing.startswith("\n")
    middle = middle.removesuffix("\n") if is_padded else middle
    if not (opening.strip() and middle and closing.strip()):
        return None
    markup = Markup(opening.lstrip(), middle, closing.strip(), (), is_padded=is_padded)
    return _with_spellings(_with_head(markup, render), render)


def _is_whole(closing: str) -> bool:
    return bool(closing.strip()) and closing.count("<") == closing.count(">")


def _with_head(markup: Markup, render: Render) -> Markup:
    """Split what follows a key into its end, any line break, and what may name the value's type."""
    middle = markup.after_key
    texts = [render({key: value}).partition(key)[2] for key, value in _OF_EACH_TYPE]
    shared = common_start(middle, texts[1])
    if shared != middle and (word := re.match(r"\w+", middle[len(shared) :])):
        names = [re.match(r"\w*", each[len(shared) :]) for each in texts]
        type_names = tuple(each[0] if each else "" for each in names)
        assert len(type_names) == len(TYPES)
        middle = f"{shared}{{type}}{middle[len(shared) + word.end() :]}"
        after_key = pieces_of(middle)[0]
        markup = markup._replace(type_names=type_names)
    else:
        after_key = middle.partition("\n")[0] or middle
    head = middle.removeprefix(after_key)
    has_gap = head.startswith("\n")
    head = head.lstrip() if has_gap else head
    return markup._replace(after_key=after_key, head=head, has_gap_after_key=has_gap)


def _with_spellings(markup: Markup, render: Render) -> Markup:
    words = render({"zqd": True, "zqe": None}).partition("zqd")[2]
    return markup._replace(
        has_python_words="True" in words or "None" in words,
        has_python_values=any("'zqi'" in render({key: each}) for key, each in _OF_EACH_TYPE[-2:]),
        has_cdata=CDATA[0] in render({KEY: "<\n&"}),
    )
