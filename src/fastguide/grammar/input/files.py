"""Reading what users pass: the one place where files are decoded, and where JSON is parsed."""

import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TypeAlias, TypeGuard

from fastguide import limits
from fastguide.errors import GrammarError, with_context
from fastguide.grammar.input.hints import explain
from fastguide.grammar.input.size import check_json_text, check_size

Json: TypeAlias = "JsonObject | JsonArray | str | int | float | bool | None"
JsonArray: TypeAlias = list[Json] | tuple[Json, ...]  # A schema built in Python may hold tuples.
JsonObject: TypeAlias = dict[str, Json]

_MAX_CHARACTER_BYTES = 4


def are_strings(values: Iterable[Json]) -> TypeGuard[Collection[str]]:
    return {*map(type, values)} <= {str}


def decode(data: bytes, name: str) -> str:
    """A file's text, in the encodings that `json.loads` reads. `name` is for the error."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not {error.encoding}"
        raise with_context(
            GrammarError(cause, hint="save it as UTF-8"), f"cannot read {name}"
        ) from None


def parse_json(source: str | bytes | os.PathLike[str], what: str, complaint: str) -> Json:
    """Parse text or a file. A file whose name says so is read as YAML.

    Args:
        what: Its name in a `LimitError`, such as "schema".
        complaint: The start of the message for a fault in its syntax.
    """
    if isinstance(source, os.PathLike):
        text = decode(_read_bytes(source, what), os.fspath(source))
    else:
        text = source if isinstance(source, str) else decode(source, f"the {what}")
    try:
        if isinstance(source, os.PathLike) and is_yaml(source):
            from fastguide.grammar.input.yaml_data import parse_yaml

            document: Json = parse_yaml(text, what)
        else:
            check_json_text(text, what)  # Before the parser recurses into it.
            document = json.loads(text.removeprefix("\ufeff"))
    except GrammarError:
        raise
    except json.JSONDecodeError as error:
        raise with_context(explain(error), complaint) from None
    except ValueError as error:
        raise with_context(GrammarError(str(error)), complaint) from None
    return document


def is_yaml(path: os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".yaml", ".yml")


def _read_bytes(path: os.PathLike[str], what: str) -> bytes:
    with Path(path).open("rb") as file:
        data = file.read(_MAX_CHARACTER_BYTES * (limits.GRAMMAR_BYTES + 2))
    check_size(len(data) // _MAX_CHARACTER_BYTES - 1, what)
    return data
