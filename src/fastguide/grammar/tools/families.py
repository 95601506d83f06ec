"""The formats of tool calls that have a name."""

from dataclasses import replace

from fastguide.grammar.markers import BAR, DSML, MINIMAX
from fastguide.grammar.tools.forms import Either, Family, Form, Pattern, Slot, Thought

NAME, JSON_NAME, ARGUMENTS = Slot
_SPACE = Either("", " ")
_NEWLINE = Either("", "\n")
_INDEX = Pattern("[0-9]{1,9}", is_id=True)
_MISTRAL_ID = Pattern("[a-zA-Z0-9]{9}", is_id=True)
_TOOL_CALL = ("<tool_call>", "</tool_call>")


def _loose_members(key: str) -> tuple[Form, ...]:
    return '"name":', _SPACE, JSON_NAME, ",", _SPACE, f'"{key}":', _SPACE, ARGUMENTS


def _json_in_tags(gap: str) -> Family:
    call = f'<tool_call>{gap}{{"name": ', JSON_NAME, ', "arguments": ', ARGUMENTS
    calls = ((*call, f"}}{gap}</tool_call>"),)
    return Family(calls, ("<tool_call>",), separator=_NEWLINE, markers=_TOOL_CALL)


def _function_elements(style: str, gap: str) -> Family:
    opening = f"<tool_call>{gap}<function="
    closing = f"{gap}</function>{gap}</tool_call>"
    call = opening, NAME, ">", ARGUMENTS, closing
    markers = (*_TOOL_CALL, "<function=", "</function>")
    return Family((call,), ("<tool_call>",), style, separator=_NEWLINE, markers=markers)


def _deepseek(name: str) -> str:
    return f"<{BAR}{name.replace(' ', chr(0x2581))}{BAR}>"


_CALLS_BEGIN = _deepseek("tool calls begin")
_CALLS_END = _deepseek("tool calls end")
_CALL_BEGIN = _deepseek("tool call begin")
_CALL_END = _deepseek("tool call end")
_SEP = _deepseek("tool sep")
_DEEPSEEK_V3_1 = Family(
    calls=((_CALL_BEGIN, NAME, _SEP, ARGUMENTS, _CALL_END),),
    triggers=(_CALLS_BEGIN,),
    style="json_line",
    opening=_CALLS_BEGIN,
    closing=_CALLS_END,
    markers=(_CALLS_BEGIN, _CALLS_END, _CALL_BEGIN, _CALL_END, _SEP),
)


def _dsml(style: str, block: str, invoke: str, text_may_follow: bool) -> Family:
    return Family(
        calls=((f'<{DSML}{invoke} name="', NAME, '">\n', ARGUMENTS, f"</{DSML}{invoke}>\n"),),
        triggers=(f"<{DSML}{block}>",),
        style=style,
        opening=f"<{DSML}{block}>\n",
        closing=f"</{DSML}{block}>",
        lead=Either("", "\n\n"),
        markers=(f"<{DSML}", f"</{DSML}"),
        text_may_follow=text_may_follow,
    )


_HERMES = Family(
    calls=(
        ("<tool_call>", _NEWLINE, "{", *_loose_members("arguments"), "}", _NEWLINE, "</tool_call>"),
    ),
    triggers=("<tool_call>",),
    separator=_NEWLINE,
    is_lenient=True,
)
_TYPE_MEMBER = ('"type":', _SPACE, '"function",', _SPACE)
_LLAMA3 = Family(
    calls=(("{", Either("", _TYPE_MEMBER), *_loose_members("parameters"), "}"),),
    triggers=('{"name":', '{"type": "function"', '{"type":"function"', "<|python_tag|>"),
    sure_signs=('"parameters":', "<|python_tag|>"),
    opening=Either("", "<|python_tag|>"),
    separator=Either(";", "; ", "\n"),
    thought=None,
    is_lenient=True,
)
_ID_MEMBER = (",", _SPACE, '"id":', _SPACE, '"', _MISTRAL_ID, '"')
_CALL_ID = Either("", ("[CALL_ID]", _MISTRAL_ID))
_CONTENT_TYPE = Either("", (_SPACE, "<|constrain|>", _SPACE, "json"), " json"), "<|message|>"
_CHANNEL = "<|channel|>", Either("commentary", "analysis")
_K3_BEFORE_TEXT = Either("", "<|open|>response<|sep|>")
_K3_AFTER_TEXT = "<|close|>response<|sep|>"
_K3_TOOLS = "<|open|>tools<|sep|>"

