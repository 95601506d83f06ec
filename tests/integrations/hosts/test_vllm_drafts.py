"""N-gram drafts on live vLLM engines in both modes, and a reasoning parser with tools.

Every request is greedy. With a sampled one among drafts, vLLM's CPU build divides the logits by
temperatures that it has not set.
"""

import json
import re

import openai
import pytest

from fastguide.integrations.vllm import guided_args
from harness import vllm_server
from tests.integrations.engines.cases import CASES, MODEL, PERSON, fits

DRAFTS = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3}
# The drafts are copied from here. Some of them fit the regex, and some break it.
PROMPT = "Codes: 12-ab 12-ab 12-xy 12-ab 12-xy. Again: "
CODES = "(12-[a-f]{2} ){3}end"

# SmolLM2 has no tokens for thinking, so its first sentence stands for a thought.
PARSER = """
from vllm.reasoning import ReasoningParserManager
from vllm.reasoning.basic_parsers import BaseThinkingReasoningParser

@ReasoningParserManager.register_module("sentence")
class FirstSentence(BaseThinkingReasoningParser):
    start_token, end_token = "<|im_start|>", "."
"""
QUESTION = [{"role": "user", "content": "Ada is 36. How old is Ada?"}]


class TestBackend:
    @pytest.fixture(scope="class")
    def server(self, tmp_path_factory):
        parser = tmp_path_factory.mktemp("parser") / "first_sentence.py"
        parser.write_text(PARSER)
        flags = [
            *("--speculative-config", json.dumps(DRAFTS)),
            *("--reasoning-parser-plugin", str(parser), "--reasoning-parser", "sentence"),
            *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
            *("--structured-outputs-config.backend", "xgrammar"),
            *("--structured-outputs-config.disable_any_whitespace", "true"),
        ]
        with vllm_server.serve(MODEL, flags, {"FASTGUIDE_VLLM_BACKEND": "1"}) as server:
            yield server
            assert server.metrics()["fastguide:fallbacks_total"] == 0
            assert server.metrics()["fastguide:failures_total"] == 0

    @pytest.fixture
    def client(self, server):
        return openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)

    def test_drafts(self, server, client):
        for kind, source, is_valid in [("regex", CODES, re.compile(CODES).fullmatch), *CASES]:
            body = {"structured_outputs": {kind: source}}
            reply = client.completions.create(
                model=MODEL, prompt=PROMPT, temperature=0, max_tokens=60, extra_body=body
            )
            assert is_valid(reply.choices[0].text)
        totals = {name.partition("{")[0]: value for name, value in server.metrics().items()}
        # The scheduler drops the drafts that break a grammar before it counts any.
        assert totals["vllm:spec_decode_num_accepted_tokens_total"] > 0

    def ask(self, client, **options):
        reply = client.chat.completions.create(
            model=MODEL, messages=QUESTION, temperature=0, max_tokens=150, **options
        )
        message = reply.choices[0].message
        assert "Ada" in message.reasoning
        assert "{" not in message.reasoning
        return message

    def test_a_schema_holds_after_the_thought(self, client):
        schema = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}
        assert fits(PERSON)(self.ask(client, response_format=schema).content)

    @pytest.mark.parametrize(
        "choice", ["required", {"type": "function", "function": {"name": "f"}}]
    )
    def test_a_tool_is_called_after_the_thought(self, client, choice):
        tool = {"type": "function", "function": {"name": "f", "parameters": PERSON, "strict": True}}
        message = self.ask(client, tools=[tool], tool_choice=choice, parallel_tool_calls=False)
        (call,) = message.tool_calls
        assert call.function.name == "f"
        assert fits(PERSON)(call.function.arguments)


def test_the_processor_with_drafts_on_the_slot_interface():
    vllm_server.use_slot_interface()
    from vllm import LLM, SamplingParams

    llm = LLM(
        MODEL,
        logits_processors=[vllm_server.PROCESSOR],
        speculative_config=DRAFTS,
        disable_log_stats=False,
        max_num_seqs=4,
        max_num_batched_tokens=64,
        **vllm_server.CPU_OPTIONS | {"max_model_len": 128},
    )
    assert llm.llm_engine.vllm_config.use_v2_model_runner
    cases = [("regex", CODES, re.compile(CODES).fullmatch), *CASES[:3]]
    fields = [guided_args(**{kind: source}, whitespace="compact") for kind, source, _ in cases]
    params = [SamplingParams(temperature=0, max_tokens=60, extra_args=each) for each in fields]
    results = llm.generate([PROMPT] * len(params), params, use_tqdm=False)
    for result, (_, _, is_valid) in zip(results, cases, strict=True):
        assert is_valid(result.outputs[0].text)
    totals = {metric.name: getattr(metric, "value", None) for metric in llm.get_metrics()}
    accepted = totals["vllm:spec_decode_num_accepted_tokens"]
    assert 0 < accepted < totals["vllm:spec_decode_num_draft_tokens"]
