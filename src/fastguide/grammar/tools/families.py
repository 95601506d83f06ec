"""How each family of models writes a tool call, as data.

A *form* is a text, a slot, an `Either`, a `Pattern`, or a tuple of forms in a row. Parts of a text
like `<name>` may be special tokens.
"""

import enum
from dataclasses import dataclass, replace
from typing import TypeAlias

from fastguide.errors import GrammarError
from fastguide.grammar.markers import BAR, DSML, MINIMAX


class Slot(enum.Enum):
    NAME = enum.auto()  # The tool's name, as it is.
    JSON_NAME = enum.auto()  # The same, as a JSON string.
    ARGUMENTS = enum.auto()


class Either:
    def __init__(self, *options: "Form") -> None:
        self.options = options


@dataclass(frozen=True)
class Pattern:
    regex: str
    is_id: bool = False  # It is the id of its call.


Form: TypeAlias = "str | Slot | Either | Pattern | tuple[Form, ...]"


@dataclass(frozen=True)
class Thought:
    opening: str = "<think>"
    closing: str = "</think>"
    after: Form = Pattern(r"\n{0,2}")
    prompt_may_open: bool = True
    may_close_at_once: bool = False  # A reply without reasoning may start with `closing`.


@dataclass(frozen=True)
class Family:
    """Calls come in a block: `opening`, the calls with a `separator` between them, `closing`."""

    calls: tuple[tuple[Form, ...], ...]  # The ways to write one: a name's slot, then `ARGUMENTS`.
    triggers: tuple[str, ...]  # Each block starts with one, and text holds none.
    style: str = "json"  # Of the arguments.
    opening: Form = ""
    separator: Form = ""
    closing: Form = ""
    lead: Form = ""  # Before a block that no text precedes.
    markers: tuple[str, ...] = ()  # A reader would misread these, so no text or string holds one.
    thought: Thought | None = Thought()
    text_may_precede: bool = True  # Otherwise a reply is text or calls, as its start tells.
    text_may_follow: bool = True
    before_text: Form = ""
    after_text: Form = ""
    ending: Form = ""
    is_lenient: bool = False  # An integer may be written `1.0`, and text may hold a thought.
    call_id: str = "{id}"  # How its chat template wants the id that the model wrote.
    sorts_keys: bool = False  # Its chat template does, so keys may come in any order.
    clues: tuple[str, ...] = ()  # A chat template with all of these is of this family.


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


def _function_elements(style: str, gap: str, clues: tuple[str, ...]) -> Family:
    opening = f"<tool_call>{gap}<function="
    closing = f"{gap}</function>{gap}</tool_call>"
    call = opening, NAME, ">", ARGUMENTS, closing
    markers = (*_TOOL_CALL, "<function=", "</function>")
    return Family(
        (call,), ("<tool_call>",), style, separator=_NEWLINE, markers=markers, clues=clues
    )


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
    clues=(_CALLS_BEGIN,),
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
        clues=(DSML, f"{block}>"),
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
    opening=Either("", "<|python_tag|>"),
    separator=Either(";", "; ", "\n"),
    thought=None,
    is_lenient=True,
)
_ID_MEMBER = (",", _SPACE, '"id":', _SPACE, '"', _MISTRAL_ID, '"')
_CALL_ID = Either("", ("[CALL_ID]", _MISTRAL_ID))
_CONSTRAIN = "<|constrain|>json<|message|>"
_K3_TOOLS = "<|open|>tools<|sep|>"

