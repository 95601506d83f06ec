"""Markers, named tokens, and text up to a marker."""

import copy
import pickle
import random

import pytest
import torch

from fastguide import Grammar, GrammarError, Guide, Vocabulary
from harness import inputs
from tests import support
from tests.grammar.test_rules import texts_over
from tests.references import PartialMatching, assert_masks_agree

PIECES = [b"</", b"think", b">", b">{", b"a</", b"k>1", b"</think>x", b"ab", b"<think>"]
SPECIALS = {"</think>": 0, "<pad>": 1, "<eos>": 2}


def vocabulary(is_complete=True):
    singles = support.SINGLE_BYTES if is_complete else support.SINGLE_BYTES[32:127]
    return Vocabulary([None] * 3 + PIECES + singles, 2, special_tokens=SPECIALS)


@pytest.mark.parametrize("markers", [["aa"], ["aba"], ["ab", "ba"], ["b", "aab"], ["abab", "c"]])
@pytest.mark.parametrize("max_length", [None, 0, 2])
def test_text_ends_where_a_marker_first_starts(markers, max_length):
    guide = Guide(Grammar.text(until=markers, max_length=max_length), support.byte_vocabulary())
    for text in texts_over("abc", 6):
        first = min((text.find(each) for each in markers if each in text), default=None)
        fits = first is not None and text[first:] in markers
        assert guide.accepts(text) == (fits and (max_length is None or first <= max_length)), text


@pytest.mark.parametrize("max_length", [None, 5])
@pytest.mark.usefixtures("cache_setting")
def test_masks_in_free_text(max_length):
    thinking = Grammar.text(until='":', max_length=max_length)
    guide = Guide(thinking + Grammar.regex("[0-9]"), support.awkward_vocabulary())
    reference = PartialMatching('(?:[^"]|"+[^":])*"+:[0-9]')
    for seed in range(6):
        rng, matcher = random.Random(seed), guide.matcher()
        if max_length is None:
            assert_masks_agree(guide, reference, rng, steps=4)
        for token in support.tokenize(guide.vocabulary, 'é"a""":1', rng):
            assert matcher.allowed_tokens() == support.allowed_one_by_one(guide, matcher)
            assert matcher.advance(token)


@pytest.mark.parametrize("is_complete", [True, False])
@pytest.mark.parametrize("max_length", [None, 3])
@pytest.mark.usefixtures("cache_setting")
def test_a_marker_is_a_special_token_or_spelled_out(is_complete, max_length):
    grammar = Grammar.text(until="</think>", max_length=max_length) + Grammar.regex("1")
    guide = Guide(grammar, vocabulary(is_complete))
    ids = {token: n for n, token in enumerate(guide.vocabulary.tokens)} | SPECIALS
    for pieces in ([b"ab", "</think>", b"1"], [b"ab", b"a</", b"t", b"h", b"i", b"n", b"k>1"]):
        matcher = guide.matcher()
        for piece in [*pieces, "<eos>"]:
            allowed = matcher.allowed_tokens()
            assert allowed == support.allowed_one_by_one(guide, matcher)
            assert matcher.advance(ids[piece])
    assert guide.matcher().validate([ids["</think>"], ids["</think>"]]) == 1
    assert (
        guide.matcher().validate([ids["<pad>"]])
        == guide.matcher().validate([ids[b"</think>x"]])
        == 0
    )
    assert guide.matcher().validate([ids[b"ab"]] * 2) == (1 if max_length else 2)


def test_the_cap_leaves_only_the_marker_on_a_real_vocabulary():
    tokenizer = support.hub_tokenizer(inputs.SMOLLM)
    guide = Guide(Grammar.text(until="<|im_start|>", max_length=11), tokenizer)
    matcher = guide.matcher()
    assert all(map(matcher.advance, tokenizer.encode("Hello there")))
    assert set(tokenizer.convert_ids_to_tokens(matcher.allowed_tokens())) == {"<|im_start|>", "<"}


@pytest.mark.parametrize("is_complete", [True, False])
@pytest.mark.parametrize(("name", "token_id"), [("<pad>", 1), (1, 1), ("ab", 10), (10, 10)])
def test_a_named_token_has_no_other_spelling(name, token_id, is_complete):
    guide = Guide("x" + Grammar.token(name).repeat(1, 2), vocabulary(is_complete))
    for each in (guide, pickle.loads(pickle.dumps(guide)), copy.deepcopy(guide)):
        matcher = each.matcher()
        assert matcher.advance(guide.vocabulary.tokens.index(b"x"))
        for expected in ([token_id], sorted([2, token_id]), [2]):
            assert matcher.allowed_tokens() == expected
            matcher.advance(token_id)


def test_a_token_in_gbnf_and_the_byte_that_utf8_never_uses():
    guide = Guide(Grammar.gbnf('root ::= (<pad> | <[0]> | "ab") [a-z]'), vocabulary())
    assert guide.matcher().allowed_tokens() == [0, 1, 10, guide.vocabulary.tokens.index(b"a")]


def test_a_marker_that_stops_or_has_no_logit_is_spelled_out():
    guide = Guide(Grammar.marker("</think>"), vocabulary())
    assert 0 in guide.matcher().allowed_tokens()
    assert 0 not in guide.matcher(eos_token_ids=0).allowed_tokens()
    late = Vocabulary([None, *support.SINGLE_BYTES, None], 0, special_tokens={"<a>": 257})
    guide = Guide(Grammar.token("<a>"), late)
    with pytest.raises(GrammarError, match="no logit"):
        guide(torch.zeros(1, 1, dtype=torch.long), torch.zeros(1, 257))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Grammar.token("<none>"), GrammarError, "no token '<none>'"),
        (lambda: Grammar.token(-1), GrammarError, "no token -1"),
        (lambda: Grammar.token("<eos>"), GrammarError, "stop token"),
        (lambda: Grammar.token(1.5), TypeError, "integer"),
        (lambda: Grammar.text(until=""), GrammarError, "one whole character"),
        (lambda: Grammar.text(until=[1]), TypeError, "a marker is a str"),
        (lambda: Grammar.text(max_length=-1), ValueError, "max_length"),
    ],
)
def test_bad_input(make, error, message):
    with pytest.raises(error, match=message):
        Guide(make(), vocabulary())
