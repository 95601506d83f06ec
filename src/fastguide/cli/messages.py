"""Text that comes from the command line, and messages that go to it."""

import sys

from fastguide.errors import GrammarError, Option, message_of


def as_utf8(given: str) -> str:
    """Read as UTF-8 the bytes that the locale could not decode. Paths must stay as they are."""
    return given.encode(errors="surrogateescape").decode(errors="surrogateescape")


def with_flags(message: object) -> str:
    """The message, with the command's flags where a hint names Python's arguments."""
    if not isinstance(message, GrammarError) or not message.hint:
        return str(message)
    hint = message.hint
    for option in message.options:
        hint = hint.replace(str(option), _flag(option))
    return message_of(message, hint)


def _flag(option: Option) -> str:
    match option:
        case Option("documents", dict(documents)):
            return f"--document {next(iter(documents))}=FILE"
        case Option("start"):
            return "--start RULE"
    return f"--{'' if option.value else 'no-'}{option.name.replace('_', '-')}"


def complain(message: object) -> None:
    print(f"fastguide: {with_flags(message)}", file=sys.stderr)
