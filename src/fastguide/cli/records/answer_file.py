"""The answers as JSON Lines, in the order of their records, so that a run can be resumed."""

import collections
import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from pydantic_core import from_json, to_json

from fastguide.cli.records.prompt_file import Record

_OUTCOMES = ("value", "warning", "error")


class AnswerFile:
    """`counts` says how many of its `length` lines have a "warning", or an "error"."""

    def __init__(self, file: TextIO) -> None:
        self.length = 0
        self.counts = collections.Counter[str]()
        self._file = file
        self._early: dict[int, dict[str, Any]] = {}

    def put(self, number: int, answer: dict[str, Any]) -> None:
        """Write a record's answer, as soon as all those before it have been written."""
        self._early[number] = answer
        while (line := self._early.pop(self.length, None)) is not None:
            if "value" in line:
                line["value"] = from_json(to_json(line["value"], inf_nan_mode="strings"))
            print(_spelled(line).decode(), file=self._file, flush=True)
            self.count(line)

    def count(self, answer: dict[str, Any]) -> None:
        self.length += 1
        self.counts.update(answer.keys() & _OUTCOMES)


@contextlib.contextmanager
def open_answers(
    name: str | None, resumes: bool, records: Iterable[Record]
) -> Iterator[AnswerFile]:
    """It never overwrites an answer."""
    if name is None:
        yield AnswerFile(sys.stdout)
        return
    if not resumes and os.path.isfile(name) and os.path.getsize(name):
        raise ValueError(f"{name} exists; pass --resume to go on with it, or remove it")
    with open(name, "a", encoding="utf-8", newline="\n") as file:
        answers = AnswerFile(file)
        if resumes:
            file.truncate(_count_earlier(name, iter(records), answers))
        yield answers


def _count_earlier(name: str, records: Iterator[Record], answers: AnswerFile) -> int:
    """Return the size of the whole lines. An interruption may have cut the last one short."""
    size = 0
    with open(name, "rb") as file:
        for number, data in enumerate(file, 1):
            record = next(records, None)
            start = record and _spelled(record.labels)[:-1] + b","
            is_whole = data.endswith(b"\n")
            if not (start and (data.startswith(start) or start.startswith(data))):
                raise ValueError(
                    f"line {number} of {name} is not the answer to record {number} of these "
                    "prompts; resume with the files of the first run, unchanged"
                )
            if is_whole:
                answers.count(json.loads(data))
                size += len(data)
    return size


def _spelled(line: dict[str, Any]) -> bytes:
    text = json.dumps(line, ensure_ascii=False, separators=(",", ":"))
    # A field may hold half of a surrogate pair, which is then escaped again.
    return text.encode(errors="backslashreplace")
