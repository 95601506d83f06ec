"""Servers in both modes, with the `openai` client. The backend's is that of the serving page."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from fastguide.integrations.vllm import check_server, guided_args
from harness import vllm_server
from tests.integrations.engines.cases import CASES, MODEL, PERSON, fits

CHAT = [{"role": "user", "content": "Ada is 36. Describe her as JSON."}]
PAGE = (Path(__file__).parents[3] / "docs/how-to/serving.md").read_text()


def client_of(server):
    return openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)


class Mode:
    """The tests that both modes must pass."""

    def complete(self, server, **options):
        options = {"max_tokens": 60, "temperature": 0, "messages": CHAT} | options
        return client_of(server).chat.completions.create(model=MODEL, **options).choices[0]

    def text(self, server, kind, source, **options):
        return self.complete(server, extra_body=self.body(kind, source), **options).message.content

    def test_concurrent_requests_are_valid_and_leave_an_unguided_one_alone(self, server):
        alone = self.complete(server, max_tokens=8)
        with ThreadPoolExecutor(2 * len(CASES) + 1) as pool:
            texts = [
                (is_valid, pool.submit(self.text, server, kind, source, temperature=heat))
                for heat in (0, 1)
                for kind, source, is_valid in CASES
            ]
            among = pool.submit(self.complete, server, max_tokens=8)
        assert all(is_valid(text.result()) for is_valid, text in texts)
        assert among.result().message.content == alone.message.content

    def test_an_object_is_closed_within_twenty_tokens(self, server):
        body = self.body("json_object", True)
        body.setdefault("vllm_xargs", {})["guided_finish"] = True
        story = [{"role": "user", "content": "Tell a long story about a dragon, in JSON."}]
        reply = self.complete(server, extra_body=body, max_tokens=20, messages=story)
        assert reply.finish_reason == "stop"
        assert isinstance(json.loads(reply.message.content), dict)

    def test_the_server_answers_after_a_bad_schema(self, server):
        role = {"type": "string", "not": {"const": "admin"}}
        properties = {"role": role, "x": {"type": "string", "enum": [1]}}
        schema = {"type": "object", "properties": properties, "required": ["role", "x"]}
        with pytest.raises(openai.BadRequestError, match="#/properties/x"):
            self.text(server, "json", schema)
        assert self.text(server, "choice", ["alive"]) == "alive"

    def test_a_budget_that_is_too_small_is_refused(self, server):
        body = self.body("regex", "[0-9]{9}")
        body.setdefault("vllm_xargs", {})["guided_finish"] = True
        with pytest.raises(openai.BadRequestError, match="a budget of 5 tokens is too small"):
            self.complete(server, extra_body=body, max_tokens=5)

    def test_the_model_invents_no_keys(self, server):
        properties = {"name": {"type": "string"}, "age": {"type": "integer"}}
        schema = {"type": "object", "properties": properties, "required": ["name", "age"]}
        assert list(json.loads(self.text(server, "json", schema))) == ["name", "age"]

    def test_the_grammar_wins_over_bad_words(self, server):
        body = self.body("regex", "7[67]") | {"bad_words": ["7"]}
        assert self.complete(server, extra_body=body).message.content == "76"

    def test_metrics_count_hits_compiles_and_refusals(self, server):
        self.text(server, "regex", "first")
        before = server.metrics()
        for _ in range(3):
            assert self.text(server, "regex", "counted") == "counted"
        with pytest.raises(openai.BadRequestError):
            self.text(server, "regex", "(")
        after = server.metrics()
        gained = {name: value - before.get(name, 0) for name, value in after.items()}
        assert gained['fastguide:guide_lookups_total{result="miss"}'] == 1
        assert gained['fastguide:guide_lookups_total{result="hit"}'] == 2
        assert gained["fastguide:compile_seconds_count"] == 1
        assert gained['fastguide:compile_seconds_bucket{le="+Inf"}'] == 1
        assert gained["fastguide:compile_seconds_sum"] > 0
        assert gained["fastguide:refusals_total"] == 1
        assert after["fastguide:failures_total"] == 0
        lexemes = 'fastguide:cache_bytes{cache="lexemes"'
        assert any(value for name, value in after.items() if name.startswith(lexemes))

    def test_a_schema_that_xgrammar_refuses(self, server):
        schema = {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 3}
        assert sorted(json.loads(self.text(server, "json", schema))) == [1, 2, 3]

    def test_only_stop_tokens_follow_an_ignored_one(self, server):
        body = self.body("choice", ["yes"]) | {"ignore_eos": True}
        assert self.complete(server, extra_body=body, max_tokens=8).message.content == "yes"


class TestProcessor(Mode):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        with vllm_server.serve(MODEL, ["--logits-processors", vllm_server.PROCESSOR]) as server:
            yield server

    def body(self, kind, source):
        return {"vllm_xargs": guided_args(**{kind: source}, whitespace="compact")}

    def test_two_grammars_at_once_are_refused(self, server):
        body = self.body("regex", "a") | {"structured_outputs": {"regex": "b"}}
        with pytest.raises(openai.BadRequestError, match="cannot be combined"):
            self.complete(server, extra_body=body)

    def test_a_client_can_see_that_its_fields_are_enforced(self, server):
        assert check_server(client_of(server)) is None
        with pytest.raises(TypeError, match="not an AsyncOpenAI"):
            check_server(openai.AsyncOpenAI(base_url=server.url, api_key="none"))

    def test_the_plugin_is_inert(self, server):
        assert "fastguide serves structured outputs" not in server.log.read_text()


class TestBackend(Mode):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        program, _, model = shlex.split(re.search("^fastguide serve .*", PAGE, re.M)[0])
        # Each draft takes long to verify in Triton's interpreter.
        with vllm_server.serve(model, ["--spec-tokens", "4"], program=program) as server:
            yield server

    def body(self, kind, source):
        return {"structured_outputs": {kind: source, "disable_any_whitespace": True}}

    def test_the_serving_page_as_it_is_written(self, server):
        names = {}
        for block in re.findall("```python\n(.*?)```", PAGE, re.S):
            exec(block.replace("http://localhost:8000/v1", server.url), names)
        assert isinstance(names["person"], names["Person"])
        assert names["call"].name == "get_weather"
        assert fits(names["weather"]["parameters"])(names["call"].arguments)
        totals = {name.partition("{")[0]: value for name, value in server.metrics().items()}
        assert totals["vllm:spec_decode_num_accepted_tokens_total"] > 0
        assert "fastguide serves structured outputs" in server.log.read_text()

    def test_a_named_tool_is_enforced_in_a_stream_though_it_is_not_strict(self, server):
        tool = {"type": "function", "function": {"name": "f", "parameters": PERSON}}
        chunks = client_of(server).chat.completions.create(
            model=MODEL,
            messages=CHAT,
            temperature=0,
            tools=[tool],
            tool_choice={"type": "function", "function": {"name": "f"}},
            stream=True,
        )
        calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
        assert fits(PERSON)("".join(call.function.arguments or "" for call in calls))

    def test_a_client_can_see_that_its_fields_would_be_ignored(self, server):
        with pytest.raises(RuntimeError, match=r"ignores guided_\* fields"):
            check_server(client_of(server), MODEL)

    def test_only_what_we_refuse_goes_to_the_stock_backend(self, server):
        assert "stock backend" not in server.log.read_text()
        bounded = {"type": "any_text", "max_chars": 20, "max_tokens": 4}
        content = {"type": "tag", "begin": "<note>", "content": bounded, "end": "</note>"}
        tag = json.dumps({"type": "structural_tag", "format": content})
        assert self.text(server, "structural_tag", tag, max_tokens=8).startswith("<note>")
        assert "to the stock backend" in server.log.read_text()
        assert server.metrics()["fastguide:fallbacks_total"] == 1
