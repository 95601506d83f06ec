"""Kinds of grammar that were slow. Their counted work stays within bounds, and no time is taken."""

import functools
import math

import pytest

from fastguide import Grammar
from harness import slow_inputs, slow_search

IN_SCHEMA_ORDER = functools.partial(Grammar.json, key_order="schema")
ANY_UNIQUE = {"type": "array", "uniqueItems": True}
EMAILS = {"type": "array", "items": {"type": "string", "format": "email"}, "minItems": 9}
PATTERNED_KEYS = {"type": "object", "patternProperties": {"^.*$": {"const": 1}}, "required": ["a"]}

# A grammar, the spare tokens of its budget, and the most work that a step may take on average.
KINDS = {
    "a limit on words": (Grammar.regex, slow_inputs.WORD_LIMIT % 100, None, 8_000),
    "nested counts": (Grammar.regex, "((x{0,900}){0,900}){0,900}y", None, 100),
    "lookaheads": (Grammar.regex, slow_inputs.PASSWORD, None, 50_000),
    "optional properties in order": (IN_SCHEMA_ORDER, slow_inputs.wide_object(1000)[0], None, 100),
    "optional properties anywhere": (Grammar.json, slow_inputs.wide_object(1000)[0], None, 150),
    "distinct keys": (Grammar.json, slow_inputs.distinct_keys(1)[0], None, 600),
    "a budget that is far away": (Grammar.json, slow_inputs.record(0)[0], 1000, 1_600),
    "a format with escapes, under a budget": (Grammar.json, EMAILS, 1000, 600),
    "patterned keys under a budget": (Grammar.json, PATTERNED_KEYS, 1000, 1_000),
    "unique containers under a budget": (Grammar.json, ANY_UNIQUE, 8, 90_000),
    "bounded terminals in a row": (
        Grammar.lark,
        "start: NAME+\nNAME: /[a-z ]{1,20}/",
        None,
        120_000,
    ),
}


@pytest.mark.parametrize("name", KINDS)
def test_a_step_takes_little_work(name, llama3):
    read, source, spare_tokens, most = KINDS[name]
    assert 0 < slow_search.work_of(read(source), llama3, spare_tokens) <= most


@pytest.mark.parametrize("kind", ["regex", "json"])
def test_the_search_finds_the_same_work_again(kind, llama3):
    first, second = (list(slow_search.search(kind, llama3, rounds=8)) for _ in range(2))
    assert first == second
    assert len(first) > 4
    assert all(math.isfinite(each.work) for each in first)
