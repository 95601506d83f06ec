"""White space that is a lexeme of its own, and is joined to the word after it for a mask."""

import functools
import itertools
import operator
import random
import re

import pytest

from fastguide import Grammar, GrammarError, Guide, Vocabulary, grammar_guide
from fastguide.budget import masks as budget_masks
from fastguide.masks.vocabulary_cache import cache_of
from harness import inputs
from tests import support
from tests.references import Enumerated, PartialMatching, assert_masks_agree

GAPS = [" *", " +", "[ \n]{0,3}", " {2,4}", "(?: |\n *)?", "(?: |#[^\n]*\n)*", "[ 0]*", ",? "]
WORDS = ["[ab]+", "[ab]{2,3}", "0*", "é|a", "[^ ]b", "a[ab]*"]
AS_A_LOOKAHEAD = {"a[ab]*": "(?=a)[ab]+"}  # Such a text cannot be joined.
LITERALS = [["a"], ["ab", "b"], ["ababab"], ["aé", "0"], ["", "ba"], ["(", ")"]]
PIECES = ["", " ", "  ", "\n", "a", "ab", "b", "0", "(", "é", "#"]


def random_part(rng, depth):
    """A grammar whose gaps and words are lexemes of their own, and a regex for its texts."""
    if depth == 0:
        if rng.random() < 0.4:
            texts = rng.choice(LITERALS)
            return Grammar.choice(texts), f"(?:{'|'.join(map(re.escape, texts))})"
        pattern = rng.choice(WORDS + GAPS[:3])
        return Grammar.regex(AS_A_LOOKAHEAD.get(pattern, pattern)), f"(?:{pattern})"
    gap = rng.choice(GAPS)
    (first, one), (second, other), (last, end) = (random_part(rng, depth - 1) for _ in range(3))
    grammar = Grammar.regex(gap) + (first + last | second).optional()
    return grammar, f"(?:{gap})(?:{one}{end}|{other})?"


def spaced_vocabulary():
    tokens = {"".join(each) for each in itertools.product(PIECES, repeat=3)} - {""}
    return support.vocabulary_of([*support.SINGLE_BYTES, *sorted(tokens), " ababab", b" \xc3"])


@pytest.mark.usefixtures("cache_setting")
def test_masks_agree_with_a_regex():
    rng, vocabulary = random.Random(0), spaced_vocabulary()
    for _ in range(40):
        grammar, pattern = random_part(rng, rng.choice([1, 2]))
        assert_masks_agree(Guide(grammar, vocabulary), PartialMatching(pattern), rng, steps=3)


def test_vocabularies_that_lack_bytes():
    rng, checked = random.Random(0), 0
    tokens = sorted({"".join(each) for each in itertools.product(PIECES[:7], repeat=2)} - {""})
    for _ in range(150):
        first, second = rng.choices([each for each in LITERALS if each != ["(", ")"]], k=2)
        parts = [Grammar.regex(" {0,2}"), Grammar.choice(first)]
        parts += [Grammar.regex(" {1,2}"), Grammar.choice(second)]
        texts = map("".join, itertools.product(["", " ", "  "], first, [" ", "  "], second))
        vocabulary = support.vocabulary_of(rng.sample(tokens, 9))
        reference, grammar = Enumerated(texts, vocabulary), functools.reduce(operator.add, parts)
        if b"" in reference.finishable:
            assert_masks_agree(Guide(grammar, vocabulary), reference, rng)
            checked += 1
        else:
            with pytest.raises(GrammarError, match="cannot spell"):
                Guide(grammar, vocabulary)
    assert checked > 30


def test_a_masks_bound_covers_the_states_that_tokens_lead_to():
    rng, vocabulary = random.Random(0), spaced_vocabulary()
    for _ in range(25):
        guide = Guide(random_part(rng, 2)[0] + Grammar.choice(["end"]), vocabulary)
        matcher, engine = guide.matcher(max_tokens=5000), guide.compiler.default.engine
        for token in matcher.allowed_tokens():
            (after := matcher.fork()).advance(token)
            bound = engine.call_at(budget_masks._structural_minimum.run, after.row.state)
            assert bound <= matcher.row.max_cost


def test_the_words_of_a_vocabulary_are_no_crossings():
    vocabulary = Vocabulary.from_tokenizer(inputs.llama3_tiktoken())
    rules = 'root ::= ws (name | "while" root | "(" root ")")\nname ::= [a-z]+\nws ::= [ \\n]*'
    crossings = cache_of(vocabulary.tables).lexemes.crossings
    before = crossings.size
    assert len(grammar_guide(rules, vocabulary).matcher().allowed_tokens()) > 40_000
    assert crossings.size - before < 5_000
