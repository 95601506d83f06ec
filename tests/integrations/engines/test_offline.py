"""Real engines in this process, with so little memory that they chunk prompts and preempt.

They schedule asynchronously, as on a GPU. One has our drafter, and one has none.
"""

import json
import re

import pytest
from pydantic import BaseModel, Field
from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams

from fastguide.integrations.vllm import guided_args, plugin
from harness.vllm_server import CPU_OPTIONS, PROCESSOR
from tests.integrations.engines.cases import CASES, MODEL, TRIP, TRIPS, trip_prompt

PROMPT = "Ada Lovelace is 36. Her record is "
BLOCK = 32


@pytest.fixture(scope="module", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASYNC_SCHEDULING", "1")
        patch.setenv(plugin.SWITCH, "1")
        plugin.register()
        yield


def new_llm(**options):
    llm = LLM(
        MODEL,
        logits_processors=[PROCESSOR],
        **CPU_OPTIONS | {"max_model_len": 4 * BLOCK},
        block_size=BLOCK,
        num_gpu_blocks_override=7,
        max_num_seqs=6,
        max_num_batched_tokens=2 * BLOCK,
        enable_prefix_caching=False,
        disable_log_stats=False,
        **options,
    )
    assert type(llm.llm_engine.engine_core.engine_core.scheduler).__name__ == "AsyncScheduler"
    return llm


@pytest.fixture(scope="module")
def llm():
    return new_llm()


@pytest.fixture(scope="module")
def drafting_llm():
    return new_llm(speculative_config={"method": "fastguide", "num_speculative_tokens": 6})


def count_of(name, llm):
    return sum(each.value for each in llm.get_metrics() if each.name == f"vllm:{name}")


def structured(max_tokens=40, temperature=0.8, options=None, **outputs):
    return SamplingParams(
        max_tokens=max_tokens,
        temperature=temperature,
        structured_outputs=StructuredOutputsParams(**outputs),
        **options or {},
    )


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
    params += [
        structured(**{kind: source}, disable_any_whitespace=True) for kind, source, _ in CASES
    ]
    outputs = generate(llm, *params[:2], plain, *params[2:], plain)
    assert outputs.pop().token_ids == outputs.pop(2).token_ids == alone.token_ids
    for output, (_, _, is_valid) in zip(outputs, 2 * CASES, strict=True):
        assert output.finish_reason == "stop"
        assert is_valid(output.text)


def test_drafts_leave_the_output_as_it_is_and_save_passes(llm, drafting_llm):
    prompts = [{"prompt_token_ids": trip_prompt(llm.get_tokenizer(), each)} for each in TRIPS]
    params = [structured(60, 0, json=TRIP), guided(60, 0, json=TRIP), structured(60, 0, json=TRIP)]
    before = count_of("spec_decode_num_accepted_tokens", drafting_llm)
    plain, drafted = (
        [result.outputs[0].token_ids for result in each.generate(prompts, params, use_tqdm=False)]
        for each in (llm, drafting_llm)
    )
    assert plain == drafted
    accepted = count_of("spec_decode_num_accepted_tokens", drafting_llm) - before
    assert accepted > 0.55 * sum(map(len, plain))


def test_samples_budgets_and_bans_hold_among_drafts(drafting_llm):
    finishing = {"extra_args": {"guided_finish": True}}
    *texts, banned = generate(
        drafting_llm,
        structured(8, options=finishing, regex="[0-9]{3,99}!"),
        guided(8, regex="[0-9]{3,99}!", finish=True),
        structured(options={"bad_words": ["7"]}, regex="7[67]{4}"),
    )
    assert all(re.fullmatch("[0-9]{3,}!", each.text) for each in texts)
    assert banned.text == "76666"


@pytest.mark.parametrize("engine", ["llm", "drafting_llm"])
def test_preempted_requests_go_on_where_they_were(engine, request, monkeypatch):
    llm = request.getfixturevalue(engine)
    scheduler, resumed = llm.llm_engine.engine_core.engine_core.scheduler, []
    preempt = scheduler._preempt_request

    def watch(request, *arguments, **named):
        resumed.append(request.num_output_tokens)
        return preempt(request, *arguments, **named)

    monkeypatch.setattr(scheduler, "_preempt_request", watch)
    patterns = [f"{letter}[0-9]{{6}}-[0-9]{{6}}{letter}" for letter in "abc"]
    params = guided(regex=patterns[0]), structured(regex=patterns[1]), guided(regex=patterns[2])
    outputs = generate(llm, *params, prompt="one two " * (24 if engine == "drafting_llm" else 29))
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


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"guided_regex": "("}, "invalid regex"),
        ({"guided_json": json.dumps({"type": 1})}, "#/type"),
        ({"guided_jsno": "{}"}, "guided_jsno is not known"),
        ({"guided_regex": "\x04"}, "cannot spell"),
        (
            {"guided_regex": "[0-9]{20}", "guided_finish": True},
            "a budget of 16 tokens is too small",
        ),
    ],
)
def test_bad_grammars_are_refused_at_the_door(llm, fields, message):
    with pytest.raises(VLLMValidationError, match=message):
        generate(llm, SamplingParams(extra_args=fields))
