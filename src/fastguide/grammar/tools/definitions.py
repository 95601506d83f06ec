"""Reading tools, and the choice among them, as the providers' APIs define them."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fastguide.errors import GrammarError, with_context
from fastguide.grammar import json_schema
from fastguide.grammar.input.files import Json
from fastguide.grammar.input.hints import NearNames
from fastguide.grammar.json_schema.syntax import is_text

INPUT = "input"
"""The one argument of a custom tool, under the name that vLLM gives it."""

_MODES = ("auto", "required", "none")
_ANTHROPIC_MODES = {"auto": "auto", "any": "required", "none": "none"}
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_MISNOMERS = ("params", "arguments", "args", "schema", "properties", "required", "format")
_OF_RESULTS = ("outputSchema", "output_schema", "response", "returns", "return")
_NO_ARGUMENTS: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}
ANY_INPUT: dict[str, Any] = _NO_ARGUMENTS | {
    "properties": {INPUT: {"type": "string"}},
    "required": [INPUT],
}


class Tool(NamedTuple):
    name: str
    schema: Json  # For a custom tool with a grammar, a tuple of the syntax and the definition.
    is_python_type: bool


def read_tools(tools: Iterable[object]) -> list[Tool]:
    if isinstance(tools, Mapping | str) or not isinstance(tools, Iterable):
        raise TypeError(f"expected a list of tools, got {type(tools).__name__}")
    read: dict[str, Tool] = {}
    for number, given in enumerate(tools):
        tool = read_tool(unwrap(given), number)
        if read.setdefault(tool.name, tool) is not tool:
            raise GrammarError(f"two tools are named {tool.name!r}")
    return list(read.values())


def choose(tools: list[Tool], choice: str | Mapping[str, Any]) -> tuple[list[Tool], str]:
    """The tools that may be called, and one of `_MODES` or "named"."""
    if isinstance(choice, Mapping) and choice.get("type") == "allowed_tools":
        allowed = choice.get("allowed_tools", choice)
        listed = {
            tool.name: tool for each in allowed.get("tools", ()) for tool in _named(tools, each)
        }
        return choose(list(listed.values()), allowed.get("mode", "auto"))
    if isinstance(choice, Mapping) and choice.get("type") in _ANTHROPIC_MODES:
        return choose(tools, _ANTHROPIC_MODES[choice["type"]])
    if isinstance(choice, str) and choice in _MODES:
        if choice == "required" and not tools:
            raise GrammarError("a call is required, but there are no tools")
        return ([] if choice == "none" else tools), choice
    return _named(tools, choice), "named"


def within(name: str, error: GrammarError) -> GrammarError:
    return with_context(error, f"in the tool {name!r}")


def _named(tools: list[Tool], choice: str | Mapping[str, Any]) -> list[Tool]:
    name = _unwrapped(choice).get("name") if isinstance(choice, Mapping) else choice
    if not (named := [tool for tool in tools if tool.name == name]):
        raise GrammarError(f"choice must be one of {_MODES} or the name of a tool, got {choice!r}")
    return named


def _unwrapped(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """A flat dict. Chat completions nest what the other APIs write beside `type`."""
    inner = tool.get("function") or tool.get("custom")
    return {**tool, **inner} if isinstance(inner, Mapping) else tool


def unwrap(tool: object) -> Any:
    """One flat dict, or a function."""
    if hasattr(tool, "model_dump") and not isinstance(tool, type):
        tool = tool.model_dump(exclude_none=True)
    if isinstance(tool, Mapping):
        tool = tool["function"] if callable(tool.get("function")) else _unwrapped(tool)
    is_wrapped = hasattr(tool, "__wrapped__") or not inspect.isroutine(tool)
    if callable(tool) and is_wrapped and not isinstance(tool, type):
        from fastguide.grammar.json_schema.python_types.adapters import as_function

        return as_function(tool)
    return tool


def name_of(tool: object) -> object:
    return tool.get("name") if isinstance(tool, Mapping) else getattr(tool, "__name__", None)


def parameters_of(tool: object) -> Any:
    """The schema, type or function that describes a tool's arguments, or None."""
    if not isinstance(tool, Mapping):
        return tool
    return next((tool[key] for key in _SCHEMA_KEYS if tool.get(key) is not None), None)


def read_tool(tool: object, number: int) -> Tool:
    if not isinstance(tool, Mapping) and not callable(tool):
        raise TypeError(f"tool {number} must be a dict or a function, got {type(tool).__name__}")
    name = name_of(tool)
    given = parameters_of(tool)
    if not name or not isinstance(name, str) or not is_text(name):
        raise GrammarError(f"tool {number} has no name")
    try:
        if given is None and isinstance(tool, Mapping):
            given = _without_schema(tool)
            if isinstance(given, tuple):
                return Tool(name, given, False)
        schema, is_python_type = json_schema.read_schema(given, f"the schema of the tool {name!r}")
    except GrammarError as error:
        raise within(name, error) from None
    if schema is True or (isinstance(schema, dict) and "type" not in schema):
        schema = {"type": "object", **({} if schema is True else schema)}
    if not isinstance(schema, dict) or schema["type"] not in ("object", ["object"]):
        raise GrammarError(f"the tool {name!r} must take an object, or arguments by name")
    return Tool(name, schema, is_python_type)


def _without_schema(tool: Mapping[str, Any]) -> Mapping[str, object] | tuple[str, str]:
    """What a tool takes that has no schema, unless it has one under a key that is not read."""
    kind = tool.get("type") or "function"
    if kind not in ("function", "custom"):
        raise GrammarError(f"a tool of the type {kind!r} needs 'parameters', since none is known")
    for key, value in tool.items():
        if value is None or key in ("function", "custom", *_OF_RESULTS):
            continue
        if key == "format" and kind == "custom":
            continue
        if NearNames(["format"]).find(str(key)) or key in ("grammar", "definition"):
            raise GrammarError(
                f"{key!r} is not read", hint="a grammar is the 'format' of a custom tool"
            )
        is_schema = isinstance(value, Mapping) and ("properties" in value or "$ref" in value)
        if is_schema or key in _MISNOMERS or NearNames(_SCHEMA_KEYS).find(str(key)):
            raise GrammarError(f"{key!r} is not read", hint="did you mean 'parameters'?")
    return _custom_input(tool.get("format")) if kind == "custom" else _NO_ARGUMENTS


def _custom_input(format: object) -> Mapping[str, object] | tuple[str, str]:
    if format is None or format == {"type": "text"}:
        return ANY_INPUT
    if isinstance(format, Mapping) and format.get("type") == "grammar":
        grammar = format.get("grammar", format)
        if isinstance(grammar, Mapping) and grammar.get("syntax") in ("lark", "regex"):
            if isinstance(definition := grammar.get("definition"), str):
                return grammar["syntax"], definition
            raise GrammarError("its grammar needs a 'definition', as text")
    raise GrammarError(
        "its format must have the type 'text', or the type 'grammar' with a 'definition' and a "
        "'syntax' of 'lark' or 'regex'"
    )
