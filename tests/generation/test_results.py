"""What `Generator.generate` tells of an output, and what ends one that has no limit."""

import json
import math
import re
import warnings

import pytest
import torch
from pydantic import BaseModel

from fastguide import CutOffError, Generator, json_guide
from tests.generation import models
from tests.generation.test_generator import Person, generator_of

ROUTES = pytest.mark.parametrize("options", [{}, {"max_time": 999.0}], ids=["loop", "generate"])


class Note(BaseModel):
    text: str
    total: int


def preferring(text):
    return {"sequence_bias": [[models.tokenizer().encode(text), 99.0]]}


@ROUTES
def test_the_scores_are_those_of_a_plain_pass_under_the_masks(options):
    result = generator_of().generate("Who?", Person, repair=False, **options)
    prompt = models.inputs_of(["Who?"]).input_ids[0].tolist()
    logits = models.model()(torch.tensor([prompt + result.token_ids])).logits[0, len(prompt) - 1 :]
    matcher = json_guide(Person, models.tokenizer()).matcher()
    logprobs, masses = [], []
    for token, chances in zip(result.token_ids, logits.softmax(-1), strict=False):
        masses.append(chances[list(matcher.allowed_tokens())].sum().item())
        logprobs.append(math.log(chances[token].item() / masses[-1]))
        assert matcher.advance(token)
    assert matcher.is_finished
    assert result.logprobs == pytest.approx(logprobs, abs=1e-3)
    assert result.allowed_mass == pytest.approx(masses, rel=1e-3)
    assert result.value == Person(**json.loads(result.text))
    assert 0 < result.passes <= len(result.token_ids)


def test_a_fields_score_is_that_of_its_own_tokens():
    result = generator_of().generate("Who?", Person, repair=False)
    ends = [len(models.tokenizer().decode(result.token_ids[: at + 1])) for at in range(99)]
    start, end = re.search(r"(\d+)\s*}$", result.text).span(1)
    own = [at for at in range(1, 99) if ends[at] > start and ends[at - 1] < end]
    assert result.fields.keys() == {"/name", "/age"}
    assert result.fields["/age"] == pytest.approx(
        (math.exp(sum(result.logprobs[at] for at in own)), min(result.allowed_mass[a] for a in own))
    )


@pytest.mark.filterwarnings("error")
def test_a_row_that_fails_has_its_error_in_its_result():
    failed, other = generator_of("gpt2").generate(["a " * 200, "Who?"], ["x", "y"])
    assert (failed.value, type(failed.error)) == (None, ValueError)
    assert (other.value in ("x", "y"), other.error) == (True, None)


def test_classify_tells_how_likely_any_choice_was():
    prompt, choices, total = models.inputs_of(["Which?"]).input_ids, ["red", "a"], 0.0
    for choice in choices:
        ids = torch.tensor([[*models.tokenizer().encode(choice), models.STOP]])
        logits = models.model()(torch.cat([prompt, ids], 1)).logits[:, prompt.shape[1] - 1 : -1]
        total += logits.softmax(-1).gather(2, ids[..., None]).prod().item()
    found = generator_of().classify("Which?", choices).allowed_mass
    assert found == pytest.approx(total, rel=1e-3, abs=0)


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_without_a_limit_a_long_output_is_whole(name):
    with warnings.catch_warnings(action="error"):
        text = generator_of(name)("Who?", re.compile("a{530}b"), **preferring("a"))
    assert text == "a" * 530 + "b"


@pytest.mark.parametrize(("name", "reason"), [("llama", "repeats itself"), ("gpt2", "context")])
def test_without_a_limit_no_value_is_invented(name, reason):
    with pytest.raises(CutOffError, match=reason) as caught:
        generator_of(name)("Who?", Note, **preferring(" the"))
    assert caught.value.partial.keys() == {"text"}
    assert caught.value.partial["text"].count(" the") > 50


@pytest.mark.parametrize("name", ["llama", "mamba"])
def test_a_prompt_without_a_template_is_written_again_from_its_last_word(name):
    tokenizer = type(models.tokenizer())(
        tokenizer_object=models.tokenizer().backend_tokenizer, eos_token="<end>"
    )
    generator = Generator(models.model(name), tokenizer)
    result = generator.generate("Say ", re.compile("the(re)?"), **preferring(" the"))
    assert result.value in ("the", "there")
    assert tokenizer.decode(result.token_ids[0]) == " the"
