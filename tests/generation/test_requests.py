"""Many callers, samples, kinds of prompt and retries. The oracle is each request run alone."""

import asyncio
import copy
import gc
import queue
import re
import threading
import weakref
from concurrent import futures

import pytest
import torch
from pydantic import BaseModel, Field, field_validator

from fastguide import Generator, GrammarError, RowWarning, masked_log_probs, regex_guide
from fastguide.generation.slot_passes import SlotPasses
from tests.generation import models
from tests.generation.test_generator import Person
from tests.generation.test_slots import PATTERN, START, alone

WAIT = 120
OUTPUTS = [Person, PATTERN, ["yes", "no"], re.compile("[0-9]{40}"), bool]
OPTIONS = [
    {},
    {"temperature": 1.5, "seed": 1},
    {"repetition_penalty": 1.5},
    {"top_k": 3, "seed": 2, "no_repeat_ngram_size": 2},
    {"min_new_tokens": 9},
    {"max_new_tokens": 60, "as_text": True},
    {"max_time": 999.0},
]
LONG = re.compile("[0-9]{400}")


def generator_of(name="llama", **options):
    return Generator(models.model(name), models.tokenizer(), **options)


@pytest.fixture
def gate(monkeypatch):
    """Passes wait while `is_open` is clear. `was_reached` is set once one has come to it."""

    class Gate:
        is_open, was_reached = threading.Event(), threading.Event()

    def run(passes, plan):
        Gate.was_reached.set()
        assert Gate.is_open.wait(WAIT)
        return usual(passes, plan)

    generator_of()("Warm up.", bool)
    usual = SlotPasses.run
    monkeypatch.setattr(SlotPasses, "run", run)
    yield Gate
    Gate.is_open.set()


@pytest.mark.parametrize("name", ["llama", "mamba", "t5"])
@pytest.mark.filterwarnings("ignore::fastguide.RowWarning")
def test_callers_get_what_they_would_get_alone(name):
    count = 35 if name == "llama" else 8
    asked = [(f"Count {'to ' * n}{n}", OUTPUTS[n % 5], OPTIONS[n % 7]) for n in range(count)]
    generator = generator_of(name, batch_size=6)
    expected = [generator(prompt, output, **options) for prompt, output, options in asked]
    with futures.ThreadPoolExecutor(count) as callers:
        found = callers.map(lambda each: generator.submit(*each[:2], **each[2]).result(WAIT), asked)
    assert list(found) == expected


def test_a_request_joins_a_running_batch_and_can_leave_it(gate, read):
    generator = generator_of(batch_size=2)
    long = generator.submit("Go on.", LONG)
    assert gate.was_reached.wait(WAIT)
    short = generator.submit("No", PATTERN, temperature=0.7)
    waiting = generator.submit("Never", LONG)
    assert waiting.cancel()
    short.add_done_callback(lambda _: long.cancel())
    gate.is_open.set()
    assert not futures.wait([long, short, waiting], WAIT).not_done
    assert PATTERN.fullmatch(short.result())
    assert long.cancelled()
    assert max(map(len, read)) == 2
    assert len(read) < 30


def test_the_queue_is_bounded_and_a_cancelled_request_leaves_its_place(gate):
    generator = generator_of(max_pending=2)
    first, second = (generator.submit(each, PATTERN) for each in "ab")
    with pytest.raises(queue.Full, match="max_pending"):
        generator.submit("c", PATTERN)
    second.cancel()
    third = generator.submit("c", PATTERN)
    gate.is_open.set()
    assert [first.result(WAIT), third.result(WAIT)] == [alone(generator.model, n) for n in "ac"]


def test_a_request_that_fails_touches_no_other(gate, monkeypatch):
    def plan(passes, slots, drafts):
        if any(passes.unread([slot]) > 200 for slot in slots):
            raise RuntimeError("a fault in one row")
        return usual(passes, slots, drafts)

    class Refused(Person):
        @field_validator("age")
        @classmethod
        def _never(cls, age):
            raise KeyError(age)

    generator, usual = generator_of(), SlotPasses.plan
    monkeypatch.setattr(SlotPasses, "plan", plan)
    good = [generator.submit(each, PATTERN) for each in "ab"]
    bad = {
        RuntimeError: generator.submit("a " * 300, PATTERN),
        TypeError: generator.submit(None, PATTERN),
        ValueError: generator.submit("a", PATTERN, temprature=1),
        KeyError: generator.submit("a", Refused),
    }
    with pytest.raises(GrammarError):
        generator.submit("a", {"type": "strng"})
    good.append(generator.submit("c", PATTERN))
    gate.is_open.set()
    assert [each.result(WAIT) for each in good] == [alone(generator.model, n) for n in "abc"]
    assert [type(each.exception(WAIT)) for each in bad.values()] == list(bad)


