"""The processor outside `generate`, against matchers that are driven row by row."""

import importlib
import random

import pytest
import torch

import fastguide
from fastguide import Batch, GuideProcessor, json_guide, regex_guide
from fastguide.decoding.hf import call_stack, row_tracker
from tests import support


@pytest.fixture(autouse=True)
def _little_room(monkeypatch):
    monkeypatch.setattr(row_tracker, "_SPARE_COLUMNS", 7)


def byte_guide(text):
    return regex_guide(text, support.byte_vocabulary())


def expected_after(guide, tokens):
    matcher = guide.matcher()
    is_alive = all(map(matcher.advance, tokens))
    return matcher.allowed_tokens() if is_alive else sorted(guide.eos_token_ids)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("cache_setting")
def test_masks_are_those_of_matchers(seed):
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
def test_other_kinds_of_tensor(change):
    guide = byte_guide("abcd")
    for length in range(4):
        ids, scores = torch.tensor([list(b"?abc"[: length + 1])]), torch.zeros(1, 257)
        masked = guide(*(change(ids, scores) if length == 2 else (ids, scores)))
        assert support.finite(masked[0]) == [b"abcd"[length]]


def test_another_prompt_of_the_next_length_is_a_new_call():
    guide = byte_guide("ab")
    prompts = [[1, 2], [1, 2, ord("a")], [0, 2, ord("a"), ord("b")]]
    masks = [support.finite(guide(torch.tensor([ids]), torch.zeros(1, 257))[0]) for ids in prompts]
    assert masks == [[ord("a")], [ord("b")], [ord("a")]]


def test_a_row_that_was_emptied_gets_its_legal_tokens_back():
    guide, banned = byte_guide("ab"), torch.full((1, 257), -torch.inf)
    guide(torch.tensor([[0]]), banned)
    assert support.finite(guide(torch.tensor([[0, ord("a")]]), banned)[0]) == [ord("b")]


def test_a_step_that_was_interrupted_can_be_tried_again(monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    guide, ids, scores = byte_guide("abc"), torch.tensor([list(b"?ab")]), torch.zeros(1, 257)
    guide(ids[:, :1], scores)
    with monkeypatch.context() as patch:
        patch.setattr(Batch, "step", interrupt)
        with pytest.raises(KeyboardInterrupt):
            guide(ids[:, :2], scores)
    assert [support.finite(guide(ids[:, :n], scores)[0]) for n in (2, 3)] == [[98], [99]]


@pytest.mark.parametrize(
    ("name", "changed", "cause"),
    [
        ("_GENERATION", "transformers.generation.moved", "has no module"),
        ("_LOOPS", ("_sample", "_renamed"), "lacks _renamed"),
        ("_VARIABLES", ("inputs_tensor", "renamed"), "lacks renamed"),
    ],
)
def test_a_transformers_with_other_stack_frames_is_refused(name, changed, cause, monkeypatch):
    importlib.import_module("transformers")
    monkeypatch.setattr(call_stack, name, changed)
    call_stack._check_code.cache_clear()
    with pytest.raises(RuntimeError, match=cause):
        GuideProcessor(byte_guide("a"))(torch.tensor([[1]]), torch.zeros(1, 257))
