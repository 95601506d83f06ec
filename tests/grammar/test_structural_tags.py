"""Structural tags, with XGrammar as the oracle."""

import copy
import itertools
import json
import os
import pickle
import random

import pytest
import xgrammar

from fastguide import Grammar, GrammarError, Guide, UnsupportedError, Vocabulary
from tests import support
from tests.grammar import tool_samples as samples
from tests.grammar.test_tools import OSLO, TOOLS, hermes
from tests.grammar.tool_samples import FAMILIES

PIECES = ["<a>", "<b>", "</>", "<", "x", "1", ",", "!"]
NUMBER = {"type": "json_schema", "json_schema": {"enum": [1, 11]}}
TEXT = {"type": "any_text"}


def guide_for(spec, vocabulary=None):
    return Guide(Grammar.structural_tag(spec), vocabulary or support.byte_vocabulary())


def tag(begin, content, end="</>"):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def schema(json_schema, **options):
    return {"type": "json_schema", "json_schema": json_schema, **options}


def random_format(rng, depth):
    def inner():
        return random_format(rng, depth - 1)

    flags = {"at_least_one": rng.random() < 0.5, "stop_after_first": rng.random() < 0.5}
    leaves = [
        NUMBER,
        {"type": "const_string", "value": rng.choice(PIECES)},
        {"type": "regex", "pattern": "x+1?"},
        {"type": "grammar", "grammar": 'root ::= "x" root? "1"'},
        tag("<a>", TEXT | {"excludes": ["!"]}, ["</>", ","]),
    ]
    if not depth:
        return rng.choice(leaves)
    tags = [tag("<a>", inner()), tag("<b>", inner(), rng.choice(["</>", ","]))]
    triggers = rng.choice([["<"], ["<a", "<b>"]])
    return rng.choice(
        [
            {"type": rng.choice(["sequence", "or"]), "elements": [inner(), inner()]},
            {"type": rng.choice(["optional", "star", "plus"]), "content": inner()},
            {"type": "repeat", "min": 1, "max": rng.choice([2, -1]), "content": inner()},
            {"type": "tags_with_separator", "tags": tags, "separator": ",", **flags},
            {"type": "triggered_tags", "tags": tags, "triggers": triggers, **flags},
            {"type": "dispatch", "rules": [["<a>", NUMBER]], "loop": rng.random() < 0.5},
        ]
    )


def test_generated_trees_agree_with_xgrammar():
    rng, accepted = random.Random(0), 0
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(["a"]), max_threads=1)
    for _ in range(150):
        spec = json.dumps({"type": "structural_tag", "format": random_format(rng, 2)})
        guide = guide_for(spec, support.vocabulary_of([*PIECES, "a", "b", "/", ">"]))
        compiled = compiler.compile_structural_tag(spec)
        texts = ["".join(rng.choices(PIECES, k=rng.randrange(6))) for _ in range(40)]
        walks = [support.random_walk(guide, rng, wander=4, limit=40) or "" for _ in range(8)]
        for text in texts + walks + [walk + rng.choice(PIECES) for walk in walks]:
            matcher = xgrammar.GrammarMatcher(compiled, terminate_without_stop_token=True)
            expected = matcher.accept_string(text) and matcher.is_completed()
            assert guide.accepts(text) == expected, (spec, text)
            accepted += expected
    assert accepted > 1000


def test_the_older_form():
    structure = {"begin": "<f=a>", "schema": {"type": "integer"}, "end": "</f>"}
    guide = guide_for({"type": "structural_tag", "structures": [structure], "triggers": ["<f="]})
    for each in (guide, pickle.loads(pickle.dumps(guide)), copy.deepcopy(guide)):
        texts = ["", "so <f=a>1</f> and <f=a>2</f>.", "<f=a>x</f>", "<f=b>1</f>", "<f=a>1"]
        assert list(filter(each.accepts, texts)) == texts[:2]


def test_a_tag_that_xgrammar_builds_for_a_model():
    tag = xgrammar.get_model_structural_tag("qwen_3", tools=TOOLS[:1], reasoning=True)
    accepts = guide_for(tag).accepts
    assert accepts("Hm.</think>\n\nSo: " + hermes(("weather", OSLO)))
    assert not accepts("Hm.</think>\n\nSo: " + hermes(("weather", "{}")))


