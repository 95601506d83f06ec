"""A vocabulary as the kernels read it."""

import copy
import functools
import weakref
from collections.abc import Iterable, Sequence

import numpy as np

from fastguide.lazy import cached_property
from fastguide.vocabulary.lengths import build_lengths, character_counts
from fastguide.vocabulary.slices import build_slices, slices_of_fewer
from fastguide.vocabulary.trie import NO_TOKEN, ROOT, build_trie, trie_of_fewer

_MAX_VARIANTS = 8


class TokenTables:
    """The trie, slices and lengths of the tokens that can be text. They never change."""

    def __init__(self, tokens: Sequence[bytes | None]) -> None:
        self.size = len(tokens)
        self.trie = build_trie(tokens)
        characters = character_counts(self.trie)
        self.slices = build_slices(tokens, self.trie, characters)
        self.lengths = build_lengths(self.trie, characters)
        self.is_variant = False
        self.text_end = 1 + int(np.flatnonzero(self.trie.arrays["place"])[-1])
        """No token from this id on has any text."""
        make_variant = functools.partial(_variant, weakref.ref(self))
        self._variant = functools.lru_cache(_MAX_VARIANTS)(make_variant)

    def without(self, stop_ids: Iterable[int], width: int) -> "TokenTables":
        """The tokens that are left for text, given the stop ids and the logits' width.

        A host ends the sequence at a stop id, so a text token that serves as one spells nothing.
        """
        dropped = frozenset(filter(self.trie.arrays["place"].item, stop_ids))
        if dropped or width < self.text_end:
            return self._variant(dropped, min(width, self.text_end))
        return self

    @cached_property
    def fillers(self) -> list[int]:
        """The tokens of one byte. Those come first whose byte has the longest run as a token."""
        arrays = self.trie.arrays
        runs = np.zeros(256, np.int64)
        starts = np.unique(arrays["token_start"])
        lowest = np.minimum.reduceat(arrays["spelling"], starts[:-1])
        is_run = lowest == np.maximum.reduceat(arrays["spelling"], starts[:-1])
        np.maximum.at(runs, lowest[is_run], np.diff(starts)[is_run])
        children = np.arange(*arrays["first_child"][ROOT : ROOT + 2])
        order = np.argsort(-runs[arrays["label"][children]], kind="stable")
        return [token for token in arrays["token"][children[order]].tolist() if token != NO_TOKEN]


def _variant(whole: "weakref.ref[TokenTables]", dropped: frozenset[int], width: int) -> TokenTables:
    """Make the tables without some tokens.

    It shares the trie's nodes, since a request must not wait for a new trie.
    """
    variant = copy.copy(whole())
    assert variant
    is_kept = np.arange(variant.size) < width
    is_kept[list(dropped)] = False
    variant.trie = trie_of_fewer(variant.trie, is_kept)
    if not variant.trie.spelling.size:
        raise ValueError("no token with text is left, beside the stop tokens and within the logits")
    variant.slices = slices_of_fewer(variant.slices, variant.trie, is_kept)
    variant.is_variant = True
    vars(variant).pop("fillers", None)
    return variant
