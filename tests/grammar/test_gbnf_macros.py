"""XGrammar's additions to GBNF, with XGrammar as the oracle."""

import random

import pytest

from fastguide import Grammar, GrammarError, UnsupportedError
from tests.grammar import peers

CALLS = '\nsum ::= [01]+ "</s>"\nword ::= [ab]+ "."'
CALL_PIECES = ["<s>", "<w>", "</s>", "<", "1", "a", ".", "no"]
TOKEN_PIECES = ["<|call|>", "<|end|>", "<think>", "a", "1", ".", "</s>"]

GRAMMARS = {
    "dispatch": ('root ::= TagDispatch(("<s>", sum), ("<w>", word))' + CALLS, CALL_PIECES),
    "dispatch once": (
        'root ::= TagDispatch(("<s>", sum), loop_after_dispatch=false)' + CALLS,
        CALL_PIECES,
    ),
    "excludes": ('root ::= TagDispatch(("<s>", sum), excludes=("no", "<w>"))' + CALLS, CALL_PIECES),
    "regex": ('root ::= a ";"\na ::= Regex("\\\\d.[ab]+")', "1٣\nab;"),
    "substring": ('root ::= a "."\na ::= Substring("ab", "c", "d")', "abcd."),
    "open count": ('root ::= "a"{2, -1} "b"', "ab"),
    "lazy": ('root ::= head [01]\nhead[lazy] ::= [ab:]* "b:"', ["a", "b:", ":", "1"]),
    "characters": ('root ::= a "."\na[max_chars=3] ::= [aé]*', "aé."),
    "tokens": ('root ::= Token(256, 258) "a" ExcludeToken(257, 46) "."', TOKEN_PIECES),
    "token dispatch": (
        "root ::= TokenTagDispatch((256, sum), (258, word), excludes=(257))" + CALLS,
        TOKEN_PIECES,
    ),
    "capture": ('root ::= a "."\na[capture="name"] ::= [ab]+', "ab."),
}


@pytest.mark.parametrize("name", GRAMMARS)
def test_verdicts_are_xgrammars(name):
    text, pieces = GRAMMARS[name]
    ours, theirs = peers.Ours(Grammar.gbnf(text)), peers.XGrammar(text)
    peers.assert_same_verdicts(ours, theirs, random.Random(0), pieces)


def test_any_token_but_one():
    ours = peers.Ours(Grammar.gbnf("root ::= <think> !</think>* </think> !<[97-98]>"))
    thought = ["<think>", "a", "<|call|>", "</think>"]
    assert peers.accepts(ours, peers.token_ids(*thought, "c"))
    assert not peers.accepts(ours, peers.token_ids(*thought, "b"))
    assert not peers.accepts(ours, peers.token_ids(*thought, "</think>", "c"))


def test_a_rule_has_at_most_max_tokens():
    ours = peers.Ours(Grammar.gbnf('root ::= a "."\na[max_tokens=3] ::= [aé]*'))
    texts = [".", "aaa.", "aé.", "aaaa.", "éé."]
    assert [text for text in texts if peers.accepts(ours, text.encode())] == texts[:3]


def test_a_rule_may_have_a_macros_name():
    ours = peers.Ours(Grammar.gbnf('root ::= Token ("b")\nToken ::= "a"'))
    assert peers.accepts(ours, b"ab")


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ('root ::= TagDispatch("<s>")', GrammarError, "column 10: each argument is a pair"),
        ('root ::= TagDispatch(("<s>", a))', GrammarError, "the rule 'a' is not defined"),
        ("root ::= TagDispatch(loop=true)", GrammarError, "unexpected keyword argument 'loop'"),
        ('root ::= Regex("a"', GrammarError, "these arguments are not closed"),
        ('root[temperature=0.5] ::= "a"', UnsupportedError, "only steers sampling"),
        ('root[lazy] ::= "(" root? ")"', UnsupportedError, "cannot recurse"),
    ],
)
def test_bad_grammars(text, error, message):
    with pytest.raises(error, match=message):
        Grammar.gbnf(text)