@pytest.mark.parametrize("family", FAMILIES)
def test_xgrammar_accepts_walks_through_its_own_tags(family):
    """Every setting runs under FASTGUIDE_FUZZ, and a few of them otherwise."""
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(["a"]), max_threads=1)
    loose = [{"type": "function", "function": {"name": "find", "strict": False}}]
    settings = list(
        itertools.product(
            [samples.TOOLS] + [loose] * (family != "minimax_m3"),  # XGrammar refuses that one too.
            ["auto", "required", "none", {"type": "function", "function": {"name": "find"}}],
            ["enabled", "disabled", "auto"],
            [True, False],
        )
    )
    if "FASTGUIDE_FUZZ" not in os.environ:
        settings = [
            (samples.TOOLS, "required", "auto", True),
            random.Random(family).choice(settings),
        ]
    for seed, (tools, choice, reasoning, parallel) in enumerate(settings):
        tag = xgrammar.get_model_structural_tag(
            family, tools, choice, reasoning, parallel_tool_calls=parallel
        )
        compiled = compiler.compile_structural_tag(tag)
        for text in samples.walks(Grammar.structural_tag(tag), 4, seed, has_specials=seed % 2 == 0):
            assert samples.is_accepted_by(compiled, text), (choice, reasoning, text)


@pytest.mark.parametrize(
    ("spec", "accepted", "rejected"),
    [
        ({"type": "regex", "pattern": r"\d+.\w"}, ["12\na"], ["٣\na", "1.é"]),
        (schema({"type": "integer"}), ["1", "-3"], ["1.0", "-0"]),
        (
            schema({"type": "array"}, max_whitespace_cnt=2),
            ["[1,2]", "[1, 2]", "[\n 1]"],
            ["[\n  1]"],
        ),
        (schema({"type": "array"}, max_whitespace_cnt=0), ["[1,2]"], ["[1, 2]"]),
        (
            schema({"type": "object"}, excludes=["bad", "<x>"]),
            ['{"a":"ba\\nd"}', '{"a":["b"]}'],
            ['{"a":"so bad"}', '{"bad":1}', '{"a":["<x>"]}', '{"a":"\\bad"}'],
        ),
        (schema({"enum": ["bad", "good"]}, excludes=["ba"]), ['"good"'], ['"bad"']),
        (
            schema({"type": "string", "maxLength": 3}, excludes=["<x"]),
            ['"a\\nb"'],
            ['"<x"', '"abcd"'],
        ),
        (
            {"type": "qwen_xml_parameter", "json_schema": samples.object_of(a={"type": "string"})},
            ["<parameter=a>x</parameter>"],
            ["", "<parameter=a>x</parameter></parameter>"],
        ),
    ],
)
def test_options(spec, accepted, rejected):
    assert list(filter(guide_for(spec).accepts, accepted + rejected)) == accepted


def test_special_tokens_in_strings_and_by_name():
    vocabulary = Vocabulary([None, None, *support.SINGLE_BYTES], 0, special_tokens={"<a>": 1})
    by_token = {"type": "token_triggered_tags", "trigger_tokens": ["<a>"]}
    by_token["tags"] = [tag({"type": "token", "token": "<a>"}, NUMBER, ".")]
    by_text = {"type": "triggered_tags", "triggers": ["<"], "tags": [tag("<a>1", TEXT, ".")]}
    for spec in (by_token, by_text):
        matcher = guide_for(spec, vocabulary).matcher()
        assert all(map(matcher.advance, [2 + ord("x"), 1]))
        assert matcher.allowed_tokens() == [2 + ord("1")]


@pytest.mark.parametrize(
    ("spec", "error", "message"),
    [
        ("{", GrammarError, "line 1, column 2"),
        (None, TypeError, "dict, JSON text"),
        ("[]", GrammarError, "at #: expected an object"),
        ({}, GrammarError, "'format' is missing"),
        ({"format": tag(1, TEXT)}, GrammarError, "#/format/begin: expected a string"),
        ({"format": {"type": "or", "elements": []}}, GrammarError, "no elements"),
        ({"type": "triggered_tags", "tags": [tag("a", TEXT)]}, GrammarError, "one trigger"),
        ({"type": "regex", "pattern": "("}, GrammarError, "regex at #: invalid regex"),
        (NUMBER | {"json_schema": {"type": 1}}, GrammarError, "#/json_schema.*#/type"),
        (NUMBER | {"style": "yaml"}, UnsupportedError, "'yaml', which is not one of json"),
        (NUMBER | {"excludes": [""]}, GrammarError, "#/excludes/0: it may not be empty"),
        (NUMBER | {"max_whitespace_cnt": -1}, GrammarError, "may not be negative"),
        (schema({"type": "object"}, style="minimax_m3_xml"), UnsupportedError, "list its prop"),
        (TEXT | {"max_tokens": 5}, UnsupportedError, "max_tokens"),
        (tag("a", TEXT, {"type": "token", "token": 5}), UnsupportedError, "token id"),
        ({"type": "exclude_token"}, UnsupportedError, "exclude_token"),
    ],
)
def test_bad_input(spec, error, message):
    with pytest.raises(error, match=message):
        Grammar.structural_tag(spec)
