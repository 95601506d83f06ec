"""Our drafter in live vLLM servers: with a reasoning parser and tools, and on two ranks."""

import json
import re

import openai
import pytest

from fastguide.integrations.vllm import guided_args
from harness import vllm_server
from tests.integrations.engines.cases import CASES, MODEL, PERSON, fits

DRAFTS = {"method": "fastguide", "num_speculative_tokens": 3}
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
    @classmethod
    def server(cls, tmp_path_factory):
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


def test_two_ranks_write_what_one_does(model_folder):
    texts = []
    for ranks in "1", "2":
        flags = ["--speculative-config", json.dumps(DRAFTS), "--tensor-parallel-size", ranks]
        flags += ["--logits-processors", vllm_server.PROCESSOR]
        unbound = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
        with vllm_server.serve(str(model_folder), flags, unbound) as server:
            reply = openai.OpenAI(base_url=server.url, api_key="none").completions.create(
                model=str(model_folder),
                prompt=PROMPT,
                temperature=0,
                max_tokens=60,
                extra_body={"vllm_xargs": guided_args(regex=CODES)},
            )
            totals = {name.partition("{")[0]: value for name, value in server.metrics().items()}
        assert totals["vllm:spec_decode_num_accepted_tokens_total"] > 0
        texts.append(reply.choices[0].text)
    assert re.fullmatch(CODES, texts[0])
    assert texts[0] == texts[1]
