"""MaskBench and the official JSON Schema tests, where `FASTGUIDE_DATA` holds them."""

import contextlib
import json
import random
import warnings
from pathlib import Path

import pytest

from fastguide import GrammarError, LimitError, json_guide
from fastguide.grammar.json_schema import read_schema
from harness import corpus, inputs, samplers, suite, templates
from tests import oracle, support

pytestmark = pytest.mark.filterwarnings("ignore:the schema (constrains less|allows any)")

# One string with 28 patterns. Under a budget, it raises a `LimitError`.
TOO_MUCH_WORK = "Handwritten---allany19"


def test_few_real_schemas_get_a_warning(data_folder):
    cases = list(inputs.maskbench_cases(data_folder))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for case in cases:
            read_schema(case.schema)
    assert 0 < len(caught) <= 0.03 * len(cases)


@pytest.mark.parametrize(
    ("key_order", "every", "goal"), [("required", 1, 0.99), ("schema", 3, 0.94), ("any", 3, 0.98)]
)
def test_maskbench_has_no_invalid_instance_accepted(key_order, every, goal, data_folder):
    passed = []
    for case in inputs.maskbench_cases(data_folder, every):
        try:
            guide = json_guide(case.schema, support.byte_vocabulary(), key_order=key_order)
        except GrammarError:
            passed.append(False)
            continue
        verdicts = [(guide.accepts(text), is_valid) for text, is_valid in case.instances]
        assert (True, False) not in verdicts, case.name
        passed.append((False, True) not in verdicts)
    assert sum(passed) >= goal * len(passed) > 0


@pytest.mark.parametrize(("key_order", "every"), [("required", 13), ("schema", 19), ("any", 23)])
def test_random_walks_on_maskbench_are_valid(key_order, every, data_folder):
    rng, vocabulary, walks, finished = random.Random(0), support.awkward_vocabulary(), 0, 0
    for case in inputs.maskbench_cases(data_folder, every):
        try:
            guide = json_guide(case.schema, vocabulary, key_order=key_order)
        except GrammarError:
            continue
        walks += 1
        keys = support.required_keys(case.schema)
        if (text := support.random_walk(guide, rng, limit=1500, keys=keys)) is not None:
            assert oracle.validator_of(case.schema).is_valid(json.loads(text)), (case.name, text)
            finished += 1
    assert finished > 0.9 * walks > 0


@pytest.mark.parametrize(("key_order", "every"), [("required", 31), ("schema", 19), ("any", 61)])
def test_maskbench_finishes_within_a_budget(key_order, every, data_folder):
    rng, vocabulary = random.Random(0), support.awkward_vocabulary()
    cases = [c for c in inputs.maskbench_cases(data_folder, every) if c.name != TOO_MUCH_WORK]
    guides = list(corpus.guides(cases, vocabulary, key_order=key_order))
    assert len(guides) >= 0.95 * len(cases) > 0
    for case, guide in guides:
        for goes_on in (False, True):
            text = samplers.sample_text(guide, guide.min_tokens() + rng.randrange(65), rng, goes_on)
            assert oracle.validator_of(case.schema).is_valid(json.loads(text)), (case.name, text)


@pytest.mark.parametrize(("key_order", "share"), [("schema", 0.8), ("required", 0.6)])
def test_maskbench_has_the_same_masks_when_precomputed(key_order, share, data_folder):
    rng, vocabulary, fitted = random.Random(0), support.awkward_vocabulary(), []
    cases = list(inputs.maskbench_cases(data_folder, 29))
    options = {"extra_keys": False, "max_depth": 8, "key_order": key_order}
    for _, guide in corpus.guides(cases, vocabulary, **options):
        with contextlib.suppress(LimitError):
            fitted.append(guide.precompute(max_bytes=4 << 20))
            support.assert_fsm_follows(fitted[-1], guide, rng)
    assert len(fitted) > share * len(cases)


@pytest.mark.slow
def test_real_chat_templates_round_trip(data_folder):
    if not (paths := sorted(data_folder.glob("chat_templates/*/*.jinja"))):
        pytest.skip("the data folder has no chat_templates/")
    tokenizer = support.hub_tokenizer(inputs.SMOLLM)
    texts = {path.read_text("utf-8") for path in paths}
    outcomes = [templates.judge(text, tokenizer).outcome for text in texts]
    assert "wrong" not in outcomes
    assert outcomes.count("round trip") >= max(19 * outcomes.count("refused"), 1)


def test_the_official_suite_is_sound_and_as_exact_as_listed(data_folder):
    verdicts = dict(suite.judge(data_folder / "tests" / "draft2020-12"))
    lines = Path(__file__).with_name("inexact_schemas.txt").read_text().splitlines()
    listed = {line: "inexact" for line in lines if line and not line.startswith("#")}
    assert {name: verdict for name, verdict in verdicts.items() if verdict != "exact"} == listed
    assert len(listed) < 0.15 * len(verdicts)
