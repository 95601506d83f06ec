"""Real models, in each mode of `generate`."""

import functools
import itertools
import json
import re
import shutil
import traceback
from collections import Counter
from typing import Annotated, Literal

import pytest
import torch
import transformers
from PIL import Image
from pydantic import BaseModel, Field

from fastguide import GuideProcessor, choice_guide, json_guide, regex_guide
from fastguide.generation import model_probe
from fastguide.integrations import transformers as integration
from harness import inputs
from tests import support
from tests.generation.models import counting_passes
from tests.stand_in import StandIn

DISTILGPT2 = "distilbert/distilgpt2"
PROMPTS = [
    "Ada is 36. As JSON:",
    'Like {"name":"Bo","age":7,"role":"user"}, but for Grace, aged 85:',
]


class Person(BaseModel):
    name: Annotated[str, Field(max_length=8)]
    age: Annotated[int, Field(ge=0, le=120)]
    role: Literal["admin", "user"]


@functools.cache
def load(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    loader = (
        transformers.AutoModelForSeq2SeqLM
        if name == support.T5
        else transformers.AutoModelForCausalLM
    )
    return loader.from_pretrained(name, dtype=torch.float32), tokenizer


def generate(name, processor, prompts, **options):
    model, tokenizer = load(name)
    torch.manual_seed(0)
    batch = tokenizer(prompts, return_tensors="pt", padding=True)
    options = {"max_new_tokens": 70, "pad_token_id": tokenizer.pad_token_id} | options
    output = model.generate(**batch, logits_processor=[processor], **options)
    start = 1 if model.config.is_encoder_decoder else batch.input_ids.shape[1]
    return tokenizer.batch_decode(output[:, start:], skip_special_tokens=True)


@functools.cache
def person_guide(name):
    """One guide serves all the tests, so each also checks that a new call is noticed."""
    return json_guide(Person, load(name)[1], whitespace="compact")


MODES = {
    "greedy": {},
    "sampling": {"do_sample": True, "temperature": 1.5, "num_return_sequences": 3},
    "beams": {"num_beams": 3, "num_return_sequences": 2},
    "beam sampling": {"num_beams": 3, "do_sample": True},
    "repetition bans": {"no_repeat_ngram_size": 1, "do_sample": True},
    "minimum length": {
        "min_new_tokens": 60,
        "do_sample": True,
        "remove_invalid_values": True,
        "temperature": 0.7,
    },
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.skipped_on_floors
def test_a_left_padded_batch(mode):
    texts = generate(inputs.SMOLLM, person_guide(inputs.SMOLLM), PROMPTS, **MODES[mode])
    assert len(texts) == 2 * MODES[mode].get("num_return_sequences", 1)
    for text in texts:
        Person.model_validate_json(text)


def test_drafts_do_not_change_greedy_output():
    guide, prompt = person_guide(support.GPT2), PROMPTS[1:]
    expected = generate(support.GPT2, guide, prompt)
    Person.model_validate_json(expected[0])
    assert generate(support.GPT2, guide, prompt, assistant_model=load(DISTILGPT2)[0]) == expected
    assert generate(support.GPT2, guide, prompt, prompt_lookup_num_tokens=5) == expected
    sampled = generate(
        support.GPT2, guide, prompt, assistant_model=load(DISTILGPT2)[0], do_sample=True
    )
    Person.model_validate_json(sampled[0])


def test_an_assistant_with_another_tokenizer_is_refused():
    (assistant, theirs), ours = load(DISTILGPT2), load(inputs.SMOLLM)[1]
    options = {"assistant_model": assistant, "tokenizer": ours, "assistant_tokenizer": theirs}
    with pytest.raises(ValueError, match="different tokenizers"):
        generate(inputs.SMOLLM, person_guide(inputs.SMOLLM), PROMPTS[:1], **options)


@pytest.mark.parametrize("do_sample", [False, True])
def test_more_beams_than_the_grammar_has_continuations(do_sample):
    guide = choice_guide(["A", "B"], load(DISTILGPT2)[1])
    assert set(generate(DISTILGPT2, guide, PROMPTS, num_beams=5, do_sample=do_sample)) <= {"A", "B"}


def test_a_different_guide_for_each_prompt():
    tokenizer = load(DISTILGPT2)[1]
    processor = GuideProcessor(
        [regex_guide("[0-9]{3}", tokenizer), None, choice_guide(["no"], tokenizer)]
    )
    options = {"num_beams": 2, "max_new_tokens": 6}
    digits, free, word = generate(DISTILGPT2, processor, PROMPTS[:1] * 3, **options)
    assert re.fullmatch("[0-9]{3}", digits)
    assert word == "no"
    assert [free] == generate(DISTILGPT2, GuideProcessor([None]), PROMPTS[:1], **options)


def test_rows_that_a_stop_string_ended_are_padded_without_harm():
    tokenizer = load(DISTILGPT2)[1]
    processor = GuideProcessor([regex_guide(p, tokenizer) for p in ("a;b{9}", "(x y){6}")])
    options = {"stop_strings": [";"], "tokenizer": tokenizer, "do_sample": True}
    assert generate(DISTILGPT2, processor, PROMPTS, **options) == ["a;", "x y" * 6]


@pytest.mark.parametrize("beams", [1, 3])
def test_an_encoder_decoder(beams):
    guide = regex_guide("(Haus|Bär|Straße) [0-9]{2}", load(support.T5)[1])
    prompts = [
        "translate English to German: house 12",
        "translate English to German: the street 40",
    ]
    for text in generate(support.T5, guide, prompts, num_beams=beams):
        assert re.fullmatch("(Haus|Bär|Straße) [0-9]{2}", text)


def test_embeddings_in_place_of_a_prompt():
    model, tokenizer = load(DISTILGPT2)
    guide = regex_guide("[0-9]{5}", tokenizer)
    for prompt in PROMPTS:
        embeddings = model.get_input_embeddings()(tokenizer(prompt, return_tensors="pt").input_ids)
        output = model.generate(
            inputs_embeds=embeddings, logits_processor=[guide], max_new_tokens=9
        )
        assert re.fullmatch("[0-9]{5}", tokenizer.decode(output[0], skip_special_tokens=True))


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_pipeline(batch_size):
    model, tokenizer = load(DISTILGPT2)
    pipeline = transformers.pipeline(
        "text-generation", model=model, tokenizer=tokenizer, device="cpu"
    )
    options = {"logits_processor": [person_guide(DISTILGPT2)], "return_full_text": False}
    results = pipeline([*PROMPTS, PROMPTS[0]], batch_size=batch_size, **options)
    assert len([Person.model_validate_json(each["generated_text"]) for (each,) in results]) == 3


@pytest.mark.parametrize("given_as", [list, iter])
def test_the_record_covers_all_the_batches_of_a_pipeline(given_as):
    model, tokenizer = load(DISTILGPT2)
    pipeline = transformers.pipeline(
        "text-generation", model=model, tokenizer=tokenizer, device="cpu"
    )
    processor = regex_guide("[ a-z]+[.]", tokenizer).processor(max_new_tokens=3)
    prompts = ["Once upon a", "Thank you very", "Once upon a"]
    for _ in range(2):
        options = {"logits_processor": [processor], "max_new_tokens": 3, "do_sample": False}
        results = pipeline((each for each in prompts) if given_as is iter else prompts, **options)
        assert len(list(results)) == 3
        assert processor.limited_at == [1, 1, 1]
    guides = GuideProcessor([regex_guide(each, tokenizer) for each in "ab"])
    with pytest.warns(UserWarning, match="the same 2 guides"):
        pipeline(prompts[:2] * 2, batch_size=2, logits_processor=[guides])


def test_sentencepiece_may_start_with_its_own_first_token():
    model, tokenizer = load(support.T5)
    prompt = tokenizer("translate English to German: house", return_tensors="pt")
    options = {"logits_processor": [choice_guide(["Haus", "Hund"], tokenizer)]}
    unguided = model.generate(**prompt, max_new_tokens=5)
    assert model.generate(**prompt, **options, max_new_tokens=5).tolist() == unguided.tolist()


def test_no_first_space_where_a_pipeline_would_show_it(tmp_path):
    shutil.copy(support.mistral_file("tokenizer.model.v1"), tmp_path / "tokenizer.model")
    tokenizer = transformers.LlamaTokenizer.from_pretrained(tmp_path)
    config = transformers.GPT2Config(
        vocab_size=32000, n_embd=8, n_layer=1, n_head=1, eos_token_id=2
    )
    model, guide = transformers.GPT2LMHeadModel(config).eval(), choice_guide(["yes"], tokenizer)
    (spaced,) = tokenizer.encode("yes", add_special_tokens=False)
    options = {
        "logits_processor": [guide],
        "sequence_bias": [[[spaced], 99.0]],
        "max_new_tokens": 5,
    }
    assert model.generate(torch.tensor([[1]]), **options).tolist() == [[1, spaced, 2]]
    pipeline = transformers.pipeline(
        "text-generation", model=model, tokenizer=tokenizer, device="cpu"
    )
    assert pipeline("Well?", return_full_text=False, **options)[0]["generated_text"] == "yes"


@pytest.mark.skipped_on_floors
def test_a_vision_language_model():
    class Picture(BaseModel):
        colour: Literal["red", "green", "blue"]

    processor = transformers.AutoProcessor.from_pretrained(
        support.SMOLVLM, do_image_splitting=False
    )
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        support.SMOLVLM, dtype=torch.float32
    )
    content = [{"type": "image"}, {"type": "text", "text": "Which colour is this? Answer in JSON."}]
    prompt = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    batch = processor(text=prompt, images=[Image.new("RGB", (64, 64), "red")], return_tensors="pt")
    guide = json_guide(Picture, processor, whitespace="spaced")
    output = model.generate(**batch, logits_processor=[guide], max_new_tokens=30)
    assert output.shape[1] < batch.input_ids.shape[1] + 30
    text = processor.decode(output[0, batch.input_ids.shape[1] :], skip_special_tokens=True)
    assert Picture.model_validate_json(text).colour == "red"


@pytest.mark.parametrize("mode", ["greedy", "sampling", "beams", "drafts"])
@pytest.mark.skipped_on_floors
def test_an_object_is_closed_within_forty_tokens(mode):
    tokenizer = load(inputs.SMOLLM)[1]
    processor = json_guide({"type": "object"}, tokenizer).processor(max_new_tokens=40)
    options = MODES.get(mode, {"prompt_lookup_num_tokens": 3}) | {"max_new_tokens": 40}
    chat = [{"role": "user", "content": "Tell a long story about a dragon, in JSON."}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    for text in generate(inputs.SMOLLM, processor, [prompt], **options):
        assert isinstance(json.loads(text), dict)
    assert any(processor.was_limited) or mode == "sampling"


@pytest.mark.parametrize("name", [DISTILGPT2, support.T5])
def test_drafts_from_the_grammar_save_passes_and_change_no_token(name):
    model, tokenizer = load(name)
    guide = regex_guide(
        "The capital of Germany is [A-Z][a-z]{3,6}, and it has [0-9] rivers", tokenizer
    )
    prompt = tokenizer("Facts:", return_tensors="pt")
    expected = model.generate(**prompt, logits_processor=[guide], max_new_tokens=70)
    for _ in range(2):  # The first call tries the model out.
        with counting_passes(model) as passes:
            output = integration.generate(model, matcher := guide.matcher(max_tokens=70), **prompt)
        assert output.equal(expected)
    assert matcher.is_finished
    assert len(passes) < (70 - matcher.tokens_left) * 0.7
    with pytest.raises(ValueError, match="one sequence"):
        integration.generate(model, guide, **prompt, num_beams=2, max_new_tokens=9)


def test_a_real_model_takes_drafts_in_its_own_dtype():
    """Rounding in bfloat16 must not be taken for a short cut that gives wrong logits."""
    model = transformers.AutoModelForCausalLM.from_pretrained(inputs.SMOLLM)
    assert model.dtype == torch.bfloat16
    assert len(model_probe.slot_route(model).shapes) == 30
    assert model_probe.cache_route(model).can_rewind


@pytest.mark.parametrize("mode", ["sampling", "beams", "minimum length", "drafts"])
@pytest.mark.skipped_on_floors
def test_precomputing_changes_no_output(mode):
    guide, options = person_guide(DISTILGPT2), MODES.get(mode, {"prompt_lookup_num_tokens": 3})
    prompts, processor = PROMPTS[mode == "drafts" :], guide.processor(precompute=True)
    expected = generate(DISTILGPT2, guide.processor(), prompts, **options)
    assert generate(DISTILGPT2, processor, prompts, **options) == expected
    support.wait_for_fsms()
    assert generate(DISTILGPT2, processor, prompts, **options) == expected
    assert processor._last.batch.is_precomputed == (mode not in ("beams", "drafts"))


@pytest.mark.parametrize("mode", ["greedy", "beams", "assistant"])
@pytest.mark.parametrize("pattern", [" yes| no", "[0-9]{3}"])
def test_a_new_prompt_is_never_taken_for_the_last_call_going_on(pattern, mode):
    """Each prompt is the one before, or the start of its output, and one more token."""
    guide = regex_guide(pattern, load(DISTILGPT2)[1])
    options = MODES.get(mode, {"assistant_model": load(support.GPT2)[0]})
    for prompt in ("Is water wet", "Is water wet?", "Is water wet? no", "Is water wet? no1"):
        for text in generate(DISTILGPT2, guide, [prompt], **options):
            assert re.fullmatch(pattern, text), prompt


@pytest.mark.parametrize("is_on_device", [False, True])
def test_each_span_that_a_wrapper_guides_starts_afresh(is_on_device, monkeypatch):
    tokenizer, device, steps = load(DISTILGPT2)[1], StandIn(monkeypatch), itertools.count()
    guide = regex_guide("[0-9]", tokenizer)

    def guides_every_fourth(input_ids, scores):
        if next(steps) % 4:
            return torch.where(
                torch.arange(scores.shape[1]) == tokenizer.encode("!")[0], scores, -torch.inf
            )
        if not is_on_device:
            return guide(input_ids, scores)
        with device:
            return device.get(guide(device.put(input_ids), device.put(scores)))

    (text,) = generate(DISTILGPT2, guides_every_fourth, ["Code:"], max_new_tokens=9)
    assert re.fullmatch("[0-9]!!![0-9]!!![0-9]", text)


def test_an_assistant_on_another_device(monkeypatch):
    guide, device = regex_guide("(a b ){9}[0-9]", load(DISTILGPT2)[1]), StandIn(monkeypatch)

    def main_model_on_device(input_ids, scores):
        if any(frame.name == "get_candidates" for frame in traceback.extract_stack()):
            return guide(input_ids, scores)
        with device:
            return device.get(guide(device.put(input_ids), device.put(scores)))

    options = {"assistant_model": load(support.GPT2)[0]}
    (text,) = generate(DISTILGPT2, main_model_on_device, ["Code:"], **options)
    assert guide.accepts(text)


def test_a_call_within_a_call_disturbs_neither():
    guide, inner = regex_guide("[0-9]{3}-[a-c]{4}", load(DISTILGPT2)[1]), []

    def asks_again(input_ids, scores):
        inner.extend(generate(DISTILGPT2, guide, ["Code:"]))
        return guide(input_ids, scores)

    assert set(generate(DISTILGPT2, asks_again, ["Code:"])) == set(inner)
    assert re.fullmatch("[0-9]{3}-[a-c]{4}", inner[0])


@pytest.mark.parametrize("mode", ["sampling", "beams", "drafts", "budget", "precomputed"])
def test_what_a_step_costs_a_device(mode, monkeypatch):
    """The model runs on the CPU, and the processor is given its tensors on the stand-in."""
    guide, costs = json_guide(Person, load(DISTILGPT2)[1], whitespace="compact"), []
    budget, precomputes = 30 if mode == "budget" else None, mode == "precomputed"
    processor = guide.processor(max_new_tokens=budget, precompute=precomputes)
    options = MODES.get(mode, {"prompt_lookup_num_tokens": 3} if mode == "drafts" else {})
    prompts = PROMPTS[mode == "drafts" :]

    def on_device(input_ids, scores):
        with device, device.counting() as counts:
            masked = processor(device.put(input_ids), device.put(scores))
        costs.append(counts)
        support.wait_for_fsms()
        return device.get(masked)

    device = StandIn(monkeypatch)
    for text in generate(DISTILGPT2, on_device, prompts, **options):
        Person.model_validate_json(text)
    # The first steps set up the pool and the FSM. The result is allocated, as are an FSM's masks.
    most = Counter(launches=1, allocations=1)
    most += Counter(("launches", "allocations") if precomputes else ("reads", "uploads"))
    assert costs[-1] == most
    assert all(each <= most for each in costs[2:])


@pytest.mark.gpu
def test_on_a_gpu():
    tokenizer = load(inputs.SMOLLM)[1]
    model = transformers.AutoModelForCausalLM.from_pretrained(inputs.SMOLLM).cuda()
    batch = tokenizer(PROMPTS, return_tensors="pt", padding=True).to("cuda")
    output = model.generate(
        **batch, logits_processor=[person_guide(inputs.SMOLLM)], max_new_tokens=70
    )
    for row in output[:, batch.input_ids.shape[1] :]:
        Person.model_validate_json(tokenizer.decode(row, skip_special_tokens=True))
