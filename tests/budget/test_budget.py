"""Token budgets. The oracle for the least count of tokens is an exhaustive search."""

import json
import pickle
import random
import re

import pytest
import torch

from fastguide import (
    Grammar,
    GrammarError,
    Guide,
    Vocabulary,
    json_guide,
    limits,
    mask_logits,
    regex_guide,
)
from fastguide.budget import masks as budget_masks
from harness import budget_walks, inputs, samplers
from tests import generators, oracle, support

SMALL = ["a", "b", "ab", "aa", "aab", "bbb", "ba", " ", " a", "é", "0", "00", '"', "雪", "z"]
NESTED = {
    "type": "object",
    "properties": {
        "note": {"type": "string"},
        "extra": {"type": "array", "minItems": 6, "items": {"const": "a long required value"}},
    },
    "additionalProperties": False,
}
MANY_NAMES = [f"{n * 7919:x}_name" for n in range(1000)]
ESCAPING = [
    {"type": "string", "format": "email"},
    {"type": "string", "pattern": '^a"[b\n]é$'},
    {"type": "object", "patternProperties": {"^.*$": {"type": "null"}}},
    {"type": "array", "items": {"type": "string", "pattern": "^[a-c]+\t?$"}, "uniqueItems": True},
]
DISTINCT = [
    ({"type": "array", "items": {"type": "string"}, "uniqueItems": True}, {}),
    ({"type": "array", "items": {"type": "string"}, "uniqueItems": True, "minItems": 4}, {}),
    ({"type": "array", "items": {"type": "integer"}, "uniqueItems": True, "minItems": 12}, {}),
    ({"type": "object", "minProperties": 3}, {}),
    ({"type": "object", "required": ["first", "second", "third"]}, {"key_order": "any"}),
]


def test_generated_regexes_finish_and_come_near_the_true_minimum():
    rng, gaps = random.Random(0), []
    for _ in range(300):
        pattern = generators.random_regex(rng, generators.PLAIN_ATOMS)
        try:
            guide = regex_guide(pattern, support.vocabulary_of(rng.sample(SMALL, 12)))
        except GrammarError:
            continue
        gaps.append(guide.min_tokens() - samplers.true_minimum(guide))
        for spare in (0, 1, 5):
            text = samplers.sample_text(guide, guide.min_tokens() + spare, rng, rng.random() < 0.5)
            assert re.fullmatch(pattern, text), (pattern, text)
    assert min(gaps) == 0
    assert gaps.count(0) > 0.8 * len(gaps) > 100


@pytest.mark.parametrize("key_order", ["required", "schema", "any"])
def test_generated_schemas_finish(key_order):
    rng, vocabulary, count = random.Random(0), support.awkward_vocabulary(), 0
    for _ in range(150):
        schema = generators.random_schema(rng)
        try:
            guide = json_guide(schema, vocabulary, key_order=key_order)
        except GrammarError:
            continue
        for goes_on in (False, True):
            text = samplers.sample_text(guide, guide.min_tokens() + rng.randrange(12), rng, goes_on)
            assert oracle.validator_of(schema).is_valid(json.loads(text)), (schema, text)
            count += 1
    assert count > 150


@pytest.mark.parametrize(("schema", "options"), DISTINCT)
def test_distinct_values_finish(schema, options, llama3):
    rng = random.Random(0)
    for vocabulary in (llama3, support.hub_vocabulary(inputs.SMOLLM), support.awkward_vocabulary()):
        guide = json_guide(schema, vocabulary, **options)
        for spare in (0, 2, 7, 30):
            text = samplers.sample_text(guide, guide.min_tokens() + spare, rng, spare == 7)
            assert oracle.validator_of(schema).is_valid(json.loads(text)), text


@pytest.mark.parametrize("name", ["awkward", inputs.SMOLLM])
def test_walks_that_use_up_the_shortest_values(name):
    vocabulary = support.awkward_vocabulary() if name == "awkward" else support.hub_vocabulary(name)
    for schema, value in budget_walks.values(vocabulary, 2 if name == "awkward" else 1):
        assert oracle.validator_of(schema).is_valid(value), (schema, value)


