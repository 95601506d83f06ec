"""Formats that are worked out from chat templates. These templates are made up."""

import copy
import pickle
import random

import jsonschema
import pytest

from fastguide import Grammar, GrammarError, Guide, Reply, ToolCall
from harness import inputs, templates
from tests import support
from tests.grammar import tool_samples as samples
from tests.grammar.test_replies import assert_streams


def template(call, before="", between="", after="", thought="", prompt="", text="{{ m.content }}"):
    """`call` sees a call's function as `f`."""
    return (
        "{% for m in messages %}<|{{ m.role }}|>"
        f"{{% if m.reasoning_content %}}{thought}{{% endif %}}"
        f"{{% if m.content %}}{text}{{% endif %}}"
        f"{{% if m.tool_calls %}}{before}{{% for c in m.tool_calls %}}{{% set f = c.function %}}"
        f"{call}{{% if not loop.last %}}{between}{{% endif %}}{{% endfor %}}{after}{{% endif %}}"
        "<|stop|>{% endfor %}"
        f"{{% if add_generation_prompt %}}<|assistant|>{prompt}{{% endif %}}"
    )


def elements(element):
    loop = f"{{% for k, v in f.arguments.items() %}}{element}{{% endfor %}}"
    return f"<use {{{{ f.name }}}}>{loop}</use>"


JSON = "{{ f.arguments | tojson }}"
BARE = "{{ v if v is string else v | tojson }}"
THOUGHT = "<hm>{{ m.reasoning_content }}</hm>"
TEMPLATES = {
    "a list": template("{{ f | tojson }}", "<calls>[", ", ", "]</calls>", THOUGHT),
    "name last": template("<c>{{ f | tojson(sort_keys=true) }}</c>"),
    "indented": template("```call\n{{ f | tojson(indent=2) }}\n```", between="\n"),
    "numbered": template(f"<c>{{{{ loop.index }}}}. {{{{ f.name }}}}={JSON}</c>"),
    "with ids": template(f"<c>{{{{ c.id }}}}<n>{{{{ f.name }}}}<a>{JSON}"),
    "text arguments": template("<c>{{ f.name + ' ' + f.arguments }}</c>"),
    "no empty arguments": template(
        f"<c>{{{{ f.name }}}}{{% if f.arguments %}} with {JSON}{{% endif %}};"
    ),
    "printed": template("<c>{{ f.name }}: {{ f.arguments }}</c>"),
    "framed text": template(f"<to>{{{{ f.name }}}}{JSON}", text="<say>{{ m.content }}</say>"),
    "elements": template(elements(f"<k>{{{{ k }}}}<v>{BARE}</v>"), thought=THOUGHT, prompt="<hm>"),
    "printed elements": template(elements('<p k="{{ k }}">{{ v }}</p>')),
    "named elements": template(elements(f"<{{{{ k }}}}>{BARE}</{{{{ k }}}}>")),
}


@pytest.fixture
def tokenizer():
    return copy.copy(support.hub_tokenizer(inputs.SMOLLM))


@pytest.mark.parametrize("name", TEMPLATES)
def test_what_a_template_writes_comes_back(name, tokenizer):
    assert templates.judge(TEMPLATES[name], tokenizer) == ("round trip", "")


@pytest.mark.parametrize("name", TEMPLATES)
def test_random_replies_are_valid_after_pickling(name, tokenizer):
    tokenizer.chat_template = TEMPLATES[name]
    derived = Guide(Grammar.tools(samples.TOOLS, choice="required"), tokenizer).grammar
    grammar = pickle.loads(pickle.dumps(derived))
    parse = Guide(grammar, samples.vocabulary()).parse
    for text in samples.walks(grammar, 4, seed=random.Random(name).random()):
        calls = parse(text).calls
        assert calls, text
        for call in calls:
            jsonschema.validate(call.arguments, samples.SCHEMAS[call.name])
        assert_streams(parse, text, stride=23)


def test_a_template_that_cannot_be_followed_is_refused(tokenizer):
    tokenizer.chat_template = template(
        elements("<k>{{ k }}<v>{{ v | string | upper | e }} {{ v }}</v>")
    )
    with pytest.raises(GrammarError, match=r"cannot be followed.*name one of.*glm_4_7"):
        Guide(Grammar.tools(samples.TOOLS), tokenizer)


def test_without_calls_in_the_template_the_default_is_hermes_and_auto_raises(tokenizer):
    call = '<tool_call>{"name": "now", "arguments": {}}</tool_call>'
    assert Guide(Grammar.tools(samples.TOOLS), tokenizer).parse(call).calls
    grammar = Grammar.tools(samples.TOOLS, format="auto")
    with pytest.raises(GrammarError, match="finds no tool calls"):
        Guide(grammar, tokenizer)
    with pytest.raises(GrammarError, match="needs a tokenizer with a chat template"):
        Guide(grammar, support.byte_vocabulary())
    tokenizer.chat_template += "{% if tools %}Call as <tool_call>...{% endif %}"
    assert Guide(grammar, tokenizer).parse(call).calls


def test_a_reply_goes_back_into_the_chat(tokenizer):
    tokenizer.chat_template = TEMPLATES["a list"]
    reply = Reply("Wait.", [ToolCall("find", {"query": "é", "unit": "C"})], "I must look.")
    text = tokenizer.apply_chat_template([reply.to_message()], tokenize=False)
    guide = Guide(Grammar.tools(samples.TOOLS), tokenizer)
    assert guide.parse(text.removeprefix("<|assistant|>")) == reply
