"""What users stored with a release. Each folder is named after the commit that wrote its files."""

import copy
import pickle
from pathlib import Path

import pytest
import torch

from fastguide import Guide
from tests.support import finite

SPACE, A, B, NEWLINE, AB, STOP, MARKER = 0, ord("a") - 32, ord("b") - 32, 95, 96, 97, 98
WIDTH = 99
TEXTS = {
    "json": ("[1,2]", "[1,3]"),
    "python type": ("[true, false]", "[true,false]"),
    "regex": ("aAB", "b"),
    "choice": ("ab", "a"),
    "lark": ("(12)", "(a)"),
    "gbnf": ("aabb", "aab"),
    "text": ("abc!", "abcd!"),
    "marker": ("<t>", "<t"),
    "tools": ('<tool_call>\n{"name": "f", "arguments": {"a":1}}\n</tool_call>', "no call"),
    "structural tag": ("<7>", "<a>"),
    "fsm": ("ac", "ab"),
    "joined": ("x12", "x123"),
}


def load(name):
    return pickle.loads((Path(__file__).parent / f"{name}.pickle").read_bytes())


def test_a_vocabulary():
    vocabulary = load("f084a28/vocabulary")
    assert vocabulary.tokens[NEWLINE:] == (b"\n", b"ab", None, None)
    assert vocabulary.eos_token_ids == (STOP,)
    assert vocabulary.special_tokens == {"<end>": STOP, "<t>": MARKER}


@pytest.mark.parametrize("kind", TEXTS)
def test_each_kind_of_grammar(kind):
    guide = Guide(load("f084a28/grammars")[kind], load("f084a28/vocabulary"))
    assert list(map(guide.accepts, TEXTS[kind])) == [True, False]


def test_a_grammar_of_one_token():
    guide = Guide(load("f084a28/grammars")["token"], load("f084a28/vocabulary"))
    assert guide.matcher().allowed_tokens() == [AB]


def test_a_guide_keeps_its_stop_ids_and_leading_space():
    matcher = load("f084a28/guide").matcher()
    assert matcher.allowed_tokens() == [SPACE, A, AB]
    assert matcher.advance(AB)
    assert matcher.allowed_tokens() == [NEWLINE, STOP]


def test_a_processor_keeps_its_guides_budget_and_stop_ids():
    processor, scores = load("f084a28/processor"), torch.zeros(2, WIDTH)
    ids, everything = torch.tensor([[B, AB]] * 2), list(range(WIDTH))
    assert list(map(finite, processor(ids[:, :1], scores))) == [[AB], everything]
    assert list(map(finite, processor(ids, scores))) == [[STOP], everything]


def test_a_processor_that_precomputes():
    processor = load("f084a28/precomputing-processor")
    assert finite(processor(torch.tensor([[B]]), torch.zeros(1, WIDTH))[0]) == [SPACE, A, AB]


def test_the_lmdeploy_processor():
    processor = copy.deepcopy(load("f084a28/lmdeploy"))
    assert finite(processor(torch.tensor([B]), torch.zeros(WIDTH))) == [AB]
    assert finite(processor(torch.tensor([B, AB]), torch.zeros(WIDTH))) == [NEWLINE, STOP]


def test_an_outlines_index():
    matcher = load("f084a28/outlines").matcher()
    assert matcher.allowed_tokens() == [A, AB]
    assert matcher.validate([A, B, STOP]) == 3


def test_a_processor_from_before_budgets():
    masked = load("first-processor")(torch.tensor([[0]]), torch.zeros(1, 6))
    assert finite(masked[0]) == [0, 2, 4]
