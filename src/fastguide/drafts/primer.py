"""A few made-up requests and answers, from which a new drafter learns how JSON is usually written.

They go through the vocabulary's own tokenizer, so no weight depends on any one vocabulary.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

_RECORDS: list[tuple[str, dict[str, Any]]] = [
    (
        "Read this note.\n\nNadia Ferreira, 52, teaches chemistry in Porto Alegre. She has a cat.",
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
        "Give this part as JSON: KX-2041 (brass hinge) costs 7.85 each, and we have 1200.",
        {"part_code": "KX-2041", "description": "brass hinge", "price": 7.85, "stock": 1200},
    ),
    (
        "Turn it into JSON.\nThe soup needs leeks, white beans and paprika, and takes 40 minutes.",
        {"ingredients": ["leeks", "white beans", "paprika"], "is_vegan": True, "time": 40},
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
        "What is the volume of a tank that is 12 meters long, 4.5 meters wide and 2 deep?",
        {
            "name": "tank.volume",
            "arguments": {"length": 12, "width": 4.5, "depth": 2, "unit": "meters"},
        },
    ),
    (
        "List the teams.\n\nRed Kites 21, Otters 17. Send corrections to results@league.org today.",
        {
            "teams": [{"team": "Red Kites", "points": 21}, {"team": "Otters", "points": 17}],
            "contact": "results@league.org",
            "remark": "a close match",
        },
    ),
    (
        "Log the reading.\n\nAt 06:45, station North Pier saw wind of 18.2 knots, says Imre Balog.",
        {"station": "North Pier", "observer": "Imre Balog", "at": "06:45", "wind_speed": 18.2},
    ),
    (
        "Fill in the form.\n\nWei Lun Chua of Marlow Freight has permit 77310, until 2031-11-02.",
        {
            "applicant": "Wei Lun Chua",
            "employer": "Marlow Freight",
            "permit_number": "77310",
            "expires": "2031-11-02",
            "is_renewal": False,
        },
    ),
    (
        "How warm will it be in Valparaiso on 2030-03-09? Use celsius.",
        {"name": "forecast", "arguments": {"place": "Valparaiso", "day": "2030-03-09"}},
    ),
]
_PROSE = (
    "Why do the leaves of a tree change colour in the autumn?",
    "As the days get shorter, the tree stops making the green pigment that it needs for food. That "
    "lets yellow and red show, which were in the leaves all along. Then they dry out, and fall.",
)
# One type, asked for again and again. Only the earlier answers tell how the next will be written.
_SERIES = [
    ("Rain fell on Bergen all day.", "Bergen", "wet", 14),
    ("In Cusco it was dry, at 19 degrees.", "Cusco", "dry", 19),
    ("Hobart had showers and 11 degrees.", "Hobart", "wet", 11),
    ("It poured in Cork.", "Cork", "wet", 8),
]
_SERIES_ANSWERS = (
    '{{"town":"{}","sky":"{}","source":"radio report","heat":{}}}',
    '{{\n\t"town":"{}",\n\t"sky":"{}",\n\t"source":"N/A",\n\t"heat":{}\n}}',
)
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Turn(NamedTuple):
    messages: list[str]
    answer: str


class Lesson(NamedTuple):
    schema: dict[str, Any] | None  # None for free text.
    turns: list[Turn]


def lessons() -> Iterator[Lesson]:
    """Yield the outputs that a new drafter learns from.

    Each record comes on one line and indented, once with its schema in the prompt.
    """
    for run, template in enumerate(_SERIES_ANSWERS):
        turns = [Turn([request], template.format(*values)) for request, *values in _SERIES]
        yield Lesson(_schema_of(json.loads(turns[0].answer)), turns)
        yield Lesson(None, [Turn([_PROSE[0]], _PROSE[1])])
        for number, (request, record) in enumerate(_RECORDS):
            schema = _schema_of(record)
            shown = [json.dumps(schema)] if (number // 2 + run) % 2 else []
            answer = json.dumps(record, indent=2 if (number + run) % 2 else None)
            yield Lesson(schema, [Turn([*shown, request], answer)])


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
