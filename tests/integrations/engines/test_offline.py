"""A real engine in this process, with so little memory that it chunks prompts and preempts."""

import json
import os
import re

import pytest
from pydantic import BaseModel, Field
from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError

from fastguide.integrations.vllm import guided_args
from harness.vllm_server import CPU_OPTIONS, PROCESSOR
from tests.integrations.engines.cases import CASES, MODEL

PROMPT = "Ada Lovelace is 36. Her record is "
BLOCK = 32


@pytest.fixture(scope="module")
def llm(request):
    is_slot = request.config.getoption("--interface") == "slot"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        llm = LLM(
            MODEL,
            logits_processors=[PROCESSOR],
            **CPU_OPTIONS | {"max_model_len": 4 * BLOCK},
            block_size=BLOCK,
            num_gpu_blocks_override=7,
            max_num_seqs=6,
            max_num_batched_tokens=BLOCK,
            enable_prefix_caching=False,
        )
    assert llm.llm_engine.vllm_config.use_v2_model_runner == is_slot
    return llm


def generate(llm, *params, prompt=PROMPT):
    results = llm.generate([prompt] * len(params), list(params), use_tqdm=False)
    return [output for result in results for output in result.outputs]


def guided(max_tokens=40, temperature=0.8, options=None, **fields):
    extra_args = guided_args(**fields)
    return SamplingParams(
        max_tokens=max_tokens,
        temperature=temperature,
        extra_args=extra_args,
        **options or {},
    )


def test_a_mixed_batch_is_valid_and_leaves_its_unguided_row_alone(llm):
    plain = SamplingParams(max_tokens=8, temperature=0)
    (alone,) = generate(llm, plain)
    params = [guided(**{kind: source}, whitespace="spaced") for kind, source, _ in CASES]
    outputs = generate(llm, *params[:2], plain, *params[2:], plain)
    assert outputs.pop().token_ids == outputs.pop(2).token_ids == alone.token_ids
    for output, (_, _, is_valid) in zip(outputs, CASES, strict=True):
        assert output.finish_reason == "stop"
        assert is_valid(output.text)


def test_preempted_requests_go_on_where_they_were(llm, monkeypatch):
    scheduler, resumed = llm.llm_engine.engine_core.engine_core.scheduler, []
    preempt = scheduler._preempt_request

    def watch(request, *arguments, **named):
        resumed.append(request.num_output_tokens)
        return preempt(request, *arguments, **named)

    monkeypatch.setattr(scheduler, "_preempt_request", watch)
    patterns = [f"{letter}[0-9]{{6}}-[0-9]{{6}}{letter}" for letter in "abc"]
    outputs = generate(llm, *(guided(regex=each) for each in patterns), prompt="one two " * 29)
    assert any(resumed)
    assert all(map(re.fullmatch, patterns, (output.text for output in outputs)))


def test_a_python_type_with_several_samples(llm):
    class Pet(BaseModel):
        legs: int = Field(ge=0, le=99)

    outputs = generate(llm, guided(json=Pet, whitespace="compact", options={"n": 3}))
    assert len([Pet.model_validate_json(output.text) for output in outputs]) == 3


def test_options_that_move_or_ban_the_stop_token(llm):
    period = llm.get_tokenizer().convert_tokens_to_ids(".")
    short, padded, longer, own, banned = generate(
        llm,
        guided(choice=["yes"], options={"min_tokens": 6}),
        guided(choice=["yes"], max_tokens=6, options={"ignore_eos": True}),
        guided(regex="[0-9]{1,5}", options={"min_tokens": 4}),
        guided(regex="[0-9]", options={"stop_token_ids": [period], "logit_bias": {period: 100}}),
        guided(regex="7", options={"allowed_token_ids": [period]}),
    )
    assert (short.text, short.finish_reason) == ("yes", "stop")
    assert (padded.text, len(padded.token_ids)) == ("yes", 6)
    assert re.fullmatch("[0-9]{4,5}", longer.text)
    assert re.fullmatch("[0-9]", own.text)
    assert own.stop_reason == period
    assert banned.text == "7"


def test_a_budget_closes_the_document_after_some_thinking(llm):
    fields = {"json_object": True, "finish": True, "after": "</t>", "reserve": 5}
    (output,) = generate(llm, guided(max_tokens=12, **fields))
    assert output.finish_reason == "stop"
    assert isinstance(json.loads(output.text.partition("</t>")[2]), dict)


def test_a_request_that_cannot_go_on_is_stopped_and_the_engine_lives(llm):
    unspellable, fine = generate(llm, guided(regex="\x04"), guided(choice=["ok"]))
    assert (unspellable.text, fine.text) == ("", "ok")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"guided_regex": "("}, "invalid regex"),
        ({"guided_json": json.dumps({"type": 1})}, "#/type"),
        ({"guided_jsno": "{}"}, "guided_jsno is not known"),
    ],
)
def test_bad_grammars_are_refused_at_the_door(llm, fields, message):
    with pytest.raises(VLLMValidationError, match=message):
        generate(llm, SamplingParams(extra_args=fields))