def test_coroutines_await_and_cancel(gate):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(slow), 0.01)
        gate.is_open.set()
        return await asyncio.wrap_future(generator.submit("No", PATTERN, as_result=True))

    generator = generator_of()
    slow = generator.submit("Go on.", LONG)
    assert asyncio.run(main()).text == alone(generator.model, "No")
    assert slow.cancelled()


def test_weights_may_change_as_soon_as_the_last_future_is_done():
    generator, texts = Generator(copy.deepcopy(models.model()), models.tokenizer()), set()
    for _ in range(2):
        texts.add(text := generator.submit(START, PATTERN).result(WAIT))
        assert text == alone(generator.model, START)
        generator.model.model.layers[0].self_attn.k_proj.weight.data.neg_()
    assert len(texts) == 2


def test_a_future_keeps_no_model_alive():
    generator = Generator(copy.deepcopy(models.model()), models.tokenizer())
    future, weight = generator.submit("No", bool), weakref.ref(generator.model.lm_head.weight)
    generator._submissions._thread.shutdown()
    del generator
    gc.collect()
    assert future.done()
    assert weight() is None


@pytest.mark.parametrize(
    ("name", "options"), [("llama", {}), ("mamba", {}), ("llama", {"typical_p": 0.9})]
)
def test_a_seed_gives_the_same_samples_whatever_else_runs(name, options):
    generator = generator_of(name)
    samples = generator("No", PATTERN, n=3, seed=5, **options)
    assert len(set(samples)) == 3
    among = generator(["Yes", START, "No"], PATTERN, n=4, seed=5, batch_size=5, **options)
    assert among[2][:3] == samples
    assert generator.submit("No", PATTERN, n=3, seed=5, **options).result(WAIT) == samples
    assert generator("No", PATTERN, n=3, seed=6, **options) != samples


def test_samples_share_their_prompts_pass(read):
    generator, prompts = generator_of(), [START, START[::-1]]
    generator("Warm up.", bool)
    read.clear()
    results = generator.generate(prompts, PATTERN, n=6)
    assert [len({each.text for each in own}) for own in results] == [6, 6]
    assert sum(count > 9 for each in read for count in each.values()) == 2
    assert len(read[2]) > 9


def test_token_ids_and_plain_text_are_read_as_they_are():
    generator, ids = generator_of(), models.inputs_of(["No", "Si"]).input_ids
    expected, first = alone(generator.model, "No"), ids[0][ids[0] != models.STOP]
    for prompt in (first, first.tolist(), first.numpy(), tuple(first.numpy())):
        assert generator(prompt, PATTERN) == expected
    assert generator(first.expand(2, -1), PATTERN) == [expected] * 2
    assert generator.generate([first], PATTERN)[0].prompt_ids == first.tolist()
    plain = generator.generate("Say:\n", re.compile("[0-9]"), use_template=False)
    assert models.tokenizer().decode(plain.prompt_ids) == "Say:\n"


def test_a_text_gets_no_second_start_token():
    tokenizer = copy.deepcopy(models.tokenizer())
    tokenizer.bos_token, tokenizer.add_bos_token = "<end>", True
    results = Generator(models.model(), tokenizer).generate(
        ["Say:\n", "<end>Say:\n"], bool, use_template=False
    )
    assert [each.prompt_ids.count(models.STOP) for each in results] == [1, 1]


