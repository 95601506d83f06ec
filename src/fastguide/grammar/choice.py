"""A choice among literal strings."""

import enum
from collections.abc import Iterable

from fastguide.errors import GrammarError
from fastguide.grammar.input_limits import check_size
from fastguide.ir.expression import Expression, literals

_BYTES_PER_CHOICE = 8


def read_choices(choices: Iterable[str] | type[enum.Enum]) -> tuple[str, ...]:
    """The texts to choose from. A member of an Enum stands for its value."""
    if isinstance(choices, str | bytes) or not isinstance(choices, Iterable):
        raise TypeError(
            f"choices must be an iterable of strings or an Enum, got {type(choices).__name__}; "
            "put a single choice in a list"
        )
    texts = tuple(choice if type(choice) is str else _text_of(choice) for choice in choices)
    if not texts:
        raise GrammarError("there are no choices; give at least one")
    check_size(sum(map(len, texts)) + _BYTES_PER_CHOICE * len(texts), "choice", "CHOICE_BYTES")
    return texts


def lower_choices(texts: tuple[str, ...]) -> Expression:
    try:
        return literals(texts)
    except UnicodeEncodeError as error:
        raise GrammarError(f"{error.object!r} holds a lone surrogate, which is no text") from None


def _text_of(choice: object) -> str:
    if isinstance(choice, enum.Enum) and isinstance(choice.value, str | int | float):
        return str(choice.value)
    if not isinstance(choice, str):
        raise TypeError(f"each choice must be a string, got {choice!r}")
    return str(choice)
