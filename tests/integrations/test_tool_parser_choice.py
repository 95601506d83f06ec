"""Which parser `fastguide serve` asks vLLM for. `engines/test_tool_parsers.py` runs those."""

import copy

import pytest

from fastguide.integrations.vllm.tool_parsers import tool_parser_for
from tests.generation import models


def template_with(call):
    return (
        "{% for message in messages %}{{ message.role }}:{{ message.content }}"
        "{% for each in message.tool_calls or [] %}{% set f = each.function %}"
        + call
        + "{% endfor %}\n{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
    )


@pytest.mark.parametrize(
    ("template", "parser"),
    [
        (None, None),
        (models.TEMPLATE, "hermes"),
        (template_with("<tool_call><function={{ f.name }}>{{ f.arguments }}"), "qwen3_coder"),
        (template_with("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"), "mistral"),
        (template_with("Please run {{ f.name }} on {{ f.arguments }}"), None),
    ],
)
def test_the_parser_follows_the_chat_template(template, parser):
    tokenizer = copy.deepcopy(models.tokenizer())
    tokenizer.chat_template = template
    assert tool_parser_for(tokenizer) == parser
