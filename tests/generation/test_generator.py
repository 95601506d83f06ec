"""The `Generator`, on tiny random models. `test_transformers` runs it on real ones."""

import copy
import datetime
import enum
import json
import re
import warnings
from typing import Annotated, Literal

import pytest
import torch
from pydantic import BaseModel, Field, FutureDate, field_validator

from fastguide import CutOffError, Generator, Grammar, RowWarning, json_guide, regex_guide
from fastguide.generation.slot_passes import SlotPasses
from fastguide.grammar.json_schema.python_types import times
from tests import support
from tests.generation import models


class Person(BaseModel):
    name: Annotated[str, Field(max_length=9, description="As on the passport")]
    age: Annotated[int, Field(ge=0, le=120)]


class Colour(enum.Enum):
    RED = "red"
    DARK_RED = "red and dark"


def generator_of(name="llama"):
    return Generator(models.model(name), models.tokenizer())


def prompt_seen(call):
    """The text of the first row of ids that reaches the model."""
    model, seen = models.model(), []
    with model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: seen.append(ids[0])):
        generator_of()("Warm up.", ["a"])
        seen.clear()
        generator_of().release()
        call(generator_of())
    return models.tokenizer().decode(seen[0][0])


@pytest.mark.parametrize(
    ("output", "is_right"),
    [
        (Person, lambda value: type(value) is Person),
        (Annotated[list[bool], Field(max_length=2)], lambda value: type(value) is list),
        (Person.model_json_schema(), lambda value: value.keys() == {"name", "age"}),
        (Colour, lambda value: type(value) is Colour),
        (Literal[1, 2], lambda value: value in (1, 2)),
        (["yes", "no"], lambda value: value in ("yes", "no")),
        (re.compile("(?P<year>[0-9]{4})!"), lambda value: value["year"].isdigit()),
        (Grammar.marker("<t>") + Grammar.json(bool), lambda value: type(value) is bool),
        (Grammar.lark('start: "a" ";"\n%ignore /[^a;]/'), lambda value: value.endswith(";")),
    ],
)
@pytest.mark.filterwarnings("error")
def test_each_kind_of_output(output, is_right):
    generator, chat = generator_of(), [{"role": "user", "content": "Who?"}]
    assert generator("Who?", output) == generator(chat, output)
    values = generator(iter(["Who?", chat, "And who is that?"]), output, batch_size=2)
    assert values[0] == values[1]
    assert all(map(is_right, values))


@pytest.mark.parametrize("name", ["llama", "t5", "recurrent_gemma"])
@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"max_time": 999.0}])
def test_the_text_is_that_of_generate_with_the_same_guide(name, options):
    prompts, guide = ["Who?", "And who is that?"], json_guide(Person, models.tokenizer())
    inputs, processor = models.inputs_of(prompts, name == "t5"), guide.processor(max_new_tokens=16)
    options = {"max_new_tokens": 16} | options
    output = models.model(name).generate(**inputs, logits_processor=[processor], **options)
    new = output[:, 0 if name == "t5" else inputs.input_ids.shape[1] :]
    with warnings.catch_warnings(action="ignore", category=RowWarning):
        texts = generator_of(name)(prompts, Person, as_text=True, **options)
    assert texts == models.tokenizer().batch_decode(new, skip_special_tokens=True)


def test_a_tight_limit_gives_valid_values_and_warns_of_exactly_those_that_it_changed():
    prompts, pattern = [f"Count to {n * n}" for n in range(200)], re.compile("[a-e]{1,9}[.]")
    with warnings.catch_warnings(record=True, action="default") as caught:
        for _ in range(2):  # Python would show a warning only once.
            values = generator_of()(prompts, pattern, max_new_tokens=7, batch_size=100)
    unlimited = generator_of()(prompts, pattern, batch_size=100)
    changed = [row for row, each in enumerate(values) if each != unlimited[row]]
    assert all(map(pattern.fullmatch, values))
    assert 0 < len(changed) < len(values) == 200
    assert sorted(each.message.row for each in caught) == sorted(changed * 2)
    assert all(f"row {each.message.row}:" in str(each.message) for each in caught)


@pytest.mark.parametrize(("reserve", "is_answer_cut"), [(12, False), (2, True)])
def test_a_closed_thought_is_told_from_a_cut_answer(reserve, is_answer_cut):
    grammar = Grammar.text(until="</t>", reserve=reserve) + Grammar.regex("[a-z]{1,9}")
    with pytest.warns(RowWarning) as caught:
        generator_of()("Who?", grammar, max_new_tokens=20)
    (warning,) = (each.message for each in caught)
    assert (warning.cut_at is not None) == is_answer_cut == ("thought" not in str(warning))


