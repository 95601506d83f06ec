"""A format does not turn an answer that a real model knows into a wrong one."""

import datetime
import functools
import json
from decimal import Decimal

import pytest
import torch
from pydantic import BaseModel, create_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import Generator
from harness import inputs

pytestmark = pytest.mark.slow
ROUTES = pytest.mark.parametrize("options", [{}, {"max_time": 999.0}], ids=["loop", "generate"])


class Census(BaseModel):
    town: str
    date: datetime.date
    population: int


CENSUS = (
    "Town: Paris\nDate: 3 September 2024\nPopulation: 2,102,650\n\n"
    "Extract town, date and population as JSON."
)
PARIS = Census(town="Paris", date=datetime.date(2024, 9, 3), population=2_102_650)


@functools.cache
def generator_of(has_template=True):
    tokenizer = AutoTokenizer.from_pretrained(inputs.SMOLLM)
    if not has_template:
        tokenizer.chat_template = None
    model = AutoModelForCausalLM.from_pretrained(inputs.SMOLLM, dtype=torch.float32)
    return Generator(model, tokenizer)


def after_examples(key, spelling):
    """A chat whose examples lead the model to copy a value just as it is written."""
    chat = []
    for name, value in [("Ada", "early on"), ("Cy", "7 or so"), ("Di", "?")]:
        chat.append({"role": "user", "content": f"name: {name}\n{key}: {value}"})
        chat.append({"role": "assistant", "content": json.dumps({"name": name, key: value})})
    return [*chat, {"role": "user", "content": f"name: Bob\n{key}: {spelling}"}]


def record(key, kind):
    return create_model("Record", name=(str, ...), **{key: (kind, ...)})


@ROUTES
def test_a_documents_own_spellings_are_converted(options):
    assert generator_of()(CENSUS, Census, **options) == PARIS


def test_a_repair_does_not_depend_on_drafts():
    generator = Generator(generator_of().model, generator_of().tokenizer)
    undrafted = generator.generate(CENSUS, Census, max_time=999.0)
    for _ in range(6):  # Drafts get longer as the guide learns.
        result = generator.generate(CENSUS, Census)
        assert result.token_ids == undrafted.token_ids
        assert result.logprobs == pytest.approx(undrafted.logprobs, abs=1e-3)


@pytest.mark.parametrize(
    ("key", "kind", "spelling", "value"),
    [
        ("born", datetime.date, "3 September 2024", datetime.date(2024, 9, 3)),
        ("born", datetime.date | None, "unknown", None),
        ("starts", datetime.time, "2:30 pm", datetime.time(14, 30)),
        ("votes", int, "2,102,650", 2_102_650),
        ("votes", int, "twelve", 12),
        ("salary", float, "$1.5 million", 1_500_000),
        ("salary", Decimal, "1.250,50 EUR", Decimal("1250.50")),
    ],
)
def test_a_value_that_the_model_copies_is_right_when_typed(key, kind, spelling, value):
    chat, generator = after_examples(key, spelling), generator_of()
    assert getattr(generator(chat, record(key, str)), key) == spelling
    result = generator.generate(chat, record(key, kind))
    assert (result.error, getattr(result.value, key)) == (None, value)


@pytest.mark.parametrize(
    ("spelling", "reason"), [("03/04/2025", "can mean"), ("unknown", "allow None")]
)
def test_what_cannot_be_repaired_fails_and_names_its_field(spelling, reason):
    chat, kind = after_examples("born", spelling), record("born", datetime.date)
    with pytest.raises(ValueError, match=f"/born.*{reason}"):
        generator_of()(chat, kind)
    forced = generator_of().generate(chat, kind, repair=False)
    assert forced.error is None
    assert forced.fields["/born"].allowed_mass < 0.1 < forced.fields["/name"].allowed_mass


def test_a_stream_never_shows_a_value_that_is_then_repaired():
    chat = after_examples("born", "3 September 2024")
    *partial, whole = generator_of().stream(chat, record("born", datetime.date))
    assert whole.born == datetime.date(2024, 9, 3)
    assert {each.get("born") for each in partial} <= {None, "2024-09-03"}


def test_a_prefill_may_end_at_any_character_of_the_models_own_answer():
    class Person(BaseModel):
        name: str
        city: str
        age: int

    ask = {"role": "user", "content": "As JSON: Ada Lovelace, aged 36, lives in London."}
    answer = generator_of()([ask], Person, as_text=True)
    chats = [[ask, {"role": "assistant", "content": answer[:end]}] for end in range(1, len(answer))]
    assert generator_of()(chats, Person, as_text=True) == [answer] * len(chats)


@pytest.mark.parametrize("prompt", ["The capital of Spain is", "The capital of Spain is "])
def test_a_choice_after_plain_text_gets_its_space(prompt):
    generator, cities = generator_of(has_template=False), ["Cairo", "Madrid", "Oslo"]
    assert generator(prompt, cities) == "Madrid"
    assert generator.classify(prompt, cities)["Madrid"] > 0.9


def test_a_prefill_is_the_start_of_the_choice_in_classify_too():
    ask = {"role": "user", "content": "Which city has the Eiffel Tower? Reply with one word."}
    chat, cities = [ask, {"role": "assistant", "content": "Pa"}], ["Oslo", "Palermo", "Paris"]
    chances = generator_of().classify(chat, cities)
    assert generator_of()(chat, cities) == next(iter(chances)) == "Paris"
    assert chances["Oslo"] == 0
