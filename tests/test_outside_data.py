"""MaskBench and the official JSON Schema tests, where `FASTGUIDE_DATA` holds them."""

import json
import random
from pathlib import Path

import pytest

from benchmarks import inputs, suite
from fastguide import GrammarError, json_guide
from tests import oracle, support


@pytest.mark.parametrize(("key_order", "every", "goal"), [("schema", 1, 0.95), ("any", 3, 0.98)])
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


@pytest.mark.parametrize(("key_order", "every"), [("schema", 9), ("any", 23)])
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


def test_the_official_suite_is_sound_and_as_exact_as_listed(data_folder):
    verdicts = dict(suite.judge(data_folder / "tests" / "draft2020-12"))
    lines = Path(__file__).with_name("inexact_schemas.txt").read_text().splitlines()
    listed = {line: "inexact" for line in lines if line and not line.startswith("#")}
    assert {name: verdict for name, verdict in verdicts.items() if verdict != "exact"} == listed
    assert len(listed) < 0.15 * len(verdicts)
