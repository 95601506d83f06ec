"""Counted groups that can be read in many ways."""

import itertools
import random
import re

import pytest

from fastguide import regex_guide
from tests import support
from tests.references import Enumerated, assert_masks_agree

PIECES = ["a", "b", " ", "ab", " a", "a ", "a a", "aaa", " a a", "a a a ", "aaaaaaa", "b b b b b"]
BODIES = [
    "a{1,3} ?",
    "a+ ?",
    "[ab]{2,3}",
    "a|aa|ab",
    "(?:a{0,2}){2} ",
    "a{2}| ",
    "a?b? ?",
    "a{1,2}",
]
TEXTS = ["".join(text) for n in range(8) for text in itertools.product("ab ", repeat=n)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.usefixtures("cache_setting")
def test_ambiguous_counts_keep_their_language(seed):
    rng, vocabulary = random.Random(seed), support.vocabulary_of([*support.SINGLE_BYTES, *PIECES])
    for _ in range(60):
        low = rng.randrange(4)
        pattern = f"(?:{rng.choice(BODIES)}){{{low},{low + rng.randrange(5)}}}"
        if rng.random() < 0.4:
            pattern = f"(?:{pattern}{rng.choice(['', 'b', ' ?'])}){{{rng.randrange(3)},2}}"
        guide = regex_guide(pattern, vocabulary)
        texts = rng.sample(TEXTS, 150) + TEXTS[:40]
        assert [*filter(guide.accepts, texts)] == [*filter(re.compile(pattern).fullmatch, texts)]


@pytest.mark.parametrize(
    "pattern",
    [
        r"(\w{1,4} ?){1,9}",
        r"(\w+\s?){2,7}",
        r"(.{1,5}\n?){1,6}",
        r"([a-z],?){0,40}!",
        r"(é|\w\w){3,9}",
    ],
)
@pytest.mark.usefixtures("cache_setting")
def test_masks_for_each_count_agree_with_advancing(pattern):
    guide, rng = regex_guide(pattern, support.awkward_vocabulary()), random.Random(0)
    for _ in range(2):
        matcher, taken = guide.matcher(), []
        while texts := [t for t in matcher.allowed_tokens() if t not in guide.eos_token_ids]:
            assert matcher.allowed_tokens() == support.allowed_one_by_one(guide, matcher)
            taken.append(rng.choice(texts))
            assert matcher.advance(taken[-1])
            if len(taken) == 25:
                break


def test_masks_for_each_count_agree_with_a_list_of_the_texts():
    texts = [*filter(re.compile("(?:a{1,2} ?){1,4}").fullmatch, every_text("a ", 12))]
    vocabulary = support.vocabulary_of([*support.SINGLE_BYTES, *PIECES])
    guide, reference = regex_guide("(?:a{1,2} ?){1,4}", vocabulary), Enumerated(texts, vocabulary)
    for seed in range(30):
        assert_masks_agree(guide, reference, random.Random(seed), steps=12)


def every_text(alphabet, longest):
    lengths = range(longest + 1)
    return ("".join(text) for n in lengths for text in itertools.product(alphabet, repeat=n))
