"""The fixed buffer: refilled slots, kept starts, and which models take it."""

import copy
import gc
import logging
import re
import weakref

import peft
import pytest
import torch
import transformers as hf

from fastguide import Generator, clear_caches, limits, regex_guide
from fastguide.generation import cpu_products, slot_passes, workspaces
from fastguide.generation.pass_costs import PassCosts
from fastguide.integrations.transformers import generate
from tests.generation import models

PATTERN = re.compile("[a-z ]{1,24}[.]")
START = "All of these prompts begin with the same words, and those are long enough to be kept. "
REFRESH = PassCosts._refresh  # The tests' fixture takes it away.


def alone(model, prompt, pattern=PATTERN, **options):
    inputs, guide = models.inputs_of([prompt]), regex_guide(pattern, models.tokenizer())
    output = model.generate(**inputs, logits_processor=[guide], max_new_tokens=400, **options)
    return models.tokenizer().decode(output[0, inputs.input_ids.shape[1] : -1])


def new_generator(name="llama"):
    return Generator(copy.deepcopy(models.model(name)), models.tokenizer())


@pytest.mark.parametrize("options", [{}, {"repetition_penalty": 1.5}])
@pytest.mark.parametrize("name", ["llama", "gemma3_text"])
def test_a_free_slot_takes_the_next_prompt_while_others_run(name, options, read):
    generator, prompts = new_generator(name), [f"Count {'to ' * n}{n}" for n in range(14)]
    expected = [alone(generator.model, each, **options) for each in prompts]
    assert generator(prompts, PATTERN, batch_size=3, **options) == expected
    assert max(map(len, read)) == 3
    assert any(min(each.values()) == 1 < max(each.values()) for each in read[2:])


def test_a_shared_start_is_read_once_and_kept(read):
    generator, prompts = new_generator(), [START + each for each in "abcd"]
    expected = [alone(generator.model, each) for each in prompts]
    length = models.inputs_of(prompts).input_ids.shape[1]
    for wanted in (1, 0):
        read.clear()
        assert generator(prompts, PATTERN) == expected
        assert sum(count > length / 2 for each in read for count in each.values()) == wanted


def test_a_chat_goes_on_from_its_last_turn(read):
    model, guide = new_generator().model, regex_guide(PATTERN, models.tokenizer())
    ids = generate(model, guide, **models.inputs_of([START]), max_new_tokens=40)
    expected = model.generate(ids, logits_processor=[guide], max_new_tokens=40, pad_token_id=1)
    read.clear()
    assert generate(model, guide, ids, max_new_tokens=40, pad_token_id=1).equal(expected)
    assert read[0][0] <= 2


def steer(model):
    layer = model.model.layers[0].input_layernorm
    layer.register_forward_hook(lambda module, given, output: -output)


def train(model):
    model(**models.inputs_of(["No"])).logits.square().sum().backward()
    torch.optim.SGD(model.parameters(), 0.01).step()


