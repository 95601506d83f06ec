"""Markers, which a vocabulary may hold as special tokens, and texts that are free of them."""

import re

from fastguide import limits
from fastguide.caches import memoize
from fastguide.errors import LimitError
from fastguide.ir import charset, expression as ex
from fastguide.ir.expression import Expression, NamedToken
from fastguide.ir.machine import Machine

BAR = "\N{FULLWIDTH VERTICAL LINE}"
# DeepSeek and MiniMax each have a token that is a namespace, in or before the name of a tag.
DSML = f"{BAR}DSML{BAR}"
MINIMAX = "]<]minimax[>["
_TOKEN_NAME = re.compile(rf"({DSML}|{re.escape(MINIMAX)}|<(?!/?{DSML})[^<>\s]+>|\[[^\[\]\s]+\])")


def marker(text: str) -> Expression:
    """Return a marker's spellings.

    The whole text may be a special token, and so may each part like `<name>` or `[name]`.
    """
    if _TOKEN_NAME.fullmatch(text):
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


@memoize(maxsize=256)
def avoiding(barred: frozenset[str], before: str = "") -> Expression:
    """The code points of a text in which no barred string starts, even one that ends in `before`.

    A state is the longest end of the text that is the start of a barred string.
    """
    if not barred:
        return ex.ANY_TEXT
    if sum(map(len, barred)) > limits.MARKER_CHARACTERS:
        raise LimitError("the markers and triggers are too long", hint="use their common start")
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
