"""Reading replies back, against what each chat format wrote, and against jsonschema."""

import datetime
import json
import pickle
import random

import jsonschema
import pydantic
import pytest

from fastguide import Grammar, Guide, Reply, ToolCall, UnsupportedError
from fastguide.generation.guides import tools_of
from fastguide.grammar.tools import families
from tests import support
from tests.grammar import tool_samples as samples
from tests.grammar.chat_formats import CHAT_FORMATS
from tests.grammar.test_families import FIND, FINDER, ROUNDS
from tests.grammar.test_tools import custom
from tests.grammar.tool_samples import TOOLS

CALLS = [FINDER, ("now", {}), FIND]
EITHER = samples.object_of(
    a={"type": ["string", "integer"]},
    b={"enum": ["12", "true", None]},
    c={"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]},
)
BY_KIND = {
    "oneOf": [
        samples.object_of(v={"type": kind}, kind={"const": kind}) for kind in ("integer", "string")
    ]
}


def parser(format, tools=TOOLS, **options):
    return Guide(Grammar.tools(tools, format=format, **options), support.byte_vocabulary()).parse


def calls_of(reply):
    return [(call.name, call.arguments) for call in reply.calls]


def grows_into(earlier, later):
    """Whether a stream could show one and then the other without taking anything back."""
    if isinstance(earlier, dict):
        return all(key in later and grows_into(each, later[key]) for key, each in earlier.items())
    if isinstance(earlier, list | tuple):
        return len(earlier) <= len(later) and all(map(grows_into, earlier, later))
    if isinstance(earlier, str):
        return isinstance(later, str) and later.startswith(earlier)
    is_number = type(earlier) in (int, float) and type(later) in (int, float)
    return is_number or earlier is later


def assert_streams(parse, text, stride=1):
    whole = parse(text)
    assert parse(text, partial=True).calls == whole.calls
    for length in range(0, len(text), stride):
        so_far = parse(text[:length], partial=True)
        assert grows_into(calls_of(so_far), calls_of(whole)), (text[:length], so_far)
        assert whole.text.startswith(so_far.text), (text[:length], so_far)
        assert (whole.reasoning or "").startswith(so_far.reasoning or ""), (text[:length], so_far)


@pytest.mark.parametrize("format", CHAT_FORMATS)
def test_what_a_chat_format_wrote_comes_back(format):
    parse, text = parser(format), CHAT_FORMATS[format](CALLS)
    reply = parse(text)
    assert json.dumps(calls_of(reply), sort_keys=True) == json.dumps(CALLS, sort_keys=True)
    assert (reply.text, reply.reasoning) == ("", None)
    assert_streams(parse, text, stride=1 if ROUNDS > 1 else 3)
    so_far = parse(text[: text.rindex("<b>") + 2], partial=True)
    assert so_far.calls[-1].arguments["query"] == "a <b"


@pytest.mark.parametrize("format", families.FAMILIES)
def test_random_replies_are_valid_and_stream(format):
    schemas = samples.SCHEMAS | {"demand": samples.DEMANDING, "either": EITHER, "kind": BY_KIND}
    tools = [samples.tool(name, schema) for name, schema in schemas.items()]
    rng, calls = random.Random(format), 0
    for choice in ("required", "auto"):
        reasoning = (
            rng.choice([False, True, "auto"]) if families.FAMILIES[format].thought else False
        )
        grammar = Grammar.tools(tools, format=format, choice=choice, reasoning=reasoning)
        parse = Guide(grammar, samples.vocabulary()).parse
        for text in samples.walks(grammar, (4 if choice == "required" else 1) * ROUNDS):
            reply = parse(text)
            assert reply.calls or choice == "auto"
            for call in reply.calls:
                jsonschema.Draft202012Validator(schemas[call.name]).validate(call.arguments)
            calls += len(reply.calls)
            if not any(call.name == "kind" for call in reply.calls):  # Its last key decides.
                assert_streams(parse, text, stride=17)
    assert calls >= 4


@pytest.mark.parametrize(
    ("format", "options", "text", "expected"),
    [
        (
            "hermes",
            {},
            '<think>Hm.</think>\nSo: <tool_call>{"name": "now", "arguments": {}}</tool_call>Done.',
            Reply("So: Done.", [ToolCall("now", {})], "Hm."),
        ),
        ("hermes", {"choice": "none"}, "Less <", Reply("Less <", [])),
        ("qwen_3_coder", {"reasoning": True}, "Hm.</think>\n\nYes", Reply("Yes", [], "Hm.")),
        ("qwen_3_coder", {"reasoning": "auto"}, "Yes", Reply("Yes", [])),
        ("minimax_m3", {}, "</mm:think>Yes", Reply("Yes", [])),
        ("pythonic", {}, "See [now()].", Reply("See [now()].", [])),
        (
            "harmony",
            {"reasoning": True},
            "<|channel|>analysis<|message|>Hm.<|end|>"
            "<|start|>assistant<|channel|>final<|message|>Yes<|return|>",
            Reply("Yes", [], "Hm."),
        ),
        (
            "kimi_k3",
            {"reasoning": True},
            "Hm.<|close|>think<|sep|><|open|>response<|sep|>Yes"
            + CHAT_FORMATS["kimi_k3"]([("now", {})]),
            Reply("Yes", [ToolCall("now", {}, "0")], "Hm."),
        ),
        (
            "kimi",
            {},
            "So" + CHAT_FORMATS["kimi"]([("now", {})]),
            Reply("So", [ToolCall("now", {}, "functions.now:0")]),
        ),
        (
            "mistral",
            {},
            '[TOOL_CALLS] [{"name": "now", "arguments": {}, "id": "abcDEF123"}]',
            Reply("", [ToolCall("now", {}, "abcDEF123")]),
        ),
        (
            "mistral-v11",
            {"reasoning": "auto"},
            "[THINK]Hm.[/THINK][TOOL_CALLS]now[CALL_ID]abcDEF123[ARGS]{}",
            Reply("", [ToolCall("now", {}, "abcDEF123")], "Hm."),
        ),
    ],
)
def test_text_reasoning_and_ids(format, options, text, expected):
    parse = parser(format, **options)
    assert parse(text) == expected
    assert_streams(parse, text)


@pytest.mark.parametrize("format", ["qwen_3_coder", "glm_4_7", "minimax_m3"])
@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        (samples.object_of(v={"type": "string"}), {"v": "12"}),
        (samples.object_of(v={"type": "string"}), {"v": '["null"]'}),
        (EITHER, {"a": "1.5", "b": "12", "c": []}),
        (EITHER, {"a": 15, "b": "true", "c": ["1"]}),
        (BY_KIND, {"v": "12", "kind": "string"}),
        (BY_KIND, {"v": 12, "kind": "integer"}),
    ],
)
def test_the_schema_tells_what_a_bare_text_is(format, schema, arguments):
    reply = parser(format, [samples.tool("f", schema)])(CHAT_FORMATS[format]([("f", arguments)]))
    assert calls_of(reply) == [("f", arguments)]


