import dataclasses
import datetime
import enum
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    Json,
    SecretStr,
    StringConstraints,
    TypeAdapter,
)
from typing_extensions import TypedDict

from fastguide import Grammar, UnsupportedError, json_guide
from tests import support


class Mood(enum.Enum):
    CALM = "calm"
    KEEN = 2


class Tree(BaseModel):
    reasoning: Annotated[str, Field(max_length=5, pattern=r"^\W\d")]
    answer: Annotated[float, Field(gt=0, le=1, alias="Answer")]
    mood: Mood | None = None
    children: list["Tree"] = []


def unchanged(value):
    return value


class Constrained(BaseModel):
    score: int | float = Field(ge=0, le=1)
    after: Annotated[int, AfterValidator(unchanged), Field(gt=0, lt=5)]
    price: Decimal = Field(ge=0, le=10)
    short: Annotated[str | list[int], Field(max_length=1)]
    tree: Annotated[Mood, Field(validation_alias=AliasChoices(AliasPath("a", 0), "mood"))]
    others: tuple[Sequence[int], defaultdict[str, int], Path, SecretStr, bytes]


class Nested(BaseModel):
    first: int = Field(validation_alias=AliasPath("a", 0))


class Hex(BaseModel):
    model_config = ConfigDict(val_json_bytes="hex")
    data: bytes


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    properties: int


@dataclasses.dataclass
class Point:
    y: int
    x: tuple[bool, Literal["a", 3]]


class Row(TypedDict):
    cells: dict[str, int]
    note: Any


@pytest.mark.parametrize(
    "python_type", [Tree, Constrained, Open, Point, Row, Mood, list[Point], int | None, str]
)
def test_random_walks_pass_pydantic(python_type):
    guide, rng = json_guide(python_type, support.awkward_vocabulary()), random.Random(0)
    for _ in range(15):
        TypeAdapter(python_type).validate_json(support.random_walk(guide, rng))


def test_a_type_admits_only_its_fields_in_their_order():
    texts = ['{"y":1,"x":[true,3]}', '{"y":1,"x":[true,3],"z":1}', '{"x":[true,3],"y":1}']
    vocabulary = support.byte_vocabulary()
    assert list(filter(json_guide(Point, vocabulary).accepts, texts)) == texts[:1]
    assert list(filter(json_guide(Point, vocabulary, extra_keys=True).accepts, texts)) == texts[:2]
    assert json_guide(Open, vocabulary).accepts('{"properties":1,"z":1}')


@pytest.mark.parametrize(
    "python_type",
    [
        datetime.date,
        set[int],
        dict[int, str],
        Counter[int],
        complex,
        random.Random,
        Nested,
        Hex,
        Json[int],
        ByteSize,
        Annotated[int | float, Field(multiple_of=5)],
        Annotated[Decimal, Field(max_digits=3)],
        Annotated[bytes, Field(max_length=2)],
        Annotated[str | dict[str, int], Field(min_length=1)],
        Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)],
        Annotated[str, Field(pattern=re.compile("[^a]", re.I))],
        Annotated[str, Field(pattern="[a-z&&[^b]]")],
        Annotated[str, AfterValidator(unchanged), Field(pattern="a")],
    ],
)
def test_types_that_cannot_be_enforced_are_refused(python_type):
    with pytest.raises(UnsupportedError):
        Grammar.json(python_type)
