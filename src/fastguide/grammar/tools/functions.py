"""What tools say beyond their grammar: descriptions for a prompt, and the types of arguments."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from fastguide.grammar.json_schema.python_types.adapters import adapter_of, as_function
from fastguide.grammar.tools import definitions


def for_chat_template(tools: Iterable[object]) -> list[dict[str, Any]]:
    """Return tools as OpenAI's definitions, which are what chat templates take."""
    return [{"type": "function", "function": _definition(tool)} for tool in tools]


def _definition(given: object) -> dict[str, Any]:
    tool = definitions.unwrap(given)
    name, schema, is_python_type = definitions.read_tool(tool, 0)
    if is_python_type:  # Our own schema spells out checks, at a length that would not help a model.
        schema = adapter_of(definitions.parameters_of(tool)).json_schema()
    description = tool.get("description") if isinstance(tool, Mapping) else tool.__doc__
    description = inspect.cleandoc(description or "")
    if isinstance(schema, tuple):
        syntax, definition = schema
        description = f"{description}\nIts input must match this {syntax}:\n{definition}".lstrip()
        schema = definitions.ANY_INPUT
    return {"name": name, "description": description, "parameters": schema}


def function_named(tools: Iterable[object], name: str) -> Any:
    """A stand-in that returns the arguments of that tool, or None if it is no Python function."""
    for tool in map(definitions.unwrap, tools):
        function = definitions.parameters_of(tool)
        if inspect.isroutine(function) and definitions.name_of(tool) == name:
            return as_function(function)
    return None