CHANGES = {
    "training": train,
    "a write through data": lambda model: model.model.layers[0].self_attn.k_proj.weight.data.neg_(),
    "one word's embedding": lambda model: model.model.embed_tokens.weight.data[262].mul_(-9),
    "a new weight": lambda model: setattr(
        model.model.layers[0].self_attn.v_proj,
        "weight",
        torch.nn.Parameter(torch.eye(16, 32).double()),
    ),
    "an option": lambda model: setattr(model.model.layers[0].self_attn, "scaling", 3.0),
    "a hook": steer,
    "a new type": lambda model: model.float(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_kept_start_is_dropped_when_the_model_changes(change, read):
    generator = new_generator()
    generator(START, PATTERN)
    CHANGES[change](generator.model)
    read.clear()
    assert generator(START, PATTERN) == alone(generator.model, START)
    assert any(
        each[0] >= models.inputs_of([START]).input_ids.shape[1] for each in read if 0 in each
    )


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_long_prompts_are_read_in_parts_and_the_buffer_grows(name, monkeypatch):
    monkeypatch.setattr(slot_passes, "_MOST_TOKENS", 40)
    monkeypatch.setattr(slot_passes, "_FIRST_ROOM", 1)
    generator, pattern = new_generator(name), re.compile("[0-9a]{140}")
    prompts = [START * 2, "No", "Yes, " + START]
    expected = [alone(generator.model, each, pattern) for each in prompts]
    generator("Warm up.", ["a"])
    with models.counting_passes(generator.model) as shapes:
        assert generator(prompts, pattern) == expected
    assert max(width for _, width in shapes) < 40 + 3 * 32


def test_nan_in_one_row_reaches_no_later_row():
    generator, pattern = new_generator(), re.compile("[0-9]{40}")
    generator.model.model.embed_tokens.weight.data[models.tokenizer().encode("~")] = torch.nan
    generator(["~ " * 30, "a " * 40], pattern)
    prompts = ["No, " * 6, "No"]
    assert generator(prompts, pattern) == [
        alone(generator.model, each, pattern) for each in prompts
    ]


def test_two_streams_can_take_turns():
    generator, prompts = new_generator(), [START + "one", START + "two"]
    streams = [generator.stream(each, PATTERN) for each in prompts]
    assert all(next(each) for each in streams)
    assert [[*each][-1] for each in streams] == [alone(generator.model, each) for each in prompts]


def test_kept_memory_is_bounded_and_can_be_released(monkeypatch):
    generator = new_generator()
    for free in (generator.release, clear_caches):
        generator(START, PATTERN)
        buffer = weakref.ref(workspaces._idle[generator.model].cache)
        free()
        assert buffer() is None
    generator(START, PATTERN)
    monkeypatch.setattr(limits, "KV_CACHE_BYTES", workspaces._idle[generator.model].cache.nbytes)
    generator([START] * 3, PATTERN)
    assert not workspaces._idle


def test_nothing_keeps_a_model_alive():
    generator = new_generator()
    generator(START, PATTERN)
    weight = weakref.ref(generator.model.lm_head.weight)
    del generator
    gc.collect()
    assert weight() is None
    assert not workspaces._idle


def test_the_model_is_its_own_self_during_a_pass():
    """Another thread may be using it."""
    generator, seen = new_generator(), set()
    layer = generator.model.model.layers[0]
    layer.register_forward_hook(lambda *_: seen.add(layer.self_attn.config._attn_implementation))
    generator(START, PATTERN)
    assert seen == {"sdpa"}


@pytest.mark.parametrize("through_ids", [False, True])
def test_a_hook_that_counts_on_the_shape_of_a_row(through_ids, read):
    """It comes after the model's trial, and goes again."""

    def steer_the_last(module, given, output):
        assert module is norm
        output[:, -1] += 5

    def text():
        if not through_ids:
            return generator(START, PATTERN)
        inputs, guide = models.inputs_of([START]), regex_guide(PATTERN, models.tokenizer())
        output = generate(generator.model, guide, **inputs, max_new_tokens=99)
        return models.tokenizer().decode(output[0, inputs.input_ids.shape[1] : -1])

    generator = new_generator()
    norm, before = generator.model.model.norm, text()
    with norm.register_forward_hook(steer_the_last):
        assert text() == alone(generator.model, START) != before
    read.clear()
    assert text() == before
    assert len(read) > 3


def test_neither_autocast_nor_compiling_leaves_a_trace():
    generator, prompts = new_generator(), [f"Count to {n}" for n in range(40)]
    expected = Generator(copy.deepcopy(generator.model.float()), models.tokenizer())(
        prompts, PATTERN
    )
    with torch.autocast("cpu", torch.bfloat16):
        generator("No", PATTERN)
    assert generator(prompts, PATTERN) == expected
    generator.model.model.layers[0].compile(backend="eager")
    assert generator(prompts, PATTERN) == expected


def test_adapters_take_the_fixed_buffer_and_can_be_switched(read):
    targets = ["q_proj", "k_proj", "lm_head"]
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=targets, init_lora_weights=False)
    model = models.with_adapter(config)
    model.add_adapter("other", copy.deepcopy(config))
    generator, texts = Generator(model.double().eval(), models.tokenizer()), []

    def compare():
        read.clear()
        texts.append(generator(START, PATTERN))
        assert texts[-1] == alone(model, START)
        assert read

    compare()
    with model.disable_adapter():
        compare()
    model.set_adapter("other")
    compare()
    assert len(set(texts)) == 3
    model.merge_adapter()
    compare()


def wrapped():
    model = copy.deepcopy(models.model())
    inner = model.model.forward
    model.model.forward = lambda *given, **named: inner(*given, **named)
    return model


def prompt_tuned():
    return models.with_adapter(peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (models.model, {}, None),
        (models.model, {"num_beams": 2}, "in model.generate, since the call is for beam search"),
        (models.model, {"max_time": 99.0}, "since the call has a MaxTimeCriteria"),
        (lambda: copy.deepcopy(models.model()).train(), {}, "since it is in training mode"),
        (
            lambda: models.model("mamba"),
            {},
            "own cache, with no drafts, since its cache holds more",
        ),
        (lambda: models.model("bloom"), {}, "runs alone, since it takes no position ids"),
        (wrapped, {}, "runs alone, since .* is wrapped"),
        (prompt_tuned, {}, "in model.generate, since its adapter works on the prompt too"),
    ],
)
@pytest.mark.filterwarnings("ignore:Position ids are not supported")
def test_the_log_says_why_a_route_is_slower(make, options, message, caplog):
    model = make()
    with caplog.at_level(logging.INFO, "fastguide"):
        text = Generator(model, models.tokenizer())("No", PATTERN, **options)
    assert text == alone(model, "No", **options)
    logged = [each.message for each in caplog.records if each.name == "fastguide"]
    assert [bool(re.search(message, each)) for each in logged] == [True] * bool(message)


