"""A vocabulary less its text stop tokens, against one that was built without them."""

import random

import numpy as np
import pytest

from fastguide import Grammar, GrammarError, Guide, Vocabulary
from fastguide.vocabulary import trie
from harness import samplers
from tests import support

GRAMMARS = [
    Grammar.json({"type": "array", "items": {"type": "string", "maxLength": 4}}, max_depth=2),
    Grammar.regex(r"([a-z]+[ \n])+\."),
    Grammar.text(until="ab", max_length=9),
]


@pytest.mark.parametrize("seed", range(8))
def test_masks_are_those_of_a_vocabulary_without_the_tokens(seed):
    rng, whole = random.Random(seed), support.awkward_vocabulary()
    ids = {token: number for number, token in enumerate(whole.tokens)}
    stops = [ids[each] for each in rng.sample([b"\n", b"a", b"ab", b"]", b'",', b" ", b'"]'], 2)]
    width = rng.choice([len(whole), len(whole) - 300])
    kept = [t if n < width and n not in stops else None for n, t in enumerate(whole.tokens)]
    stops += [len(whole) - 1]
    compared = 0
    for grammar in GRAMMARS:
        try:
            rebuilt = Guide(grammar, Vocabulary(kept, stops))
        except GrammarError:
            continue
        guide, budget = Guide(grammar, whole), rng.choice([None, rebuilt.min_tokens() + 6])
        ours = guide.matcher(max_tokens=budget, eos_token_ids=stops, vocab_size=width)
        theirs = rebuilt.matcher(max_tokens=budget)
        for token, _ in zip(samplers.sample(rebuilt, theirs, rng, False), range(30), strict=False):
            assert ours.allowed_tokens() == theirs.allowed_tokens()
            assert ours.advance(token)
            compared += 1
    assert compared >= 20


def test_a_text_stop_token_builds_no_trie(llama3, monkeypatch):
    monkeypatch.setattr(trie, "_trie_of", None)
    stops = [llama3.tokens.index(b"\n"), *llama3.eos_token_ids]
    assert stops[0] not in Guide(GRAMMARS[1], llama3).matcher(eos_token_ids=stops).allowed_tokens()
    nodes = (
        each.trie.arrays["label"] for each in (llama3.tables, llama3.tables.without(stops, 10**6))
    )
    assert np.shares_memory(*nodes)