@pytest.mark.parametrize(
    "items", [{}, {"properties": {"a": {"enum": MANY_NAMES}}, "type": "object"}]
)
def test_unique_containers_finish(items):
    schema, rng = {"type": "array", "uniqueItems": True, "items": items}, random.Random(0)
    guide = json_guide(schema, support.awkward_vocabulary(), extra_keys=False)
    for spare in (3, 5, 20):
        text = samplers.sample_text(guide, guide.min_tokens() + spare, rng, spare == 5)
        assert oracle.validator_of(schema).is_valid(json.loads(text)), text


def test_the_work_of_finishing_does_not_count_against_a_row(monkeypatch):
    monkeypatch.setattr(limits, "WORK_PER_TOKEN", 0)
    monkeypatch.setattr(limits, "WORK_PER_CALL", 4_000_000)
    schema = budget_walks.SCHEMAS[-1][0]
    guide = json_guide(schema, support.hub_vocabulary(inputs.SMOLLM), whitespace="compact")
    budget = guide.min_tokens() + 3
    assert budget_walks.walk(guide, budget, random.Random(0))[-1] in guide.eos_token_ids


def test_a_mask_gives_up_on_its_bound_before_a_limit(llama3):
    """Each key that can nest starts a large distinct text, and each of those could be explored."""
    text = {"type": "string", "minLength": 1}
    fields = {"start": text, "end": text, "rules": {"$ref": "#"}}
    region = {"type": "object", "properties": fields, "additionalProperties": False}
    properties = {f"kind.{n * 7919:x}": {"oneOf": [text, region]} for n in range(60)}
    item = {"type": "object", "properties": properties, "additionalProperties": False}
    guide = json_guide({"type": "array", "uniqueItems": True, "items": item}, llama3)
    matcher = guide.matcher(max_tokens=5000)
    for token in inputs.llama3_tiktoken().encode_ordinary('[{"kind.0": "a"}]'):
        assert token in matcher.allowed_tokens()
        matcher.advance(token)
    assert guide.compiler.default.engine.work_done < limits.WORK_PER_CALL


def test_an_empty_value_leaves_room_for_a_longer_one():
    schema = {"type": "array", "items": {"type": "string"}, "uniqueItems": True, "minItems": 2}
    guide = json_guide(schema, support.hub_vocabulary(inputs.SMOLLM), whitespace="compact")
    tokens = [2790, 18, 1627, 19, 3222, 2]
    assert guide.matcher().validate(tokens) == len(tokens)
    assert guide.matcher(max_tokens=5).validate(tokens) < 4


@pytest.mark.parametrize("schema", ESCAPING, ids=str)
def test_structural_bounds_fall_and_stay_below_their_masks_bound(schema):
    """The two facts that let a row go without a search while its budget is far away."""
    guide, rng = json_guide(schema, support.awkward_vocabulary()), random.Random(0)
    engine = guide.compiler.default.engine

    def structural_bound(matcher):
        return engine.call_at(budget_masks._structural_minimum.run, matcher.row.state)

    for _ in range(6):
        matcher = guide.matcher(max_tokens=5000)
        for _ in range(14):
            bounds = {}
            for token in set(matcher.allowed_tokens()) - set(guide.eos_token_ids):
                (after := matcher.fork()).advance(token)
                bounds[token] = structural_bound(after)
            if not bounds:
                break
            assert max(bounds.values()) <= matcher.row.max_cost < 5000
            assert matcher.is_accepting or min(bounds.values()) < structural_bound(matcher)
            bound = rng.choice(sorted(set(bounds.values())))
            matcher.advance(rng.choice([each for each in bounds if bounds[each] == bound]))


