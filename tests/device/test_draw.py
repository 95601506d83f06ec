"""The three kernels that mask and draw, against transformers' warpers on masked logits."""

import math

import numpy as np
import pytest
import torch
import transformers as hf

from fastguide.device.kernels.draw_arguments import Draw, Sampling
from tests import support

WARPERS = {
    "temperature": hf.TemperatureLogitsWarper,
    "top_k": hf.TopKLogitsWarper,
    "top_p": hf.TopPLogitsWarper,
    "min_p": hf.MinPLogitsWarper,
}
SETTINGS = [
    {"temperature": 0.7},
    {"top_k": 5},
    {"top_p": 0.6},
    {"min_p": 0.25},
    {"temperature": 2.0, "top_k": 12, "top_p": 0.7, "min_p": 0.2},
]
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
WIDTH = 4500  # More than one of Triton's blocks.


def chances(scores, settings):
    for name, value in settings.items():
        scores = WARPERS[name](value)(None, scores)
    return scores.softmax(-1)


def draws(kernel, logits, allowed, numbers=None, override_bans=True, **settings):
    """Tokens, log-probabilities and allowed masses. The seeds are fixed."""
    module, device = support.load_version("draw", kernel)
    count, width = logits.shape
    bits = np.packbits(np.pad(allowed, ((0, 0), (0, -allowed.shape[1] % 32))), 1, "little")
    numbers = torch.tensor(numbers or [0] * count, dtype=torch.int32, device=device)
    seeds = torch.randint(1 << 31, (count,), generator=torch.manual_seed(0)).int().to(device)
    tokens = torch.empty(count, dtype=torch.int64, device=device)
    probabilities = torch.empty(2, count, device=device)
    filters = Sampling(**settings).filters(width)
    draw = Draw(logits.to(device), seeds, filters, override_bans, tokens, probabilities)
    module.draw(draw, torch.from_numpy(bits.view(np.int32)).to(device), numbers)
    return tokens.cpu(), *probabilities.cpu()


def assert_follows(tokens, expected):
    """Pearson's test, at about one in 10,000. The rare tokens count as one."""
    assert (expected[tokens] > 0).all()
    seen, wanted = tokens.bincount(minlength=len(expected)), len(tokens) * expected.double()
    is_rare = wanted < 5
    seen = torch.cat([seen[~is_rare], seen[is_rare].sum()[None]])
    wanted = torch.cat([wanted[~is_rare], wanted[is_rare].sum()[None]])
    freedom = int((wanted > 0).sum()) - 1
    assert freedom >= 1
    assert ((seen - wanted) ** 2 / wanted.clamp(min=1)).sum() < freedom + 5 * math.sqrt(freedom) + 8


def sample_size(kernel, count):
    """Triton's interpreter takes a tenth of a second for a row."""
    return 60 if kernel == "triton" and not torch.cuda.is_available() else count


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
@pytest.mark.parametrize("kernel", support.KERNELS)
def test_the_distribution_under_each_filter(kernel, settings):
    """Some of the likeliest tokens share a word, and some are banned."""
    width = 300 if kernel == "torch" else WIDTH
    logits = 1.5 * torch.randn(1, width, generator=torch.manual_seed(1))
    logits[0, [40, 41, 45, 70, 170, width - 2, width - 1]] = torch.linspace(6.5, 8, 7)
    allowed = np.arange(width)[None] % 3 > 0
    tokens, _, _ = draws(
        kernel, logits.expand(sample_size(kernel, 20_000), -1), allowed, **settings
    )
    assert_follows(
        tokens, chances(logits.masked_fill(torch.tensor(~allowed), -math.inf), settings)[0]
    )


