"""`uniqueItems` over arrays and objects."""

import itertools
import json
import random

import pytest

from fastguide import GrammarError, UnsupportedError, json_guide
from harness import inputs, samplers
from tests import oracle, support
from tests.generators import random_schema
from tests.support import assert_language

STRING, INTEGER, BOOLEAN = ({"type": name} for name in ("string", "integer", "boolean"))
TAGS = {"type": "array", "items": STRING, "uniqueItems": True}


def unique(items, **others):
    return {"type": "array", "items": items, "uniqueItems": True, **others}


def record(required=(), closed=False, **properties):
    extras = {"additionalProperties": False} if closed else {}
    return {"type": "object", "properties": properties, "required": [*required], **extras}


@pytest.mark.parametrize(
    ("items", "accepted", "rejected"),
    [
        (
            record("a", a=STRING, n={"type": "number"}),
            ['[{"a": "x"}, {"a": "x", "n": 1}, {"a": "x", "n": 1.5}]', '[{"a":"\\n"},{"a":"n"}]'],
            [
                '[{"a": "x"}, {"a": "x"}]',
                '[{"a": "x"}, {"a":"x"}]',
                '[{"a": "x"}, {"a": "\\u0078"}]',
                '[{"a": "", "n": 1}, {"a": "", "n": 1.0}]',
                '[{"a": "", "x": 1, "y": 2}, {"a": "", "y": 2, "x": 1}]',
            ],
        ),
        (
            record(a=STRING, tags=TAGS, z=INTEGER),
            ['[{"a": "x", "tags": ["p", "q"], "z": 1, "more": {}}, {"a": "y", "tags": []}, {}]'],
            ['[{"a": "x", "tags": ["p", "p"]}]', '[{"tags": ["p"]}, {"tags": [ "p"]}]'],
        ),
        (
            record(["tags", "a"], tags=TAGS, a=STRING),
            ['[{"a": "x", "tags": []}, {"a": "y", "tags": []}]'],
            ['[{"a": "x", "tags": []}, {"a": "x", "tags": []}]'],
        ),
        (
            {"anyOf": [record("ab", a=INTEGER, b=STRING), record("b", b=STRING, a={"minimum": 5})]},
            ['[{"a": 1, "b": ""}, {"a": 7, "b": ""}, {"b": ""}]'],
            ['[{"a": 7, "b": ""}, {"b": "", "a": 7}]', '[{"a": 7, "b": ""}, {"a": 7, "b": ""}]'],
        ),
        (
            {"anyOf": [{"type": "array", "items": INTEGER}, {"const": [1.0]}, STRING]},
            ['[[1, 2], [2, 1], [1], [], "[1]"]'],
            ["[[1], [1]]", "[[1.0], [1]]", "[[0], [-0]]"],
        ),
        (
            record("a", closed=True, a=STRING | {"pattern": "^(?=.*x)[a-z]+$"}, b=STRING),
            ['[{"a": "ax", "b": "Y"}, {"a": "ax"}]'],
            ['[{"a": "a", "b": "x"}]'],
        ),
        (
            record("ab", closed=True, a=BOOLEAN, b={"enum": [1, 2]}),
            ['[{\n  "a": true,\n  "b": 1\n}, {"a":true,"b":2}]'],
            ['[{"a": true, "b": 1}, {"a":true,"b":1}]'],
        ),
    ],
)
@pytest.mark.parametrize("key_order", ["required", "schema", "any"])
def test_no_spelling_hides_a_repeat(items, accepted, rejected, key_order):
    assert_language(unique(items), accepted, rejected, key_order=key_order)


def test_recursive_items():
    node = record(["name"], name=STRING, children={"$ref": "#"})
    leaf = '{"name": "a", "children": []}'
    accepted = [f'[{{"name": "a", "children": [{leaf}]}}, {{"name": "b"}}]']
    assert_language(unique(node), accepted, [f'[{{"name": "a", "children": [{leaf}, {leaf}]}}]'])


