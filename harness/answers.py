"""Prompts whose wording varies, from SNIPS and BFCL, each with the grammar of its answer.

The data are not kept in the repository. SNIPS is from github.com/sonos/nlu-benchmark, and BFCL from
github.com/ShishirPatil/gorilla. Both are read from a folder that is laid out as those are.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fastguide import Grammar

_SNIPS = "2017-06-custom-intent-engines"
_BFCL = "berkeley-function-call-leaderboard/bfcl_eval/data"
_BFCL_PARTS = ("simple_python", "multiple", "live_simple")
_BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
_EXAMPLES = 3


class Question(NamedTuple):
    chat: list[dict[str, str]]
    grammar: Grammar


def snips(data: Path) -> Iterator[Question]:
    """Each intent has a schema of optional slots. Its first sentences are the prompt's examples."""
    for path in sorted((data / _SNIPS).glob("*/validate_*.json")):
        ((intent, sentences),) = json.loads(path.read_bytes()).items()
        texts = ["".join(part["text"] for part in each["data"]) for each in sentences]
        slots = [
            {part["entity"]: part["text"] for part in each["data"] if "entity" in part}
            for each in sentences
        ]
        names = sorted({name for each in slots for name in each})
        schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
        grammar = Grammar.json(schema, extra_keys=False)
        task = f"Extract the slots of the {intent} request as JSON. Slots: {', '.join(names)}."
        start = [_message("system", task)]
        for text, found in zip(texts[:_EXAMPLES], slots, strict=False):
            answer = json.dumps(found, sort_keys=True, ensure_ascii=False)
            start += [_message("user", text), _message("assistant", answer)]
        for text in texts[_EXAMPLES:]:
            yield Question([*start, _message("user", text)], grammar)


def bfcl(data: Path) -> Iterator[Question]:
    """Each question has functions of its own, and the answer is a call of one of them."""
    for part in _BFCL_PARTS:
        for line in (data / _BFCL / f"BFCL_v4_{part}.json").read_text("utf-8").splitlines():
            case = json.loads(line)
            functions = [
                each | {"parameters": _schema(each["parameters"])} for each in case["function"]
            ]
            listed = "\n".join(json.dumps(each, ensure_ascii=False) for each in functions)
            task = f'Call one of these functions, as {{"name": ..., "arguments": ...}}.\n{listed}'
            grammar = Grammar.json({"anyOf": list(map(_call_of, functions))}, extra_keys=False)
            yield Question([_message("system", task), *case["question"][0]], grammar)


def _message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def _call_of(function: dict[str, Any]) -> dict[str, Any]:
    properties = {"name": {"const": function["name"]}, "arguments": function["parameters"]}
    return {"type": "object", "properties": properties, "required": list(properties)}


def _schema(parameter: dict[str, Any]) -> dict[str, Any]:
    """BFCL names some types as Python does, and has keywords of its own."""
    schema = {
        name: parameter[name] for name in ("description", "enum", "required") if name in parameter
    }
    if (kind := parameter.get("type", "any")) != "any":
        schema["type"] = _BFCL_TYPES.get(kind, kind)
    if "items" in parameter:
        schema["items"] = _schema(parameter["items"])
    if "properties" in parameter:
        schema["properties"] = {
            name: _schema(each) for name, each in parameter["properties"].items()
        }
    return schema
