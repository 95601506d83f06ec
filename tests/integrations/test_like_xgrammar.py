"""Requests as a server reads them with FASTGUIDE_VLLM_LIKE_XGRAMMAR, against XGrammar itself."""

import json
import random

import pytest
import xgrammar

from fastguide import GrammarError, Guide
from fastguide.integrations.request_grammar import Constraint
from tests import oracle, support
from tests.generators import random_schema
from tests.grammar.tool_samples import is_accepted_by, walks

COMPILER = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(["a"]), max_threads=1)
CHARACTERS = [*map(chr, range(1, 128)), *"\x85\xa0é٣\u2003\u2028\ufeff雪🦊"]
NULL = {"type": "null"}


def grammar_of(kind, text, is_xgrammar=True):
    return Constraint(kind, text, is_xgrammar=is_xgrammar).grammar()


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", ".", r"[\s,]", r"[^\S\n]", r"[^\w\s]", "[^]"),
        *(r"\u{1F98A}", r"[\cA-\cC]", r"\e", r"^\\$", r"[\]\\]", r"\[|s"),
    ],
)
def test_regexes(pattern):
    accepts = Guide(grammar_of("regex", pattern), support.byte_vocabulary()).accepts
    compiled = COMPILER.compile_regex(pattern)
    expected = [each for each in CHARACTERS if is_accepted_by(compiled, each)]
    assert list(filter(accepts, CHARACTERS)) == expected != []


@pytest.mark.parametrize(
    ("schema", "by_both", "by_the_standard_alone"),
    [
        ({"type": "string", "pattern": "[A-Z]{2}"}, '"AB"', '"AB!x"'),
        ({"type": "string", "pattern": "^a|b"}, '"b"', '"ab"'),
        (
            {"type": "string", "format": "uuid"},
            json.dumps("-".join("a" * n for n in (8, 4, 4, 4, 12))),
            None,
        ),
        ({"type": "object", "properties": {"a": NULL}}, '{"a": null}', '{"b": 1}'),
        ({"properties": {"a": NULL}}, "{}", "1"),
        ({"additionalProperties": NULL}, '{"b": null}', "1"),
        ({"type": "object", "patternProperties": {"a+": NULL}}, '{"aa": null}', '{"ab": null}'),
        ({"items": {"type": "integer"}}, "[1, 0]", "[1.0]"),
        ({"items": NULL}, "[]", '"a"'),
        ({"type": "integer", "minimum": -5, "maximum": 5}, "-5", "-0"),
        ({"type": "number", "minimum": -1, "maximum": 1}, "-0.25", "1e-1"),
        ({"type": "array", "prefixItems": [NULL]}, "[null]", "[null, 1]"),
        ({"anyOf": [{"$ref": "#/$defs/a"}, NULL], "$defs": {"a": {"properties": {}}}}, "{}", "2"),
        ({"type": "object"}, '{"any": [1.5]}', None),
    ],
)
def test_schemas(schema, by_both, by_the_standard_alone):
    text = json.dumps(schema)
    compiled, grammar = COMPILER.compile_json_schema(text), grammar_of("json", text)
    ours, standard = (
        Guide(each, support.byte_vocabulary())
        for each in (grammar, grammar_of("json", text, False))
    )
    assert ours.accepts(by_both)
    assert is_accepted_by(compiled, by_both)
    if by_the_standard_alone:
        assert standard.accepts(by_the_standard_alone)
        assert not ours.accepts(by_the_standard_alone)
        assert not is_accepted_by(compiled, by_the_standard_alone)
    if "patternProperties" not in schema:  # We let such a key be written with escapes.
        assert all(is_accepted_by(compiled, each) for each in walks(grammar, 10))


@pytest.mark.parametrize(
    ("schema", "text", "is_accepted"),
    [
        ({"type": "string", "not": {"pattern": "a"}}, '"bab"', False),
        ({"type": "string", "oneOf": [{"pattern": "a"}, {"pattern": "ba"}]}, '"ba"', False),
        ({"not": {"properties": {"a": NULL}}}, "1", False),
        ({"patternProperties": {"a": NULL}, "additionalProperties": True}, '{"ab": 1}', False),
        ({"type": "string", "pattern": "^id-", "minLength": 5}, '"id-12"', True),
        ({"enum": ["id-1"], "pattern": "^id-"}, '"id-1"', True),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1e-8}, "0.00000001", True),
    ],
)
def test_it_admits_no_invalid_value_and_empties_no_schema(schema, text, is_accepted):
    guide = Guide(grammar_of("json", json.dumps(schema)), support.byte_vocabulary())
    assert guide.accepts(text) == is_accepted


def test_what_it_writes_for_generated_schemas_is_valid_by_the_standard():
    rng, checked = random.Random(0), 0
    for seed in range(120):
        schema = random_schema(rng, rng.randint(1, 3))
        try:
            grammar = grammar_of("json", json.dumps(schema))
        except GrammarError:
            continue
        for text in walks(grammar, 2, seed):
            assert oracle.validator_of(schema).is_valid(json.loads(text)), (schema, text)
            checked += 1
    assert checked > 120
