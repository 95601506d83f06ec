"""What each family's chat format writes for some calls. Nothing here comes from fastguide."""

import json

DSML, MINIMAX = "｜DSML｜", "]<]minimax[>["
_TYPES = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _bare(value):
    return value if isinstance(value, str) else _json(value)


def _each(arguments, template, separator=""):
    return separator.join(
        template.format(
            key=key,
            value=_bare(value),
            type=_TYPES.get(type(value), "number"),
            is_string=_json(isinstance(value, str)),
        )
        for key, value in arguments.items()
    )


def _gemma(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_gemma, value)) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else _json(value)


def _python(value):
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{_json(key)}: {_python(each)}" for key, each in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(_python, value)) + "]"
    return _json(value) if isinstance(value, str) else repr(value)


def _cohere(container):
    text = ""
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        kind = {str: "raw", list: "list", dict: "dict"}.get(type(value), "json")
        name = f' name="{key}"' if isinstance(container, dict) else ""
        content = _cohere(value) if kind in ("list", "dict") else _bare(value)
        text += f'<cofl:value{name} type="{kind}">{content}</cofl:value>'
    return text


def _minimax_m3(value):
    if not isinstance(value, list | dict):
        return _bare(value)
    parts = value.items() if isinstance(value, dict) else (("item", each) for each in value)
    return "".join(f"{MINIMAX}<{key}>{_minimax_m3(each)}{MINIMAX}</{key}>" for key, each in parts)


def _block(opening, call, separator="", closing="", write=_json):
    def reply(calls):
        each = (
            call.replace("NAME", name).replace("INDEX", str(n)).replace("ARGS", write(arguments))
            for n, (name, arguments) in enumerate(calls)
        )
        return opening + separator.join(each) + closing

    return reply


def _elements(template, separator=""):
    return lambda arguments: _each(arguments, template, separator)


def _dsml(block, space=""):
    invoke, parameter = f"{DSML}{space}invoke", f"{DSML}{space}parameter"
    element = f'<{parameter} name="{{key}}" string="{{is_string}}">{{value}}</{parameter}>'
    call = f'<{invoke} name="NAME">\nARGS\n</{invoke}>\n'
    return _block(f"\n\n<{DSML}{block}>\n", call, "", f"</{DSML}{block}>", _elements(element, "\n"))


_NAMED = '{"name": "NAME", "arguments": ARGS}'
_HERMES = _block("", f"<tool_call>\n{_NAMED}\n</tool_call>", "\n")
_QWEN = _block(
    *("", "<tool_call>\n<function=NAME>\nARGS</function>\n</tool_call>", "\n"),
    write=_elements("<parameter={key}>\n{value}\n</parameter>\n"),
)

CHAT_FORMATS = {
    "hermes": _HERMES,
    "qwen_3": _HERMES,
    "exaone": _block("", f"<tool_call>{_NAMED}</tool_call>", "\n"),
    "llama": _block("", '{"name": "NAME", "parameters": ARGS}', "; "),
    "qwen_3_5": _QWEN,
    "qwen_3_coder": _QWEN,
    "mimo": _block(
        *("", "<tool_call><function=NAME>ARGS</function></tool_call>"),
        write=_elements("<parameter={key}>{value}</parameter>"),
    ),
    "glm_4_7": _block(
        *("", "<tool_call>NAMEARGS</tool_call>"),
        write=_elements("<arg_key>{key}</arg_key><arg_value>{value}</arg_value>"),
    ),
    "deepseek_r1": _block(
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME\n```json\nARGS\n```<｜tool▁call▁end｜>",
        *("\n", "<｜tool▁calls▁end｜>"),
    ),
    "deepseek_v3_1": _block(
        *(
            "<｜tool▁calls▁begin｜>",
            "<｜tool▁call▁begin｜>NAME<｜tool▁sep｜>ARGS<｜tool▁call▁end｜>",
        ),
        closing="<｜tool▁calls▁end｜>",
    ),
    "deepseek_v3_2": _dsml("function_calls"),
    "deepseek_v4": _dsml("tool_calls"),
    "deepseek_v4_1": _dsml(" calls", " "),
    "minimax": _block(
        *("\n<minimax:tool_call>\n", '<invoke name="NAME">\nARGS</invoke>\n'),
        closing="</minimax:tool_call>",
        write=_elements('<parameter name="{key}">{value}</parameter>\n'),
    ),
    "minimax_m3": _block(
        *(f"{MINIMAX}<tool_call>\n", f'{MINIMAX}<invoke name="NAME">ARGS{MINIMAX}</invoke>\n'),
        closing=f"{MINIMAX}</tool_call>",
        write=_minimax_m3,
    ),
    "kimi": _block(
        "<|tool_calls_section_begin|>",
        "<|tool_call_begin|>functions.NAME:INDEX<|tool_call_argument_begin|>ARGS<|tool_call_end|>",
        closing="<|tool_calls_section_end|>",
    ),
    "kimi_k3": _block(
        "<|close|>response<|sep|><|open|>tools<|sep|>",
        '<|open|>call tool="NAME" index="INDEX"<|sep|>ARGS<|close|>call<|sep|>',
        closing="<|close|>tools<|sep|><|close|>message<|sep|>",
        write=_elements(
            '<|open|>argument key="{key}" type="{type}"<|sep|>{value}<|close|>argument<|sep|>'
        ),
    ),
    "cohere": _block(
        *("<cofl:tool_calls>", '<cofl:tool_call id="INDEX" name="NAME">ARGS</cofl:tool_call>'),
        closing="</cofl:tool_calls>",
        write=_cohere,
    ),
    "gemma_4": _block("", "<|tool_call>call:NAMEARGS<tool_call|>", write=_gemma),
    "harmony": _block(
        *("", " to=functions.NAME<|channel|>commentary json<|message|>ARGS<|call|>"),
        separator="<|start|>assistant",
    ),
    "pythonic": _block(
        *("[", "NAME(ARGS)", ", ", "]"),
        write=lambda arguments: ", ".join(
            f"{key}={_python(value)}" for key, value in arguments.items()
        ),
    ),
}
