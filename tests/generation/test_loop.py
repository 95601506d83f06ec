"""The decoding loop against `model.generate`, which takes one token at a time."""

import copy
from collections import Counter

import pytest
import torch

from fastguide import LimitError, json_guide, limits, regex_guide
from fastguide.generation import routes
from fastguide.generation.generate_loop import GenerateLoop
from fastguide.generation.loop import DecodingLoop
from fastguide.generation.output import Output
from fastguide.integrations.transformers import generate
from tests.generation import models

PROMPTS = ["Ada is 36.", "The man from the city said that he is 7 years old.", "No"]
SCHEMA = {
    "type": "object",
    "properties": {
        "the name of the person": {"type": "string", "maxLength": 12},
        "kind": {"enum": ["a small one", "a large one", 7]},
        "age": {"type": "integer", "minimum": 0, "maximum": 999},
    },
    "required": ["the name of the person", "age"],
    "additionalProperties": False,
}
BUDGET = 32
# Whether it is expected to check drafts for one row, and for several.
DRAFTS = dict.fromkeys(["llama", "gpt2", "mistral", "gemma2", "cohere"], (True, True))
DRAFTS |= dict.fromkeys(["qwen3", "phi3", "gemma3_text"], (True, True))
DRAFTS |= dict.fromkeys(["bloom", "t5"], (True, False))


def new_guide():
    return json_guide(SCHEMA, models.tokenizer(), whitespace="spaced")


def plain(model, guide, inputs, budget=BUDGET, **options):
    processors = [guide.processor(max_new_tokens=budget)]
    output = model.generate(**inputs, logits_processor=processors, max_new_tokens=budget, **options)
    start = 1 if model.config.is_encoder_decoder else inputs.input_ids.shape[1]
    return [row[: row.index(models.STOP) + 1] for row in output[:, start:].tolist()]


def fast(model, guide, inputs, budget=BUDGET, **options):
    rows = [Output(guide.matcher(max_tokens=budget), ids) for ids in inputs.input_ids.tolist()]
    route = routes.choose(model, **inputs, max_new_tokens=budget, **options)
    loop = DecodingLoop.for_call(*route, rows)
    with models.counting_passes(model) as shapes:
        list(loop.run())
    return [row.tokens for row in rows], shapes


@pytest.mark.parametrize(
    "name", [each for each in models.ARCHITECTURES if each != "recurrent_gemma"]
)
def test_greedy_output_is_that_of_generate(name):
    """Random weights make most drafts wrong at first, so both runs are compared."""
    model, guide = models.model(name), new_guide()
    expected = [plain(model, guide, models.inputs_of([each], name == "t5"))[0] for each in PROMPTS]
    for count, has_drafts in zip((1, 3), DRAFTS.get(name, (False, False)), strict=True):
        inputs = models.inputs_of(PROMPTS[:count], name == "t5")
        if name == "bloom" and count > 1:  # In float64, transformers gives its padded rows NaN.
            model = copy.deepcopy(model).float()
        assert fast(model, guide, inputs)[0] == expected[:count]
        tokens, shapes = fast(model, guide, inputs)
        assert tokens == expected[:count]
        assert (len(shapes) < max(map(len, tokens)) - 1) == has_drafts


def test_a_vision_model():
    model, guide, inputs = models.vision_model(), new_guide(), models.inputs_of(PROMPTS)
    inputs.input_ids[:, -9:-5] = models.IMAGE
    inputs["pixel_values"] = torch.randn(3, 3, 8, 8, generator=torch.manual_seed(0)).double()
    expected = plain(model, guide, inputs)
    for _ in range(2):
        tokens, shapes = fast(model, guide, inputs)
        assert tokens == expected
    assert len(shapes) < max(map(len, tokens)) - 1
    inputs["pixel_values"] = -inputs["pixel_values"]
    assert fast(model, guide, inputs)[0] != expected


def test_rows_that_end_leave_a_models_own_cache():
    model, guide = models.model("mamba"), regex_guide("[a-z ]{1,40}", models.tokenizer())
    inputs = models.inputs_of([*PROMPTS, "Yes", "1"])
    tokens, shapes = fast(model, guide, inputs)
    assert tokens == plain(model, guide, inputs)
    assert len(set(map(len, tokens))) > 1
    assert shapes[-1][0] < 5


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 1.7},
        {"no_repeat_ngram_size": 1},
        {"min_new_tokens": 30, "bad_words_ids": [[1, 64], [15]]},
    ],
)
def test_other_processors_see_every_step(options):
    model, guide, inputs = models.model(), new_guide(), models.inputs_of(PROMPTS)
    assert fast(model, guide, inputs, **options)[0] == plain(model, guide, inputs, **options)


