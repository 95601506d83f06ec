"""Generated schemas, against jsonschema."""

import json
import random

import pytest

from fastguide import Grammar, GrammarError, Guide, LimitError, UnsupportedError, json_guide
from harness import inputs
from tests import oracle, support
from tests.generators import few_values, random_schema, random_value, tangled_schema


def check_schema(schema, values, vocabulary, rng):
    """Returns how many walks it checked. Only the order of keys may lose a valid value."""
    is_valid, walks = oracle.validator_of(schema).is_valid, 0
    for key_order in ("any", "required", "schema"):
        try:
            guide = json_guide(schema, vocabulary, key_order=key_order)
        except (UnsupportedError, LimitError):
            return 0
        except GrammarError:
            is_cyclic = "$ref" in json.dumps(schema.get("$defs") if schema else None)
            assert is_cyclic or not any(map(is_valid, values)), schema
            return 0
        for value in values:
            text = json.dumps(value, ensure_ascii=False)
            if key_order == "any" or guide.accepts(text):
                assert guide.accepts(text) == is_valid(value), (schema, value)
        if (text := support.random_walk(guide, rng, wander=10, limit=200)) is not None:
            assert is_valid(json.loads(text)), (schema, text)
            assert key_order != "any" or not oracle.has_repeated_keys(text), (schema, text)
            walks += 1
    return walks


@pytest.mark.usefixtures("cache_setting")
def test_mixed_keywords():
    rng, vocabulary, walks = random.Random(0), support.awkward_vocabulary(), 0
    for _ in range(120):
        values = [random_value(rng) for _ in range(30)]
        walks += check_schema(random_schema(rng, rng.randint(1, 3)), values, vocabulary, rng)
    assert walks >= 120


@pytest.mark.parametrize("kind", ["array", "object"])
def test_tangled_keywords(kind):
    rng, vocabulary, walks = random.Random(0), support.awkward_vocabulary(), 0
    for _ in range(100):
        schema = tangled_schema(rng, kind, rng.randint(1, 2)) | {"type": kind}
        if kind == "array" and rng.random() < 0.5:
            schema |= {"uniqueItems": True, "items": {"type": ["string", "integer", "null"]}}
        walks += check_schema(schema, [few_values(rng, kind) for _ in range(30)], vocabulary, rng)
    assert walks >= 100


@pytest.mark.parametrize("name", ["awkward", inputs.SMOLLM])
def test_cached_masks_agree_with_advancing(name):
    vocabulary = support.awkward_vocabulary() if name == "awkward" else support.hub_vocabulary(name)
    rng, schemas, checked = random.Random(1), 40 if name == "awkward" else 4, 0
    for _ in range(schemas):
        item = random_schema(rng, depth=2)
        try:
            grammar = Grammar.json({"type": "array", "items": item, "$defs": {"a": item}})
        except GrammarError:
            continue
        taken = []
        for _ in range(8):  # Each guide is new, since trying every token fills it with captures.
            matcher = (guide := Guide(grammar, vocabulary)).matcher()
            assert all(map(matcher.advance, taken))
            allowed = matcher.allowed_tokens()
            assert allowed == support.allowed_one_by_one(guide, matcher), item
            taken.append(rng.choice(allowed))
        checked += 1
    assert checked >= 0.75 * schemas
