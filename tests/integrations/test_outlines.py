import copy
import pickle
import random
import re

import outlines
import outlines_core
import pytest

from fastguide import Grammar
from fastguide.integrations.outlines import generator, index_guide
from harness.baselines import outlines_vocabulary
from tests import support
from tests.integrations.test_transformers import DISTILGPT2, generate, load

PATTERN = r"[a-z]{1,9}@[0-9]{2}(\.é)?"


@pytest.fixture(scope="module")
def index():
    return outlines_core.Index(PATTERN, outlines_vocabulary(load(DISTILGPT2)[1]))


def test_an_index_keeps_its_own_masks(index):
    rng, guide = random.Random(0), index_guide(index, load(DISTILGPT2)[1])
    for each in (guide, pickle.loads(pickle.dumps(guide)), copy.deepcopy(guide)) * 3:
        theirs, matcher = outlines_core.Guide(index), each.matcher()
        while not matcher.is_finished:
            allowed = matcher.allowed_tokens()
            assert allowed == sorted(theirs.get_tokens())
            assert not matcher.advance(0)
            token = rng.choice(allowed)
            assert matcher.advance(token)
            if not matcher.is_finished:
                theirs.advance(token)
        assert matcher.allowed_tokens() == list(guide.eos_token_ids)
    assert list(map(guide.accepts, ["ab@12", "ab@1", "ab@123"])) == [True, False, False]


def test_an_index_guides_beams(index):
    guide = index_guide(index, load(DISTILGPT2)[1])
    texts = generate(DISTILGPT2, guide, ["Mail:", "Write to"], num_beams=2)
    assert all(re.fullmatch(PATTERN, text) for text in texts)


def test_an_index_of_another_tokenizer(index):
    with pytest.raises(ValueError, match="tokens that this tokenizer lacks"):
        index_guide(index, support.byte_vocabulary())


def test_a_generator():
    run = generator(outlines.from_transformers(*load(DISTILGPT2)), Grammar.regex(PATTERN))
    texts = [run("Mail:", max_new_tokens=20), *run.batch(["A", "B c"], max_new_tokens=20)]
    assert all(re.fullmatch(PATTERN, text) for text in texts)
