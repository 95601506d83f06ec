"""Any key order, counts, and values that must differ."""

import itertools
import json
import random

import pytest

from fastguide import UnsupportedError, json_guide
from harness import inputs
from tests import support
from tests.support import assert_language


def unique(items, **others):
    return {"type": "array", "items": items, "uniqueItems": True, **others}


def test_any_order_needs_no_list_of_orders():
    keys = [f"key{n}" for n in range(100)]
    schema = {"properties": dict.fromkeys(keys, True), "required": keys[:60]}
    random.Random(0).shuffle(keys)
    text = json.dumps(dict.fromkeys([*keys[:9], "extra", *keys[9:]], 1))
    missing = json.dumps({key: 1 for key in keys if key != "key7"})
    repeated = [text.replace("}", f', "{key}": 1}}') for key in ("key7", "key99", "\\u0065xtra")]
    assert_language(schema, [text], [missing, *repeated], key_order="any")


def test_any_order_reaches_constants_and_free_values():
    assert_language({"const": {"a": 1, "b": 2}}, ['{"b":2,"a":1}'], ['{"b":2}'], key_order="any")
    assert_language(True, ['[{"a":{"a":1}},{"a":1}]'], ['[{"a":1,"a":1}]'], key_order="any")


def test_a_count_is_never_met_by_repeating_a_key():
    schema = {"properties": {"a": {}}, "minProperties": 3, "maxProperties": 4}
    accepted = ['{"a":1,"x":1,"y":1}', '{"x":1,"y":1,"":1,"xy":1}']
    rejected = ['{"a":1,"x":1,"x":1}', '{"x":1,"y":1,"\\u0078":1}', "{}"]
    rejected.append(json.dumps(dict.fromkeys("abcde", 1)))
    late = '{"x":1,"y":1,"a":1}'
    assert_language(schema, accepted, [*rejected, late], key_order="schema")
    assert_language(schema, [*accepted, late], rejected)


def test_a_later_key_cannot_replace_the_value_that_fails_a_schema():
    schema = {"not": {"additionalProperties": {"type": "string"}}}
    assert_language(schema, ['{"x":1,"y":""}'], ['{"x":1,"x":""}', '{"x":""}'])


@pytest.mark.parametrize(
    ("schema", "accepted", "rejected"),
    [
        (
            unique({"type": "string"}),
            ['["", "a", "ab", "\\u00e9", "🦊"]'],
            ['["", ""]', '["é", "b", "\\u00E9"]', '["🦊", "\\ud83e\\udd8a"]', '["/", "\\/"]'],
        ),
        (unique({"type": "integer"}), ["[1, 10, 2.0, -1, 0]"], ["[1, 1]", "[1, 1.0]", "[0, -0]"]),
        (
            unique({"type": "number"}),
            ["[1.5, 1.0, 1.05, -1.5]"],
            ["[1.5, 1.50]", "[10, 1e1]", "[0.1, 0.10000000000000000001]"],
        ),
        (
            unique({"type": ["string", "integer", "boolean", "null"]}),
            ['[1, "1", true, "true", null, 0, false]'],
            ["[null, 1, null]", "[true, true]"],
        ),
        (
            unique({"anyOf": [{"enum": [1.0, "a", [1], {"k": 1}]}, {"type": "integer"}]}),
            ['[[1], 1, "a", {"k": 1}]'],
            ["[1.0, 1]", "[[1], [1]]", '["a", "a"]'],
        ),
        (
            unique(False, prefixItems=[{"type": "boolean"}, {"enum": [True, 1]}]),
            ["[true, 1]", "[false, true]", "[true]"],
            ["[true, true]"],
        ),
        (
            unique({"type": "integer"}, prefixItems=[{"type": "string"}]),
            ['["", 1, 2]'],
            ['["", 1, 1]'],
        ),
        (
            unique({"type": "string"}, prefixItems=[{"type": "string"}, {"type": "number"}]),
            ['["a", 1, "b", "c"]', '["a"]', '["a", 1.0]', "[]"],
            ['["a", 1, "\\u0061"]', '["a", 1, "b", "b"]', '["a", "b"]'],
        ),
        (
            unique(False, prefixItems=[{"type": "number"}] * 2, minItems=2),
            ["[1, 2.5]", "[1.5, 1]"],
            ["[1, 1.0]", "[1.5, 1.50]", "[1]", "[1, 2, 3]"],
        ),
        (
            unique(True, prefixItems=[{"type": "boolean"}] * 2),
            ['[true, false, [1], "a"]', "[false]"],
            ["[true, true]", "[true, false, false]", "[true, false, [], []]"],
        ),
        (unique({"type": "object"}, maxItems=1), ["[{}]"], ["[{}, {}]"]),
    ],
)
def test_unique_items(schema, accepted, rejected):
    assert_language(schema, accepted, rejected)


