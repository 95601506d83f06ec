import dataclasses
import datetime
import enum
import random
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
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
    "python_type", [Tree, Open, Point, Row, Mood, list[Point], int | None, str]
)
def test_random_walks_pass_pydantic(python_type):
    guide, rng = json_guide(python_type, support.awkward_vocabulary()), random.Random(0)
    for _ in range(15):
        TypeAdapter(python_type).validate_json(support.random_walk(guide, rng), strict=True)


def test_a_type_admits_only_its_fields_in_their_order():
    texts = ['{"y":1,"x":[true,3]}', '{"y":1,"x":[true,3],"z":1}', '{"x":[true,3],"y":1}']
    vocabulary = support.byte_vocabulary()
    assert list(filter(json_guide(Point, vocabulary).accepts, texts)) == texts[:1]
    assert list(filter(json_guide(Point, vocabulary, extra_keys=True).accepts, texts)) == texts[:2]
    assert json_guide(Open, vocabulary).accepts('{"properties":1,"z":1}')


@pytest.mark.parametrize(
    "python_type", [datetime.date, set[int], dict[int, str], complex, random.Random]
)
def test_types_that_cannot_be_enforced_are_refused(python_type):
    with pytest.raises(UnsupportedError):
        Grammar.json(python_type)