def test_one_bad_row_does_not_lose_the_others():
    generator = generator_of("gpt2")
    with pytest.warns(RowWarning) as caught:
        values = generator(["Who?", "a " * 200, None, "a " * 92, "Who?"], re.compile("[0-9]{30}"))
    assert [type(each) for each in values] == [str, ValueError, TypeError, CutOffError, str]
    assert [each.message.row for each in caught] == [1, 2, 3]
    with pytest.raises(ValueError, match="the prompt has"):
        generator("a " * 200, Person)


def test_a_validator_fails_only_its_own_row():
    first = generator_of()("Who?", Person)

    class Picky(Person):
        @field_validator("name")
        @classmethod
        def _is_new(cls, name):
            assert name != first.name
            return name

    with pytest.warns(RowWarning, match="row 0: it failed"):
        refused, other = generator_of()(["Who?", "And who is that?"], Picky)
    assert isinstance(refused, ValueError)
    assert isinstance(other, Picky)


def test_a_batch_that_runs_out_of_memory_is_halved(monkeypatch):
    def plan_few(passes, slots, drafts):
        if len(slots) > 2 or passes.unread(slots) > 200:
            raise torch.OutOfMemoryError
        return plan(passes, slots, drafts)

    prompts, plan = list("abcde"), SlotPasses.plan
    expected = generator_of()(prompts, Person)
    monkeypatch.setattr(SlotPasses, "plan", plan_few)
    assert generator_of()(prompts, Person) == expected
    with pytest.warns(RowWarning, match="row 0: it failed"):
        failed, *others = generator_of()(["a " * 300, *prompts], Person)
    assert isinstance(failed, torch.OutOfMemoryError)
    assert others == expected


@pytest.mark.parametrize("options", [{}, {"max_time": 999.0}])
def test_streaming(options):
    *partial, whole = generator_of().stream("Who?", Person, **options)
    assert whole == generator_of()("Who?", Person)
    assert len(partial) > 3
    assert all(whole.name.startswith(each.get("name", "")) for each in partial)
    *texts, text = generator_of().stream("Who?", Person, as_text=True, **options)
    assert all(map(text.startswith, texts))


def test_a_chat_that_ends_with_the_assistant_is_continued():
    chat = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": '{"name": "Ada'}]
    assert generator_of()(chat, Person).name.startswith("Ada")


def test_the_schema_can_be_put_in_the_prompt():
    assert "passport" in prompt_seen(lambda each: each("Who?", Person, describe=True))
    assert "passport" not in prompt_seen(lambda each: each("Who?", Person))


def test_a_description_has_nested_keys_and_comes_before_the_text():
    class Team(BaseModel):
        members: Annotated[list[Person], Field(max_length=1)]
        colour: Colour | None

    class Tree(BaseModel):
        twigs: Annotated[list["Tree"], Field(max_length=0, description="Left to right")]

    seen = prompt_seen(lambda each: each("Who?", Team, describe=True))
    assert re.search(
        r"- members.*\n  - name.*passport\n.*120.*\n- colour.*dark.*\n\nWho.*\n\n.*members, colour",
        seen,
    )
    assert "Left to right" in prompt_seen(lambda each: each("Who?", Tree, describe=True))


def test_tools_can_be_put_in_the_prompt_of_a_template_that_ignores_them():
    def renew(passport: bool): ...

    tools, ignored = Grammar.tools([renew], choice="renew"), {"tools": None}
    seen = prompt_seen(lambda each: each("Go.", tools, describe=True, template_options=ignored))
    assert "passport" in seen
    assert "passport" not in prompt_seen(lambda each: each("Go.", tools, template_options=ignored))


def test_a_call_is_shown_to_the_model_though_its_template_ignores_calls():
    call = {"function": {"name": "renew", "arguments": {"passport": 7}}}
    chat = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Done."}]
    assert '{"passport": 7}' in prompt_seen(lambda each: each(chat, ["a", "b"]))


@pytest.mark.parametrize("reasoning", [False, True, "auto"])
@pytest.mark.parametrize("is_open", [False, True])
def test_a_reply_starts_within_or_after_the_thought_of_its_prompt(is_open, reasoning):
    def now(): ...

    tokenizer = copy.deepcopy(models.tokenizer())
    tokenizer.chat_template += "<think>{% if not enable_thinking %}</think>{% endif %}"
    call = '<tool_call>{"name": "now", "arguments": {}}</tool_call>'
    chat = [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": "Hm.</think>" * is_open + call},
    ]
    tokenizer.chat_template = tokenizer.chat_template.replace(
        "{{ message.role }}: ",
        "{{ message.role }}: {% if message.role == 'assistant' %}<think>"
        "{% if not enable_thinking %}</think>{% endif %}{% endif %}",
    )
    tools = Grammar.tools([now], format="hermes", choice="now", reasoning=reasoning)
    generator = Generator(models.model(), tokenizer)
    reply = generator(chat, tools, template_options={"enable_thinking": is_open})
    assert (reply.text, reply.reasoning, len(reply.calls)) == ("", "Hm." if is_open else None, 1)


