"""Any run of some chunks of text, as llguidance's `%regex` and XGrammar's `Substring` have it."""

from fastguide.errors import GrammarError
from fastguide.grammar.input.work import spend
from fastguide.grammar.regex import tree
from fastguide.ir import charset, expression as ex

_CHUNK_WORK = 8


def substrings(chunks: list[str]) -> tree.Lowered:
    """The runs of one chunk or more."""
    chunks = [chunk for chunk in chunks if chunk]
    spend(_CHUNK_WORK * len(chunks))
    if tree.text("".join(chunks)) is tree.NOTHING:
        raise GrammarError("the text for substrings has a surrogate, which is not a character")
    words = {chunk: ex.words([chunk]) for chunk in set(chunks)}
    runs = [ex.NOTHING]  # Those that start at each chunk, from the last one back.
    for chunk in reversed(chunks):
        runs.append(ex.concat(words[chunk], ex.optional(runs[-1])))
    first, last = (charset.of({chunk[end] for chunk in words}) for end in (0, -1))
    return tree.Lowered(ex.union(*runs), first, last)
