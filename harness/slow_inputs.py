"""Ordinary grammars on which an engine can be slow, with valid texts for them."""

import json
import random
from typing import Any

_COMMON_TEXT = (
    "the of and to in is that for it as was with be by on not this are or from at which but have an"
    " had they you were their one all we can her has there been if more when will would who so no"
    " engine language between number through different following without mountain question history"
    " example together important children something development understanding international"
)
_WORDS = _COMMON_TEXT.split()

WORD_LIMIT = r"(\w{1,20} ?){1,%d}"
UNAMBIGUOUS_WORD_LIMIT = r"([a-z]{1,15} ){0,%d}[a-z]+"
PASSWORD = r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*[!@#$%]).{12,64}"


def words(count: int, seed: int = 0) -> list[str]:
    return random.Random(seed).choices(_WORDS, k=count)


def prose(count: int) -> str:
    return " ".join(words(count))


def lines(count: int) -> str:
    return "\n".join(" ".join(words(6, seed))[:80] for seed in range(count))


def sentences(count: int) -> str:
    return " ".join(" ".join(words(7, seed)).capitalize() + "." for seed in range(count))


def phrases(count: int) -> list[str]:
    """All different."""
    return [f"{' '.join(words(2, number))} {number}" for number in range(count)]


def distinct_strings(count: int) -> tuple[Any, str]:
    schema = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
    return schema, json.dumps(phrases(count))


def distinct_keys(count: int) -> tuple[Any, str]:
    return {"type": "object", "minProperties": 3}, json.dumps(dict.fromkeys(phrases(count), "a"))


def record(seed: int) -> tuple[Any, str]:
    """An everyday object, whose keys and bounds differ with the seed."""
    rng, properties, value = random.Random(seed), {}, {}
    for key in words(8, seed):
        properties[key], value[key] = rng.choice(
            [
                ({"type": "string"}, prose(5)),
                ({"type": "string", "maxLength": rng.randint(60, 200)}, prose(4)),
                ({"type": "integer", "minimum": 0, "maximum": rng.randint(50, 999)}, 42),
                ({"enum": words(4, seed)}, words(1, seed)[0]),
                ({"type": "array", "items": {"type": "number"}}, [1.5, 20]),
            ]
        )
    return {"type": "object", "properties": properties, "required": [*value]}, json.dumps(value)


def wide_object(width: int, used: int = 40) -> tuple[Any, str]:
    names = [name.replace(" ", "_") for name in phrases(width)]
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
    return schema, json.dumps(dict.fromkeys(names[:: width // used], "some text"))