@pytest.mark.parametrize(
    ("items", "advice"),
    [({"type": "object"}, "name its properties"), (record(tags=TAGS), "cannot differ in 'tags'")],
)
def test_a_narrowing_that_may_get_in_the_way_is_a_warning(items, advice):
    with pytest.warns(UserWarning, match=f"narrowed to enforce #/uniqueItems: .*{advice}"):
        support.guide_for(unique(items))


@pytest.mark.parametrize(
    "schema", [unique(TAGS), unique(record(a=STRING), contains={"required": ["a"]})]
)
def test_what_cannot_be_compared_is_refused(schema):
    with pytest.raises(UnsupportedError, match="#/uniqueItems: these items cannot be compared"):
        support.guide_for(schema)


def test_the_array_ends_when_its_values_run_out():
    digit = INTEGER | {"minimum": 0, "maximum": 8}
    schema = unique({"type": "array", "items": digit, "minItems": 2, "maxItems": 2})
    matcher = support.guide_for(schema, whitespace="compact").matcher()
    *others, last = itertools.product(range(9), repeat=2)
    text = json.dumps(others, separators=(",", ":"))
    assert all(map(matcher.advance, text[:-1].encode() + b","))
    for byte in b"[%d,%d]]" % last:
        assert matcher.allowed_tokens() == [byte]
        assert matcher.advance(byte)


@pytest.mark.filterwarnings("ignore:the schema")
def test_generated_items():
    """Walks favour short values, so they try to repeat themselves. None may get stuck."""
    rng, vocabulary, count, walks = random.Random(0), support.awkward_vocabulary(), 40, 0
    for _ in range(count):
        parts = [random_schema(rng, rng.randint(0, 2)) for _ in range(3)]
        options = [record("a", rng.random() < 0.5, a=parts[0], b=parts[1]), record(b=parts[2])]
        items = rng.choice([*options, {"anyOf": options}, {"type": "array", "items": parts[0]}])
        schema = unique(items, minItems=3) | {"$defs": {"a": record(a=TAGS)}}
        try:
            guide = json_guide(
                schema, vocabulary, key_order=rng.choice(["required", "schema", "any"])
            )
        except GrammarError:
            continue
        if text := support.random_walk(guide, rng, wander=0, limit=300):
            assert oracle.validator_of(schema).is_valid(json.loads(text)), (schema, text)
            first = json.loads(text)[0]
            assert not guide.accepts(f"{text[:-1].rstrip()}, {json.dumps(first)}]"), (schema, text)
            walks += 1
    assert walks >= count / 3


PERSON = record(
    "n", n=STRING | {"maxLength": 3}, m=STRING | {"pattern": "^a+$"}, k=INTEGER, tags=TAGS
)


@pytest.mark.parametrize("name", ["awkward", inputs.SMOLLM])
def test_masks_agree_with_advancing(name):
    vocabulary = support.awkward_vocabulary() if name == "awkward" else support.hub_vocabulary(name)
    data = b'[{"n": "a", "m": "a", "k": 1}, {"n": "a", "m": "a", "k": 1, "tags": []}]'
    for end in range(30, len(data)) if name == "awkward" else (48,):
        guide = json_guide(unique(PERSON), vocabulary)
        matcher = guide.matcher()
        assert all(matcher.advance(vocabulary.tokens.index(bytes([byte]))) for byte in data[:end])
        assert matcher.allowed_tokens() == support.allowed_one_by_one(guide, matcher), data[:end]


def test_within_a_budget():
    schema, rng = unique(PERSON, minItems=3), random.Random(0)
    guide = json_guide(schema, support.awkward_vocabulary())
    for spare, goes_on in itertools.product((0, 5, 30), (False, True)):
        text = samplers.sample_text(guide, guide.min_tokens() + spare, rng, goes_on)
        assert oracle.validator_of(schema).is_valid(json.loads(text)), text
