"""The short way to lower a schema must give the language, and the errors, of the long way."""

import json
import random

import pytest

from fastguide import Grammar, GrammarError, json_guide
from fastguide.grammar.json_schema.lower.plain import Plain
from fastguide.ir.program import flatten
from tests import support

NAMES = [
    "a",
    "ab",
    "",
    "é",
    "雪",
    "😀",
    'q"',
    "\\",
    "\n",
    "\x00",
    "\x1f",
    "\x7f",
    "/",
    "\u07ff\u0800",
]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
LEAVES = [
    *({"type": name} for name in TYPES),
    *({}, True, False, {"description": "any"}, {"$ref": "#"}, {"$ref": "#/$defs/a"}),
    {"type": "string", "enum": NAMES},
    {"enum": ["a", "b"]},
    {"type": "integer", "enum": ["a"]},
    {"type": ["string", "null"], "maxLength": 2},
    {"type": "integer", "minimum": 1},
    {"type": "integer", "minimum": 1.5},
    {"type": "integer", "minimum": True},
    {"type": "string", "format": "date", "nullable": True},
    {"type": "string", "pattern": "("},
    {"type": "text"},
    {"type": []},
]


def nearly_plain_schema(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(LEAVES[:-4] if rng.random() < 0.95 else LEAVES)
    if rng.random() < 0.15:
        return {"anyOf": [nearly_plain_schema(rng, depth - 1) for _ in range(2)]}
    names = rng.sample(NAMES, rng.randint(0, 3))
    members = {
        "properties": {name: nearly_plain_schema(rng, depth - 1) for name in names},
        "required": rng.sample(names, rng.randint(0, len(names))),
        "additionalProperties": rng.choice([True, False, nearly_plain_schema(rng, depth - 1)]),
    }
    items = {
        "items": nearly_plain_schema(rng, depth - 1),
        "minItems": rng.randint(0, 2),
        "maxItems": rng.randint(0, 3),
    }
    kind, keywords = rng.choice([("object", members), ("object", members), ("array", items)])
    kind = rng.choice([kind, kind, kind, [kind, "null"], None])
    return {key: value for key, value in keywords.items() if rng.random() < 0.7} | (
        {"type": kind} if kind else {}
    )


def guide_or_none(schema, vocabulary, options):
    try:
        return json_guide(schema, vocabulary, **options)
    except GrammarError:
        return None


@pytest.mark.parametrize(
    "options",
    [{}, {"extra_keys": False, "whitespace": "compact"}, {"max_depth": 2}, {"key_order": "any"}],
    ids=str,
)
def test_both_ways_give_the_same_masks(options, monkeypatch):
    rng, vocabulary, compared = random.Random(0), support.awkward_vocabulary(), 0
    for _ in range(100):
        schema = {"type": "array", "items": nearly_plain_schema(rng, 3)}
        schema["$defs"] = {"a": nearly_plain_schema(rng, 1)}
        short = guide_or_none(schema, vocabulary, options)
        with monkeypatch.context() as patch:
            patch.setattr(Plain, "lower", lambda *arguments: None)
            long = guide_or_none(schema, vocabulary, options)
        assert (short is None) == (long is None), schema
        text = short and support.random_walk(long, rng, wander=25, limit=150)
        matchers = [guide.matcher() for guide in (short, long) if text]
        for token in support.tokenize(vocabulary, text or "", rng):
            assert matchers[0].allowed_tokens() == matchers[1].allowed_tokens(), (schema, text)
            assert all(matcher.advance(token) for matcher in matchers)
            compared += 1
    assert compared > 1000


@pytest.mark.parametrize("name", [*NAMES, "\b\t\f\r", "\U0010ffff"])
def test_a_declared_name_has_one_spelling_and_is_no_extra_key(name):
    schema = {"type": "object", "properties": dict.fromkeys([*NAMES, name], False)}
    schema["properties"][name] = {"const": 1}
    guide, units = support.guide_for(schema), name.encode("utf-16-be").hex(" ", 2).split()
    declared, escaped = json.dumps(name, ensure_ascii=False), "".join(rf"\u{n}" for n in units)
    assert guide.accepts(f"{{{declared}:1}}")
    assert not guide.accepts(f"{{{declared}:2}}")
    assert guide.accepts(f'{{"{escaped}":1}}') == (declared == f'"{escaped}"')
    assert guide.accepts(f'{{"{escaped}x":2}}')


def test_equal_numbers_of_different_types_are_not_confused():
    support.assert_language(
        {"type": "integer", "minimum": 1, "exclusiveMinimum": True}, ["2"], ["1"]
    )
    support.assert_language({"type": "integer", "minimum": 0, "exclusiveMinimum": 1}, ["2"], ["1"])
    support.assert_language({"type": "integer", "minimum": 0, "exclusiveMinimum": True}, ["1"], [])


def test_a_cycle_of_branches_is_still_an_error():
    with pytest.raises(GrammarError, match="refers to itself"):
        support.guide_for({"anyOf": [{"type": "null"}, {"$ref": "#"}]})


def test_a_dict_that_is_used_many_times_is_lowered_once():
    schema = {"type": "string"}
    for _ in range(5):
        schema = {"type": "object", "properties": {f"k{n}": schema for n in range(6)}}
    assert flatten(Grammar.json(schema).language.expression).length < 1000
