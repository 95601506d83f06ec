"""Naming the characters and choices that a vocabulary cannot spell."""

import itertools
from collections import deque
from collections.abc import Iterator

from fastguide.errors import GrammarError
from fastguide.grammar import Grammar
from fastguide.grammar.joins import leaves
from fastguide.grammar.language import Language
from fastguide.grammar.sources import ChoiceSource
from fastguide.parsing.mismatch import next_characters
from fastguide.vocabulary import Vocabulary
from fastguide.vocabulary.trie import IS_TOKEN

_MAX_STATES = 2_000
_MAX_CHARACTERS = 200  # Tried in one state. All of ASCII comes first.
_MAX_NAMED = 3


def describe_unspellable_choices(grammar: Grammar, vocabulary: Vocabulary) -> str | None:
    """A warning about the choices, anywhere in a grammar, that no tokens spell."""
    if vocabulary.tables.trie.is_complete or not (choices := list(_choices(grammar))):
        return None
    is_token = vocabulary.tables.trie.arrays["byte_use"] & IS_TOKEN
    single_bytes = bytes(is_token.nonzero()[0].tolist())
    doubtful = (each for each in choices if each.encode().translate(None, single_bytes))
    found = ((each, _first_lacking(each, vocabulary)) for each in doubtful)
    lost = list(itertools.islice(((each, c) for each, c in found if c), _MAX_NAMED + 1))
    if not lost:
        return None
    named = ", ".join(f"{each!r} (no token for {c!r})" for each, c in lost[:_MAX_NAMED])
    more = ", and more" if len(lost) > _MAX_NAMED else ""
    return f"this vocabulary cannot spell some choices, so they are never chosen: {named}{more}"


def with_missing_character(
    error: GrammarError, language: Language, vocabulary: Vocabulary
) -> GrammarError:
    """The error for a grammar that no tokens spell, with the character, if it can be found."""
    return GrammarError(error.cause, hint=_describe_dead_end(language, vocabulary) or error.hint)


def _describe_dead_end(language: Language, vocabulary: Vocabulary) -> str | None:
    """The first place where a grammar needs a character that no token has, if it is near."""
    automaton = language.automaton()
    queue = deque([(automaton.start, "")])
    seen = {automaton.start}
    while queue and len(seen) < _MAX_STATES:
        state, text = queue.popleft()
        ways = dict(itertools.islice(next_characters(automaton, state), _MAX_CHARACTERS))
        spelled = {c: after for c, after in ways.items() if not _first_lacking(c, vocabulary)}
        if ways and not spelled:
            named = " or ".join(map(repr, itertools.islice(ways, _MAX_NAMED)))
            place = f"after {text[-40:]!r}" if text else "at its start"
            return f"it has no token for {named}, which the grammar needs {place}"
        for character, after in spelled.items():
            if after not in seen:
                seen.add(after)
                queue.append((after, text + character))
    return None


def _choices(grammar: Grammar) -> Iterator[str]:
    for part in leaves(grammar):
        if isinstance(part.source, ChoiceSource):
            yield from part.source.texts


def _first_lacking(text: str, vocabulary: Vocabulary) -> str:
    """The character at which every way to spell the text ends, or "" if one gets through."""
    tokens = vocabulary.ids_by_text
    longest = vocabulary.tables.trie.longest_token
    data = text.encode()
    reached = {0}
    for start in range(len(data)):
        if start in reached:
            ends = range(start + 1, min(start + longest, len(data)) + 1)
            reached.update(end for end in ends if data[start:end] in tokens)
    return text[len(data[: max(reached)].decode(errors="ignore")) :][:1]
