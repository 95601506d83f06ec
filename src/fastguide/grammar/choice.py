"""A choice among literal strings."""

import enum
import types
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeAlias, Union, cast, get_args, get_origin

from fastguide.errors import GrammarError
from fastguide.grammar.input.size import check_size
from fastguide.ir.expression import Expression, literals

Choices: TypeAlias = Iterable[str] | type[enum.Enum] | object
"""`object` is for a `Literal[...]`, which has no type that a checker could name."""

_BYTES_PER_CHOICE = 8


def read_choices(choices: Choices) -> tuple[str, ...]:
    """The texts to choose from. A member of an Enum stands for its value."""
    texts = tuple(each if type(each) is str else _text_of(each) for each in _listed(choices))
    if not texts:
        raise GrammarError("there are no choices", hint="give at least one")
    check_size(sum(map(len, texts)) + _BYTES_PER_CHOICE * len(texts), "choice", "CHOICE_BYTES")
    return texts


def values_by_text(choices: Choices) -> dict[str, Any]:
    """Each text, and the member or value that it stands for."""
    values = literal_values(choices)
    if values is None:
        values = list(_listed(choices))
    return dict(zip(read_choices(list(map(_int_as_text, values))), values, strict=True))


def literal_values(annotation: object) -> list[object] | None:
    """The values of a `Literal`, an Enum, or a union or alias of such. None for any other type."""
    if type(annotation).__name__ == "TypeAliasType":
        return literal_values(cast(Any, annotation).__value__)
    if isinstance(annotation, enum.EnumType):
        return list(annotation)
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return literal_values(arguments[0])
    if origin in (Union, types.UnionType):
        parts = list(map(literal_values, arguments))
        return None if None in parts else [value for part in parts for value in part or ()]
    return list(arguments) if origin is Literal else None


def _listed(choices: Choices) -> Iterable[object]:
    if isinstance(choices, list | tuple):
        return choices
    if (values := literal_values(choices)) is not None:
        return map(_int_as_text, values)
    if isinstance(choices, str | bytes) or not isinstance(choices, Iterable) or get_origin(choices):
        got = repr(choices) if get_origin(choices) else type(choices).__name__
        raise TypeError(
            f"choices must be an iterable of strings, a Literal or an Enum, got {got}; "
            "put a single choice in a list"
        )
    return choices


def lower_choices(texts: tuple[str, ...]) -> Expression:
    try:
        return literals(texts)
    except UnicodeEncodeError as error:
        raise GrammarError(f"{error.object!r} holds a lone surrogate, which is no text") from None


def _int_as_text(value: object) -> object:
    return str(value) if isinstance(value, int) and not isinstance(value, enum.Enum) else value


def _text_of(choice: object) -> str:
    if isinstance(choice, enum.Enum) and isinstance(choice.value, str | int | float):
        return str(choice.value)
    if not isinstance(choice, str):
        raise TypeError(f"each choice must be a string, got {choice!r}")
    return str(choice)