def test_nothing_in_a_models_config_ends_greedy_decoding():
    model, pattern = copy.deepcopy(models.model()), re.compile("[a-z ]{20}")
    greedy = Generator(model, models.tokenizer())("Who?", pattern)
    saved = {"num_beams": 4, "num_return_sequences": 2, "return_dict_in_generate": True}
    vars(model.generation_config).update(saved)
    assert Generator(model, models.tokenizer())("Who?", pattern, temperature=None) == greedy


def test_each_row_that_stop_strings_cut_gets_a_warning():
    prompts, pattern = [f"Count to {n}" for n in range(12)], re.compile("[a-e]{1,9}")
    whole = generator_of()(prompts, pattern)
    with pytest.warns(RowWarning) as caught:
        cut = generator_of()(prompts, pattern, stop_strings=["e"])
    changed = {row for row, each in enumerate(cut) if each != whole[row]}
    assert changed
    assert changed <= {each.message.row for each in caught}


@pytest.mark.filterwarnings("ignore:the future")
def test_a_kept_guide_does_not_keep_its_day(monkeypatch):
    generator = generator_of()
    for year in 2030, 2040:
        bound = "gt", datetime.date(year, 1, 1)
        monkeypatch.setattr(times, "_bound_from_now", lambda _, bound=bound: bound)
        guide = generator._guides.guide_to(FutureDate)
        assert guide.accepts('"2035-01-01"') == (year == 2030)


def test_guides_are_kept_but_a_changed_schema_is_noticed(tmp_path):
    generator, schema, path = generator_of(), {"const": 1}, tmp_path / "schema.json"
    assert generator._guides.guide_to(schema) is generator._guides.guide_to({"const": 1})
    for schema["const"] in ("1", True, "2"):
        path.write_text(json.dumps(schema))
        assert repr(generator("?", schema)) == repr(generator("?", path)) == repr(schema["const"])


@pytest.mark.parametrize("saved", [{"use_cache": False}, {"cache_implementation": "hybrid"}])
def test_settings_that_checkpoints_come_with_do_not_turn_drafts_off(saved):
    model, text = copy.deepcopy(models.model("gemma2")), "abc" * 9
    vars(model.generation_config).update(saved)
    generator = Generator(model, models.tokenizer())
    assert generator("Who?", [text]) == text
    with models.counting_passes(model) as shapes:
        assert generator("Who?", [text]) == text
    assert len(shapes) < 5


def test_sampling_only_when_asked():
    generator, pattern = generator_of(), re.compile("[a-z]{9}")
    assert len(set(generator(["Who?"] * 4, pattern, temperature=0))) == 1
    torch.manual_seed(0)
    assert len(set(generator(["Who?"] * 4, pattern, temperature=2.0))) == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda each: Generator(each.tokenizer, each.model), "swapped"),
        (lambda each: each("?", "[0-9]+"), "re.compile"),
        (lambda each: each(Person, "Who?"), "The prompt comes first"),
        (lambda each: each(["?"], Person, max_new_tokens=2), "needs"),
        (lambda each: each(["?"], Person, batch_size=0), "batch_size"),
        (lambda each: each("?", Person, num_return_sequences=2), "give n"),
        (lambda each: each("?", Person, temprature=1), "temprature"),
        (lambda each: each("?", Person, max_new_tokens=3, finish=False), "cut off"),
        (lambda each: each("?", regex_guide("a", support.byte_vocabulary())), "another tokenizer"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(generator_of())


@pytest.mark.parametrize("name", ["llama", "mistral", "mamba", "t5", "recurrent_gemma"])
def test_classify_agrees_with_scoring_each_choice_alone(name):
    model, choices = models.model(name), ["red", "red and dark", "re", "blue", ""]
    prompt, totals = (
        models.inputs_of(["Which?"]).input_ids,
        models.likelihoods(name, "Which?", choices),
    )
    generator = generator_of(name)
    assert generator.classify(["Which?"], Colour)[0].keys() == set(Colour)
    with models.counting_passes(model) as shapes:
        found = generator.classify("Which?", choices, batch_size=3)
    assert [found[each] for each in choices] == pytest.approx(
        torch.tensor(totals).softmax(0).tolist(), rel=1e-3, abs=0
    )
    assert list(found.values()) == sorted(found.values(), reverse=True)
    assert sum(width == prompt.shape[1] for _, width in shapes) <= 1 or name == "recurrent_gemma"


def test_a_copy_of_a_generator_gives_the_same_answers():
    generator = generator_of()
    assert copy.deepcopy(generator)("Who?", Person) == generator("Who?", Person)