def test_a_vision_model_with_several_kinds_of_position(read):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "initializer_range": 0.3}
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 100.0}
    text = sizes | {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    text |= {"vocab_size": models.WIDTH, "rope_parameters": rope, "eos_token_id": models.STOP}
    vision = {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2, "patch_size": 2}
    config = hf.Qwen2VLConfig(text_config=text, vision_config=vision, image_token_id=models.IMAGE)
    torch.manual_seed(0)
    model, inputs = (
        hf.Qwen2VLForConditionalGeneration(config).double().eval(),
        models.inputs_of(["No"]),
    )
    inputs.input_ids[:, 5:14] = models.IMAGE
    inputs["mm_token_type_ids"] = (inputs.input_ids == models.IMAGE).long()
    inputs["pixel_values"], inputs["image_grid_thw"] = (
        torch.randn(36, 24).double(),
        torch.tensor([[1, 6, 6]]),
    )
    guide = regex_guide("[a-z]{40}", models.tokenizer())
    expected = model.generate(**inputs, logits_processor=[guide], max_new_tokens=50)
    assert generate(model, guide, **inputs, max_new_tokens=50).equal(expected)
    assert len(read) > 9


def test_each_way_of_multiplying_gives_the_product(monkeypatch):
    monkeypatch.setattr(cpu_products, "_TIMED_BYTES", 1000)
    layer, hidden = torch.nn.Linear(24, 40).requires_grad_(False), torch.randn(1, 20, 24)
    ways = [cpu_products._weights_first, cpu_products.Products(layer)]
    ways += [cpu_products._onednn] * torch.backends.mkldnn.is_available()
    for way in ways:
        for own in (hidden[:, :1], hidden[:, ::5], hidden[0]):
            torch.testing.assert_close(way(own, layer.weight, layer.bias), layer(own))


def test_costs_follow_the_times_that_were_seen(monkeypatch):
    monkeypatch.setattr(PassCosts, "_refresh", REFRESH)
    costs = PassCosts(torch.device("cpu"))
    for number in range(256):
        tokens, rows = 2 + number % 50, 1 + number % 2
        held_up = 30 if number % 31 == 0 else 1
        costs.note(
            *((tokens, rows, held_up * (100 + tokens + 5 * rows)) if number % 8 else (1, 1, 60))
        )
    assert costs.with_drafts(1, 99)[[0, 9, 99]].tolist() == pytest.approx([65, 120, 210], rel=0.1)
    for _ in range(256):
        costs.note(1, 1, 25.0)
    assert costs.with_drafts(1, 99)[[0, 99]].tolist() == pytest.approx([25, 37], rel=0.1)
    padded = PassCosts(torch.device("cuda"), (16, 32)).with_drafts(1, 20)
    assert padded[0] == padded[15] < padded[16]
