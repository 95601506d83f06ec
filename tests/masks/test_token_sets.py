"""Sets of whole tokens, against Python's own sets."""

import copy

import pytest

from fastguide import Grammar, GrammarError, Guide, LimitError, Vocabulary
from fastguide.grammar.language import Language
from fastguide.ir import expression as ex
from tests import support

STOP, END, OTHER, PADDING, AB = range(5)
A, B = 5 + ord("a"), 5 + ord("b")
EVERY_TOKEN = {END, OTHER, *range(AB, 5 + 256)}


def guide_for(expression, **options):
    tokens = [None, None, None, None, b"ab", *support.SINGLE_BYTES]
    vocabulary = Vocabulary(tokens, STOP, special_tokens={"<s>": STOP, "<e>": END, "<o>": OTHER})
    grammar = copy.copy(Grammar.regex("a"))
    grammar.language = Language(expression)
    assert grammar.language.check()
    return Guide(grammar, vocabulary, **options)


@pytest.mark.parametrize(
    ("members", "is_negated", "expected"),
    [
        ([], True, EVERY_TOKEN),
        (["<e>", "ab"], True, EVERY_TOKEN - {END, AB}),
        (["<e>", range(A, B + 1), STOP], False, {END, A, B}),
        ([range(250, 10**9)], False, set(range(250, 261))),
    ],
)
@pytest.mark.usefixtures("cache_setting")
def test_a_set_is_one_whole_token(members, is_negated, expected):
    guide = guide_for(ex.concat(ex.TokenSet(members, is_negated), ex.literal("b")))
    matcher = guide.matcher()
    assert matcher.allowed_tokens() == sorted(expected)
    assert support.allowed_one_by_one(guide, matcher) == sorted(expected)
    assert matcher.forced_tokens() == []
    assert guide.named_token_ids == expected
    assert matcher.advance(max(expected))
    assert matcher.allowed_tokens() == [B]


def test_counted_tokens_end_within_a_budget():
    thought = ex.repeat(ex.TokenSet(["<e>"], is_negated=True), 0, 5)
    guide = guide_for(ex.concat(thought, ex.NamedToken("<e>"), ex.literal("ab")))
    for budget, length in ((None, 5), (6, 3), (3, 0)):
        matcher = guide.matcher(max_tokens=budget)
        for _ in range(length):
            assert matcher.allowed_tokens() == sorted(EVERY_TOKEN)
            assert matcher.advance(AB)
        assert matcher.allowed_tokens() == [END]


def test_a_set_beside_text_keeps_both_readings():
    matcher = guide_for(ex.union(ex.TokenSet(["ab"]), ex.literal("abb"))).matcher()
    assert matcher.advance(AB)
    assert matcher.allowed_tokens() == [STOP, B]


def test_stop_tokens_and_missing_tokens():
    anything = ex.TokenSet([], is_negated=True)
    matcher = guide_for(anything, eos_token_ids=[A]).matcher()
    assert matcher.allowed_tokens() == sorted(EVERY_TOKEN - {A} | {STOP})
    with pytest.raises(GrammarError, match="no token '<x>'"):
        guide_for(ex.TokenSet(["<x>"]))
    with pytest.raises(LimitError, match="no FSM"):
        guide_for(anything).compiler.default.build_fsm()
