"""The backend's hooks, with vLLM's own requests and validation, and no engine."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.request import Request

from fastguide import GrammarError, LimitError, Matcher
from fastguide.integrations.vllm import backend, settings
from fastguide.integrations.vllm.model import ServedModel
from tests.integrations.engines.cases import MODEL
from tests.integrations.engines.requests import STOP, WIDTH, new_config

UNIQUE = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
NUMBERED = {"type": "object", "properties": {"a": {"type": "integer"}}}
BOUNDED_TEXT = {"type": "any_text", "max_chars": 20, "max_tokens": 4}


class Owner:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    vllm_config = new_config(drafts=0)


encode = Owner.tokenizer.encode


def request_for(options=None, **outputs):
    options = {"max_tokens": 50} | (options or {})
    params = SamplingParams(structured_outputs=StructuredOutputsParams(**outputs), **options)
    params.update_from_generation_config({}, STOP)
    params.update_from_tokenizer(SimpleNamespace(encode=encode, max_token_id=WIDTH))
    return Request("one", [5], params, None)


FINISHING = {"extra_args": {"guided_finish": True}}


def grammar_for(request, stock_validate=lambda params: None):
    model = ServedModel(Owner.vllm_config, Owner.tokenizer)
    backend.admit(stock_validate, model, request.sampling_params, 1)
    return backend.grammar_for(request, Owner)


def allowed(grammar):
    grammar.fill_bitmask(bitmask := torch.zeros(1, WIDTH // 32, dtype=torch.int32), 0)
    return np.flatnonzero(np.unpackbits(bitmask.numpy().view(np.uint8), bitorder="little")).tolist()


def tag_of(*elements):
    sequence = {"type": "sequence", "elements": elements}
    return request_for(structural_tag=json.dumps({"type": "structural_tag", "format": sequence}))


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


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"type": "string", "enum": [1]}, "#/properties/x"),
        ({"$dynamicRef": "#nowhere"}, "#/properties/x"),
        ({"type": "string", "pattern": r"(.+)\1"}, "#/properties/x/pattern"),
        ({"type": "strng"}, "#/properties/x/type"),
    ],
)
def test_a_schema_that_we_refuse_never_goes_to_xgrammar(other, message):
    properties = {"role": {"type": "string", "not": {"const": "admin"}}, "x": other}
    schema = {"type": "object", "properties": properties, "required": ["role", "x"]}
    for request in (
        request_for(json=schema),
        tag_of({"type": "json_schema", "json_schema": schema}),
    ):
        with pytest.raises(GrammarError, match=message):
            grammar_for(request)
        # As with a front end that skips our check.
        with pytest.raises(GrammarError, match=message):
            backend.grammar_for(request, Owner)


def test_a_tag_falls_back_only_if_xgrammar_takes_it_and_can_skip_nothing():
    assert grammar_for(tag_of(BOUNDED_TEXT)) is None
    with pytest.raises(GrammarError, match="both max_chars and max_tokens"):
        grammar_for(tag_of(BOUNDED_TEXT), stock_validate=fail)
    with pytest.raises(GrammarError, match="both max_chars and max_tokens"):
        grammar_for(tag_of(BOUNDED_TEXT, {"type": "json_schema", "json_schema": {"not": {}}}))


def test_the_engines_white_space(monkeypatch):
    assert grammar_for(request_for(json=NUMBERED)).accept_tokens("one", encode('{"a": 1}'))
    monkeypatch.setattr(
        Owner, "vllm_config", new_config(0, backend="xgrammar", disable_any_whitespace=True)
    )
    assert not grammar_for(request_for(json=NUMBERED)).accept_tokens("one", encode('{"a": 1}'))


def test_bans_hold_until_they_leave_no_token():
    request = request_for({"bad_words": ["12", "7"]}, regex="[127][127]7")
    shared, grammar = request.sampling_params, grammar_for(request)
    assert shared.bad_words_token_ids
    assert not request.sampling_params.bad_words_token_ids
    for expected, taken in ("12", "1"), ("1", "1"), ("7", "7"):
        assert allowed(grammar) == encode(expected)
        assert grammar.accept_tokens("one", encode(taken))
    only = request_for({"allowed_token_ids": encode("2")}, regex="[12]")
    assert allowed(grammar_for(only)) == encode("2")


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
    request = request_for(FINISHING, regex="[0-9]+")
    grammar = grammar_for(request)

    monkeypatch.setattr(grammar.budget, "new_matcher", fail)
    grammar.fill_bitmask(torch.zeros(1, WIDTH // 32, dtype=torch.int32), 0)
    assert not grammar.accept_tokens("one", encode("1"))


def test_a_budget_that_is_too_small_is_refused_but_not_where_only_the_prompt_is_read():
    with pytest.raises(ValueError, match="a budget of 50 tokens is too small"):
        grammar_for(request_for(FINISHING, regex="[0-9]{60}"))
    prefill = {"guided_finish": True, "kv_transfer_params": {"do_remote_decode": True}}
    assert grammar_for(request_for({"extra_args": prefill}, regex="[0-9]{60}"))


def test_a_budget_shrinks_if_a_thought_goes_on_after_a_draft_had_ended_it():
    request = request_for(FINISHING, regex="[0-9]*!")
    grammar = grammar_for(request)
    for thought, expected in (5, "!0123456789"), (43, "!"):
        request.append_output_token_ids([5] * thought)
        assert allowed(grammar) == encode(expected)


@pytest.mark.parametrize(
    ("outputs", "text"),
    [({"regex": r"\d"}, "٣"), ({"json": {"type": "string", "pattern": "[A-Z]{2}"}}, '"AB!x"')],
)
def test_reading_requests_as_xgrammar_does(outputs, text, monkeypatch):
    assert grammar_for(request_for(**outputs)).accept_tokens("one", encode(text))
    monkeypatch.setenv(settings.LIKE_XGRAMMAR, "1")
    assert not grammar_for(request_for(**outputs)).accept_tokens("one", encode(text))
