"""The drafter in a live SGLang engine with a real model, on the stand-ins for its kernels."""

import json
import os
import re
from types import SimpleNamespace

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide import json_guide
from tests.integrations.engines.cases import MODEL, TRIP, TRIPS, trip_prompt

os.environ.update(SGLANG_USE_CPU_ENGINE="1", SGLANG_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")

import sglang
from sglang.srt.speculative.ngram_worker import _derive_tree_links

from fastguide.integrations.sglang.backend import Backend
from fastguide.integrations.sglang.grammar import Model
from fastguide.integrations.sglang.worker import Trees
from tests.integrations.hosts.test_sglang import ON_A_CPU, only_the_loopback  # noqa: F401

NODES = 12


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def engine():
    options = ON_A_CPU | {"grammar_backend": "fastguide", "speculative_algorithm": "FASTGUIDE"}
    engine = sglang.Engine(model_path=MODEL, max_running_requests=4, **options)
    yield engine
    engine.shutdown()


def test_the_output_is_that_of_plain_greedy_decoding_in_far_fewer_passes(engine, tokenizer):
    prompts = [trip_prompt(tokenizer, each) for each in TRIPS]
    guided = {"temperature": 0, "max_new_tokens": 60, "json_schema": json.dumps(TRIP)}
    replies = engine.generate(input_ids=prompts, sampling_params=guided)
    model, guide = AutoModelForCausalLM.from_pretrained(MODEL).float(), json_guide(TRIP, tokenizer)
    for prompt, reply in zip(prompts, replies, strict=True):
        ids = model.dummy_inputs["input_ids"].new_tensor([prompt])
        plain = model.generate(ids, logits_processor=[guide], max_new_tokens=60)
        assert reply["output_ids"] == plain[0, len(prompt) :].tolist()
    tokens = sum(len(each["output_ids"]) for each in replies)
    assert tokens > 3 * sum(each["meta_info"]["spec_verify_ct"] for each in replies)


def test_an_unguided_request_copies_from_its_prompt(engine):
    text = "one two three four five six seven. " * 3
    reply = engine.generate(text + "one", {"temperature": 0, "max_new_tokens": 16})
    assert ("one" + reply["text"]) in text
    assert reply["meta_info"]["spec_verify_ct"] <= 4


def test_a_budget_holds_among_drafts(engine):
    params = {"temperature": 0, "max_new_tokens": 9, "regex": "[ab]{4,900}!"}
    reply = engine.generate("ab" * 20, params | {"custom_params": {"guided_finish": True}})
    assert re.fullmatch(params["regex"], reply["text"])


def test_a_tree_offers_each_likely_branch(tokenizer):
    backend = Backend(tokenizer, len(tokenizer), {2})
    grammar = backend.dispatch_regex(":(north|south) gate")
    colon, north, south = tokenizer.convert_tokens_to_ids([":", "north", "south"])
    grammar.accept_token(colon)
    request = SimpleNamespace(
        rid="one", grammar=grammar, origin_input_ids_unpadded=[5, 6], output_ids=[colon]
    )
    trees = Trees(Model.of(tokenizer, len(tokenizer), {2}), NODES, branches=True)
    trees.requests = [request]
    tokens, mask = trees.batch_get(["one"], [[5, 6, colon]], [3])
    child, sibling = (each[0].tolist() for each in _derive_tree_links(mask, 1, NODES))
    first = child[0]
    assert {tokens[first], tokens[sibling[first]]} == {north, south}
    assert tokenizer.decode(tokens[[child[first], child[sibling[first]]]]) == " gate gate"


def test_tokens_of_an_overlapped_step_are_followed_once(tokenizer):
    words = tokenizer.encode(" alpha beta gamma delta epsilon zeta eta theta iota kappa lambda")
    request = SimpleNamespace(rid="one", grammar=None, origin_input_ids_unpadded=words * 2)
    trees = Trees(Model.of(tokenizer, len(tokenizer), {2}), 3, branches=False)
    trees.requests = [request]
    for listed, pending in (1, 0), (1, 2), (3, 3), (7, 0):
        request.output_ids, written = words[:listed], listed + pending
        text = words * 2 + words[:written]
        tokens, _ = trees.batch_get(["one"], [text[-3:]], [len(text)])
        assert tokens.tolist() == words[written - 1 : written + 2]