@pytest.mark.parametrize(("format", "key"), [("qwen_3_coder", "a>b"), ("gemma_4", "a:b")])
def test_a_key_that_could_not_be_read_back_is_refused(format, key):
    tools = [samples.tool("f", samples.object_of(**{key: {}}))]
    with pytest.raises(UnsupportedError, match=r"cannot tell where 'a.b' ends"):
        Grammar.tools(tools, format=format)


class Guest(pydantic.BaseModel):
    name: str


def book(day: datetime.date, guests: list[Guest], nights: int = 1):
    """Book a room.

    It is paid on arrival.
    """
    raise AssertionError("reading a call must not run it")


@pytest.mark.parametrize("format", ["hermes", "qwen_3_coder", "pythonic"])
def test_functions_get_their_types_and_custom_tools_their_input(format):
    written = {"day": "2024-02-29", "guests": [{"name": "Ada"}]}
    text = CHAT_FORMATS[format]([("book", written), ("run", {"input": "12"})])
    grammar = Grammar.tools(iter([book, custom("regex", "[0-9]+")]), format=format)
    guide = pickle.loads(pickle.dumps(Guide(grammar, support.byte_vocabulary())))
    typed = {"day": datetime.date(2024, 2, 29), "guests": [Guest(name="Ada")], "nights": 1}
    assert calls_of(guide.parse(text)) == [("book", typed), ("run", {"input": "12"})]
    assert guide.parse(text, partial=True).calls[0].arguments == written


def test_the_chat_template_gets_every_tool_with_its_description():
    described = {"name": "now", "description": "The time.", "input_schema": samples.SCHEMAS["now"]}
    grammar = Grammar.tools([book, described, custom("regex", "[0-9]+")], choice="now")
    booking, now, run = (each["function"] for each in tools_of("!" + grammar))
    assert booking["description"] == "Book a room.\n\nIt is paid on arrival."
    assert booking["parameters"]["properties"]["day"]["format"] == "date"
    assert now == {"name": "now", "description": "The time.", "parameters": samples.SCHEMAS["now"]}
    assert "[0-9]+" in run["description"]
    assert run["parameters"]["required"] == ["input"]
