"""The exceptions that fastguide raises for a grammar, and the way it warns."""

import copy
import inspect
import warnings
from typing import Any, NamedTuple, TypeVar

E = TypeVar("E", bound="GrammarError")

_LIBRARIES = ("fastguide", "torch", "transformers")
_MAX_REMEMBERED = 1_000
_warned: dict[Any, Any] = {}


class Option(NamedTuple):
    """A keyword argument that a hint recommends. The command line shows its flag instead."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        if isinstance(self.value, dict):
            return f"{self.name}={{{next(iter(self.value))!r}: ...}}"
        return f"{self.name}={'' if self.value is ... else self.value}"


class GrammarError(ValueError):
    """The grammar is malformed, matches nothing, or cannot be spelled with the vocabulary.

    Attributes:
        cause: What is wrong.
        place: Where, as a JSON pointer or as a line and column. It is None if no part is to blame.
        hint: What to do about it, or None.

    Examples:
        >>> Grammar.choice([])
        Traceback (most recent call last):
        fastguide.errors.GrammarError: there are no choices; give at least one
    """

    def __init__(
        self,
        cause: object = "",
        *,
        place: str | None = None,
        hint: str | None = None,
        options: tuple[Option, ...] = (),
    ) -> None:
        self.cause = str(cause)
        self.place = place
        self.hint = hint
        self.options = options  # Those that the hint names.
        self.context = ""  # What the message says before the cause.
        super().__init__(message_of(self, hint))


class UnsupportedError(GrammarError):
    r"""The input is well formed, but uses something that fastguide cannot honour.

    The message names the place. For a schema, `strict=False` leaves that keyword unenforced.

    Examples:
        >>> Grammar.regex(r"(.+)\1")
        Traceback (most recent call last):
        fastguide.errors.UnsupportedError: ...
    """


class LimitError(GrammarError):
    """The grammar needs more work, depth or memory than the limits allow.

    The message names the limit. Simplify the grammar, or raise that value in `fastguide.limits`.

    Examples:
        >>> Grammar.regex("a" * (limits.GRAMMAR_BYTES + 1))
        Traceback (most recent call last):
        fastguide.errors.LimitError: ...
    """

    row: int | None = None
    """From `mask_logits`, the row whose matcher reached the limit. No row has been masked."""


class CutOffError(ValueError):
    """A `Generator`'s output ended before it was complete.

    Attributes:
        text: What had been written.
        partial: The plain data that this text holds so far, or None if no value has begun.

    Examples:
        >>> generator, digits = Generator(model, tokenizer), Grammar.regex("[0-9]{99}")
        >>> try:
        ...     generator("Count.", digits, max_new_tokens=2, finish=False)
        ... except CutOffError as error:
        ...     error.text.isdigit()
        True
    """

    def __init__(self, message: str, text: str = "", partial: Any = None) -> None:
        super().__init__(message)
        self.text = text
        self.partial = partial


class RowWarning(UserWarning):
    """One row of a `Generator`'s call has failed, or its token limit has changed its value.

    Attributes:
        row: The prompt's place in the list.
        reason: What happened to it.
        cut_at: The token from which the limit changed the answer. It is None if the row failed, or
            if the limit only closed a thought.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     values = Generator(model, tokenizer)(["Is 7 prime?", None], bool)
        >>> [each.message.row for each in caught]
        [1]
    """

    def __init__(self, row: int, reason: str, cut_at: int | None = None) -> None:
        super().__init__(row, reason, cut_at)
        self.row = row
        self.reason = reason
        self.cut_at = cut_at

    def __str__(self) -> str:
        return f"row {self.row}: {self.reason}"


def message_of(error: GrammarError, hint: str | None) -> str:
    """An error's whole message, with its hint in these words."""
    return f"{error.context}{error.cause}; {hint}" if hint else error.context + error.cause


def with_context(error: E, context: str, place: str | None = None) -> E:
    """A copy whose message starts with more context. A new place replaces the old."""
    error = copy.copy(error)
    error.context = f"{context}: {error.context}"
    error.place = place or error.place
    error.args = (message_of(error, error.hint),)
    return error


def with_option(error: E, hint: str, option: Option) -> E:
    """A copy with one more way out, which names an option."""
    error = copy.copy(error)
    error.hint = f"{error.hint}, or {hint}" if error.hint else hint
    error.options = *error.options, option
    error.args = (message_of(error, error.hint),)
    return error


def incompatible_version(host: str, cause: str) -> RuntimeError:
    """The error for a host that has changed something that fastguide relies on."""
    return RuntimeError(
        f"fastguide does not fit this version of {host}: {cause}. "
        "Upgrade fastguide, or use a version that its docs list as tested"
    )


def warn(message: str | RowWarning, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into fastguide or transformers, however deep this is.

    Python would remember each message for ever, and in a server the clients choose them. So the
    record of what has been shown is kept here, and is bounded.
    """
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and str(frame.f_globals.get("__name__")).split(".")[0] in _LIBRARIES:
        frame = frame.f_back
    if len(_warned) > _MAX_REMEMBERED:
        _warned.clear()
    module = frame.f_globals.get("__name__", "<string>")
    file = frame.f_code.co_filename
    line = frame.f_lineno
    shown = None if isinstance(message, RowWarning) else _warned  # Each is about another value.
    warnings.warn_explicit(message, category, file, line, module, shown)
