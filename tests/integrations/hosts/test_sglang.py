"""A real SGLang server with stock requests, and the scheduler's own functions in this process."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest
import requests as http
import torch
from transformers import AutoTokenizer

from fastguide import Vocabulary, limits, regex_guide
from tests.integrations.conformance import (
    COSTLY,
    OTHER_STOP,
    STOP,
    WIDTH,
    Conformance,
    Reply,
    Request,
)
from tests.integrations.engines.cases import MODEL, PERSON, fits
from tests.integrations.hosts import support

os.environ.update(SGLANG_USE_CPU_ENGINE="1", SGLANG_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")

from sglang.srt.constrained.base_grammar_backend import BaseGrammarObject, InvalidGrammarObject
from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.managers import tokenizer_manager
from sglang.srt.parser import answer_frame
from sglang.srt.plugins import load_plugins
from sglang.srt.sampling.grammar_mask import build_grammar_mask, build_verify_grammar_mask

from fastguide.integrations.sglang.backend import Backend, new_backend

PORT = 30_000
URL = f"http://127.0.0.1:{PORT}"
ON_A_CPU = {
    "device": "cpu",
    "dtype": "float32",
    "attention_backend": "torch_native",
    "max_total_tokens": 4096,
    "context_length": 512,
    "host": "127.0.0.1",
}
FLAGS = [
    *(f"--{name.replace('_', '-')}={value}" for name, value in ON_A_CPU.items()),
    *("--grammar-backend=fastguide", "--skip-server-warmup"),
    *("--reasoning-parser=qwen3", "--enable-strict-thinking", "--tool-call-parser=qwen"),
]
CHAT = [{"role": "user", "content": "Describe Ada."}]
START_SECONDS = 1200


@pytest.fixture(scope="module", autouse=True)
def only_the_loopback():
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        pytest.fail("run these through tests/integrations/hosts/on_loopback")


@pytest.fixture(scope="module")
def server(model_folder):
    command = [sys.executable, "-m", "sglang.launch_server", f"--model-path={model_folder}"]
    process = subprocess.Popen([*command, f"--port={PORT}", *FLAGS], start_new_session=True)
    try:
        with http.Session() as session:
            session.trust_env, deadline = False, time.monotonic() + START_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(http.ConnectionError):
                    session.get(f"{URL}/v1/models", timeout=60)
                    break
                time.sleep(1)
            else:
                pytest.fail("SGLang did not start")
            yield session
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def client(server):
    transport = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{URL}/v1", api_key="none", max_retries=0, http_client=transport)


@pytest.fixture(scope="module")
def backend():
    return Backend(AutoTokenizer.from_pretrained(MODEL), WIDTH, {STOP, OTHER_STOP})


def params_of(request, temperature):
    kind, source = request.kind, request.source
    params = {"max_new_tokens": request.max_tokens, "temperature": temperature}
    if kind == "choice":
        kind, source = "regex", "|".join(source)
    if kind:
        name = {"json": "json_schema", "grammar": "ebnf"}.get(kind, kind)
        params[name] = source if isinstance(source, str) else json.dumps(source)
    if request.finish:
        params["custom_params"] = {"guided_finish": True}
    return params | {"min_new_tokens": request.max_tokens if request.bans_stop else 0}


def post(server, **body):
    response = server.post(f"{URL}/generate", json=body, timeout=600)
    if response.status_code == http.codes.bad_request:
        raise ValueError(response.text)
    response.raise_for_status()
    return response.json()


class TestConformance(Conformance):
    lacks = {  # noqa: RUF012
        "test_a_limit_in_the_middle_of_a_text_is_an_error": "it is tested in this process, below",
    }

    @pytest.fixture
    def host(self, server):
        def generate(requests, temperature):
            replies = post(
                server,
                input_ids=[each.prompt for each in requests],
                sampling_params=[params_of(each, temperature) for each in requests],
            )
            return [Reply(each["output_ids"], each["text"]) for each in replies]

        return generate


def test_a_bad_grammar_fails_alone_among_others(server):
    def send(pattern):
        params = params_of(Request("regex", pattern), 0)
        return post(server, text="Go", sampling_params=params)["text"]

    with ThreadPoolExecutor(3) as pool:
        first, bad, last = (pool.submit(send, each) for each in ("[0-9]{40}", "a{2,1}", "ok"))
    assert "invalid regex" in str(bad.exception())
    assert re.fullmatch("[0-9]{40}ok", first.result() + last.result())


def test_a_budget_that_is_too_small_is_refused(server):
    params = params_of(Request("regex", "[0-9]{30}", max_tokens=5, finish=True), 0)
    for _ in "compiled", "cached":
        with pytest.raises(ValueError, match="a budget of 5 tokens is too small"):
            post(server, text="Go", sampling_params=params)


def test_a_budget_counts_the_thinking(client):
    reply = client.chat.completions.create(
        model="any",
        messages=CHAT,
        max_tokens=16,
        logit_bias={"504": 100},
        extra_body={
            "regex": "(The){1,99}!",
            "custom_params": {"thinking_budget": 4, "guided_finish": True},
            "chat_template_kwargs": {"enable_thinking": True},
        },
    ).choices[0]
    assert reply.message.reasoning_content == "The" * 4
    assert re.fullmatch("(The){3,}!", reply.message.content)


def test_a_response_format_follows_the_thinking(client):
    reply = client.chat.completions.create(
        model="any",
        messages=CHAT,
        max_tokens=150,
        logit_bias={"504": 100},
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": PERSON}},
        extra_body={
            "custom_params": {"thinking_budget": 4},
            "chat_template_kwargs": {"enable_thinking": True},
        },
    ).choices[0]
    assert reply.message.reasoning_content == "The" * 4
    assert fits(PERSON)(reply.message.content)
    assert reply.finish_reason == "stop"


def test_a_required_tool_call(client):
    tool = {"name": "save", "parameters": PERSON, "strict": True}
    reply = client.chat.completions.create(
        model="any",
        messages=CHAT,
        max_tokens=150,
        tools=[{"type": "function", "function": tool}],
        tool_choice="required",
        extra_body={"chat_template_kwargs": {"enable_thinking": False}},
    ).choices[0]
    call = reply.message.tool_calls[0].function
    assert (call.name, fits(PERSON)(call.arguments)) == ("save", True)


def test_installation():
    support.check_installation("sglang")


def test_the_example_on_a_real_model():
    options = json.dumps(ON_A_CPU)
    *_, person, year = support.run_example("with_sglang", options)
    assert re.fullmatch(r"name=.* age=\d+", person)
    assert re.fullmatch("[12][0-9]{3}", year)


def allowed_by(mask, rows):
    mask.apply(logits := torch.zeros(rows, WIDTH))
    return [row.isfinite().nonzero().flatten().tolist() for row in logits]


def test_a_tree_of_drafts_is_masked_and_rolled_back(backend):
    pattern, tokenizer = "[ab][0-9]?", AutoTokenizer.from_pretrained(MODEL)
    a, b, seven = tokenizer.convert_tokens_to_ids(["a", "b", "7"])
    guide = regex_guide(pattern, tokenizer, eos_token_ids=[STOP, OTHER_STOP])

    def after(*tokens):
        matcher = guide.matcher()
        assert all(map(matcher.advance, tokens))
        return matcher.allowed_tokens()

    # The root has the children a, 7 and b. After a come 7 and then a stop token.
    drafts = torch.tensor([[504, a, seven, b, seven, STOP]])
    children, siblings = (
        torch.tensor([[1, 4, -1, -1, 5, -1]]),
        torch.tensor([[-1, 2, 3, -1, -1, -1]]),
    )
    grammar = backend.dispatch_regex(pattern)
    tree = SimpleNamespace(resolve=lambda: (children, siblings, drafts))
    mask = build_verify_grammar_mask(grammars=[grammar], tree=tree, vocab_size=WIDTH, device="cpu")
    free = list(range(WIDTH))
    assert allowed_by(mask, 6) == [after(), after(a), free, after(b), after(a, seven), free]
    assert not grammar.try_accept_tokens([a, b])
    assert grammar.try_accept_tokens([a, seven])
    mask = build_grammar_mask([grammar, None, grammar.copy()], vocab_size=WIDTH, device="cpu")
    assert allowed_by(mask, 3) == [after(a, seven), free, after()]


def test_a_limit_in_a_mask_fails_the_next_token_and_no_other_request(backend, monkeypatch):
    monkeypatch.setattr(limits, "WORK_PER_CALL", 50_000)
    costly, fine = backend.dispatch_regex(COSTLY), backend.dispatch_regex("7")
    costly.accept_token(AutoTokenizer.from_pretrained(MODEL).convert_tokens_to_ids("c"))
    mask = build_grammar_mask([costly, fine], vocab_size=WIDTH, device="cpu")
    assert allowed_by(mask, 2) == [[OTHER_STOP, STOP], [39]]
    with pytest.raises(ValueError, match="more work than"):
        costly.accept_token(STOP)


def test_a_tool_without_a_schema_takes_any_json(backend):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tag = {"structures": [{"begin": "<f>", "schema": None, "end": "</f>"}], "triggers": ["<f>"]}
    grammar = backend.dispatch_structural_tag(json.dumps(tag | {"at_least_one": True}))
    assert not grammar.try_accept_tokens([STOP])
    assert not grammar.try_accept_tokens(tokenizer.encode("<f>oops"))
    assert grammar.try_accept_tokens([*tokenizer.encode('<f>{"a": [1]}</f>'), STOP])
    assert isinstance(backend.dispatch_structural_tag("{"), InvalidGrammarObject)


def test_a_schema_is_closed_unless_the_server_allows_extra_keys(backend, monkeypatch):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    schema = json.dumps({"type": "object", "properties": {"a": {"type": "integer"}}})
    extra = tokenizer.encode('{"a": 1, "b": 2}')
    assert backend.dispatch_json(schema).try_accept_tokens(tokenizer.encode('{"a": 1}'))
    assert not backend.dispatch_json(schema).try_accept_tokens(extra)
    monkeypatch.setenv("FASTGUIDE_EXTRA_KEYS", "1")
    assert backend.dispatch_json(schema).try_accept_tokens(extra)


@pytest.mark.parametrize(("name", "is_asked"), [("fastguide", True), ("llguidance", False)])
def test_the_chat_route_asks_for_the_tags_that_it_builds_for_xgrammar(name, is_asked, monkeypatch):
    load_plugins()
    context = SimpleNamespace(config_leaf=lambda _: name)
    monkeypatch.setattr(tokenizer_manager, "get_context", lambda: context)
    told = tokenizer_manager.TokenizerManager.config_value(None, "grammar_backend")
    assert (told == "xgrammar") == is_asked


@pytest.fixture(scope="module")
def wide_tokenizer():
    """It has each token that Kimi K3's and Inkling's formats name, and they spell their names."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.add_tokens(["<|open|>", "<|close|>", "<|sep|>"])
    names = {each: name for name, each in answer_frame.INKLING_SPECIAL_TOKEN_IDS.items()}
    ids = range(len(tokenizer), max(names) + 1)
    tokens = [
        *Vocabulary.from_tokenizer(tokenizer).tokens,
        *(names.get(n, "").encode() for n in ids),
    ]
    return Vocabulary([each or None for each in tokens], STOP, encode=tokenizer.encode)


