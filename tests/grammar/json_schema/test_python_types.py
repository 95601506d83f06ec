import dataclasses
import datetime
import enum
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Interface
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import (
    UUID1,
    UUID4,
    AfterValidator,
    AliasChoices,
    AliasPath,
    AnyUrl,
    AwareDatetime,
    Base64Str,
    BaseModel,
    ByteSize,
    ConfigDict,
    EmailStr,
    Field,
    FileUrl,
    HttpUrl,
    IPvAnyAddress,
    Json,
    NaiveDatetime,
    NameEmail,
    PastDate,
    PositiveInt,
    PostgresDsn,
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


class Cat(BaseModel):
    lives: int
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog", "pup"] = "dog"


class Aliased(BaseModel):
    kind: Literal["x"] = Field("x", alias="Kind")


class AlsoAliased(BaseModel):
    kind: Literal["y"] = Field("y", alias="Kind")


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 20


def decimal(**constraints):
    return Annotated[Decimal, Field(**constraints)]


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
STRUCTURES = [
    *(Tree, Constrained, Open, Point, Row, Mood, list[Point], int | None, str, list[Pet]),
    Annotated[Aliased | AlsoAliased, Field(discriminator="kind")],
    *(set[int], frozenset[str], set[tuple[int, bool]], Annotated[set[Level], Field(min_length=2)]),
    *(dict[int, str], dict[PositiveInt, bool], dict[float, None], dict[bool, int], Counter[int]),
    *(dict[Level, int], dict[Literal["a", "b"], int], dict[UUID, int], dict[datetime.date, int]),
    Annotated[dict[str, int], Field(min_length=3)],
    dict[Annotated[str, Field(pattern="^a+$")], int],
]
SCALARS = [
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta),
    *(AwareDatetime, NaiveDatetime, UUID, UUID1, UUID4, AnyUrl, HttpUrl, FileUrl, PostgresDsn),
    *(EmailStr, IPv4Address, IPv6Address, IPv6Interface, IPvAnyAddress, re.Pattern),
    *(Decimal, decimal(gt=0, le=2), decimal(max_digits=3), decimal(decimal_places=1)),
    *(decimal(max_digits=4, decimal_places=2), decimal(max_digits=2, decimal_places=2)),
    decimal(multiple_of=Decimal("0.25")),
    Annotated[float, Field(multiple_of=0.1)],
    Annotated[int | float, Field(multiple_of=5)],
    Annotated[Decimal, AfterValidator(unchanged), Field(gt=0)],
]


@pytest.mark.parametrize("python_type", STRUCTURES + SCALARS, ids=lambda each: repr(each)[:70])
def test_random_walks_pass_pydantic(python_type):
    guide, rng = json_guide(python_type, support.awkward_vocabulary()), random.Random(0)
    adapter = TypeAdapter(python_type)
    for text in support.finished_walks(guide, rng, 20):
        adapter.validate_json(text)


@pytest.mark.parametrize(
    ("python_type", "value"),
    [
        (datetime.datetime, datetime.datetime(2024, 2, 29, 1, 2, 3, 450000)),
        (datetime.datetime, datetime.datetime(1, 1, 1, tzinfo=datetime.UTC)),
        (datetime.timedelta, -datetime.timedelta(days=400, seconds=61.5)),
        (Decimal, Decimal("-1.50")),
        (decimal(max_digits=4, decimal_places=2), Decimal("99.9")),
        (UUID, UUID(int=5)),
        (HttpUrl, HttpUrl("https://example.com:8080/a?b=c#d")),
        (EmailStr, "first.last+tag@mail.example.org"),
        (dict[int, set[str]], {-3: {"a", "b"}}),
        (list[Pet], [Dog(), Cat(lives=9)]),
    ],
)
def test_what_pydantic_writes_is_accepted(python_type, value):
    text = TypeAdapter(python_type).dump_json(value).decode()
    assert json_guide(python_type, support.byte_vocabulary()).accepts(text)


def test_a_type_admits_only_its_fields_in_their_order():
    texts = ['{"y":1,"x":[true,3]}', '{"y":1,"x":[true,3],"z":1}', '{"x":[true,3],"y":1}']
    vocabulary = support.byte_vocabulary()
    assert list(filter(json_guide(Point, vocabulary).accepts, texts)) == texts[:1]
    assert list(filter(json_guide(Point, vocabulary, extra_keys=True).accepts, texts)) == texts[:2]
    assert json_guide(Open, vocabulary).accepts('{"properties":1,"z":1}')


@pytest.mark.parametrize(
    "python_type",
    [
        PastDate,
        Annotated[datetime.date, Field(gt=datetime.date(2000, 1, 1))],
        Annotated[datetime.date, AfterValidator(unchanged), Field(gt=datetime.date(2000, 1, 1))],
        Annotated[set[UUID], Field(min_length=2)],
        Annotated[HttpUrl, Field(max_length=20)],
        dict[tuple[int, int], str],
        dict[Literal[1, 2], str],
        IPv4Network,
        NameEmail,
        Base64Str,
        complex,
        random.Random,
        Nested,
        Hex,
        Json[int],
        ByteSize,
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
