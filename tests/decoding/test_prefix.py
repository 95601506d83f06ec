"""Starting after text that has been written already."""

import pickle
import random

import pytest
import torch

import fastguide
from fastguide import Grammar, Guide, LimitError, json_guide, regex_guide
from tests import support

SCHEMA = {"type": "array", "items": {"type": "string"}, "uniqueItems": True, "minItems": 2}
DOCUMENT = '["é", "ab", "a\\n"]'


@pytest.mark.usefixtures("cache_setting")
def test_masks_after_a_prefix_are_those_after_its_tokens():
    """Every cut is tried, those inside a character or an escape too."""
    guide, data = json_guide(SCHEMA, support.awkward_vocabulary()), DOCUMENT.encode()
    for cut in range(len(data) + 1):
        resumed, whole = guide.matcher(prefix=data[:cut]), guide.matcher()
        assert all(map(whole.advance, data[:cut]))
        for byte in data[cut : cut + 3]:
            assert resumed.allowed_tokens() == whole.allowed_tokens()
            assert [resumed.advance(byte), whole.advance(byte)] == [True, True]
            fastguide.clear_caches()
        assert resumed.is_accepting == whole.is_accepting


def test_a_budget_counts_only_what_follows_the_prefix():
    guide = regex_guide("a{50}b+c", support.byte_vocabulary(), prefix="a" * 49)
    assert guide.min_tokens() == 4
    matcher, rng = guide.matcher(max_tokens=4), random.Random(0)
    for expected in [*b"abc", 256]:
        assert matcher.allowed_tokens() == [expected]
        matcher.advance(rng.choice(matcher.allowed_tokens()))


def test_prefixes_add_up_and_are_pickled():
    guide = pickle.loads(pickle.dumps(regex_guide("abcd", support.byte_vocabulary(), prefix="a")))
    assert list(filter(guide.accepts, ["abcd", "bcd"])) == ["bcd"]
    masked = guide.processor(prefix="b")(torch.tensor([[0]]), torch.zeros(1, 257))
    assert support.finite(masked[0]) == [ord("c")]


def test_a_prefix_may_spell_out_a_marker():
    grammar = Grammar.marker("<think>") + Grammar.text(until="</think>") + "!"
    assert Guide(grammar, support.byte_vocabulary(), prefix="<think>\n").accepts("hm</think>!")


def test_a_prefix_outside_the_grammar_is_refused_with_its_place():
    with pytest.raises(ValueError, match=r"(?s)prefix: line 1, column 3: found 'x'.*expected 'c'"):
        regex_guide("abc", support.byte_vocabulary(), prefix="abx")
    with pytest.raises(TypeError, match="prefix must be"):
        regex_guide("abc", support.byte_vocabulary(), prefix=[97])


def test_no_fsm_forgets_the_prefix():
    guide = regex_guide("abc", support.byte_vocabulary(), prefix="a")
    with pytest.raises(LimitError, match="prefix"):
        guide.precompute()
    logits = fastguide.Batch([guide], precompute="background").mask(torch.zeros(1, 257))
    assert support.finite(logits[0]) == [ord("b")]
