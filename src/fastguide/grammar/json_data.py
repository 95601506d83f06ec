"""JSON data, and the one place where schemas and structural tags are parsed."""

import json
import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TypeAlias, TypeGuard

from fastguide.errors import GrammarError
from fastguide.grammar.input_limits import check_json_text

Json: TypeAlias = "JsonObject | JsonArray | str | int | float | bool | None"
JsonArray: TypeAlias = list[Json] | tuple[Json, ...]  # A schema built in Python may hold tuples.
JsonObject: TypeAlias = dict[str, Json]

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
    """Parse text or a file. `what` names it in a LimitError, and `complaint` starts any other."""
    try:
        if isinstance(source, str):
            return _LimitedDecoder(what).decode(source)
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        return _loads(data, cls=_LimitedDecoder, what=what)
    except GrammarError:
        raise
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise GrammarError(f"{complaint}: {error.msg} at {place}") from None
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not {error.encoding}; save it as UTF-8"
        raise GrammarError(f"{complaint}: {cause}") from None
    except ValueError as error:
        raise GrammarError(f"{complaint}: {error}") from None
