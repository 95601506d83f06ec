"""From a file's records to prompts."""

import contextlib
import io
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from fastguide.cli.records.json_values import JsonReader
from fastguide.cli.records.tables import read_table
from fastguide.cli.records.template import Template

FORMATS = ("lines", "csv", "tsv", "json", "jsonl")
_BY_SUFFIX = {f".{name}": name for name in FORMATS} | {".ndjson": "jsonl", ".tab": "tsv"}
_UNREAD_SUFFIXES = (".gz", ".ods", ".parquet", ".xls", ".xlsx", ".xml", ".yaml", ".yml", ".zip")
_OWN_KEYS = ("line", "item", "value", "warning", "error")
_PROMPT_KEYS = ("prompt", "messages")
_LIKE_JSON = re.compile(r'\s*(\{\s*"|\[\s*[{"])')
_START = 1 << 12  # Characters by which a file's format is told.


class Record(NamedTuple):
    labels: dict[str, object]  # What its line of output starts with: its place, and its fields.
    prompt: Any


class PromptFile:
    """It is read once to be checked and counted, and then again for each `iter`.

    Raises:
        ValueError: The file is malformed, or its meaning is unclear.
    """

    def __init__(self, data: IO[bytes], name: str, format: str | None, template: str | None):
        encoding = json.detect_encoding(data.read(4))
        self._file = io.TextIOWrapper(data, encoding)
        self._template = None if template is None else Template(template)
        try:
            self._format = format or self._format_of(Path(name).suffix.lower())
            self._count = sum(1 for _ in self)
            if not self._count:
                raise ValueError("it holds no prompt")
        except UnicodeDecodeError:
            raise ValueError(
                f"cannot read {name}: it is not {encoding}; save it as UTF-8"
            ) from None
        except ValueError as error:
            raise ValueError(f"cannot read {name}: {error}") from None

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Record]:
        self._file.seek(0)
        if self._format in ("csv", "tsv"):
            needed = self._template.names if self._template else ["prompt"]
            delimiter = "," if self._format == "csv" else "\t"
            for line, cells in read_table(self._file, needed, delimiter):
                yield self._record({"line": line}, line, cells)
        elif self._format == "lines":
            for line, text in enumerate(self._file, 1):
                if text.strip():
                    yield self._record({"line": line}, line, text.rstrip())
        elif self._is_an_array_of_records():
            for item, (line, value) in enumerate(self._json().items(), 1):
                yield self._record({"item": item}, line, value)
        else:
            for line, value in self._json().values():
                yield self._record({"line": line}, line, value)

    def _format_of(self, suffix: str) -> str:
        if suffix in _BY_SUFFIX:
            return _BY_SUFFIX[suffix]
        if suffix in _UNREAD_SUFFIXES:
            raise ValueError(f"a {suffix} file is not read; save it as CSV or JSON Lines")
        self._file.seek(0)
        start = self._file.read(_START)
        first, second, *_ = *filter(str.strip, start.split("\n")), "", ""
        if _LIKE_JSON.match(start):
            likely = "json"
        elif _is_a_table(first, second, "\t"):
            likely = "tsv"
        elif any(_is_a_table(first, second, each) for each in ",;"):
            likely = "csv"
        else:
            return "lines"
        raise ValueError(
            f"its name does not give its format, and it looks like {likely.upper()}; pass "
            f"--format {likely}, or --format lines for a prompt on each line"
        )

    def _json(self) -> JsonReader:
        self._file.seek(0)
        reader = JsonReader(self._file)
        reader.peek()
        return reader

    def _is_an_array_of_records(self) -> bool:
        """An array of messages is a chat, as a line of JSON Lines may be."""
        reader = self._json()
        if reader.peek() != "[":
            return False
        _, first = next(reader.items(), (0, None))
        is_message = isinstance(first, dict) and {"role", "content"} <= first.keys()
        return bool(self._template) or not is_message

    def _record(self, place: dict[str, object], line: int, given: Any) -> Record:
        fields = dict(given) if isinstance(given, dict) else {"prompt": given}
        if self._template:
            if missing := [name for name in self._template.names if name not in fields]:
                raise ValueError(
                    f"line {line} has no field {missing[0]!r}, only {list(fields)}; in --template, "
                    "double any brace that is no field's"
                )
            prompt: Any = self._template.fill(fields)
        else:
            prompt = _take_prompt(fields, line)
        return Record(place | _labels(fields if isinstance(given, dict) else {}), prompt)


@contextlib.contextmanager
def open_prompts(name: str, format: str | None, template: str | None) -> Iterator[PromptFile]:
    """A pipe can be read only once, so it is copied to a temporary file."""
    with contextlib.ExitStack() as stack:
        data: IO[bytes] = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
        if name == "-" or not data.seekable():
            shutil.copyfileobj(data, copy := stack.enter_context(tempfile.TemporaryFile()))
            copy.seek(0)
            data = copy
        yield PromptFile(data, "standard input" if name == "-" else name, format, template)


def _is_a_table(first: str, second: str, delimiter: str) -> bool:
    """Whether the first line is a header. Prose has a space after a comma, and headers rarely."""
    is_header = re.fullmatch(rf'"?[\w .-]*"?({delimiter}"?\w[\w .-]*"?)+', first)
    return bool(is_header) and second.count(delimiter) >= first.count(delimiter)


def _take_prompt(fields: dict[str, Any], line: int) -> Any:
    names = list(fields)
    key = next((key for key in _PROMPT_KEYS if fields.get(key) is not None), None)
    prompt = key and fields.pop(key)
    is_chat = isinstance(prompt, list) and prompt and all(isinstance(m, dict) for m in prompt)
    if not (is_chat or isinstance(prompt, str)):
        advice = "" if key else f"; it has {names}, of which --template can make a prompt"
        raise ValueError(
            f"line {line}: expected a string, a list of messages, or an object with one of those "
            f'as "prompt" or "messages"{advice}'
        )
    return prompt


def _labels(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields, with a prefix for each whose name the output needs."""

    def free(name: str) -> str:
        longer = f"input_{name}"
        return free(longer) if longer in fields else longer

    return {free(name) if name in _OWN_KEYS else name: each for name, each in fields.items()}
