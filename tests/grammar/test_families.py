"""The families of `Grammar.tools`, against what their chat formats write, and jsonschema."""

import ast
import json
import os
import random
import re

import pytest
import xgrammar

from fastguide import Grammar, GrammarError, Guide, LimitError, UnsupportedError
from tests import oracle, support
from tests.generators import few_values, random_schema, random_value, tangled_schema
from tests.grammar import tool_samples as samples
from tests.grammar.chat_formats import CHAT_FORMATS
from tests.grammar.tool_samples import DEMANDING, FAMILIES, TOOLS

ROUNDS = int(os.environ.get("FASTGUIDE_FUZZ", 1))
FIND = "find", {"query": 'a <b> "c"\né\\', "days": -2, "unit": "C", "exact": True, "note": None}
FINDER = "finder", {"at": {"x": 0.5, "name": ""}, "ids": [1, 2], "tags": [{"text": "1"}]}
MET = {"code": "AB1", "short": "a\nb", "day": "2024-02-29", "step": 14, "either": "x"}
MET |= {"set": ["a", "b"]}
UNMET = [
    *[("code", "AB!"), ("code", "AB1\n"), ("short", "a"), ("short", "abcde"), ("step", 7)],
    *[("day", "2023-02-29"), ("step", 15), ("either", 7), ("either", "xyz"), ("set", ["a", "a"])],
    *[("set", ["a"]), ("set", ["a", "c"]), ("other", 1)],
]


def accepts(format, tools=TOOLS, **options):
    return Guide(Grammar.tools(tools, format=format, **options), support.byte_vocabulary()).accepts


def takes_special_tokens(grammar, text):
    """Whether the masks allow the text, with each marker in it as its special token."""
    vocabulary = samples.vocabulary()
    names = sorted(vocabulary.special_tokens, key=len, reverse=True)
    pieces = re.split(f"({'|'.join(map(re.escape, names))})", text)
    tokens = [
        token
        for number, piece in enumerate(pieces)
        for token in ([vocabulary.special_tokens[piece]] if number % 2 else piece.encode())
    ]
    matcher = Guide(grammar, vocabulary).matcher()
    return all(t in matcher.allowed_tokens() and matcher.advance(t) for t in tokens) and (
        matcher.is_accepting
    )


def test_the_families_are_xgrammars():
    with pytest.raises(ValueError, match="supported types") as refusal:
        xgrammar.get_model_structural_tag("?")
    assert sorted(ast.literal_eval(str(refusal.value).partition("types: ")[2])) == FAMILIES


@pytest.mark.parametrize("format", [*FAMILIES, "pythonic"])
def test_what_the_chat_format_writes(format):
    write = CHAT_FORMATS[format]
    replies = {
        "one": write([FIND]),
        "none to pass": write([("now", {})]),
        "several": write([FINDER, ("now", {}), FIND]),
        "unknown tool": write([("time", {})]),
        "missing argument": write([("find", {"query": ""})]),
        "another's arguments": write([("find", FINDER[1])]),
        "a point": write([("find", FIND[1] | {"days": 1.0})]),
        "deep fault": write([("finder", {"at": {"x": 3, "name": ""}})]),
        "cut off": write([FIND])[:-1],
    }
    for options, expected in [
        ({}, ["one", "none to pass", "several"]),
        ({"choice": "required", "parallel": False}, ["one", "none to pass"]),
        ({"choice": "find"}, ["one"]),
        ({"choice": "none"}, []),
    ]:
        is_accepted = accepts(format, **options)
        assert [title for title, reply in replies.items() if is_accepted(reply)] == expected
    assert takes_special_tokens(Grammar.tools(TOOLS, format=format), replies["several"])


@pytest.mark.parametrize("format", FAMILIES)
def test_xgrammars_tag_takes_it_too(format):
    any_order = format == "gemma_4"  # Its chat format sorts the keys.
    tag = xgrammar.get_model_structural_tag(format, TOOLS, reasoning=False, any_order=any_order)
    start = "\n</think>\n\n\n\n" * (format == "minimax")  # The tag asks for an empty thought.
    text = start + CHAT_FORMATS[format]([FINDER, FIND])
    assert takes_special_tokens(Grammar.structural_tag(tag), text)


@pytest.mark.parametrize("format", [*FAMILIES, "pythonic"])
def test_every_keyword_holds(format):
    is_accepted, write = accepts(format, [samples.tool("f", DEMANDING)]), CHAT_FORMATS[format]
    assert is_accepted(write([("f", MET)]))
    assert [fault for fault in UNMET if is_accepted(write([("f", MET | dict([fault]))]))] == []


def read_dsml(text):
    found = re.findall(r'(?s)parameter name="(.*?)" string="(\w+)">(.*?)</｜DSML｜parameter>', text)
    return {
        key: value if is_string == "true" else json.loads(value) for key, is_string, value in found
    }