@pytest.mark.parametrize(
    ("settings", "count"),
    [({"top_p": 0.0}, 1), ({"top_p": 0.24}, 3), ({"top_k": 2}, 10), ({"min_p": 1.0}, 10)],
    ids=str,
)
@pytest.mark.parametrize("kernel", support.KERNELS)
def test_equal_scores(kernel, settings, count):
    """Top-k and min-p keep all that tie. Top-p keeps only as many as it needs."""
    logits, tying = torch.full((1, 200), -30.0), list(range(20, 170, 15))
    logits[0, tying] = 1
    size = min(sample_size(kernel, 300), 10 * count + 5)
    tokens = set(
        draws(kernel, logits.expand(size, -1), np.ones((1, 200), bool), **settings)[0].tolist()
    )
    assert tokens <= set(tying[:count])
    assert len(tokens) >= 0.8 * count


@pytest.mark.parametrize(("width", "offset"), [(WIDTH + 4, 8), (WIDTH + 1, 3), (7, 3)])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", support.KERNELS)
@pytest.mark.filterwarnings("ignore:divide by zero")  # numpy's, in Triton's interpreter.
def test_greedy_tokens_and_their_probabilities(kernel, dtype, width, offset):
    """The masks are narrower than wide logits, and wider than narrow ones."""
    storage = (4 * torch.randn(8, width + 16, generator=torch.manual_seed(0))).round().to(dtype)
    storage[:, width + offset :] = 99
    before, logits = storage.clone(), storage[::2, offset : width + offset]
    allowed = np.random.default_rng(0).random((3, 4480)) < [[0.5], [0.002], [1]]
    allowed[:, 4] = True
    numbers = [1, -1, 0, 2]
    wanted = torch.tensor(np.pad(allowed, ((0, 0), (0, 99)))[numbers, :width])
    wanted[1] = True
    masked = logits.float().masked_fill(~wanted, -math.inf)
    tokens, logprobs, masses = draws(kernel, logits, allowed, numbers, temperature=0)
    assert tokens.equal(masked.argmax(-1))
    torch.testing.assert_close(logprobs, masked.log_softmax(-1).amax(-1), rtol=1e-4, atol=1e-5)
    expected = (logits.double().softmax(-1) * wanted).sum(-1).float()
    torch.testing.assert_close(masses, expected, rtol=1e-4, atol=0)
    assert storage.equal(before)


@pytest.mark.parametrize(
    "settings", [{"temperature": 0}, {"temperature": 1e-44}, SETTINGS[-1]], ids=str
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("kernel", support.KERNELS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy's, in Triton's interpreter.
def test_scores_that_are_not_finite(kernel, dtype, settings):
    logits, allowed = torch.zeros(4, 99, dtype=dtype), np.arange(99)[None] % 30 == 29
    logits[0, 59], logits[1, 89], logits[2, [29, 59]] = math.inf, math.nan, -math.inf
    logits[3, allowed[0]] = -math.inf
    logits[:, 0] = math.nan
    assert draws(kernel, logits, allowed, None, False, **settings)[0].tolist() == [59, 89, 89, -1]
    assert draws(kernel, logits[3:], allowed, **settings)[0].item() in (29, 59, 89)


def test_random_filters_keep_just_the_tokens_that_transformers_keeps():
    rng, generator = np.random.default_rng(0), torch.manual_seed(0)
    for _ in range(150):
        width = int(rng.choice([33, 700, 5000]))
        logits = torch.randn(1, width, generator=generator) + float(rng.choice([-50, 0, 50]))
        allowed = rng.random((1, width)) < rng.choice([0.03, 0.5, 1])
        allowed[0, rng.integers(width)] = True
        settings = {"temperature": 3.0, "top_k": int(rng.integers(1, 40))}
        settings |= {"top_p": rng.choice([1, rng.random()]), "min_p": rng.choice([0, rng.random()])}
        settings = {
            name: each.item() if hasattr(each, "item") else each for name, each in settings.items()
        }
        kept = chances(logits.masked_fill(torch.tensor(~allowed), -math.inf), settings)[0] > 0
        tokens = draws("numba", logits.expand(1000, -1), allowed, **settings)[0]
        assert tokens.unique().tolist() == kept.nonzero().flatten().tolist()
