"""JSON data, and the one place where schemas and structural tags are parsed."""

import json
import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TypeAlias, TypeGuard

from fastguide import limits
from fastguide.errors import GrammarError
from fastguide.grammar.input_limits import check_json_text, check_size
from fastguide.grammar.json_faults import explain

Json: TypeAlias = "JsonObject | JsonArray | str | int | float | bool | None"
JsonArray: TypeAlias = list[Json] | tuple[Json, ...]  # A schema built in Python may hold tuples.
JsonObject: TypeAlias = dict[str, Json]

_MAX_CHARACTER_BYTES = 4

_loads: Callable[..., Json] = json.loads


def are_strings(values: Iterable[Json]) -> TypeGuard[Collection[str]]:
    return {*map(type, values)} <= {str}


class _LimitedDecoder(json.JSONDecoder):
    """Refuses a text that is too large or too deep, before the parser recurses into it."""

    def __init__(self, what: str) -> None:  # It builds no scanner: `json.loads` has one ready.
        self._what = what

    def decode(self, s: str, _w: object = None) -> Json:
        check_json_text(s, self._what)
        return _loads(s.removeprefix("\ufeff"))


def parse_json(source: str | bytes | os.PathLike[str], what: str, complaint: str) -> Json:
    """Parse text or a file. `what` names it in a LimitError, and `complaint` starts any other.

    A file whose name says so is read as YAML.
    """
    try:
        if isinstance(source, str):
            return _LimitedDecoder(what).decode(source)
        data = source if isinstance(source, bytes) else _read_bytes(source, what)
        if isinstance(source, bytes) or not is_yaml(source):
            return _loads(data, cls=_LimitedDecoder, what=what)
        from fastguide.grammar.yaml_data import parse_yaml

        document: Json = parse_yaml(data.decode(json.detect_encoding(data)), what)
        return document
    except GrammarError:
        raise
    except json.JSONDecodeError as error:
        raise GrammarError(f"{complaint}: {explain(error)}") from None
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not {error.encoding}; save it as UTF-8"
        raise GrammarError(f"{complaint}: {cause}") from None
    except ValueError as error:
        raise GrammarError(f"{complaint}: {error}") from None


def is_yaml(path: os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".yaml", ".yml")


def _read_bytes(path: os.PathLike[str], what: str) -> bytes:
    with Path(path).open("rb") as file:
        data = file.read(_MAX_CHARACTER_BYTES * (limits.GRAMMAR_BYTES + 2))
    check_size(len(data) // _MAX_CHARACTER_BYTES - 1, what)
    return data