@pytest.mark.parametrize("options", [{"temperature": 1.5}, {"top_k": 3, "top_p": 0.9}])
def test_sampling_has_the_distribution_of_generate(options):
    """Each output's exact probability comes from `generate`'s own scores along it."""
    model, count = models.model(), 600
    guide = regex_guide("[abc]=[xy]", models.tokenizer())
    options = {"do_sample": True, "top_k": 0} | options
    one, inputs = models.inputs_of(["No"]), models.inputs_of(["No"] * count)
    torch.manual_seed(0)
    seen = Counter(map(tuple, fast(model, guide, inputs, 9, **options)[0]))
    sampled = model.generate(
        **one,
        **options,
        logits_processor=[guide],
        max_new_tokens=9,
        num_return_sequences=60,
        return_dict_in_generate=True,
        output_scores=True,
    )
    chances = model.compute_transition_scores(
        sampled.sequences, sampled.scores, normalize_logits=True
    )
    outputs = map(tuple, sampled.sequences[:, one.input_ids.shape[1] :].tolist())
    exact = dict(zip(outputs, chances.sum(-1).exp().tolist(), strict=True))
    assert len(exact) > 2
    for output, chance in exact.items():
        assert abs(seen[output] - count * chance) < 3.5 * (count * chance * (1 - chance)) ** 0.5


def test_a_seed_gives_the_same_sample_whatever_has_been_learnt():
    model, guide, inputs, runs = models.model(), new_guide(), models.inputs_of(PROMPTS), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        runs.append(fast(model, guide, inputs, do_sample=True))
    assert runs[0][0] == runs[1][0] != runs[2][0]
    assert runs[0][1] != runs[1][1]


@pytest.mark.parametrize("name", ["llama", "mamba", "recurrent_gemma"])
def test_generate_for_one_sequence(name):
    class Streamer(list):
        def put(self, ids):
            self.extend(ids.flatten().tolist())

        def end(self):
            self.append("end")

    model, guide, inputs = models.model(name), new_guide(), models.inputs_of(PROMPTS[:1])
    matcher, streamer = guide.matcher(max_tokens=BUDGET), Streamer()
    output = generate(model, matcher, **inputs, streamer=streamer)[0].tolist()
    assert output == inputs.input_ids[0].tolist() + plain(model, guide, inputs)[0]
    assert matcher.is_finished
    assert streamer == [*output, "end"]
    assert generate(model, matcher, **inputs, max_new_tokens=3)[0, -1] == models.STOP


def test_an_assistant_is_used_and_changes_nothing():
    model, assistant, guide = models.model(), models.model("cohere"), new_guide()
    inputs, matcher = models.inputs_of(PROMPTS[:1]), guide.matcher(max_tokens=BUDGET)
    with models.counting_passes(assistant) as shapes:
        output = generate(model, matcher, **inputs, assistant_model=assistant)
    assert shapes
    assert matcher.is_finished
    assert output[:, inputs.input_ids.shape[1] :].tolist() == plain(model, guide, inputs)


def test_generate_goes_on_from_embeddings_and_from_a_matcher_under_way():
    model, guide = models.model(), regex_guide("ab[0-9]{5}", models.tokenizer())
    embeddings = model.get_input_embeddings()(models.inputs_of(["No"]).input_ids)
    matcher, options = guide.matcher(), {"inputs_embeds": embeddings, "max_new_tokens": 9}
    assert all(map(matcher.advance, models.tokenizer().encode("ab")))
    expected = model.generate(**options, logits_processor=[guide.processor(prefix="ab")])
    assert generate(model, matcher, **options).equal(expected)


def test_a_model_that_scores_no_allowed_token_fails_its_row():
    model = copy.deepcopy(models.terse_model())
    model.lm_head.bias.data[models.tokenizer().encode("b")] = -torch.inf
    with pytest.raises(ValueError, match="no allowed token a score"):
        generate(model, regex_guide("ab", models.tokenizer()), **models.inputs_of(["No"]))


@pytest.mark.parametrize("options", [{}, {"max_time": 999.0}], ids=["loop", "generate"])
def test_a_row_that_reaches_a_limit_fails_alone(options, monkeypatch):
    guides = [regex_guide(each, models.tokenizer()) for each in ("a{3}(?=.*b)(?=.*c).{9}", "abc")]
    rows = [Output(guide.matcher(), []) for guide in guides]
    options = models.inputs_of(["No", "No"]) | options | {"max_new_tokens": 30}
    route = routes.choose(models.model(), **options)
    loop = (
        DecodingLoop.for_call(*route, rows)
        if route
        else GenerateLoop(models.model(), rows, **options)
    )
    assert (
        guides[1].matcher().validate(generate(models.model(), guides[1], max_new_tokens=9)[0, 1:])
    )
    monkeypatch.setattr(limits, "WORK_PER_CALL", 30)
    monkeypatch.setattr(guides[0].compiler.default.engine.automaton.arena, "work_limit", 30)
    list(loop.run())
    assert isinstance(rows[0].error, LimitError)
    assert rows[1].error is None
    assert rows[1].matcher.is_finished
