"""A few made-up requests and answers, from which a new drafter learns how JSON is usually written.

They go through the vocabulary's own tokenizer, so no weight depends on any one vocabulary.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

_RECORDS: list[tuple[str, dict[str, Any]]] = [
    (
        "Read this note.\n\nNadia Ferreira, 52, teaches chemistry in Porto Alegre and has two cats.",
        {"name": "Nadia Ferreira", "age": 52, "subject": "chemistry", "home_town": "Porto Alegre"},
    ),
    (
        "Please reserve 3 seats on the ferry from Tallinn to Helsinki for next Friday.",
        {
            "name": "reserve_seats",
            "arguments": {"count": 3, "origin": "Tallinn", "destination": "Helsinki"},
        },
    ),
    (
        "Give the record of this part as JSON: KX-2041 (brass hinge) costs 7.85 each, and we have 1200 in the warehouse.",
        {"part_code": "KX-2041", "description": "brass hinge", "price": 7.85, "stock": 1200},
    ),
    (
        "Turn the recipe into JSON.\nThe soup needs leeks, white beans and smoked paprika. It is vegan, and takes 40 minutes.",
        {"ingredients": ["leeks", "white beans", "smoked paprika"], "is_vegan": True, "time": 40},
    ),
    (
        "The Glass Orchard by Tomas Wrede came out on 2019-05-14. I lent it to a friend.",
        {
            "book": {"title": "The Glass Orchard", "author": "Tomas Wrede"},
            "published": "2019-05-14",
            "on_shelf": False,
        },
    ),
    (
        "What is the volume of a tank that is 12 meters long, 4 meters wide and 2 deep?",
        {
            "name": "tank.volume",
            "arguments": {"length": 12, "width": 4, "depth": 2, "unit": "meters"},
        },
    ),
    (
        "List the teams.\n\nFinal scores: Red Kites 21, Otters 17. Send corrections to results@league.org today.",
        {
            "teams": [{"team": "Red Kites", "points": 21}, {"team": "Otters", "points": 17}],
            "contact": "results@league.org",
            "remark": "a close match",
        },
    ),
]
_PROSE = (
    "Why do the leaves of a tree change colour in the autumn?",
    "As the days get shorter, the tree stops making the green pigment that it needs for food. That "
    "lets yellow and red show, which were in the leaves all along. Then they dry out, and fall.",
)
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Lesson(NamedTuple):
    messages: list[str]
    schema: dict[str, Any] | None  # None for free text.
    answer: str


def lessons() -> Iterator[Lesson]:
    """Each record comes on one line and indented, once with its schema in the prompt."""
    for turn in range(2):
        yield Lesson([_PROSE[0]], None, _PROSE[1])
        for number, (request, record) in enumerate(_RECORDS):
            schema = _schema_of(record)
            shown = [json.dumps(schema)] if (number // 2 + turn) % 2 else []
            indent = 2 if (number + turn) % 2 else None
            yield Lesson([*shown, request], schema, json.dumps(record, indent=indent))


def _schema_of(value: object) -> dict[str, Any]:
    if isinstance(value, list):
        return {"type": "array", "items": _schema_of(value[0])}
    if not isinstance(value, dict):
        return {"type": _TYPES[type(value)]}
    properties = {name: _schema_of(each) for name, each in value.items()}
    if "arguments" in value:
        properties["name"] = {"const": value["name"]}
    required = list(value)[: max(len(value) - 1, 2)]
    return {"type": "object", "properties": properties, "required": required}