@pytest.mark.parametrize("parser", ["kimi_k3", "inkling"])
def test_those_tags_compile(parser, wide_tokenizer):
    tool = Tool(type="function", function={"name": "save", "parameters": PERSON})
    kind, tag = FunctionCallParser([tool], parser).get_structure_constraint("auto")
    backend = Backend(wide_tokenizer, len(wide_tokenizer), {STOP})
    grammar = backend.dispatch_structural_tag(json.dumps(tag.model_dump(by_alias=True)))
    assert kind == "structural_tag"
    assert grammar.guide.min_tokens() > 0


def test_an_answer_is_framed_and_holds_no_framing_token(wide_tokenizer):
    frame, ids = answer_frame.InklingAnswerFrame(), answer_frame.INKLING_SPECIAL_TOKEN_IDS
    backend = Backend(wide_tokenizer, len(wide_tokenizer), {STOP})
    backend.reserve_framing_tokens(frame.framing_token_ids())
    framed = backend.compile_framed_grammar(
        backend.dispatch_json('{"type": "string"}'),
        lambda content: frame.structural_tag(content, in_answer_block=False, max_think_tokens=-1),
    )
    start = [ids[answer_frame.MESSAGE_MODEL], ids[answer_frame.CONTENT_TEXT]]
    end, encode = ids[answer_frame.END_MESSAGE], wide_tokenizer.encode
    assert not framed.try_accept_tokens(encode('"a"'))
    assert not framed.try_accept_tokens([*start, *encode('"a'), end])
    assert framed.try_accept_tokens([*start, *encode('"a"'), end, STOP])


def test_a_changed_base_class_fails_at_the_start(monkeypatch):
    monkeypatch.setattr(BaseGrammarObject, "apply_vocab_mask", lambda scores, mask: None)
    with pytest.raises(RuntimeError, match=r"does not fit.*logits"):
        new_backend(None, WIDTH, {STOP}, False)
