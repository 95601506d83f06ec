"""Free text, and the markers that end or interrupt it."""

import re
from collections.abc import Collection, Iterable, Mapping

from fastguide.errors import GrammarError, LimitError
from fastguide.grammar.json_schema.syntax import is_text
from fastguide.grammar.markers import avoiding, marker
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression, TokenSet

MAX_COUNT = 1 << 15  # Each count is a few expressions, where strings are barred.


def read_markers(markers: str | Iterable[str]) -> tuple[str, ...]:
    listed = (markers,) if isinstance(markers, str) else tuple(markers)
    if not all(isinstance(each, str) for each in listed):
        raise TypeError(f"a marker is a str, got {markers!r}")
    if not listed or not all(each and is_text(each) for each in listed):
        raise GrammarError(f"a marker needs one whole character or more, got {markers!r}")
    return listed


def without(barred: Iterable[str], max_length: int | None = None, before: str = "") -> Expression:
    """Text in which no barred string starts, even one that would end in the text `before`."""
    return ex.text(ex.with_length(avoiding(frozenset(barred), before), 0, max_length))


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


def tokens_without(barred: Collection[str | int], most: int | None = None) -> Expression:
    """Any tokens but the barred ones."""
    tokens = ex.repeat(TokenSet(barred, is_negated=True), 0, most)
    names = [each for each in barred if isinstance(each, str)]
    if most is not None or len(names) < len(barred):
        return tokens
    return ex.union(tokens, without(names))  # The same tokens, as a text that `accepts` can read.


def dispatch_tokens(
    branches: Mapping[str | int, Expression], barred: Iterable[str | int], loops: bool
) -> Expression:
    """Any tokens, of which a trigger may stand only at the start of the branch that it names."""
    free = tokens_without([*barred, *branches])
    branch = ex.union(*branches.values())
    if loops:
        return ex.concat(free, ex.repeat(ex.concat(branch, free)))
    return ex.concat(free, ex.optional(branch))


def counted_text(most: int, barred: Collection[str] = ()) -> Expression:
    """Free text of at most so many tokens, in which no barred string occurs.

    A token is *dangling* if it ends with the start of a barred string. The token after it may then
    not go on as any barred string does, so that none is ever spelled by several tokens. What
    follows the text starts with a token of its own.
    """
    texts = [each.encode() for each in barred]
    starts = _any_of({text[:cut] for text in texts for cut in range(1, len(text))})
    ends = {text[cut:] for text in texts for cut in range(1, len(text))}
    within = _any_of({end[:length] for end in ends for length in range(1, len(end))})
    is_free = b"(?!.*%b)" % _any_of(texts)
    if not ends:
        return ex.repeat(_tokens(is_free), 0, most)
    if most > MAX_COUNT:
        raise LimitError(f"max_tokens may be at most {MAX_COUNT} for text with an end or excludes")
    breaks = rb"(?!%b|%b\Z)" % (_any_of(ends), within)
    endings = rb"(?!.*%b\Z)" % starts, rb"(?=.*%b\Z)" % starts
    moves = [[_tokens(is_free + rule + each) for each in endings] for rule in (b"", breaks)]
    rests = [ex.BLANK, ex.BLANK]  # After a token that does not dangle, and after one that does.
    for _ in range(most):
        rests = [ex.union(*map(ex.concat, tokens, rests), ex.BLANK) for tokens in moves]
    return rests[0]


def _any_of(texts: Collection[bytes]) -> bytes:
    return b"(?:%b)" % b"|".join(map(re.escape, sorted(texts))) if texts else b"(?!)"


def _tokens(pattern: bytes) -> TokenSet:
    return TokenSet([re.compile(pattern, re.DOTALL)])
