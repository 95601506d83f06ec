"""Reading a file of prompts, for `fastguide generate --prompts`."""

import json
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from fastguide.grammar.input.files import decode

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


class Line(NamedTuple):
    labels: dict[str, object]  # What its line of output starts with.
    prompt: Any


def read_prompts(name: str) -> list[Line]:
    """A prompt from each line that is not blank. The whole file is checked before any is run."""
    data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    text = decode(data, name)
    is_json = Path(name).suffix.lower() in _JSON_SUFFIXES
    lines = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            if line.strip():
                lines.append(_from_json(line, number) if is_json else Line({"line": number}, line))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"line {number} of {name}: {error}") from None
    if not lines:
        raise ValueError(f"{name} holds no prompt")
    return lines


def _from_json(line: str, number: int) -> Line:
    labels: dict[str, object] = {"line": number}
    try:
        prompt = json.loads(line)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise ValueError(f"{cause}; each line must be a whole JSON value") from None
    if isinstance(prompt, dict):
        labels |= {"id": prompt["id"]} if "id" in prompt else {}
        prompt = prompt.get("prompt", prompt.get("messages"))
    is_chat = isinstance(prompt, list) and prompt and all(isinstance(m, dict) for m in prompt)
    if not (is_chat or isinstance(prompt, str)):
        raise ValueError(
            'expected a string, a list of messages, or an object with "prompt" or "messages"'
        )
    return Line(labels, prompt)
