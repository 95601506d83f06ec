"""Tool calls. Mistral's own tokenizers and jsonschema are the oracles."""

import copy
import json
import pickle
import random
import re
from typing import Literal

import jsonschema
import lark
import pydantic
import pytest
from mistral_common.protocol.instruct.messages import AssistantMessage
from mistral_common.protocol.instruct.tool_calls import FunctionCall, ToolCall
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

from fastguide import Grammar, GrammarError, Guide, UnsupportedError
from tests import support
from tests.grammar.chat_formats import CHAT_FORMATS
from tests.grammar.tool_samples import walks

WEATHER = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/name"}},
    "required": ["city"],
    "$defs": {"name": {"type": "string", "maxLength": 9}},
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": WEATHER}},
    {"type": "function", "name": "now"},
]
OSLO = '{"city": "Oslo"}'


def hermes(*calls):
    each = (f'<tool_call>\n{{"name": "{n}", "arguments": {a}}}\n</tool_call>' for n, a in calls)
    return "\n".join(each)


def llama3(*calls):
    return "; ".join(f'{{"name": "{n}", "parameters": {a}}}' for n, a in calls)


def mistral(*calls):
    each = (f'{{"name": "{n}", "arguments": {a}}}' for n, a in calls)
    return f"[TOOL_CALLS] [{', '.join(each)}]"


def mistral_v11(*calls):
    return "".join(f"[TOOL_CALLS]{name}[ARGS]{arguments}" for name, arguments in calls)


WRITERS = {"hermes": hermes, "llama3": llama3, "mistral": mistral, "mistral-v11": mistral_v11}


def accepts(tools=TOOLS, **options):
    return Guide(Grammar.tools(tools, **options), support.byte_vocabulary()).accepts


@pytest.mark.parametrize(("format", "write"), WRITERS.items())
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"text", "weather", "now", "both", "text first"}),
        ({"parallel": False}, {"text", "weather", "now", "text first"}),
        ({"choice": "required"}, {"weather", "now", "both"}),
        ({"choice": "required", "parallel": False}, {"weather", "now"}),
        ({"choice": "now"}, {"now"}),
        ({"choice": {"type": "function", "function": {"name": "weather"}}}, {"weather"}),
        ({"choice": "none"}, {"text"}),
    ],
)
def test_each_choice(format, write, options, expected):
    replies = {
        "text": "It is <b>cold</b> {here}.",
        "weather": write(("weather", OSLO)),
        "now": write(("now", "{}")),
        "both": write(("now", "{}"), ("weather", OSLO)),
        "text first": "Let me see. " + write(("now", "{}")),
        "unknown tool": write(("time", "{}")),
        "another's arguments": write(("now", OSLO)),
        "missing argument": write(("weather", "{}")),
        "extra argument": write(("weather", '{"city": "Oslo", "days": 1}')),
        "bad second call": write(("now", "{}"), ("weather", '{"city": 1}')),
        "cut off": write(("weather", OSLO))[:-1],
    }
    is_accepted = accepts(format=format, **options)
    assert {title for title, reply in replies.items() if is_accepted(reply)} == expected


@pytest.mark.parametrize(
    "file", ["mistral_instruct_tokenizer_240323.model.v3", "tekken_240911.json"]
)
def test_calls_as_mistral_encodes_them(file):
    tokenizer = MistralTokenizer.from_file(support.mistral_file(file))
    functions = [
        FunctionCall(name="weather", arguments=OSLO),
        FunctionCall(name="now", arguments="{}"),
    ]
    message = AssistantMessage(tool_calls=[ToolCall(id="a1b2c3d4e", function=f) for f in functions])
    tokens = tokenizer.instruct_tokenizer.encode_assistant_message(message, False)
    matcher = Guide(Grammar.tools(TOOLS, format="mistral"), tokenizer).matcher()
    for token in tokens:
        assert token in matcher.allowed_tokens()
        assert matcher.advance(token)
    assert matcher.is_finished


def test_python_functions_get_arguments_that_they_take():
    class Point(pydantic.BaseModel):
        x: int

    def move(to: Point, speed: Literal["slow", "fast"] = "slow", *, tags: list[bool]):
        return to.x, speed, tags

    def stop():
        return None

    guide = Guide(Grammar.tools([move, stop], choice="required"), support.awkward_vocabulary())
    guide, called = pickle.loads(pickle.dumps(copy.deepcopy(guide))), set()
    for text in support.finished_walks(guide, random.Random(0), 20):
        for call in map(json.loads, re.findall("(?s)<tool_call>(.*?)</tool_call>", text)):
            pydantic.validate_call({"move": move, "stop": stop}[call["name"]])(**call["arguments"])
            called.add(call["name"])
    assert called == {"move", "stop"}


def test_random_calls_are_valid():
    guide = Guide(
        Grammar.tools(TOOLS, format="llama3", choice="weather"), support.awkward_vocabulary()
    )
    for text in support.finished_walks(guide, random.Random(0), 20):
        jsonschema.validate(json.loads(text.removeprefix("<|python_tag|>"))["parameters"], WEATHER)


def custom(syntax, definition):
    grammar = {"type": "grammar", "syntax": syntax, "definition": definition}
    return {"type": "custom", "name": "run", "format": grammar}


NESTED = r"""
start: item+
item: STRING | "(" item* ")" | "\\" | /[a-c]\t?/
STRING: /"[^"]{0,3}"/
%ignore "\n"
"""


