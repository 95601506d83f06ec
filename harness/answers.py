"""Prompts whose wording varies, from SNIPS and BFCL, each with its schema and its right answer.

The data are not kept in the repository. SNIPS is from github.com/sonos/nlu-benchmark, and BFCL from
github.com/ShishirPatil/gorilla. Both are read from a folder that is laid out as those are.
"""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_SNIPS = "2017-06-custom-intent-engines"
_BFCL = "berkeley-function-call-leaderboard/bfcl_eval/data"
_BFCL_PARTS = ("simple_python", "multiple", "live_simple")
_BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
_EXAMPLES = 3

_BFCL_TASK = 'Call one of the functions, as {"name": ..., "arguments": ...}.'
_BOOKING = {
    "name": "book_table",
    "description": "Book a table at a restaurant.",
    "parameters": {
        "type": "dict",
        "properties": {
            "restaurant": {"type": "string"},
            "guests": {"type": "integer"},
            "outdoors": {"type": "boolean"},
        },
        "required": ["restaurant"],
    },
}
_BOOKING_REQUEST = "We want to sit outdoors, all 4 of us, at Luigi's."
_BOOKING_ARGUMENTS = {"restaurant": "Luigi's", "guests": 4, "outdoors": True}


class Question(NamedTuple):
    chat: list[dict[str, str]]
    schema: dict[str, Any]
    truth: Any


def snips(data: Path, are_examples_in_order: bool = True) -> Iterator[Question]:
    """Each intent has a schema of optional slots. Its first sentences are the prompt's examples.

    An example's keys follow either the schema or its sentence.
    """
    for path in sorted((data / _SNIPS).glob("*/validate_*.json")):
        ((intent, sentences),) = json.loads(path.read_bytes()).items()
        texts = ["".join(part["text"] for part in each["data"]) for each in sentences]
        slots = [
            {part["entity"]: part["text"] for part in each["data"] if "entity" in part}
            for each in sentences
        ]
        names = sorted({name for each in slots for name in each})
        properties = {name: {"type": "string"} for name in names}
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        task = f"Extract the slots of the {intent} request as JSON. Slots: {', '.join(names)}."
        start = [_message("system", task)]
        for text, found in zip(texts[:_EXAMPLES], slots, strict=False):
            answer = json.dumps(found, sort_keys=are_examples_in_order, ensure_ascii=False)
            start += [_message("user", text), _message("assistant", answer)]
        for text, found in zip(texts[_EXAMPLES:], slots[_EXAMPLES:], strict=True):
            yield Question([*start, _message("user", text)], schema, found)


def slots_found(answer: Any, truth: dict[str, str]) -> tuple[int, int, int]:
    """How many slots are right, how many the answer has, and how many it should have."""
    given = answer if isinstance(answer, dict) else {}
    right = sum(_plain(given.get(name)) == _plain(text) for name, text in truth.items())
    return right, len(given), len(truth)


def bfcl(data: Path, is_example_in_order: bool = True) -> Iterator[Question]:
    """Each question has functions of its own, and the answer is a call of one of them.

    One example comes first, whose arguments follow either its schema or its sentence.
    """
    arguments = [*_BOOKING_ARGUMENTS.items()][:: 1 if is_example_in_order else -1]
    call = {"name": _BOOKING["name"], "arguments": dict(arguments)}
    start = [
        _message("system", _BFCL_TASK),
        _message("user", _asking([_BOOKING], _BOOKING_REQUEST)),
        _message("assistant", json.dumps(call)),
    ]
    for part in _BFCL_PARTS:
        name = f"BFCL_v4_{part}.json"
        cases, truths = (_lines(data / _BFCL / each / name) for each in ("", "possible_answer"))
        for case, truth in zip(cases, truths, strict=True):
            request = "\n".join(message["content"] for message in case["question"][0])
            chat = [*start, _message("user", _asking(case["function"], request))]
            schema = {"anyOf": list(map(_call_of, case["function"]))}
            yield Question(chat, schema, truth["ground_truth"][0])


def is_right_call(answer: Any, truth: dict[str, Any]) -> bool:
    ((name, accepted),) = truth.items()
    is_named = isinstance(answer, dict) and answer.get("name") == name
    return is_named and _is_accepted(answer.get("arguments"), accepted)


def _is_accepted(value: Any, accepted: Any) -> bool:
    """In a dict, BFCL lists each key's accepted values. Among them, "" admits leaving it out."""
    if isinstance(accepted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= accepted.keys()
            and all(
                any(_is_accepted(value.get(key, ""), each) for each in _as_list(options))
                for key, options in accepted.items()
            )
        )
    if isinstance(accepted, list):
        pairs = itertools.zip_longest(_as_list(value), accepted)
        return isinstance(value, list) and all(itertools.starmap(_is_accepted, pairs))
    return _plain(value) == _plain(accepted)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _plain(value: Any) -> Any:
    """A string as BFCL compares it."""
    return re.sub(r"[ ,./\-_*^]", "", value.lower()) if isinstance(value, str) else value


def _lines(path: Path) -> list[Any]:
    return list(map(json.loads, path.read_text("utf-8").splitlines()))


def _asking(functions: list[dict[str, Any]], request: str) -> str:
    described = (each | {"parameters": _schema(each["parameters"])} for each in functions)
    listed = "\n".join(json.dumps(each, ensure_ascii=False) for each in described)
    return f"Functions:\n{listed}\n\nRequest: {request}"


def _message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def _call_of(function: dict[str, Any]) -> dict[str, Any]:
    arguments = _schema(function["parameters"])
    properties = {"name": {"const": function["name"]}, "arguments": arguments}
    return _closed({"type": "object", "properties": properties, "required": list(properties)})


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema with no key but those that it lists, so that every engine reads it alike."""
    if "items" in schema:
        schema = schema | {"items": _closed(schema["items"])}
    if "properties" not in schema:
        return schema
    properties = {name: _closed(each) for name, each in schema["properties"].items()}
    return schema | {"properties": properties, "additionalProperties": False}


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
