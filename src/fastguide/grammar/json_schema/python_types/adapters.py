"""pydantic's `TypeAdapter`, also for the types and callables that it does not take as they are."""

import functools
import inspect
import operator
import types
import typing
from collections.abc import Callable
from typing import Any

import typing_extensions
from pydantic import PydanticUserError, TypeAdapter


def adapter_of(python_type: Any) -> TypeAdapter[Any]:
    if isinstance(python_type, TypeAdapter):
        return python_type
    try:
        return TypeAdapter(python_type)
    except PydanticUserError as error:
        if error.code != "typed-dict-version":  # Before Python 3.12, it refuses `typing`'s own.
            raise
    if inspect.isroutine(python_type):
        return TypeAdapter(as_function(python_type))
    return TypeAdapter(_with_backports(python_type, {}))


def as_function(given: Callable[..., object]) -> Any:
    """A plain function that takes what a callable still needs, and returns that by name.

    pydantic validates a function's arguments by calling it, so this also stands in for real ones.
    """
    inner: Any = inspect.unwrap(given, stop=lambda each: isinstance(each, functools.partial))
    bound: dict[str, object] = {}
    if isinstance(inner, functools.partial):
        given, bound = inner, inner.keywords
        signature = inspect.signature(functools.partial(inner.func, *inner.args, **bound))
        inner = inspect.unwrap(inner.func)
    else:
        signature = inspect.signature(given)
    is_routine = inspect.isroutine(inner)
    hints = typing.get_type_hints(
        inner if is_routine else type(inner).__call__, include_extras=True
    )

    def collect(**arguments: object) -> dict[str, object]:
        return arguments

    known: dict[type, Any] = {}
    needed = [each for name, each in signature.parameters.items() if name not in bound]
    annotations = {each.name: _with_backports(hints.get(each.name, Any), known) for each in needed}
    parameters = [each.replace(annotation=annotations[each.name]) for each in needed]
    function: Any = collect
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = annotations
    function.__name__ = getattr(given, "__name__", getattr(inner, "__name__", type(inner).__name__))
    function.__doc__ = given.__doc__ if hasattr(given, "__name__") else inner.__doc__
    return function


def _with_backports(annotation: Any, known: dict[type, Any]) -> Any:
    """The annotation, in which each `typing.TypedDict` is one of `typing_extensions`."""
    if typing.is_typeddict(annotation):
        return known.get(annotation) or _backport(annotation, known)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is None or origin is typing.Literal:
        return annotation
    converted = tuple(_with_backports(each, known) for each in arguments)
    if all(map(operator.is_, converted, arguments)):
        return annotation
    origin = typing.Union if origin is types.UnionType else origin
    return origin[converted if len(converted) > 1 else converted[0]]


def _backport(original: Any, known: dict[type, Any]) -> Any:
    make: Any = typing_extensions.TypedDict
    copy = known[original] = make(original.__name__, {})  # It is empty for now, as it may recur.
    own_name = {original.__name__: original}
    hints = typing.get_type_hints(original, localns=own_name, include_extras=True)
    fields = {key: _with_backports(each, known) for key, each in hints.items()}
    copy.__annotations__ = fields
    # With postponed annotations, the class itself cannot see a `NotRequired`.
    optional = {
        key for key, each in fields.items() if typing.get_origin(each) is typing.NotRequired
    }
    copy.__required_keys__ = original.__required_keys__ - optional
    copy.__optional_keys__ = original.__optional_keys__ | optional
    copy.__doc__ = original.__doc__
    if config := getattr(original, "__pydantic_config__", None):
        copy.__pydantic_config__ = config
    return copy