@pytest.mark.parametrize(
    ("tool", "accepted", "rejected"),
    [
        (custom("regex", r'[0-9]+\n"'), ['12\n"'], ["12", 'a\n"']),
        (custom("lark", NESTED), ['("é\n"\n(a\t))\\', "a\n"], ["", "(a", '"abcd"', "n", "a\\t"]),
        ({"type": "custom", "custom": {"name": "run"}}, ["", 'any "text"'], []),
        (
            {
                "type": "custom",
                "custom": {
                    "name": "run",
                    "format": {
                        "type": "grammar",
                        "grammar": {"syntax": "regex", "definition": "a"},
                    },
                },
            },
            ["a"],
            ["b"],
        ),
    ],
)
@pytest.mark.parametrize("format", ["hermes", "qwen_3_coder", "gemma_4", "pythonic", "kimi_k3"])
def test_a_custom_tool_takes_one_string_of_its_grammar(tool, accepted, rejected, format):
    is_accepted = accepts([tool], format=format, choice={"type": "custom", "name": "run"})
    replies = {
        text: CHAT_FORMATS[format]([("run", {"input": text})]) for text in accepted + rejected
    }
    assert [text for text, reply in replies.items() if is_accepted(reply)] == accepted
    assert not is_accepted(CHAT_FORMATS[format]([("run", {})]))


def test_random_inputs_of_a_custom_tool_parse():
    grammar, parser = Grammar.tools([custom("lark", NESTED)], choice="run"), lark.Lark(NESTED)
    for text in walks(pickle.loads(pickle.dumps(grammar)), 30):
        call = json.loads(text.removeprefix("<tool_call>").removesuffix("</tool_call>"))
        parser.parse(call["arguments"]["input"])


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "custom", "name": "weather", "input_schema": WEATHER},
        {"type": "function", "function": {"name": "weather"}, "parameters": WEATHER},
    ],
)
def test_a_schema_is_found_wherever_an_api_puts_it(tool):
    replies = [hermes(("weather", OSLO)), hermes(("weather", "{}"))]
    assert list(map(accepts([tool]), replies)) == [True, False]


def test_a_tool_may_describe_its_result_and_take_nothing():
    assert accepts([{"name": "now", "title": "Now", "outputSchema": WEATHER}])(
        hermes(("now", "{}"))
    )


def test_allowed_tools():
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "now"}}]}
    is_accepted = accepts(choice={"type": "allowed_tools", "allowed_tools": allowed})
    replies = [hermes(("now", "{}"), ("now", "{}")), hermes(("weather", OSLO)), "text"]
    assert list(map(is_accepted, replies)) == [True, False, False]


def test_what_is_not_enforced_is_listed_by_tool():
    tools = [{"name": "f", "parameters": {"properties": {"a": {"pattern": r"(a+)\1"}}}}]
    with pytest.raises(UnsupportedError, match=r"in the tool 'f'.*#/properties/a/pattern"):
        Grammar.tools(tools)
    with pytest.warns(UserWarning, match="not enforced"):
        assert Grammar.tools(tools, strict=False).unenforced == ("f#/properties/a/pattern",)


@pytest.mark.parametrize(
    ("tools", "options", "error", "message"),
    [
        (TOOLS[0], {}, TypeError, "a list of tools"),
        (["now"], {}, TypeError, "tool 0"),
        ([{"type": "web_search"}], {}, GrammarError, "tool 0 has no name"),
        (TOOLS * 2, {}, GrammarError, "two tools are named"),
        ([{"name": "f", "parameters": {"type": "array"}}], {}, GrammarError, "take an object"),
        ([{"name": "f", "parameters": {"not": {}}}], {}, GrammarError, "'f': no JSON value"),
        (TOOLS, {"choice": "time"}, GrammarError, "name of a tool"),
        ([], {"choice": "required"}, GrammarError, "no tools"),
        (TOOLS, {"format": "xml"}, ValueError, "format must be"),
        (TOOLS, {"reasoning": "yes"}, ValueError, "reasoning must be"),
        ([{"name": "f", "paramters": WEATHER}], {}, GrammarError, "'f': 'paramters' is not read"),
        ([{"name": "f", "Parameters": {}}], {}, GrammarError, "did you mean 'parameters'"),
        ([{"name": "f", "args_model": WEATHER}], {}, GrammarError, "did you mean 'parameters'"),
        ([{"name": "f", **WEATHER}], {}, GrammarError, "needs 'parameters'"),
        ([{"function": {"name": "f", "properties": {}}}], {}, GrammarError, "'properties' is not"),
        ([{"type": "bash_20250124", "name": "bash"}], {}, GrammarError, "needs 'parameters'"),
        ([{"name": "f", "format": {"type": "text"}}], {}, GrammarError, "of a custom tool"),
        ([{"type": "custom", "name": "f", "fromat": {}}], {}, GrammarError, "'fromat' is not"),
        ([custom("gbnf", "")], {}, GrammarError, "'syntax' of 'lark' or 'regex'"),
        ([custom("regex", "(")], {}, GrammarError, "in the tool 'run': invalid regex"),
        ([{"name": 'a">'}], {"format": "minimax"}, UnsupportedError, "as a tool's name"),
        ([{"name": "get-time"}], {"format": "pythonic"}, UnsupportedError, "as a tool's name"),
        (
            [{"name": "f", "parameters": {"properties": {"from": {}}}}],
            {"format": "pythonic"},
            UnsupportedError,
            "'from' cannot name an argument",
        ),
    ],
)
def test_bad_input(tools, options, error, message):
    with pytest.raises(error, match=message):
        Grammar.tools(tools, **options)