def test_a_token_is_masked_exactly_when_its_bound_does_not_fit():
    guide, rng = json_guide(NESTED, support.awkward_vocabulary()), random.Random(0)
    least = guide.compiler.default.budgets.min_tokens_left
    for budget in (4, 9, 30, 200):
        matcher, free = guide.matcher(max_tokens=budget), guide.matcher()
        for left, token in zip(
            range(budget, 0, -1), samplers.sample(guide, matcher, rng, False), strict=False
        ):
            expected = []
            for each in free.allowed_tokens():
                (after := free.fork()).advance(each)
                expected += [each] * (after.is_finished or least(after.row.state) < left)
            assert (
                matcher.allowed_tokens() == expected == support.allowed_one_by_one(guide, matcher)
            )
            free.advance(token)


def test_one_token_may_not_open_what_cannot_be_closed(llama3):
    guide = json_guide(NESTED, llama3, whitespace="compact")
    opening = inputs.llama3_tiktoken().encode('{"extra')
    assert guide.matcher(max_tokens=20).validate(opening) == 1
    assert guide.matcher(max_tokens=60).validate(opening) == 2


def test_the_bound_counts_tokens_across_nodes(llama3):
    schema = {"properties": {key: {"type": "string"} for key in "ab"}, "required": ["a", "b"]}
    guide = json_guide(schema | {"type": "object"}, llama3)
    assert guide.min_tokens() == len(inputs.llama3_tiktoken().encode('{"a":"","b":""}')) + 1
    for make in (guide.matcher, lambda max_tokens: guide.processor(max_new_tokens=max_tokens)):
        with pytest.raises(ValueError, match=f"too small: this grammar needs {guide.min_tokens()}"):
            make(max_tokens=guide.min_tokens() - 1)
        with pytest.raises(TypeError):
            make(max_tokens=50.0)


def test_rollback_fork_and_batches_keep_each_budget():
    guide = regex_guide("a*b", support.vocabulary_of("ab"))
    matcher = guide.matcher(max_tokens=4)
    assert matcher.validate([0, 0, 0]) == 2
    assert matcher.advance(0)
    assert not matcher.was_limited
    early = matcher.fork()
    assert matcher.advance(0)
    assert not matcher.advance(0)
    logits = torch.zeros(4, 3)
    mask_logits(logits, [matcher, early, matcher.fork(), guide.matcher()])
    assert list(map(support.finite, logits)) == [[1], [0, 1], [1], [0, 1]]
    assert [matcher.advance(1), matcher.advance(2), matcher.was_limited] == [True] * 3
    matcher.rollback(2)
    assert matcher.allowed_tokens() == [1]
    matcher.reset()
    assert (matcher.allowed_tokens(), matcher.was_limited) == ([0, 1], False)


@pytest.mark.parametrize("marker_is_a_token", [False, True])
def test_thinking_ends_in_time_for_the_reserve(marker_is_a_token):
    specials = {"</t>": 1} if marker_is_a_token else {}
    vocabulary = Vocabulary([None, None, b">x", *support.SINGLE_BYTES], 0, special_tokens=specials)
    grammar = Grammar.text(until="</t>", reserve=10) + Grammar.regex("x+")
    guide = Guide(pickle.loads(pickle.dumps(grammar)), vocabulary)
    assert guide.min_tokens() == 10 + (1 if marker_is_a_token else 4)
    assert guide.accepts("hm</t>x")
    matcher, taken = guide.matcher(max_tokens=30), b""
    while not matcher.is_finished:
        allowed = matcher.allowed_tokens()
        token = 3 + ord("x") if 3 + ord("x") in allowed else allowed[-1]
        taken += (vocabulary.tokens[token] or b"|") * matcher.advance(token)
    assert taken == b"x" * 19 + b"|" + b"x" * 9 + b"|" or not marker_is_a_token
    assert taken == b"x" * 16 + b"</t>" + b"x" * 9 + b"|" or marker_is_a_token


def test_other_kinds_of_grammar(llama3):
    tool = {"name": "f", "parameters": NESTED}
    brackets = Grammar.lark('start: "(" start* ")" | /[a-z]+/')
    rng = random.Random(0)
    for grammar in (Grammar.tools([tool], choice="required"), Grammar.tools([tool]), brackets):
        guide = Guide(grammar, llama3)
        for spare in (0, 9, 40):
            assert guide.accepts(
                samplers.sample_text(guide, guide.min_tokens() + spare, rng, spare == 9)
            )
