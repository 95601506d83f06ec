"""One table of cases, run through every cache setting and every kernel.

`reported_cases.json` is model-written and model-labelled, after faults reported in other engines.
"""

import itertools
import json
import random
from pathlib import Path

import pytest
import torch

from fastguide import Grammar, Guide, LimitError, allocate_bitmask, mask_logits
from fastguide.device import kernels
from harness import inputs, samplers
from tests import support

CASES = [
    pytest.param(case, id=case["id"])
    for case in json.loads(Path(__file__).with_name("reported_cases.json").read_bytes())
]
TOO_MUCH_FOR_AN_FSM = {
    "pattern-exponential-dfa",
    "lark-exponent-across-tokens",
    "lark-ambiguous-nullable",
    "metaschema-ref",
    "many-conditions",
}


def grammar_of(case):
    return getattr(Grammar, case["kind"])(case["spec"], **case.get("options", {}))


def passes_masks(guide, token_ids):
    matcher = guide.matcher()
    for token in [*token_ids, guide.eos_token_ids[0]]:
        is_allowed = is_in_bitmask(guide, matcher, token)
        assert matcher.advance(token) == is_allowed
        if not is_allowed:
            return False
    return True


def is_in_bitmask(guide, matcher, token):
    bitmask = allocate_bitmask(1, len(guide.vocabulary))
    matcher.fill_bitmask(bitmask)
    return bool(bitmask[0, token // 32] >> token % 32 & 1)


def labelled(case):
    return [(text, True) for text in case["accept"]] + [(text, False) for text in case["reject"]]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("cache_setting")
def test_any_tokenisation(case):
    guide = Guide(grammar_of(case), support.awkward_vocabulary())
    rng = random.Random(0)
    for text, is_valid in labelled(case):
        assert guide.accepts(text) == is_valid, text
        assert passes_masks(guide, support.tokenize(guide.vocabulary, text, rng)) == is_valid, text


@pytest.mark.parametrize("case", CASES)
@pytest.mark.real_vocabularies
def test_real_vocabularies(case, llama3):
    grammar = grammar_of(case)
    for vocabulary in (llama3, support.hub_vocabulary(inputs.SMOLLM), support.mistral_vocabulary()):
        guide = Guide(grammar, vocabulary)
        for text, is_valid in labelled(case):
            if (token_ids := support.tokenize(vocabulary, text)) is not None:
                assert passes_masks(guide, token_ids) == is_valid, text


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("cache_setting")
def test_within_a_budget(case):
    guide, rng = Guide(grammar_of(case), support.awkward_vocabulary()), random.Random(0)
    for spare, goes_on in itertools.product((0, 3, 20), (False, True)):
        assert guide.accepts(samplers.sample_text(guide, guide.min_tokens() + spare, rng, goes_on))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("cache_setting")
def test_precomputed(case):
    if case["kind"] == "json":
        case = case | {"options": {"max_depth": 8} | case.get("options", {})}
    guide = Guide(grammar_of(case), support.awkward_vocabulary())
    if case["id"] in TOO_MUCH_FOR_AN_FSM:
        with pytest.raises(LimitError):
            guide.precompute(max_bytes=1 << 20)
    else:
        support.assert_fsm_follows(guide.precompute(), guide, random.Random(0), steps=30)


@pytest.mark.parametrize("kernel", support.KERNELS)
@pytest.mark.usefixtures("cache_setting")
def test_every_kernel(kernel, monkeypatch):
    """All the cases form one batch, so each step mixes their grammars."""
    module, device = support.load_kernel(kernel)
    monkeypatch.setattr(kernels, "kernel_for", lambda logits: module)
    vocabulary = support.awkward_vocabulary()
    cases = [param.values[0] for param in CASES]
    matchers = [Guide(grammar_of(case), vocabulary).matcher() for case in cases]
    paths = [support.tokenize(vocabulary, case["accept"][-1]) for case in cases]
    for step in range(5):
        logits = torch.zeros(len(cases), len(vocabulary), device=device)
        mask_logits(logits, matchers)
        for row, matcher, path in zip(logits, matchers, paths, strict=True):
            assert row.isfinite().nonzero().flatten().tolist() == matcher.allowed_tokens()
            assert step >= len(path) or matcher.advance(path[step])
