"""mlx-lm's three loops: one sequence, drafts, and a batch."""

import json
import re
import runpy

import mlx.core as mx
import numpy as np
import pytest
from mlx_lm import batch_generate, generate, load, stream_generate
from mlx_lm.generate import BatchGenerator, GenerationBatch
from mlx_lm.sample_utils import make_logits_processors, make_sampler

from fastguide import regex_guide
from fastguide.integrations.mlx_lm import MLXGuideProcessor, masks, processor
from tests.integrations.conformance import OTHER_STOP, STOP, WIDTH, Conformance, Reply
from tests.integrations.hosts import support

STOPS = STOP, OTHER_STOP


@pytest.fixture(scope="module")
def loaded(model_folder):
    return load(str(model_folder))


@pytest.fixture
def processors_for(loaded):
    """Requests with one grammar share a processor."""
    tokenizer, known = loaded[1], {}

    def make(request):
        bans = dict.fromkeys(STOPS, -float("inf")) if request.bans_stop else None
        processors = make_logits_processors(logit_bias=bans)
        if guide := request.guide(tokenizer):
            processor = MLXGuideProcessor(guide, tokenizer, max_new_tokens=request.budget)
            processors.append(known.setdefault((str(request.source), request.budget), processor))
        return processors

    return make


class TestOneSequence(Conformance):
    @pytest.fixture
    def options(self):
        return {}

    @pytest.fixture
    def host(self, loaded, processors_for, options):
        def run(request, temperature):
            pieces = list(
                stream_generate(
                    *loaded,
                    list(request.prompt),
                    max_tokens=request.max_tokens,
                    sampler=make_sampler(temperature),
                    logits_processors=processors_for(request),
                    **options,
                )
            )
            return Reply([each.token for each in pieces], "".join(each.text for each in pieces))

        return lambda requests, temperature: [run(each, temperature) for each in requests]


class TestDrafts(TestOneSequence):
    @pytest.fixture
    def options(self, model_folder):
        """The draft model is a little off, so some of its tokens are rejected."""
        draft, _ = load(str(model_folder))
        weight = draft.lm_head.weight
        draft.lm_head.weight = weight + 0.1 * mx.random.normal(weight.shape, key=mx.random.key(0))
        return {"draft_model": draft, "num_draft_tokens": 3}

    def test_some_are_rejected_and_the_text_is_the_same(self, loaded, options):
        processor = MLXGuideProcessor(regex_guide("([0-9]{2}[a-c]){8}", loaded[1]), loaded[1])
        pieces = list(stream_generate(*loaded, "Go", logits_processors=[processor], **options))
        assert 0 < sum(each.from_draft for each in pieces) < 3 * len(pieces) // 4
        alone = generate(*loaded, "Go", logits_processors=[processor])
        assert "".join(each.text for each in pieces) == alone


class TestBatches(Conformance):
    @pytest.fixture
    def host(self, loaded, processors_for):
        model, tokenizer = loaded

        def run(requests, temperature):
            stops, sampler = [[each] for each in STOPS], make_sampler(temperature)
            generator = BatchGenerator(model, stop_tokens=stops, sampler=sampler)
            names = generator.insert(
                [list(each.prompt) for each in requests],
                [each.max_tokens for each in requests],
                logits_processors=list(map(processors_for, requests)),
            )
            outputs = {name: [] for name in names}
            while responses := generator.next_generated():
                for each in responses:
                    outputs[each.uid].append(each.token)
            generator.close()
            return [
                Reply(ids, tokenizer.decode(ids, skip_special_tokens=True))
                for ids in outputs.values()
            ]

        return run

    def test_one_processor_for_all_rows_with_equal_prompts(self, loaded):
        processor = MLXGuideProcessor(regex_guide("[0-9]{3}-[a-f]{3}", loaded[1]), loaded[1])
        options = {"sampler": make_sampler(1), "logits_processors": [processor]}
        texts = batch_generate(*loaded, [[504, 314]] * 5, completion_batch_size=3, **options).texts
        assert all(re.fullmatch("[0-9]{3}-[a-f]{3}", each) for each in texts)
        assert len(set(texts)) == 5


def test_installation():
    support.check_installation("mlx-lm")


def test_the_example_on_a_real_model_without_torch():
    *_, person, years = support.run_example("with_mlx", has_torch=False)
    assert list(map(type, json.loads(person).values())) == [str, int]
    assert re.fullmatch("[12][0-9]{3} [12][0-9]{3}", years)


def test_two_streams_take_turns_with_one_processor(loaded):
    processor = MLXGuideProcessor(regex_guide("a[0-9]{3}b", loaded[1]), loaded[1])
    streams = [stream_generate(*loaded, each, logits_processors=[processor]) for each in "xy"]
    for pieces in zip(*zip(*streams, strict=True), strict=True):
        assert re.fullmatch("a[0-9]{3}b", "".join(each.text for each in pieces))


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16], ids=str)
def test_a_loop_of_ones_own(loaded, dtype):
    guide = regex_guide("[0-9]x", loaded[1])
    processor, matcher = MLXGuideProcessor(guide, loaded[1]), guide.matcher()

    def allowed(*ids):
        logits = processor(mx.array(ids), mx.ones((1, WIDTH), dtype))
        assert logits.dtype == dtype
        return [token for token, score in enumerate(logits[0].tolist()) if score != -float("inf")]

    digits = matcher.allowed_tokens()
    matcher.advance(digits[0])
    assert [allowed(504), allowed(504, digits[0])] == [digits, matcher.allowed_tokens()]
    with pytest.raises(RuntimeError, match="had masked"):
        allowed(504, digits[1], 504)
    with pytest.raises(ValueError, match="reset"):
        allowed(314)
    processor.reset()
    assert allowed(314) == digits


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(1000,), (1, 1000), (1, 1, 1000)], ids=str)
@pytest.mark.parametrize("count", [1, 20, 500, 980, 1000])
def test_masks_of_every_density(dtype, shape, count):
    random = np.random.default_rng(count)
    is_allowed = random.permutation(1000) < count
    bitmask = np.packbits(np.pad(is_allowed, (0, 24)), bitorder="little").view(np.int32)

    def masked(scores):
        result = masks.masked(mx.array(scores.reshape(shape), dtype), bitmask)
        assert (result.shape, result.dtype) == (shape, dtype)
        return np.asarray(result.astype(mx.float32)).ravel()

    scores = np.where(is_allowed, random.integers(-99, 99, 1000), np.nan)
    assert masked(scores).tolist() == np.where(is_allowed, scores, -np.inf).tolist()
    is_left = np.isfinite(masked(np.where(is_allowed, -np.inf, 0)))
    assert is_left.any()
    assert is_allowed[is_left].all()


def test_a_changed_batch_fails_at_the_start(monkeypatch):
    monkeypatch.setattr(GenerationBatch, "_step", lambda self: None)
    with pytest.raises(RuntimeError, match="does not fit"):
        runpy.run_path(processor.__file__)
