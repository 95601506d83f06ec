"""`sample_tokens`, against transformers' warpers on masked logits."""

import numpy as np
import pytest
import torch

from fastguide import Batch, regex_guide, sample_tokens
from tests import support
from tests.device.test_draw import SETTINGS, WARPERS, chances
from tests.stand_in import StandIn


@pytest.mark.parametrize("settings", SETTINGS)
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


@pytest.mark.parametrize("precompute", [False, True])
@pytest.mark.parametrize(
    "convert", [torch.clone, torch.Tensor.numpy, lambda each: each.T.contiguous().T]
)
def test_logprobs_and_allowed_mass(precompute, convert):
    guide, logits = regex_guide("[b-f]", support.byte_vocabulary()), torch.randn(2, 257)
    batch = Batch([guide, None], precompute=precompute)
    found = sample_tokens(convert(logits), batch, temperature=3, top_k=2, return_logprobs=True)
    assert {type(each) for each in found} == {type(convert(logits))}
    tokens, logprobs, masses = map(torch.as_tensor, found)
    masked = batch.mask(logits.clone())
    torch.testing.assert_close(logprobs, masked.log_softmax(-1)[[0, 1], tokens])
    torch.testing.assert_close(masses, (logits.softmax(-1) * masked.isfinite()).sum(-1))


def test_a_generator_repeats_its_draws_and_no_row_needs_a_guide():
    logits, batch = torch.zeros(30, 999), Batch([None] * 30)
    first, again, other = (
        sample_tokens(logits, batch, generator=torch.Generator().manual_seed(seed)).tolist()
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert len(set(first)) > 25
    assert sample_tokens(logits[:0], Batch()).shape == (0,)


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