def test_each_prompt_may_have_its_own_output(read):
    generator, prompts = generator_of(), list("abcde")
    expected = list(map(generator, prompts, OUTPUTS))
    read.clear()
    assert generator(iter(prompts), OUTPUTS) == expected
    assert max(map(len, read)) == 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda each: each(["a", "b"], [int, str, bool]), "each of the 2 prompts, but has 3"),
        (lambda each: each("a", bool, n=2, temperature=0), "n=2 needs sampling"),
        (lambda each: each("a", bool, n=0), "n must be 1 or more"),
        (lambda each: each([1, 99999], bool), "token ids are from 0 to 2000, got 99999"),
        (lambda each: each([1, 2], bool, describe=True), "cannot add to a prompt of token ids"),
        (lambda each: each([{"role": "user"}], bool, use_template=False), "as a str"),
        (lambda each: each.submit("a", bool, batch_size=2), "give it to the Generator"),
        (lambda each: each.submit(["a", "b"], bool).result(WAIT), "a prompt is a str"),
        (lambda each: each.classify("a", {}), "at least one"),
        (lambda each: each.classify("a", {"Why?": "no"}), "put a single choice in a list"),
        (lambda each: each("a", bool, seed=1, n=2, prompt_lookup_num_tokens=2), "assisted"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(generator_of())


def refusing(count):
    """A type whose validator refuses its first answers, and the list of the names that it saw."""
    seen = []

    class Named(BaseModel):
        name: str = Field(max_length=6)

        @field_validator("name")
        @classmethod
        def _check(cls, name):
            seen.append(name)
            if len(seen) <= count:
                raise ValueError(f"try number {len(seen)} is no good")
            return name

    return Named, seen


@pytest.mark.parametrize("use_template", [True, False])
def test_a_refusal_is_shown_to_the_model(use_template):
    kind, seen = refusing(2)
    result = generator_of().generate("Who?", kind, retries=5, use_template=use_template)
    assert (result.value.name, result.attempts) == (seen[2], 3)
    prompt = models.tokenizer().decode(result.prompt_ids)
    assert re.search(r'Who\?.*"name".*- name: try number 1 is.*"name".*number 2 is', prompt, re.S)
    assert "pydantic" not in prompt


def test_retries_end_with_the_last_refusal():
    kind, seen = refusing(99)
    with pytest.warns(RowWarning, match="try number 3"):
        failed, other = generator_of()(["Who?", "No"], [kind, bool], retries=2)
    assert (isinstance(failed, ValueError), type(other), len(seen)) == (True, bool, 3)
    with pytest.raises(ValueError, match=r"(?s)is no good.*not be tried again: a prompt of token"):
        generator_of()([5, 6], kind, retries=9)


def test_a_retry_keeps_the_start_of_the_answer():
    kind, seen = refusing(1)
    chat = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": '{"name": "Ad'}]
    *_, value = generator_of().stream(chat, kind, retries=1)
    assert [each[:2] for each in seen] == ["Ad", "Ad"]
    assert value.name == seen[1]


@pytest.mark.parametrize("name", ["llama", "gemma2", "gemma3_text", "mamba", "bloom", "t5"])
def test_several_questions_read_their_text_once(name, monkeypatch):
    monkeypatch.setattr("fastguide.generation.tree_scoring._NODES_ON_CPU", 23)
    monkeypatch.setattr("fastguide.generation.tree_scoring._MOST_WANTED", 3)
    questions = {"Is it red?": ["yes", "no"], "Is it": ["red", "red and dark", ""], "Who?": ["Ada"]}
    generator, texts = generator_of(name), [START * 2, "No"]
    generator.classify("Warm up.", ["a"])
    with models.counting_passes(generator.model) as shapes:
        found = generator.classify(texts, questions)
    length = models.inputs_of(texts[:1]).input_ids.shape[1]
    assert name in ("mamba", "bloom", "t5") or sum(width for _, width in shapes) < 2 * length
    assert name == "t5" or sum(width >= length - 9 for _, width in shapes) <= 1
    for text, own in zip(texts, found, strict=True):
        assert list(own) == list(questions)
        for question, choices in questions.items():
            totals = torch.tensor(models.likelihoods(name, f"{text}\n\n{question}", choices))
            expected = dict(zip(choices, totals.softmax(0).tolist(), strict=True))
            assert own[question] == pytest.approx(expected, rel=1e-3, abs=0)
            assert own[question].allowed_mass == pytest.approx(
                totals.exp().sum().item(), rel=1e-3, abs=0
            )


def test_one_prompts_overflow_reaches_no_other_classification():
    generator = Generator(copy.deepcopy(models.model()), models.tokenizer())
    generator.model.model.embed_tokens.weight.data[models.tokenizer().encode("~")] = torch.nan
    _, found = generator.classify(["~", "No"], ["a", "b"])
    assert found == pytest.approx(generator_of().classify("No", ["a", "b"]), rel=1e-3)


@pytest.mark.parametrize("budget", [None, 7])
@pytest.mark.filterwarnings("ignore::fastguide.RowWarning")
def test_masked_log_probs_are_those_of_the_results(budget):
    guide, model = regex_guide(PATTERN, models.tokenizer()), models.model()
    results = generator_of().generate("No", guide, n=5, seed=0, max_new_tokens=budget)
    ids = [torch.tensor(each.prompt_ids + each.token_ids) for each in results]
    logits = model(torch.nn.utils.rnn.pad_sequence(ids, True)).logits
    logits = logits[:, len(results[0].prompt_ids) - 1 : -1]
    found = masked_log_probs(logits, [each.token_ids for each in results], guide, max_tokens=budget)
    for row, result in zip(found.tolist(), results, strict=True):
        padding = [0] * (len(row) - len(result.logprobs))
        assert row == pytest.approx(result.logprobs + padding, abs=1e-4)
