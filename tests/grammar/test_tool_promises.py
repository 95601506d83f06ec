"""What models really write, and what users really pass as tools."""

import copy
import functools
import typing
from decimal import Decimal

import pytest

from fastguide import Grammar, Guide
from harness import inputs
from tests import support
from tests.grammar import tool_samples as samples
from tests.grammar.chat_formats import MINIMAX as M


class Pet(typing.TypedDict):
    age: int
    friends: typing.NotRequired[list["Pet"]]


def run(text: str | None = None, n: int | None = None, steps: dict[str, int] | None = None): ...


def guide_to(tools=(run,), **options):
    return Guide(Grammar.tools(tools, **options), support.byte_vocabulary())


def qwen(key, value):
    parameter = f"<parameter={key}>\n{value}\n</parameter>"
    return f"<tool_call>\n<function=run>\n{parameter}\n</function>\n</tool_call>"


def hermes(arguments):
    return f'<tool_call>\n{{"name": "run", "arguments": {arguments}}}\n</tool_call>'


PREAMBLE = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"


@pytest.mark.parametrize(
    ("format", "reasoning", "text", "arguments"),
    [
        ("qwen_3_5", False, qwen("n", None), {}),
        ("qwen_3_5", False, qwen("text", None), {}),
        (
            "qwen_3_5",
            False,
            qwen("text", "<tool_call></function>"),
            {"text": "<tool_call></function>"},
        ),
        ("qwen_3_5", True, f"Is it <tool_call>?</think>{qwen('n', 1)}", {"n": 1}),
        ("qwen_3", False, hermes('{"text": "</tool_call>"}'), {"text": "</tool_call>"}),
        ("hermes", False, "<think>" + hermes('{"text": "</think>"}'), {"text": "</think>"}),
        (
            "gemma_4",
            False,
            "<|tool_call>call:run{steps:{a b:1}}<tool_call|>",
            {"steps": {"a b": 1}},
        ),
        ("pythonic", False, "<|python_tag|>[run(n=1)]", {"n": 1}),
        (
            "harmony",
            False,
            PREAMBLE + '<|channel|>analysis to=functions.run<|message|>{"n":1}',
            {"n": 1},
        ),
    ],
)
def test_a_call_that_models_write_is_read(format, reasoning, text, arguments):
    (call,) = guide_to(format=format, reasoning=reasoning).parse(text).calls
    assert call.arguments == dict.fromkeys(("text", "n", "steps")) | arguments


def test_where_no_call_can_come_text_may_look_like_one():
    text = 'It holds {"name": "demo"}.'
    assert guide_to(format="llama", choice="none").parse(text).text == text
    assert not guide_to(format="llama").accepts(text)


def test_a_closing_marker_may_be_a_stop_token():
    tokenizer = copy.deepcopy(support.hub_tokenizer(inputs.SMOLLM))
    tokenizer.add_tokens(["<|tool_call>", "<tool_call|>"], special_tokens=True)
    tokens = tokenizer.encode("<|tool_call>call:run{n:1}<tool_call|>")
    guide = Guide(Grammar.tools([run], format="gemma_4"), tokenizer, eos_token_ids=tokens[-1])
    matcher = guide.matcher()
    assert all(map(matcher.advance, tokens))
    assert matcher.is_finished
    assert guide.parse(tokenizer.decode(tokens[:-1])).calls[0].arguments["n"] == 1


def test_anthropics_choices():
    call = hermes("{}")
    verdicts = {
        str(choice): [guide_to(choice=choice).accepts(each) for each in ("Hi", call, call + call)]
        for choice in (
            *({"type": each} for each in ("auto", "any", "none")),
            {"type": "any", "disable_parallel_tool_use": True},
        )
    }
    assert list(verdicts.values()) == [[1, 1, 1], [0, 1, 1], [1, 0, 0], [0, 1, 0]]


def logged(function):
    return functools.wraps(function)(lambda *given, **named: function(*given, **named))


def pay(database: str, amount: Decimal, pet: Pet, key: str): ...


class Payer:
    __name__ = "pay"

    def __call__(self, amount: Decimal, pet: Pet): ...


BOUND = functools.partial(pay, "main", key="secret")


@pytest.mark.parametrize(
    "tool",
    [
        BOUND,
        functools.update_wrapper(copy.copy(BOUND), pay),
        functools.partial(logged(pay), "main", key="secret"),
        functools.partial(functools.cache(pay), "main", key="secret"),
        logged(BOUND),
        Payer(),
    ],
)
def test_a_callable_is_a_tool_with_the_arguments_that_it_still_needs(tool):
    guide = guide_to([tool], format="pythonic")
    arguments = "amount=1.123456789012345678, pet={'age': 1, 'friends': [{'age': 2}]}"
    assert guide.parse(f"[pay({arguments})]").calls[0].arguments == {
        "amount": Decimal("1.123456789012345678"),
        "pet": {"age": 1, "friends": [{"age": 2}]},
    }
    assert not guide.accepts(f"[pay({arguments}, key='mine')]")


@pytest.mark.parametrize(
    "items", [{"type": ["string", "null", "integer"]}, {"enum": ["null", None, 1]}]
)
def test_unique_items_hold_where_values_are_bare(items):
    schema = samples.object_of(
        a={"type": "array", "items": items, "uniqueItems": True, "minItems": 2}
    )
    grammar = Grammar.tools([samples.tool("f", schema)], format="minimax_m3", choice="f")
    guide = Guide(grammar, support.byte_vocabulary())
    null = f"{M}<item>null{M}</item>"
    call = (
        f'{M}<tool_call>\n{M}<invoke name="f">{M}<a>{null}{{}}{M}</a>{M}</invoke>\n{M}</tool_call>'
    )
    assert guide.accepts(call.format(null.replace("null", "1")))
    assert not guide.accepts(call.format(null))
