"""Lark's terminals as people write them. Lark's Earley parser is the oracle."""

import contextlib
import importlib.resources
import random
import warnings

import lark
import pytest

from fastguide import Grammar, GrammarError
from harness import samplers
from tests.grammar.test_rules import assert_language, earley, guide_for, texts_over

LOOKING = ['"a"', '"b"', "/[ab]+/", r"/a\b/", r"/\bb/", r"/ab\b/", r"/\b[ab]+\b/", r"/a\B/"]
LOOKING += [r"/(?!ab\b)[ab]+/", "/(?!aa|b)[ab]+/", "/a(?!b)/", "/b+(?![ab])/", r"/a(?=\s)/"]
LOOKING += ["/(?<!a)b/", r"/(?<=\s)a/"]

SQL = r"""
start: /SELECT\b/ NAME ("," NAME)* /\bFROM\b/ NAME
NAME: /(?!(SELECT|FROM)\b)[A-Za-z]+/
%ignore " "
"""


@pytest.mark.filterwarnings("ignore:the terminal")
def test_terminals_that_look_at_their_neighbours():
    """`dynamic_complete` hides the neighbours from a shorter match, so it accepts a few more."""
    rng, texts, compared = random.Random(0), texts_over("ab ", 4), 0

    def body():
        items = (rng.choice([*LOOKING, "x", "x"]) for _ in range(rng.randint(1, 3)))
        return " ".join(item + rng.choice(["", "", "?", "*", "+", "~1..2"]) for item in items)

    for _ in range(40):
        ignored = rng.choice(["", '%ignore " "', "%ignore / +/"])
        text = f'start: {body()} | {body()}\nx: {body()} | " "\n{ignored}'
        try:
            at_least, at_most = earley(text, "dynamic"), earley(text)
        except lark.GrammarError:
            continue
        found = []
        with contextlib.suppress(GrammarError):
            found = list(filter(guide_for(text).accepts, texts))
        assert all(map(at_most, rng.sample(found, min(len(found), 10)))), text
        assert not any(at_least(each) for each in rng.sample(texts, 20) if each not in found), text
        compared += bool(found)
    assert compared >= 25


def test_keywords_stand_apart_from_names():
    accepted = ["SELECT a FROM b", "SELECT FROMAGE,b  FROM SELECTED "]
    rejected = ["SELECTaFROMb", "SELECT aFROM b", "SELECT a FROMb", "SELECT FROM FROM b"]
    assert_language(SQL, accepted, rejected)
    guide, rng = guide_for(SQL, max_ignored=1), random.Random(0)
    for text in [samplers.sample_text(guide, 20, rng, False) for _ in range(4)]:
        assert earley(SQL)(text), text


def test_the_strings_of_larks_python_grammar():
    text = "start: STRING | LONG_STRING\n%import python (STRING, LONG_STRING)"
    texts = [*texts_over('"\\a', 5), "rb'a'", "F'\\''", "'''a'\n'''", '"""""""', '"""a"""', "x'a'"]
    assert list(filter(guide_for(text).accepts, texts)) == list(filter(earley(text), texts))


def test_larks_grammar_of_itself():
    folder = importlib.resources.files("lark") / "grammars"
    guide = guide_for((folder / "lark.lark").read_text())
    assert guide.accepts((folder / "common.lark").read_text())
    assert guide.accepts(SQL)
    assert not guide.accepts('start: ("a"')


def test_imports_can_be_overridden_and_extended(tmp_path):
    (tmp_path / "units.lark").write_text('amount: DIGIT+ UNIT\nDIGIT: "0"\nUNIT: "m" | "k"')
    text = "start: amount\n%import units (amount, DIGIT, UNIT)\n"
    text += '%override DIGIT: "1"\n%extend UNIT: "mk"'
    parser = lark.Lark(text, import_paths=[tmp_path], lexer="dynamic_complete")
    guide = guide_for(text, import_paths=[tmp_path])
    accepted = list(filter(guide.accepts, texts_over("01mk", 3)))
    assert accepted == ["1m", "1k", "11m", "11k", "1mk"]
    assert all(map(parser.parse, accepted))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start: OP\nOP: /<|<=+?/", "OP at line 2, column 1 never matches '<=='"),
        ('start: /[a-z]+?/ "."', "never matches 'aa'"),
        ('start: T\nT: /a|b/ "c"', "joins a neighbour to the nearest one alone"),
        ("start: /not(?! in)/ /.+/", "more than one character after its end"),
        ('start: "y\u200bes"', "invisible character U.200B .* line 1, column 10"),
    ],
)
def test_a_terminal_with_fewer_texts_than_it_seems_gets_a_warning(text, message):
    with pytest.warns(UserWarning, match=message) as caught:
        Grammar.lark(text)
    assert caught[0].filename == __file__


def test_ordinary_terminals_get_no_warning():
    names = ["SIGNED_NUMBER", "ESCAPED_STRING", "CNAME", "C_COMMENT", "SQL_COMMENT", "NEWLINE"]
    text = f'start: {" | ".join(names)} | /1[0-2]|[1-9]/ | /".*?"/ | OP\nOP: "<" | "<="\n'
    with warnings.catch_warnings(action="error"):
        Grammar.lark(f"{text}%import common ({', '.join(names)})")
        Grammar.lark(SQL)
