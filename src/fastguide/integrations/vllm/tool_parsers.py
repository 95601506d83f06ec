"""Which of vLLM's tool parsers reads the calls that a model writes."""

import re
from typing import Any

from fastguide.grammar.markers import BAR, DSML, MINIMAX
from fastguide.templates import sample_call

# By how a chat template starts a call of NAME. Where several parsers read one format, the one named
# is that for which vLLM also builds a grammar.
_PARSERS = {
    r'<tool_call>\s*\{"name"': "hermes",
    r"<tool_call>\s*<function=": "qwen3_coder",
    r"<tool_call>NAME\s*<arg_key>": "glm47",
    r'\{"name": "NAME", "parameters"': "llama3_json",
    r"\[TOOL_CALLS\]": "mistral",
    r"to=functions\.NAME<\|channel\|>": "openai",
    r"<\|tool_call>call:": "gemma4",
    r"<start_function_call>": "functiongemma",
    r"<\|tool_calls_section_begin\|>": "kimi_k2",
    r"<\|close\|>response<\|sep\|><\|open\|>tools": "kimi_k3",
    rf"<{BAR}tool.calls.begin{BAR}><[^>]+>function<": "deepseek_v3",
    rf"<{BAR}tool.calls.begin{BAR}><[^>]+>NAME<": "deepseek_v31",
    f"<{DSML}function_calls>": "deepseek_v32",
    f"<{DSML}tool_calls>": "deepseek_v4",
    f"<{DSML} calls>": "deepseek_v41",
    "<minimax:tool_call>": "minimax_m2",
    f"{re.escape(MINIMAX)}<tool_call>": "minimax_m3",
    "<seed:tool_call>": "seed_oss",
    r"<\|tool_call_start\|>\[NAME": "lfm2",
    r"<function_calls>NAME\(": "olmo3",
    r"<\|tools_prefix\|>": "apertus",
    r'<function name="NAME"><param': "minicpm5",
    r"<ifm\|tool_calls>": "k2_horizon",
    r"<\|function_call\|>\{": "gigachat3",
    r"\[NAME\(": "pythonic",
}
# With this one, `tool_choice="required"` works even for a model that was not trained for tools.
_FOR_PLAIN_TEMPLATES = "hermes"


def tool_parser_for(tokenizer: Any) -> str | None:
    """The parser for a tokenizer's chat template, or None if it has none or none is known."""
    if not tokenizer.chat_template:
        return None
    call = sample_call(tokenizer, "NAME")
    if call is None:
        return _FOR_PLAIN_TEMPLATES
    return next((name for start, name in _PARSERS.items() if re.match(start, call.lstrip())), None)
