"""Free text, and the markers that end or interrupt it."""

import re
from collections.abc import Iterable, Mapping

from fastguide import limits
from fastguide.errors import GrammarError, LimitError
from fastguide.grammar.json_schema.syntax import is_text
from fastguide.ir import charset
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression, NamedToken
from fastguide.ir.machine import Machine
from fastguide.native.caches import memoize

_TOKEN_NAME = re.compile(r"(<[^<>\s]+>|\[[^\[\]\s]+\])")


def read_markers(markers: str | Iterable[str]) -> tuple[str, ...]:
    listed = (markers,) if isinstance(markers, str) else tuple(markers)
    if not all(isinstance(each, str) for each in listed):
        raise TypeError(f"a marker is a str, got {markers!r}")
    if not listed or not all(each and is_text(each) for each in listed):
        raise GrammarError(f"a marker needs one whole character or more, got {markers!r}")
    return listed


def marker(text: str) -> Expression:
    """The whole text may be a special token, and so may each part like `<name>` or `[name]`."""
    pieces = _TOKEN_NAME.split(text)
    if len(pieces) == 3 and pieces[1] == text:
        return _spelled_or_special(text)
    return ex.union(with_special_tokens(text), NamedToken(text, is_marker=True))


def with_special_tokens(text: str) -> Expression:
    pieces = enumerate(_TOKEN_NAME.split(text))
    return ex.concat(
        *[(ex.literal, _spelled_or_special)[n % 2](each) for n, each in pieces if each]
    )


@memoize(maxsize=256)
def _spelled_or_special(name: str) -> Expression:
    return ex.union(ex.literal(name), NamedToken(name, is_marker=True))


def without(barred: Iterable[str], max_length: int | None = None, before: str = "") -> Expression:
    """Text in which no barred string starts, even one that would end in the text `before`."""
    return ex.text(ex.with_length(_avoiding(frozenset(barred), before), 0, max_length))


def until(markers: tuple[str, ...], max_length: int | None, reserve: int = 0) -> Expression:
    if not markers:
        return without((), max_length)
    texts = ex.union(*[ex.concat(without(markers, max_length, m), marker(m)) for m in markers])
    return ex.concat(texts, ex.reserve(reserve))


def dispatch(
    branches: Mapping[str, Expression], barred: Iterable[str] = (), loops: bool = True
) -> Expression:
    """Free text, in which a trigger may stand only at the start of the branch that it names."""
    barred = {*barred, *branches}
    options = [ex.concat(without(barred, None, start), rest) for start, rest in branches.items()]
    if loops:
        return ex.concat(ex.repeat(ex.union(*options)), without(barred))
    return ex.union(*options, without(barred))


@memoize(maxsize=256)
def _avoiding(barred: frozenset[str], before: str) -> Expression:
    """A state is the longest end of the text that is the start of a barred string."""
    if not barred:
        return ex.ANY_TEXT
    if sum(map(len, barred)) > limits.MARKER_CHARACTERS:
        raise LimitError("the markers and triggers are too long; use their common start")
    alphabet = sorted(set("".join(barred)))
    symbols = {character: symbol for symbol, character in enumerate(alphabet)}
    longer: dict[str, set[str]] = {}
    for text in barred:
        for length in range(len(text)):
            longer.setdefault(text[:length], set()).add(text[: length + 1])
    starts = sorted(longer, key=lambda start: (len(start), start))
    numbers = {start: number for number, start in enumerate(starts)}
    moves: list[dict[int, int]] = []
    accepting = set()
    for start in starts:
        ends = [start[cut:] for cut in range(len(start) + 1) if start[cut:] in numbers]
        row = dict(moves[numbers[ends[1]]]) if start else dict.fromkeys(range(len(symbols) + 1), 0)
        for text in sorted(longer[start]):
            if text in barred:
                row.pop(symbols[text[-1]], None)
            elif symbols[text[-1]] in row:
                row[symbols[text[-1]]] = numbers[text]
        moves.append(row)
        if not any((end + before).startswith(tuple(barred)) for end in ends[:-1]):
            accepting.add(numbers[start])
    classes = [*map(charset.of, alphabet), charset.complement(charset.of(alphabet))]
    return Machine(classes, moves, accepting).expression()
