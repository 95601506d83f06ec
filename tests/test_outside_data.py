"""MaskBench and the official JSON Schema tests, where `FASTGUIDE_DATA` holds them."""

import json
import random

import jsonschema
import regex

from benchmarks import inputs
from fastguide import GrammarError, UnsupportedError, json_guide
from tests import support


def ecma_pattern(validator, pattern, instance, schema):
    """jsonschema's own check gives `\\d` and `\\w` Python's Unicode meaning."""
    if isinstance(instance, str) and not regex.search(pattern, instance, regex.ASCII):
        yield jsonschema.ValidationError(f"{instance!r} does not match {pattern!r}")


def test_maskbench_has_no_invalid_instance_accepted(data_folder):
    compiled = passed = 0
    for case in inputs.maskbench_cases(data_folder):
        try:
            guide = json_guide(case.schema, support.byte_vocabulary())
        except UnsupportedError:
            continue
        verdicts = [(guide.accepts(text), is_valid) for text, is_valid in case.instances]
        assert (True, False) not in verdicts, case.name
        compiled += 1
        passed += (False, True) not in verdicts
    assert passed > 0.99 * compiled > 0


def test_random_walks_on_maskbench_are_valid(data_folder):
    rng, vocabulary, walks, finished = random.Random(0), support.awkward_vocabulary(), 0, 0
    for case in inputs.maskbench_cases(data_folder, every=8):
        try:
            guide = json_guide(case.schema, vocabulary)
        except UnsupportedError:
            continue
        walks += 1
        if (text := support.random_walk(guide, rng, limit=1500)) is not None:
            draft = jsonschema.validators.validator_for(case.schema)
            validator = jsonschema.validators.extend(draft, {"pattern": ecma_pattern})(case.schema)
            assert validator.is_valid(json.loads(text)), (case.name, text)
            finished += 1
    assert finished > 0.9 * walks > 0


def test_the_official_suite_has_no_invalid_instance_accepted(data_folder):
    accepted = valid = 0
    for path in sorted((data_folder / "tests" / "draft2020-12").rglob("*.json")):
        for group in json.loads(path.read_bytes()):
            try:
                guide = json_guide(group["schema"], support.byte_vocabulary())
            except GrammarError:
                continue
            for test in group["tests"]:
                is_accepted = guide.accepts(json.dumps(test["data"], ensure_ascii=False))
                assert test["valid"] or not is_accepted, (path.name, test["description"])
                accepted += is_accepted
                valid += test["valid"]
    assert accepted > 0.9 * valid > 0
