"""Finding the tokens that a grammar names, alone or in sets, in a vocabulary."""

import functools
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastguide.errors import GrammarError
from fastguide.ir.expression import Named, NamedToken, Passage, Resolved, TokenSet
from fastguide.vocabulary import Vocabulary
from fastguide.vocabulary.trie import ROOT

_Walk = Callable[[bytes, int], NDArray[np.int32]]


def resolve(named: tuple[Named, ...], vocabulary: Vocabulary) -> dict[Named, Resolved]:
    if not named:
        return {}
    walk = functools.cache(functools.partial(_states_after_tokens, vocabulary))
    return {each: _resolve(each, vocabulary, walk) for each in named}


def _resolve(named: Named, vocabulary: Vocabulary, walk: _Walk) -> Resolved:
    if isinstance(named, NamedToken):
        if named.is_marker and isinstance(named.name, str):
            return vocabulary.special_tokens.get(named.name)
        return _id_of(named.name, vocabulary)
    is_member = np.zeros(len(vocabulary), bool)
    for member in named.members:
        if isinstance(member, range):
            is_member[_id_of(member.start, vocabulary) : member.stop] = True
        elif isinstance(member, Passage):
            is_member |= walk(member.moves, member.start) == member.end
        elif isinstance(member, re.Pattern):
            is_member |= [bool(text and member.match(text)) for text in vocabulary.tokens]
        else:
            is_member[_id_of(member, vocabulary)] = True
    if named.is_negated:  # An id with neither a text nor a name only pads the vocabulary.
        is_token = np.fromiter(map(bool, vocabulary.tokens), bool, len(vocabulary))
        is_token[list(vocabulary.special_tokens.values())] = True
        is_member = is_token & ~is_member
    return _flips(is_member)


def restrict(named: Named, found: Resolved, stop_ids: tuple[int, ...], width: int) -> Resolved:
    """Leave out the stop tokens, and those that logits of this width lack."""
    if isinstance(found, tuple):
        is_member = _members(found)[:width]
        is_member[[token for token in stop_ids if token < len(is_member)]] = False
        return _flips(is_member)
    if found is None or (found not in stop_ids and found < width):
        return found
    if isinstance(named, TokenSet) or named.is_marker:
        return None
    raise GrammarError(
        f"the grammar names the token {named.name!r}, which is a stop token or has no logit",
        hint="a stop token follows every grammar, so leave it out",
    )


def ids_in(found: Resolved) -> list[int]:
    if isinstance(found, tuple):
        return [int(token) for token in np.flatnonzero(_members(found))]
    return [] if found is None else [found]


def _states_after_tokens(vocabulary: Vocabulary, moves: bytes, start: int) -> NDArray[np.int32]:
    """Run a DFA down the trie, a level at a time. A token without text leads to the dead end."""
    table = np.frombuffer(moves, np.int32).reshape(-1, 256)
    trie = vocabulary.tables.trie.arrays
    states = np.full(len(trie["parent"]), start, np.int32)
    level = slice(ROOT, ROOT + 1)
    while (level := slice(*trie["first_child"][[level.start, level.stop]])).start < level.stop:
        states[level] = table[states[trie["parent"][level]], trie["label"][level]]
    states[ROOT] = 0
    return states.take(trie["place"][: len(vocabulary)])


def _flips(is_member: NDArray[np.bool_]) -> tuple[int, ...] | None:
    return tuple(np.flatnonzero(np.diff(is_member, prepend=False, append=False)).tolist()) or None


def _members(flips: tuple[int, ...]) -> NDArray[np.bool_]:
    return np.repeat(np.arange(len(flips)) % 2 == 1, np.diff(flips, prepend=0))


def _id_of(name: str | int, vocabulary: Vocabulary) -> int:
    if isinstance(name, int):
        if 0 <= name < len(vocabulary):
            return name
    elif name in vocabulary.special_tokens:
        return vocabulary.special_tokens[name]
    elif (spelling := name.encode(errors="surrogatepass")) in vocabulary.tokens:
        return vocabulary.tokens.index(spelling)
    raise GrammarError(
        f"this vocabulary has no token {name!r}",
        hint="Grammar.marker also allows a text spelled out",
    )
