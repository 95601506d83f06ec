"""Structural tags, with XGrammar as the oracle."""

import copy
import itertools
import json
import os
import pickle
import random

import pytest
import xgrammar

from fastguide import Grammar, GrammarError, Guide, LimitError, UnsupportedError, Vocabulary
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
        grammar = Grammar.structural_tag(tag, key_order="schema")  # XGrammar knows no other.
        for text in samples.walks(grammar, 4, seed, has_specials=seed % 2 == 0):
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


WORDS = ["<a>", "<e>", "x", "1", "<", "/", ">", "</>", "x<", "/>", "."]
STOP = len(WORDS)


def token(name):
    return {"type": "token", "token": name}


def allowed_by_both(spec, rng):
    """Our mask and XGrammar's at each step of a walk, with the tokens so far."""
    info = xgrammar.TokenizerInfo([*WORDS, ""], stop_token_ids=[STOP])
    whole = {"type": "structural_tag", "format": spec}
    theirs = xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(info).compile_structural_tag(whole))
    texts = [None, None, *map(str.encode, WORDS[2:]), None]
    guide = guide_for(spec, Vocabulary(texts, STOP, special_tokens={"<a>": 0, "<e>": 1}))
    ours, bitmask, taken = guide.matcher(), xgrammar.allocate_token_bitmask(1, STOP + 1), []
    while not ours.is_finished and len(taken) < 12:
        theirs.fill_next_token_bitmask(bitmask)
        allowed = ours.allowed_tokens()
        yield set(allowed), {n for n in range(STOP + 1) if int(bitmask[0, 0]) >> n & 1}, taken
        taken.append(rng.choice(allowed))
        assert ours.advance(taken[-1])
        assert theirs.accept_token(taken[-1])


@pytest.mark.parametrize(
    "spec",
    [
        {"type": "exclude_token", "exclude_tokens": [STOP]},  # Else XGrammar takes it for a token.
        tag(token(0), {"type": "exclude_token", "exclude_tokens": ["x", STOP]}, token("<e>")),
        {"type": "any_tokens", "exclude_tokens": ["<a>", "<"]},
        tag(token(0), {"type": "any_tokens", "exclude_tokens": [2]}, token(1)),
        tag(token(0), {"type": "any_tokens", "max_tokens": 3}, token("<e>")),
        {"type": "token_dispatch", "rules": [[0, NUMBER], ["x", token(1)]], "exclude_tokens": [1]},
        {"type": "token_dispatch", "rules": [["<a>", token(3)]], "loop": False},
        *[
            {"type": "token_triggered_tags", "trigger_tokens": [0], "exclude_tokens": ["."], **more}
            | {"tags": [tag(token(0), NUMBER, token("<e>"))]}
            for more in ({}, {"at_least_one": True}, {"stop_after_first": True})
        ],
    ],
)
def test_formats_of_tokens_have_xgrammars_masks(spec):
    rng = random.Random(0)
    for _ in range(12):
        for ours, theirs, taken in allowed_by_both(spec, rng):
            assert ours == theirs, taken


@pytest.mark.parametrize("excludes", [[], ["1"], ["x1", "<x"]])
def test_text_of_a_few_tokens(excludes):
    rng, lengths = random.Random(0), set()
    spec = tag(".", TEXT | {"max_tokens": 4, "excludes": excludes})
    for _ in range(60):
        *_, (_, _, taken) = steps = list(allowed_by_both(spec, rng))
        assert all(ours <= theirs for ours, theirs, _ in steps)
        text = "".join(WORDS[each] for each in taken[1:-1])
        assert text.index("</>") == len(text) - len("</>")
        lengths.add(len(taken) - len([".", "stop"]))
    assert {1, 4 + 1} <= lengths <= set(range(4 + len("</>") + 1))


def test_special_tokens_in_strings_and_by_name():
    vocabulary = Vocabulary([None, None, *support.SINGLE_BYTES], 0, special_tokens={"<a>": 1})
    by_token = {"type": "token_triggered_tags", "trigger_tokens": ["<a>"]}
    by_token["tags"] = [tag({"type": "token", "token": "<a>"}, NUMBER, ".")]
    by_text = {"type": "triggered_tags", "triggers": ["<"], "tags": [tag("<a>1", TEXT, ".")]}
    assert guide_for(by_token, vocabulary).accepts("plain text")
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
        (TEXT | {"max_tokens": 5, "max_chars": 9}, UnsupportedError, "keep one of them"),
        (TEXT | {"max_tokens": -1}, GrammarError, "max_tokens may not be negative"),
        (tag("a", TEXT | {"max_tokens": 10**6}), LimitError, "max_tokens may be at most"),
        ({"type": "any_bytes"}, UnsupportedError, "any_bytes"),
    ],
)
def test_bad_input(spec, error, message):
    with pytest.raises(error, match=message):
        Grammar.structural_tag(spec)
