"""What tools say beyond their grammar: descriptions for a prompt, and the types of arguments."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter

from fastguide.grammar.json_schema import exact_json
from fastguide.grammar.tools import definitions


def for_chat_template(tools: Iterable[object]) -> list[dict[str, Any]]:
    """Return tools as OpenAI's definitions, which are what chat templates take."""
    return [{"type": "function", "function": _definition(tool)} for tool in tools]


def _definition(given: object) -> dict[str, Any]:
    tool = definitions.unwrap(given)
    name, schema, is_python_type = definitions.read_tool(tool, 0)
    if is_python_type:  # Our own schema spells out checks, at a length that would not help a model.
        schema = TypeAdapter(definitions.parameters_of(tool)).json_schema()
    description = tool.get("description") if isinstance(tool, Mapping) else tool.__doc__
    description = inspect.cleandoc(description or "")
    if isinstance(schema, tuple):
        syntax, definition = schema
        description = f"{description}\nIts input must match this {syntax}:\n{definition}".lstrip()
        schema = definitions.ANY_INPUT
    return {"name": name, "description": description, "parameters": schema}


def with_types(tools: Iterable[object], name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments. A Python function's get its types, and its defaults are filled in."""
    for tool in map(definitions.unwrap, tools):
        function = definitions.parameters_of(tool)
        if inspect.isroutine(function) and definitions.name_of(tool) == name:
            typed: dict[str, Any] = _validator_of(function).validate_json(
                exact_json.dumps(arguments)
            )
            return typed
    plain: dict[str, Any] = exact_json.plain(arguments)
    return plain


def _validator_of(function: Callable[..., object]) -> TypeAdapter[Any]:
    """Make the validator of a function's arguments.

    pydantic validates a function's arguments by calling it, so it gets a stand-in.
    """

    @functools.wraps(function)
    def collect(**arguments: object) -> dict[str, object]:
        return arguments

    stand_in: Any = collect
    return TypeAdapter(stand_in)
