"""The processor's one-call step, against matchers that are driven row by row."""

import random

import pytest
import torch

import fastguide
from fastguide import GuideProcessor, json_guide, regex_guide
from fastguide.decoding import lockstep
from tests import support


@pytest.fixture
def steps_taken(monkeypatch):
    taken, step = [], lockstep.Lockstep.step

    def counted(*arguments):
        taken.append((masked := step(*arguments)) is not None)
        return masked

    monkeypatch.setattr(lockstep.Lockstep, "step", counted)
    monkeypatch.setattr(lockstep, "_SPARE_TOKENS", 7)
    return taken


def warm_guide(text):
    """A new mask may need a shared table to grow, and then the one-call step declines."""
    guide = regex_guide(text, support.byte_vocabulary())
    matcher = guide.matcher()
    for token in text.encode():
        assert matcher.allowed_tokens() == [token]
        matcher.advance(token)
    return guide


def expected_after(guide, tokens):
    matcher = guide.matcher()
    is_alive = all(map(matcher.advance, tokens))
    return matcher.allowed_tokens() if is_alive else sorted(guide.eos_token_ids)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("cache_setting")
def test_masks_are_those_of_matchers(seed, steps_taken):
    """Rows stop, go wrong and swap places, and caches are cleared under them."""
    rng, vocabulary = random.Random(seed), support.awkward_vocabulary()
    any_json = json_guide({"type": "array", "minItems": 4}, vocabulary)
    guides = [any_json, any_json, regex_guide("[a-z]{20}", vocabulary, eos_token_ids=[ord("q"), 0])]
    processor, rows, width = GuideProcessor(guides), [[], [], []], len(vocabulary) + 5
    for step in range(40):
        scores = torch.rand(len(rows), width)
        masked = processor(torch.tensor([[7, 7, *row] for row in rows]), scores)
        expected = [expected_after(*pair) for pair in zip(guides, rows, strict=True)]
        assert [support.finite(row) for row in masked] == expected
        assert scores.isfinite().all()
        assert masked[masked.isfinite()].equal(scores[masked.isfinite()])
        for row, allowed in zip(rows, expected, strict=True):
            is_wild = step > 15 and rng.random() < 0.05
            row.append(rng.choice([-1, 1, width, 2**40] if is_wild else allowed))
        if step % 17 == 16:
            rows[0], rows[1] = rows[1], rows[0]
        if step == 25:
            fastguide.clear_caches()
    assert True in steps_taken
    assert False in steps_taken


@pytest.mark.parametrize(
    "change",
    [
        lambda ids, scores: (ids.int(), scores),
        lambda ids, scores: (ids.repeat_interleave(2, 1)[:, ::2], scores),
        lambda ids, scores: (ids, scores.double()),
        lambda ids, scores: (ids, scores.repeat(1, 2)[:, ::2]),
        lambda ids, scores: (ids, scores.requires_grad_()),
    ],
)
def test_other_tensors_take_the_general_way(change, steps_taken):
    guide = warm_guide("abcd")
    for length in range(4):
        ids, scores = torch.tensor([list(b"?abc"[: length + 1])]), torch.zeros(1, 257)
        masked = guide(*(change(ids, scores) if length == 2 else (ids, scores)))
        assert support.finite(masked[0]) == [b"abcd"[length]]
    assert steps_taken == [True, False]


def test_another_prompt_of_the_next_length_is_a_new_call(steps_taken):
    guide = warm_guide("ab")
    prompts = [[1, 2], [1, 2, ord("a")], [0, 2, ord("a"), ord("b")]]
    masks = [support.finite(guide(torch.tensor([ids]), torch.zeros(1, 257))[0]) for ids in prompts]
    assert (masks, steps_taken) == ([[ord("a")], [ord("b")], [ord("a")]], [True, False])


def test_a_row_that_was_emptied_gets_its_legal_tokens_back(steps_taken):
    guide, banned = warm_guide("ab"), torch.full((1, 257), -torch.inf)
    guide(torch.tensor([[0]]), banned)
    assert support.finite(guide(torch.tensor([[0, ord("a")]]), banned)[0]) == [ord("b")]
    assert steps_taken == [True]
