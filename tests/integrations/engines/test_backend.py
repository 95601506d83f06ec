"""The backend's hooks, with vLLM's own requests and validation, and no engine."""

import json
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoTokenizer
from vllm.config import StructuredOutputsConfig
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar

from fastguide import Guide, LimitError, Matcher
from fastguide.integrations.vllm import backend, plugin
from tests.integrations.engines.cases import MODEL

WIDTH, STOP = 49152, 2
UNIQUE = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}


class XgrammarBackend:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    vllm_config = SimpleNamespace(
        model_config=SimpleNamespace(get_vocab_size=lambda: WIDTH, max_model_len=512),
        structured_outputs_config=StructuredOutputsConfig(),
        num_speculative_tokens=0,
    )


encode = XgrammarBackend.tokenizer.encode


def request_for(**outputs):
    params = SamplingParams(structured_outputs=StructuredOutputsParams(**outputs), max_tokens=50)
    params.update_from_generation_config({}, STOP)
    return Request("one", [5], params, None)


def grammar_for(request, finishes=False, is_like_xgrammar=False):
    hooks = backend.Hooks(validate_xgrammar_grammar, finishes, is_like_xgrammar)
    hooks.validate(request.sampling_params)
    return hooks.grammar_for(request, XgrammarBackend())


def merged(schema):
    """What vLLM makes of a `response_format` beside strict tools."""
    calls = {"type": "const_string", "value": "call"}
    either = {"type": "or", "elements": [calls, {"type": "json_schema", "json_schema": schema}]}
    return request_for(structural_tag=json.dumps({"type": "structural_tag", "format": either}))


def fail(*arguments, **options):
    raise LimitError("too much work")


def test_a_merged_schema_is_enforced():
    grammar = grammar_for(merged(UNIQUE))
    assert not grammar.accept_tokens("one", encode("[1,1]"))
    assert grammar.accept_tokens("one", encode("[1,2]"))


def test_a_tag_falls_back_only_if_xgrammar_enforces_its_schemas(monkeypatch):
    monkeypatch.setattr(backend.ServedModel, "guide", fail)
    assert grammar_for(merged({"type": "array"})) is None
    for request in (merged(UNIQUE), request_for(json=UNIQUE)):
        with pytest.raises(ValueError, match=r"no backend can enforce.*too much work"):
            grammar_for(request)


@pytest.mark.parametrize(
    "call",
    [
        lambda grammar: grammar.rollback(1),
        lambda grammar: grammar.reset(),
        lambda grammar: grammar.accept_tokens("one", encode("1x")),
    ],
)
def test_a_rollback_that_fails_ends_only_its_request(call, monkeypatch):
    grammar = grammar_for(request_for(regex="[0-9]+"))
    assert grammar.accept_tokens("one", encode("1"))
    monkeypatch.setattr(Matcher, "rollback", fail)
    call(grammar)
    assert not grammar.accept_tokens("one", encode("1"))


def test_a_limit_on_work_is_not_taken_for_a_small_budget(monkeypatch):
    request = request_for(regex="[0-9]+")
    grammar, new_matcher = grammar_for(request, finishes=True), Guide.matcher

    def matcher(self, **options):
        return fail() if options.get("max_tokens") else new_matcher(self, **options)

    monkeypatch.setattr(Guide, "matcher", matcher)
    grammar.fill_bitmask(torch.zeros(1, WIDTH // 32, dtype=torch.int32), 0)
    assert not grammar.accept_tokens("one", encode("1"))


def test_a_budget_that_is_too_small_is_dropped():
    request = request_for(regex="[0-9]{60}")
    grammar = grammar_for(request, finishes=True)
    grammar.fill_bitmask(torch.zeros(1, WIDTH // 32, dtype=torch.int32), 0)
    assert grammar.accept_tokens("one", encode("1" * 60))


@pytest.mark.parametrize(
    ("outputs", "text"),
    [({"regex": r"\d"}, "٣"), ({"json": {"type": "string", "pattern": "[A-Z]{2}"}}, '"AB!x"')],
)
def test_reading_requests_as_xgrammar_does(outputs, text):
    for is_like_xgrammar in (False, True):
        grammar = grammar_for(request_for(**outputs), is_like_xgrammar=is_like_xgrammar)
        assert grammar.accept_tokens("one", encode(text)) != is_like_xgrammar


def test_a_setting_without_the_backend_is_a_warning(monkeypatch):
    monkeypatch.setenv(plugin.LIKE_XGRAMMAR, "1")
    with pytest.warns(UserWarning, match="no effect without FASTGUIDE_VLLM_BACKEND=1"):
        plugin.register()
