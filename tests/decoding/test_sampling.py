"""`sample_tokens`, against transformers' warpers on masked logits."""

import numpy as np
import pytest
import torch
import transformers as hf

from fastguide import Batch, regex_guide, sample_tokens
from fastguide.device.sampling import Sampling, draw
from tests import support
from tests.stand_in import StandIn

WARPERS = {
    "temperature": hf.TemperatureLogitsWarper,
    "top_k": hf.TopKLogitsWarper,
    "top_p": hf.TopPLogitsWarper,
    "min_p": hf.MinPLogitsWarper,
}
SETTINGS = [
    {},
    {"temperature": 0.6, "top_k": 5},
    {"top_p": 0.7},
    {"temperature": 9.0, "top_p": 0.99},
    {"temperature": 2.0, "top_k": 40, "top_p": 0.9, "min_p": 0.2},
]


def chances(scores, settings):
    for name, value in settings.items():
        scores = WARPERS[name](value)(None, scores)
    return scores.softmax(-1)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("width", [7, 700])
def test_evenly_spread_numbers_give_each_token_its_share(settings, width):
    scores, count = 3 * torch.randn(1, width, generator=torch.manual_seed(0)), 3000
    scores[0, ::3] = -torch.inf
    uniforms = torch.linspace(0, 1 - 2**-24, count)
    tokens = draw(scores.expand(count, width), uniforms, Sampling(**settings))
    expected = chances(scores, settings)[0]
    assert (tokens.bincount(minlength=width) - count * expected).abs().max() < 1.1
    assert (expected[tokens] > 0).all()


@pytest.mark.parametrize("settings", SETTINGS[:3])
def test_rows_with_few_tokens_and_with_many(settings):
    vocabulary = support.hub_vocabulary(support.GPT2)
    guides = [regex_guide("yes|no", vocabulary), regex_guide(".*", vocabulary), None]
    batch, generator = Batch(guides * 40), torch.manual_seed(0)
    logits = 6 * torch.randn(3, len(vocabulary) + 9).repeat(40, 1)
    before = logits.clone()
    tokens = sample_tokens(logits, batch, generator=generator, **settings).view(40, 3)
    assert logits.equal(before)
    for row, expected in enumerate(chances(batch.mask(logits)[:3], settings)):
        assert (expected[tokens[:, row]] > 0).all()
        share = (tokens[:, row] == expected.argmax()).float().mean()
        assert abs(share - expected.max()) < 0.25
    assert sample_tokens(before, batch, temperature=0).equal(logits.argmax(-1))


@pytest.mark.parametrize("score", [-np.inf, np.inf, np.nan])
def test_a_token_is_allowed_whatever_the_scores_are(score):
    batch = Batch([regex_guide("[bc]", support.byte_vocabulary())] * 9)
    assert set(sample_tokens(np.full((9, 257), score), batch, top_p=0.9)) <= set(b"bc")


def test_nothing_is_read_back_from_a_device(monkeypatch):
    batch, device = Batch([regex_guide("b", support.byte_vocabulary())]), StandIn(monkeypatch)
    with device, device.counting() as counts:
        tokens = sample_tokens(device.put(torch.zeros(1, 257)), batch, top_k=9, top_p=0.9)
    assert device.get(tokens).tolist() == [ord("b")]
    assert not counts["reads"]


@pytest.mark.parametrize("name", WARPERS)
def test_bad_settings(name):
    with pytest.raises(ValueError, match=name):
        sample_tokens(torch.zeros(1, 9), Batch([None]), **{name: -1})
