"""Loading is bounded, and ordinary large schemas stay within the bound."""

import contextlib
import itertools
import json
import sys

import pytest

from fastguide import Grammar, LimitError, limits
from harness.large_schemas import KINDS
from tests import oracle, support

WORK = 30_000


@contextlib.contextmanager
def at_most_calls(limit):
    """Python's own count, which also sees a loop that the schema's meter has missed."""
    calls = itertools.count()

    def count(frame, event, argument):
        assert event != "call" or next(calls) < limit, "too many calls"

    sys.setprofile(count)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.fixture(autouse=True)
def compiled_kernels():
    Grammar.json({"type": "array", "items": {"pattern": "a", "enum": ["a"]}, "uniqueItems": True})
    Grammar.json(
        {"type": "array", "items": {"pattern": "a", "type": "string"}, "uniqueItems": True}
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_work_follows_the_limit(kind, monkeypatch):
    monkeypatch.setattr(limits, "SCHEMA_READING_WORK", WORK)
    monkeypatch.setattr(limits, "GRAMMAR_BYTES", 100_000)
    schema = KINDS[kind](300)
    with at_most_calls(5 * WORK), contextlib.suppress(LimitError):
        Grammar.json(schema)


def test_the_error_names_the_limit(monkeypatch):
    schema = KINDS["one_part_in_many_combinations"](100)
    Grammar.json(schema)
    monkeypatch.setattr(limits, "SCHEMA_READING_WORK", WORK)
    with pytest.raises(LimitError, match=r"at #/properties/u\d+: .*limits.SCHEMA_READING_WORK"):
        Grammar.json(schema)


@pytest.mark.parametrize("key_order", ["required", "schema", "any"])
def test_optional_properties_load_in_linear_work(key_order):
    schema = KINDS["optional_properties"](10_000)
    with at_most_calls(40 * 10_000):
        Grammar.json(schema, key_order=key_order)


def test_hundreds_of_rival_patterns():
    guide = support.guide_for(KINDS["one_of_patterns"](500))
    assert guide.accepts('"p499-abc"')
    assert not guide.accepts('"p500-abc"')


@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: {"not": each}])
def test_one_of_patterns_that_overlap_in_part(wrap):
    branches = [
        {"pattern": "^a"},
        {"pattern": "b$", "type": ["string", "null"]},
        {"pattern": "^c+$", "minLength": 2, "type": ["string", "integer"]},
        {"pattern": "^cb", "type": "string"},
        {"anyOf": [{"pattern": "^bb$", "type": "string"}, {"pattern": "ac", "type": "string"}]},
    ]
    schema = wrap({"oneOf": branches})
    guide, is_valid = support.guide_for(schema), oracle.validator_of(schema).is_valid
    strings = ["".join(each) for n in range(5) for each in itertools.product("abc", repeat=n)]
    for value in (*strings, None, 1, 1.5, True, []):
        assert guide.accepts(json.dumps(value)) == is_valid(value), value
