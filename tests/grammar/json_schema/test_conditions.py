"""Many conditions on one object."""

import json
import random

import pytest

from fastguide import GrammarError, json_guide
from tests import oracle, support
from tests.support import assert_language


def form(count, is_interleaved=True):
    flags = {f"f{n}": {"type": "boolean"} for n in range(count)}
    notes = {f"n{n}": {"type": "string"} for n in range(count)}
    keys = [*flags, *notes]
    if is_interleaved:
        keys.sort(key=lambda key: int(key[1:]))
    rules = [
        {"if": {"properties": {f: {"const": True}}, "required": [f]}, "then": {"required": [n]}}
        for f, n in zip(flags, notes, strict=True)
    ]
    return {"properties": {key: (flags | notes)[key] for key in keys}, "allOf": rules}


@pytest.mark.parametrize("count", [12, 100])
@pytest.mark.parametrize("key_order", ["required", "schema", "any"])
def test_if_yes_give_details(count, key_order):
    accepted = ['{"f0": true, "n0": "", "f5": false, "n7": "", "f11": true, "n11": "", "x": 1}']
    rejected = ['{"f0": true}', '{"f0": true, "n1": ""}', '{"f11": true, "x": 1}', '{"n3": 1}']
    shuffled = '{"n11": "", "f11": true, "x": 1, "f0": false}'
    (rejected if key_order == "schema" else accepted).append(shuffled)
    assert_language(form(count), [*accepted, "{}", "1"], rejected, key_order=key_order)


def test_details_come_in_the_schemas_order_unless_too_many_are_pending():
    apart, together = '{"f0": true, "f1": false, "n0": ""}', '{"f0": true, "n0": "", "f1": false}'
    few, many = form(8, is_interleaved=False), form(30, is_interleaved=False)
    assert_language(few, [apart], [together, '{"f0": true}'], key_order="schema")
    assert_language(many, [together], [apart, '{"f0": true}'], key_order="schema")
    assert_language(few, [apart, together], ['{"f0": true}'])


def test_many_rules_that_need_one_key():
    flags = [f"f{n}" for n in range(40)]
    schema = {
        "properties": dict.fromkeys([*flags, "why"], True),
        "dependentRequired": {flag: ["why"] for flag in flags},
    }
    assert_language(schema, ['{"f1": 1, "f39": 1, "why": 1}', "{}"], ['{"f1": 1, "f39": 1}'])


def test_many_choices_in_an_all_of():
    choices = [{"oneOf": [{"required": [f"{side}{n}"]} for side in "ab"]} for n in range(14)]
    keys = {f"{'ab'[n % 2]}{n}": 0 for n in range(14)}
    rejected = [json.dumps({"b0": 0} | keys), json.dumps(keys).replace("b13", "c"), "{}"]
    assert_language({"type": "object", "allOf": choices}, [json.dumps(keys)], rejected)


KEYS, VALUES = "abcdefgh", [0, 1, "x"]


def random_condition(rng):
    def part():
        key = rng.choice(KEYS)
        narrowed = {"properties": {key: rng.choice([{"const": 0}, {"type": "integer"}, False])}}
        needed = {"required": [key]}
        return rng.choice([needed, narrowed, narrowed | needed, {"not": needed}])

    return rng.choice(
        [
            {"if": part(), "then": part()},
            {"if": part(), "then": part(), "else": part()},
            {"dependentRequired": {rng.choice(KEYS): rng.sample(KEYS, 2)}},
            {"not": {"allOf": [part(), part()]}},
            {"if": part(), "then": {"propertyNames": {"maxLength": 1}}},
        ]
    )


def test_generated_conditions():
    rng, count, valid = random.Random(0), 30, 0
    for _ in range(count):
        schema = {
            "type": "object",
            "properties": {key: {"enum": VALUES} for key in KEYS},
            "required": rng.sample(KEYS, rng.randrange(2)),
            "allOf": [random_condition(rng) for _ in range(rng.randint(6, 9))],
        }
        is_valid = oracle.validator_of(schema).is_valid
        values = [
            {key: rng.choice(VALUES) for key in (*KEYS, "zz") if rng.random() < 0.6}
            for _ in range(60)
        ]
        try:
            guide = json_guide(schema, support.byte_vocabulary())
        except GrammarError:
            assert not any(map(is_valid, values)), schema
            continue
        for value in values:
            assert guide.accepts(json.dumps(value)) == is_valid(value), (schema, value)
        valid += sum(map(is_valid, values))
    assert valid > count


@pytest.mark.parametrize("options", [{"key_order": "any"}, {"extra_keys": False}])
def test_walks_are_valid(options):
    schema = form(12) | {"type": "object", "required": ["f3"]}
    guide = json_guide(schema, support.awkward_vocabulary(), **options)
    keys = [*schema["properties"]]
    for text in support.finished_walks(guide, random.Random(0), 10, wander=0, keys=keys):
        assert oracle.validator_of(schema).is_valid(json.loads(text)), text
        assert not oracle.has_repeated_keys(text), text
