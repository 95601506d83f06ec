"""Tool calls, in the formats of the chat templates."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from fastguide.errors import GrammarError
from fastguide.grammar import json_schema
from fastguide.grammar.json_data import Json
from fastguide.grammar.json_schema import syntax
from fastguide.grammar.regex import python
from fastguide.grammar.tools import free_text
from fastguide.ir import expression as ex
from fastguide.ir.expression import Expression

Tool = tuple[str, Json, bool]
"""A name, the schema of the arguments, and whether that describes a Python type."""

_MODES = ("auto", "required", "none")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
_SPACE = ex.literals(["", " "])
_NEWLINE = ex.literals(["", "\n"])


def read_tools(tools: Iterable[object]) -> list[Tool]:
    if isinstance(tools, Mapping | str) or not isinstance(tools, Iterable):
        raise TypeError(f"expected a list of tools, got {type(tools).__name__}")
    read: dict[str, Tool] = {}
    for number, given in enumerate(tools):
        tool = _read_tool(given, number)
        if read.setdefault(tool[0], tool) is not tool:
            raise GrammarError(f"two tools are named {tool[0]!r}")
    return list(read.values())


def _read_tool(tool: object, number: int) -> Tool:
    if hasattr(tool, "model_dump") and not isinstance(tool, type):
        tool = tool.model_dump(exclude_none=True)
    if isinstance(tool, Mapping):
        tool = tool.get("function", tool)
    if isinstance(tool, Mapping):
        name = tool.get("name")
        given = next((tool[key] for key in _SCHEMA_KEYS if tool.get(key) is not None), None)
    elif callable(tool):
        name, given = getattr(tool, "__name__", None), tool
    else:
        raise TypeError(f"tool {number} must be a dict or a function, got {type(tool).__name__}")
    if not name or not isinstance(name, str) or not syntax.is_text(name):
        raise GrammarError(f"tool {number} has no name")
    try:
        schema, is_python_type = json_schema.read_schema(_NO_ARGUMENTS if given is None else given)
    except GrammarError as error:
        raise _within(name, error) from None
    if schema is True or (isinstance(schema, dict) and "type" not in schema):
        schema = {"type": "object", **({} if schema is True else schema)}
    if not isinstance(schema, dict) or schema["type"] not in ("object", ["object"]):
        raise GrammarError(f"the tool {name!r} must take an object, or arguments by name")
    return name, schema, is_python_type


def choose(tools: list[Tool], choice: str | Mapping[str, Any]) -> tuple[list[Tool], str]:
    """The tools that may be called, and one of `_MODES` or "named"."""
    if isinstance(choice, str) and choice in _MODES:
        if choice == "required" and not tools:
            raise GrammarError("a call is required, but there are no tools")
        return ([] if choice == "none" else tools), choice
    name = choice.get("function", choice).get("name") if isinstance(choice, Mapping) else choice
    if not (named := [tool for tool in tools if tool[0] == name]):
        raise GrammarError(f"choice must be one of {_MODES} or the name of a tool, got {choice!r}")
    return named, "named"


def lower(
    tools: list[Tool], format: str, mode: str, parallel: bool, options: json_schema.Options
) -> tuple[Expression, tuple[str, ...]]:
    if format not in _FORMATS:
        raise ValueError(f"format must be one of {list(_FORMATS)}, got {format!r}")
    arguments, unenforced = {}, []
    by_origin = [options, dataclasses.replace(options, is_python_type=True)]
    for name, schema, is_python_type in tools:
        try:
            arguments[name], pointers = json_schema.lower_schema(schema, by_origin[is_python_type])
            if arguments[name] is ex.NOTHING:
                raise json_schema.explain_unsatisfiable(schema, by_origin[is_python_type])
        except GrammarError as error:
            raise _within(name, error) from None
        unenforced += [name + pointer for pointer in pointers]
    calls = _FORMATS[format](arguments, None if parallel and mode != "named" else 0)
    if mode in ("required", "named"):
        return calls.alone, tuple(unenforced)
    return free_text.dispatch(calls.by_trigger, loops=parallel and calls.resumes), tuple(unenforced)


def _within(name: str, error: GrammarError) -> GrammarError:
    return type(error)(f"in the tool {name!r}: {error}")


class _Calls(NamedTuple):
    alone: Expression
    by_trigger: dict[str, Expression]  # What free text may turn into. Each starts with its key.
    resumes: bool  # Whether text may follow a call.


def _named_arguments(arguments: dict[str, Expression], key: str) -> Expression:
    """What follows `"name":` in a call, short of its closing brace."""
    infix = ex.concat(ex.literal(","), _SPACE, ex.literal(f'"{key}":'), _SPACE)
    options = [ex.concat(syntax.rest_of_key(name), infix, each) for name, each in arguments.items()]
    return ex.concat(_SPACE, syntax.QUOTE, ex.union(*options))


def _separated(call: Expression, separator: Expression, more: int | None) -> Expression:
    return ex.concat(call, ex.repeat(ex.concat(separator, call), 0, more))


def _hermes(arguments: dict[str, Expression], more: int | None) -> _Calls:
    body = ex.concat(ex.literal('{"name":'), _named_arguments(arguments, "arguments"))
    opening, closing = free_text.marker("<tool_call>"), free_text.marker("</tool_call>")
    call = ex.concat(opening, _NEWLINE, body, ex.literal("}"), _NEWLINE, closing)
    return _Calls(_separated(call, _NEWLINE, more), {"<tool_call>": call}, True)


def _llama3(arguments: dict[str, Expression], more: int | None) -> _Calls:
    rest = ex.concat(_named_arguments(arguments, "parameters"), ex.literal("}"))
    typed = ex.concat(ex.literal('{"type":'), _SPACE, ex.literal('"function",'), _SPACE)
    call = ex.concat(ex.union(ex.literal("{"), typed), ex.literal('"name":'), rest)
    tag = free_text.marker("<|python_tag|>")
    by_trigger = {
        start: ex.concat(ex.literal(start), more_of_it, rest)
        for start, more_of_it in {
            '{"name":': ex.BLANK,
            '{"type": "function"': ex.literals([', "name":', ',"name":']),
            '{"type":"function"': ex.literals([', "name":', ',"name":']),
        }.items()
    }
    alone = ex.concat(ex.optional(tag), _separated(call, ex.literals([";", "; ", "\n"]), more))
    return _Calls(alone, by_trigger | {"<|python_tag|>": ex.concat(tag, call)}, True)


def _mistral(arguments: dict[str, Expression], more: int | None) -> _Calls:
    call_id = ex.optional(ex.text(python.lower(', ?"id": ?"[a-zA-Z0-9]{9}"', 0)))
    body = _named_arguments(arguments, "arguments")
    call = ex.concat(ex.literal('{"name":'), body, call_id, ex.literal("}"))
    listed = _separated(call, ex.literals([",", ", "]), more)
    tag = free_text.marker("[TOOL_CALLS]")
    calls = ex.concat(tag, _SPACE, ex.literal("["), listed, ex.literal("]"))
    return _Calls(calls, {"[TOOL_CALLS]": calls}, False)


def _mistral_v11(arguments: dict[str, Expression], more: int | None) -> _Calls:
    call_id = ex.concat(free_text.marker("[CALL_ID]"), ex.text(python.lower("[a-zA-Z0-9]{9}", 0)))
    infix = ex.concat(ex.optional(call_id), free_text.marker("[ARGS]"))
    options = [ex.concat(ex.literal(name), infix, each) for name, each in arguments.items()]
    call = ex.concat(free_text.marker("[TOOL_CALLS]"), ex.union(*options))
    calls = _separated(call, ex.BLANK, more)
    return _Calls(calls, {"[TOOL_CALLS]": calls}, False)


_FORMATS: dict[str, Callable[[dict[str, Expression], int | None], _Calls]] = {
    "hermes": _hermes,
    "qwen": _hermes,
    "llama3": _llama3,
    "mistral": _mistral,
    "mistral-v11": _mistral_v11,
}