# `format="auto"` takes the first whose clues fit, so the more particular come first.
FAMILIES = {
    "minimax_m3": Family(
        calls=((f'{MINIMAX}<invoke name="', NAME, '">', ARGUMENTS, f"{MINIMAX}</invoke>\n"),),
        triggers=(f"{MINIMAX}<tool_call>",),
        style="minimax_m3_xml",
        opening=f"{MINIMAX}<tool_call>\n",
        closing=f"{MINIMAX}</tool_call>",
        markers=(MINIMAX,),
        thought=Thought("<mm:think>", "</mm:think>", may_close_at_once=True),
        clues=(MINIMAX,),
    ),
    "minimax": Family(
        calls=(('<invoke name="', NAME, '">\n', ARGUMENTS, "</invoke>\n"),),
        triggers=("<minimax:tool_call>",),
        style="minimax_xml",
        opening="<minimax:tool_call>\n",
        closing="</minimax:tool_call>",
        lead=Pattern(r"\n{0,3}"),
        markers=("<minimax:tool_call>", "</minimax:tool_call>", "<invoke name=", "</invoke>"),
        thought=Thought(may_close_at_once=True),
        clues=("<minimax:tool_call>",),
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
        before_text=Either("", "<|open|>response<|sep|>"),
        after_text="<|close|>response<|sep|>",
        ending="<|close|>message<|sep|>",
        clues=("<|open|>", "<|sep|>"),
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
        clues=("<|tool_calls_section_begin|>",),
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
        clues=("<cofl:tool_call",),
    ),
    "gemma_4": Family(
        calls=(("<|tool_call>call:", NAME, ARGUMENTS, "<tool_call|>"),),
        triggers=("<|tool_call>",),
        style="gemma",
        markers=("<|tool_call>", "<tool_call|>", "<|channel>", "<channel|>"),
        thought=Thought("<|channel>thought\n", "<channel|>", after=""),
        sorts_keys=True,
        clues=("<|tool_call>",),
    ),
    # Its last marker is a stop token for most hosts, and so may be left to them.
    "harmony": Family(
        calls=(
            ("<|channel|>commentary to=functions.", NAME, _SPACE, _CONSTRAIN, ARGUMENTS),
            (
                *(" to=functions.", NAME, "<|channel|>commentary "),
                *(Either(_CONSTRAIN, "json<|message|>"), ARGUMENTS),
            ),
        ),
        triggers=(),
        separator="<|call|><|start|>assistant",
        closing=Either("<|call|>", ""),
        markers=("<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|call|>", "<|return|>"),
        thought=Thought(
            "<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant", prompt_may_open=False
        ),
        text_may_precede=False,
        before_text="<|channel|>final<|message|>",
        after_text=Either("<|return|>", "<|end|>", ""),
        clues=("<|channel|>", "commentary"),
    ),
    "glm_4_7": Family(
        calls=(("<tool_call>", NAME, ARGUMENTS, "</tool_call>"),),
        triggers=("<tool_call>",),
        style="glm_xml",
        separator=_NEWLINE,
        markers=(*_TOOL_CALL, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
        clues=("<tool_call>", "<arg_key>"),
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
        clues=(_CALLS_BEGIN, "```json"),
    ),
    "deepseek_v3_1": _DEEPSEEK_V3_1,
    "mimo": _function_elements("mimo_xml", "", ("<tool_call><function=",)),
    "qwen_3_5": _function_elements("qwen_xml", "\n", ("<tool_call>", "<function=", "<think>")),
    "qwen_3_coder": _function_elements("qwen_xml", "\n", ("<tool_call>", "<function=")),
    "exaone": replace(_json_in_tags(""), clues=('<tool_call>{"name"', "<think>")),
    "qwen_3": replace(_json_in_tags("\n"), clues=('<tool_call>\n{"name"', "<think>")),
    "hermes": replace(_HERMES, clues=(*_TOOL_CALL, '"name"', '"arguments"')),
    "qwen": _HERMES,
    "mistral-v11": Family(
        calls=(("[TOOL_CALLS]", NAME, _CALL_ID, "[ARGS]", ARGUMENTS),),
        triggers=("[TOOL_CALLS]",),
        thought=Thought("[THINK]", "[/THINK]", after="", prompt_may_open=False),
        text_may_follow=False,
        is_lenient=True,
        clues=("[TOOL_CALLS]", "[ARGS]"),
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
        clues=("[TOOL_CALLS]",),
    ),
    "pythonic": Family(
        calls=((NAME, ARGUMENTS),),
        triggers=("[",),
        style="pythonic",
        opening="[",
        separator=(",", _SPACE),
        closing="]",
        thought=None,
        text_may_precede=False,
        clues=("[func_name1(",),
    ),
    "llama": replace(_LLAMA3, is_lenient=False, clues=("<|start_header_id|>", '"parameters"')),
    "llama3": _LLAMA3,
}


def family_of(tokenizer: object) -> str:
    """The name of the family whose calls the chat template writes."""
    template = getattr(tokenizer, "chat_template", None)
    if isinstance(template, dict):
        template = template.get("tool_use", template.get("default"))
    way_out = f"name one of {', '.join(sorted(FAMILIES))}"
    if not isinstance(template, str):
        raise GrammarError(
            'format="auto" needs a tokenizer with a chat template', hint=f"{way_out}"
        )
    template = template.replace("\\n", "\n").replace('\\"', '"')  # As Jinja reads its strings.
    for name, family in FAMILIES.items():
        if family.clues and all(clue in template for clue in family.clues):
            return name
    raise GrammarError(
        'format="auto" finds no known tool calls in the chat template', hint=f"{way_out}"
    )