def test_unique_items_are_not_waived_where_a_negation_sets_some_apart():
    schema = unique({"type": "integer"}) | {"not": {"prefixItems": [{}], "items": {"const": 0}}}
    with pytest.raises(UnsupportedError, match="#/uniqueItems"):
        support.guide_for(schema)


def finite_texts(values, low, high):
    rows = (row for size in range(low, high + 1) for row in itertools.permutations(values, size))
    return {json.dumps(row, separators=(",", ":")).encode() for row in rows}


@pytest.mark.parametrize(
    ("items", "values"),
    [
        ({"enum": ["a", "ab", "b", 1, 10]}, ["a", "ab", "b", 1, 10]),
        ({"type": "integer", "minimum": 1, "maximum": 12, "multipleOf": 3}, [3, 6, 9, 12]),
        ({"type": "integer", "anyOf": [{"const": 1}, {"minimum": 10, "maximum": 11}]}, [1, 10, 11]),
    ],
)
@pytest.mark.usefixtures("cache_setting")
def test_masks_are_exact_as_the_values_run_out(items, values):
    """Every prefix of every array, against a list of all the arrays."""
    texts = finite_texts(values, 2, len(values))
    prefixes = {text[:end] for text in texts for end in range(len(text) + 1)}
    tokens = {text[i : i + n] for text in texts for i in range(len(text)) for n in (1, 2, 3, 5)}
    tokens |= {b"1,1", b"1,1]", b'a","a"', b"3,3", b"2,12"}
    vocabulary = support.vocabulary_of([*support.SINGLE_BYTES, *sorted(tokens)])
    schema = unique(items, minItems=2) | {"$schema": "http://json-schema.org/draft-04/schema#"}
    guide = json_guide(schema, vocabulary, whitespace="compact")
    for prefix in sorted(prefixes - texts)[::3]:
        matcher = guide.matcher()
        assert all(map(matcher.advance, prefix))
        expected = [
            n for n, token in enumerate(vocabulary.tokens[:-1]) if prefix + token in prefixes
        ]
        assert matcher.allowed_tokens() == expected, prefix


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (unique({"type": "string"}), '["a", "ab", "", "é", "\\u0061b.", "é.'),
        (unique({"type": "string", "pattern": "^[ab]{1,2}$"}), '["aa","a","ab","bb","ba","b'),
        (unique({"type": "number"}), "[1, 10, 1.5, 100, 1.05"),
        ({"minProperties": 3, "properties": {"b": {}}}, '{"a": {"a": 1, "ab": 1}, "ab": 1, "a.'),
    ],
)
@pytest.mark.parametrize("name", ["awkward", inputs.SMOLLM])
def test_loosened_masks_agree_with_advancing(schema, text, name):
    """Masks forget the captured values and then correct for them, while `advance` does not."""
    vocabulary = support.awkward_vocabulary() if name == "awkward" else support.hub_vocabulary(name)
    data = text.encode()
    for end in range(len(data) + 1) if name == "awkward" else (len(data) - 1,):
        guide = json_guide(schema, vocabulary, key_order="any")
        matcher = guide.matcher()
        assert all(matcher.advance(vocabulary.tokens.index(bytes([byte]))) for byte in data[:end])
        assert matcher.allowed_tokens() == support.allowed_one_by_one(guide, matcher), data[:end]
