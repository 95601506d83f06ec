"""Free text of at most so many tokens, in which no barred string occurs.

A token is *dangling* if it ends with the start of a barred string. The token after it may then not
go on as any barred string does, so that none is ever spelled by several tokens.
"""

import re
from collections.abc import Collection

from fastguide.errors import LimitError
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression, TokenSet

MAX_COUNT = 1 << 15  # Each count is a few expressions, where strings are barred.


def counted_text(most: int, barred: Collection[str] = ()) -> Expression:
    """What follows it starts with a token of its own."""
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