FAMILIES = {
    "minimax_m3": Family(
        calls=((f'{MINIMAX}<invoke name="', NAME, '">', ARGUMENTS, f"{MINIMAX}</invoke>\n"),),
        triggers=(f"{MINIMAX}<tool_call>",),
        style="minimax_m3_xml",
        opening=f"{MINIMAX}<tool_call>\n",
        closing=f"{MINIMAX}</tool_call>",
        markers=(MINIMAX,),
        thought=Thought("<mm:think>", "</mm:think>", empty=_NEWLINE),
    ),
    "minimax": Family(
        calls=(('<invoke name="', NAME, '">\n', ARGUMENTS, "</invoke>\n"),),
        triggers=("<minimax:tool_call>",),
        style="minimax_xml",
        opening="<minimax:tool_call>\n",
        closing="</minimax:tool_call>",
        lead=Pattern(r"\n{0,3}"),
        markers=("<minimax:tool_call>", "</minimax:tool_call>", "<invoke name=", "</invoke>"),
        thought=Thought(empty=_NEWLINE),
    ),
    "kimi_k3": Family(
        calls=(
            (
                *('<|open|>call tool="', NAME, '" index="', _INDEX, '"<|sep|>'),
                *(ARGUMENTS, "<|close|>call<|sep|>"),
            ),
        ),
        triggers=(_K3_TOOLS,),
        style="kimi_k3_xml",
        opening=_K3_TOOLS,
        closing="<|close|>tools<|sep|>",
        markers=("<|open|>", "<|close|>", "<|sep|>"),
        thought=Thought("<|open|>think<|sep|>", "<|close|>think<|sep|>", after=""),
        text_may_follow=False,
        lead=(_K3_BEFORE_TEXT, _K3_AFTER_TEXT),
        before_text=_K3_BEFORE_TEXT,
        after_text=_K3_AFTER_TEXT,
        bridge=_K3_AFTER_TEXT,
        ending="<|close|>message<|sep|>",
    ),
    "kimi": Family(
        calls=(
            (
                *("<|tool_call_begin|>functions.", NAME, ":", _INDEX),
                *("<|tool_call_argument_begin|>", ARGUMENTS, "<|tool_call_end|>"),
            ),
        ),
        triggers=("<|tool_calls_section_begin|>",),
        opening="<|tool_calls_section_begin|>",
        closing="<|tool_calls_section_end|>",
        markers=("<|tool_call",),
        call_id="functions.{name}:{id}",
    ),
    "cohere": Family(
        calls=(
            (
                '<cofl:tool_call id="',
                _INDEX,
                '" name="',
                NAME,
                '">',
                ARGUMENTS,
                "</cofl:tool_call>",
            ),
        ),
        triggers=("<cofl:tool_calls>",),
        style="cohere_xml",
        opening="<cofl:tool_calls>",
        closing="</cofl:tool_calls>",
        markers=("<cofl:", "</cofl:"),
        thought=Thought("<|START_THINKING|>", "<|END_THINKING|>", after=""),
    ),
    "gemma_4": Family(
        calls=(("<|tool_call>call:", NAME, ARGUMENTS, "<tool_call|>"),),
        triggers=("<|tool_call>",),
        style="gemma",
        markers=("<|tool_call>", "<tool_call|>", "<|channel>", "<channel|>"),
        thought=Thought("<|channel>thought\n", "<channel|>", after=""),
        sorts_keys=True,
    ),
    # Its last marker is a stop token for most hosts, and so may be left to them.
    "harmony": Family(
        calls=(
            (*_CHANNEL, " to=functions.", NAME, *_CONTENT_TYPE, ARGUMENTS),
            (" to=functions.", NAME, *_CHANNEL, *_CONTENT_TYPE, ARGUMENTS),
        ),
        triggers=(),
        separator=(Either("<|call|>", "<|end|>"), "<|start|>assistant"),
        closing=Either("<|call|>", ""),
        markers=("<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|call|>", "<|return|>"),
        thought=Thought(
            "<|channel|>analysis<|message|>",
            "<|end|>",
            after="<|start|>assistant",
            prompt_may_open=False,
        ),
        before_text=("<|channel|>", Either("final", "commentary"), "<|message|>"),
        bridge="<|end|><|start|>assistant",
        after_text=Either("<|return|>", "<|end|>", ""),
    ),
    "glm_4_7": Family(
        calls=(("<tool_call>", NAME, ARGUMENTS, "</tool_call>"),),
        triggers=("<tool_call>",),
        style="glm_xml",
        separator=_NEWLINE,
        markers=(*_TOOL_CALL, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
    ),
    "deepseek_v3_2": _dsml("deepseek_xml", "function_calls", "invoke", text_may_follow=True),
    "deepseek_v4": _dsml("deepseek_xml", "tool_calls", "invoke", text_may_follow=False),
    "deepseek_v4_1": _dsml("deepseek_v4_1_xml", " calls", " invoke", text_may_follow=False),
    "deepseek_r1": replace(
        _DEEPSEEK_V3_1,
        calls=(
            (f"{_CALL_BEGIN}function{_SEP}", NAME, "\n```json\n", ARGUMENTS, "\n```", _CALL_END),
        ),
        separator="\n",
    ),
    "deepseek_v3_1": _DEEPSEEK_V3_1,
    "mimo": _function_elements("mimo_xml", ""),
    "qwen_3_5": _function_elements("qwen_xml", "\n"),
    "qwen_3_coder": _function_elements("qwen_xml", "\n"),
    "exaone": _json_in_tags(""),
    "qwen_3": _json_in_tags("\n"),
    "hermes": _HERMES,
    "qwen": _HERMES,
    "mistral-v11": Family(
        calls=(("[TOOL_CALLS]", NAME, _CALL_ID, "[ARGS]", ARGUMENTS),),
        triggers=("[TOOL_CALLS]",),
        thought=Thought("[THINK]", "[/THINK]", after="", prompt_may_open=False),
        text_may_follow=False,
        is_lenient=True,
    ),
    "mistral": Family(
        calls=(("{", *_loose_members("arguments"), Either("", _ID_MEMBER), "}"),),
        triggers=("[TOOL_CALLS]",),
        opening=("[TOOL_CALLS]", _SPACE, "["),
        separator=(",", _SPACE),
        closing="]",
        thought=None,
        text_may_follow=False,
        is_lenient=True,
    ),
    "pythonic": Family(
        calls=((NAME, ARGUMENTS),),
        triggers=("[", "<|python_tag|>"),
        style="pythonic",
        opening=(Either("", "<|python_tag|>"), "["),
        separator=(",", _SPACE),
        closing="]",
        thought=None,
        text_may_precede=False,
    ),
    "llama": replace(_LLAMA3, is_lenient=False),
    "llama3": _LLAMA3,
}
