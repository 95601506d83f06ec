"""What users stored with a release. Each folder is named after the commit that wrote its files."""

import copy
import datetime
import http
import io
import pickle
from pathlib import Path

import pytest
import torch

from fastguide import Guide, stored
from tests.support import finite

SPACE, A, B, NEWLINE, AB, STOP, MARKER = 0, ord("a") - 32, ord("b") - 32, 95, 96, 97, 98
WIDTH = 99
FIRST, SECOND = RELEASES = "f084a28", "cf3a413"


def call(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


# For each stored grammar, a text that it has and one that it lacks.
TEXTS = {
    "json": ("[1,2]", "[1,3]"),
    "python type": ("[true, false]", "[true,false]"),
    "regex": ("aAB", "b"),
    "choice": ("ab", "a"),
    "lark": ("(12)", "(a)"),
    "gbnf": ("aabb", "aab"),
    "text": ("abc!", "abcd!"),
    "marker": ("<t>", "<t"),
    "tools": (call("f", '{"a":1}'), "no call"),
    "structural tag": ("<7>", "<a>"),
    "fsm": ("ac", "ab"),
    "joined": ("x12", "x123"),
}
SECOND_TEXTS = {
    "documents": ("5", "6"),
    "any order": ('{"b":1,"a":2}', '{"b":[],"a":2}'),
    "unenforced": ('"ab"', "1"),
    "date": ('"2020-02-29"', '"2021-02-29"'),
    "enum": ("GET", "get"),
    "ignored": ("a b", "a  b"),
    "llguidance": ("ab", "b"),
    "reserve": ("b!aa", "b!"),
    "reasoning": ("<think>a</think>b", "<think>a"),
    "custom tool": (call("c", '{"input": "12"}'), call("c", '{"input": "a"}')),
    "function": (call("d", '{"day": "2020-02-29"}'), call("d", '{"day": "a"}')),
}


def read(release, name):
    return (Path(__file__).parent / release / f"{name}.pickle").read_bytes()


@pytest.fixture(params=["as stored", "stored again"])
def load(request):
    def load(release, name):
        loaded = pickle.loads(read(release, name))
        return loaded if request.param == "as stored" else pickle.loads(pickle.dumps(loaded))

    return load


def guide_to(kind, release, load):
    return Guide(load(release, "grammars")[kind], load(release, "vocabulary"))


@pytest.mark.parametrize("release", RELEASES)
class TestEachRelease:
    def test_a_vocabulary(self, release, load):
        vocabulary = load(release, "vocabulary")
        assert vocabulary.tokens[NEWLINE:] == (b"\n", b"ab", None, None)
        assert vocabulary.eos_token_ids == (STOP,)
        assert vocabulary.special_tokens == {"<end>": STOP, "<t>": MARKER}

    def test_each_kind_of_grammar(self, release, load):
        texts = TEXTS | SECOND_TEXTS if release == SECOND else TEXTS
        grammars, vocabulary = load(release, "grammars"), load(release, "vocabulary")
        assert grammars.keys() == {*texts, "token"}
        assert Guide(grammars["token"], vocabulary).matcher().allowed_tokens() == [AB]
        for kind, pair in texts.items():
            assert list(map(Guide(grammars[kind], vocabulary).accepts, pair)) == [True, False], kind

    def test_a_reply_is_parsed(self, release, load):
        (only,) = guide_to("tools", release, load).parse(TEXTS["tools"][0]).calls
        assert (only.name, only.arguments) == ("f", {"a": 1})

    def test_a_guide_keeps_its_stop_ids_and_leading_space(self, release, load):
        matcher = load(release, "guide").matcher()
        assert matcher.allowed_tokens() == [SPACE, A, AB]
        assert matcher.advance(AB)
        assert matcher.allowed_tokens() == [NEWLINE, STOP]

    def test_a_processor_keeps_its_guides_budget_and_stop_ids(self, release, load):
        processor, scores = load(release, "processor"), torch.zeros(2, WIDTH)
        ids, everything = torch.tensor([[B, AB]] * 2), list(range(WIDTH))
        assert list(map(finite, processor(ids[:, :1], scores))) == [[AB], everything]
        assert list(map(finite, processor(ids, scores))) == [[STOP], everything]

    def test_a_processor_that_precomputes(self, release, load):
        processor = load(release, "precomputing-processor")
        assert finite(processor(torch.tensor([[B]]), torch.zeros(1, WIDTH))[0]) == [SPACE, A, AB]

    def test_the_lmdeploy_processor(self, release, load):
        processor = copy.deepcopy(load(release, "lmdeploy"))
        assert finite(processor(torch.tensor([B]), torch.zeros(WIDTH))) == [AB]
        assert finite(processor(torch.tensor([B, AB]), torch.zeros(WIDTH))) == [NEWLINE, STOP]

    def test_an_outlines_index(self, release, load):
        matcher = load(release, "outlines").matcher()
        assert matcher.allowed_tokens() == [A, AB]
        assert matcher.validate([A, B, STOP]) == 3


def test_python_types_come_back(load):
    assert guide_to("date", SECOND, load).parse('"2020-02-29"') == datetime.date(2020, 2, 29)
    assert guide_to("enum", SECOND, load).parse("GET") is http.HTTPMethod.GET


def test_options_that_no_text_shows_come_back(load):
    assert load(SECOND, "grammars")["unenforced"].unenforced == ("#/pattern",)
    matcher = guide_to("reserve", SECOND, load).matcher(max_tokens=5)
    assert matcher.validate([B, B, B]) == 1
    assert load(SECOND, "continued-guide").matcher().allowed_tokens() == [B]


@pytest.mark.parametrize("name", ["vocabulary", "grammars", "guide", "processor"])
def test_a_later_format_is_refused(name, monkeypatch):
    loaded = pickle.loads(read(SECOND, name))
    with monkeypatch.context() as later:
        later.setattr(stored, "VERSION", stored.VERSION + 1)
        packed = pickle.dumps(loaded)
    with pytest.raises(ValueError, match="upgrade fastguide"):
        pickle.loads(packed)


def test_a_grammar_stores_none_of_the_front_ends_types():
    names = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(name)
            return super().find_class(module, name)

    Noting(io.BytesIO(pickle.dumps(pickle.loads(read(SECOND, "grammars"))))).load()
    assert names == {"_restore", "Origin"}