def read_python(text):
    (call,) = ast.parse(text.removeprefix("<|python_tag|>"), mode="eval").body.elts
    return {each.arg: ast.literal_eval(each.value) for each in call.keywords}


@pytest.mark.parametrize(
    ("format", "read"),
    [("deepseek_v4", read_dsml), ("pythonic", read_python), ("cohere", None), ("gemma_4", None)],
)
def test_generated_schemas_mean_the_same_in_a_style(format, read):
    rng, accepted = random.Random(format), 0
    for number in range(40 * ROUNDS):
        if kind := (None, None, "array", "object")[number % 4]:
            inner = tangled_schema(rng, kind, 1) | {"type": kind}
            values = [few_values(rng, kind) for _ in range(20)]
        else:
            inner, values = random_schema(rng, 2), [random_value(rng) for _ in range(20)]
        if '"$ref"' in json.dumps(inner):
            continue
        tool = samples.tool("f", samples.object_of(v=inner))
        is_valid = oracle.validator_of(inner).is_valid
        # No bare key can hold a quote.
        values = [each for each in values if 'q\\"' not in json.dumps(each)]
        try:
            grammar = Grammar.tools(
                [tool], format=format, choice="f", extra_keys=True, key_order="any"
            )
        except (UnsupportedError, LimitError):
            continue
        except GrammarError:
            assert 'q\\"' in json.dumps(inner) or not any(map(is_valid, values)), inner
            continue
        guide = Guide(grammar, support.byte_vocabulary())
        for value in values:
            reply = CHAT_FORMATS[format]([("f", {"v": value})])
            assert guide.accepts(reply) == is_valid(value), (inner, value)
            accepted += is_valid(value)
        in_order = Grammar.tools([tool], format=format, choice="f")
        for text in samples.walks(in_order, 1, number) if read else ():
            assert is_valid(read(text)["v"]), (inner, text)
    assert accepted > 100


@pytest.mark.parametrize(
    ("format", "thought", "accepted"),
    [
        ("qwen_3_coder", "Hm.</think>\n\n", {True}),
        ("qwen_3_coder", "<think>\nHm.\n</think>\n\n", {True, "auto"}),
        ("qwen_3_coder", "", {False, "auto"}),
        ("qwen_3_coder", "<think>Hm.", set()),
        ("hermes", "<think>Hm.</think>", {True, "auto"}),
        ("gemma_4", "<|channel>thought\nHm.<channel|>", {True, "auto"}),
        ("cohere", "<|START_THINKING|>Hm.<|END_THINKING|>", {True, "auto"}),
        ("minimax_m3", "</mm:think>", {False, True, "auto"}),
        ("kimi_k3", "Hm.<|close|>think<|sep|><|open|>response<|sep|>", {True}),
        ("harmony", "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant", {True, "auto"}),
        ("harmony", "", {False, True, "auto"}),
    ],
)
def test_reasoning(format, thought, accepted):
    reply = thought + CHAT_FORMATS[format]([FIND])
    settings = (False, True, "auto")
    assert {r for r in settings if accepts(format, choice="find", reasoning=r)(reply)} == accepted


def test_reasoning_that_a_family_lacks_is_a_warning():
    with pytest.warns(UserWarning, match="reasoning has no effect"):
        assert accepts("llama", reasoning=True)(CHAT_FORMATS["llama"]([FIND]))


@pytest.mark.parametrize(
    ("format", "reply", "is_accepted"),
    [
        ("pythonic", "See [1].", True),
        ("pythonic", "[See]", False),
        ("pythonic", "[find(query='', unit=\"C\")]", True),
        ("pythonic", '[find(query="\\/", unit="C")]', False),
        ("harmony", "<|channel|>final<|message|>Hello.", True),
        ("harmony", "Hello.", False),
        ("kimi_k3", "Hello.<|close|>response<|sep|><|close|>message<|sep|>", True),
        ("glm_4_7", "So: <tool_call>now\n</tool_call> Done.", True),
        ("glm_4_7", "So: <arg_key>", False),
        ("qwen_3_coder", CHAT_FORMATS["qwen_3_coder"]([FIND]).replace("true", "True"), True),
        (
            "qwen_3_coder",
            CHAT_FORMATS["qwen_3_coder"]([FIND]).replace("<b>", "</parameter>"),
            False,
        ),
    ],
)
def test_text_and_other_spellings(format, reply, is_accepted):
    assert accepts(format)(reply) == is_accepted


@pytest.mark.parametrize("format", ["deepseek_v4", "gemma_4", "cohere", "pythonic"])
def test_a_style_in_an_fsm(format):
    guide = Guide(Grammar.tools(TOOLS[:2], format=format, choice="required"), samples.vocabulary())
    support.assert_fsm_follows(guide.precompute(), guide, random.Random(0), rows=2, steps=150)
