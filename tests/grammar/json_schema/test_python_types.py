import dataclasses
import datetime
import enum
import inspect
import json
import os
import random
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Interface, IPv6Network
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Unpack, get_args
from uuid import UUID

import pydantic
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
    ConfigDict,
    EmailStr,
    Field,
    FileUrl,
    HttpUrl,
    IPvAnyAddress,
    NaiveDatetime,
    PositiveInt,
    PostgresDsn,
    Secret,
    SecretBytes,
    SecretStr,
    StringConstraints,
    TypeAdapter,
    WithJsonSchema,
    conbytes,
)
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import core_schema
from typing_extensions import TypeAliasType, TypedDict

from fastguide import Grammar, UnsupportedError, json_guide
from fastguide.grammar.json_schema.python_types import core
from tests import support

SCALE = int(os.environ.get("FASTGUIDE_FUZZ", "1"))
VOCABULARY = support.awkward_vocabulary()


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
    last: bool = Field(validation_alias=AliasPath("a", -1))
    deep: None = Field(validation_alias=AliasPath("b", 1, "c"))
    optional: int = Field(0, validation_alias=AliasPath("b", 2))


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


class Renamed(BaseModel):
    model_config = ConfigDict(extra="allow", populate_by_name=True)
    a: int = Field(0, validation_alias=AliasChoices("A", "b"))


class Sharing(BaseModel):
    low: int = Field(alias="n", ge=3)
    high: int = Field(alias="n", le=5)


class Skipped(BaseModel):
    hidden: SkipJsonSchema[int]


class Frozen(BaseModel, frozen=True):
    a: tuple[bool, ...]


class ExtraKeys(BaseModel, extra="allow"):
    __pydantic_extra__: dict[Annotated[str, Field(max_length=1)], bool]
    name: int


@pydantic.dataclasses.dataclass(config=ConfigDict(extra="forbid"))
class Uninitialised:
    x: int = dataclasses.field(init=False, default=1)


class Pair(NamedTuple):
    a: int
    b: bool = True


def call(a: Annotated[int, Field(validation_alias=AliasPath("b", "c"))], **others: Unpack[Row]):
    pass


def from_core(schema):
    return Annotated[Any, pydantic.GetPydanticSchema(lambda source, handler: schema)]


def name_of(python_type):
    return re.sub(r"0x\w+|typing\.|FieldInfo.*?metadata=", "", repr(python_type))[:70]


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


NOON = datetime.datetime(2024, 2, 29, 12, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
HOUR = datetime.timedelta(hours=1)
ANY = {"type": "any"}
STRIPPED = StringConstraints(strip_whitespace=True)
NAMED = [HttpUrl, NaiveDatetime, IPv4Network, dict[int, bool], Annotated[int | float, Field(gt=5)]]
HIDDEN_CHECKS = [
    *(tuple[(TypeAliasType("Used twice", each),) * 2] for each in NAMED),
    *(Nested, Hex, Renamed, Sharing, Uninitialised, set, set[Frozen], Hashable, call, complex),
    *(Fraction, Annotated[Fraction, Field(gt=Fraction(-1, 3), le=Fraction(2, 7))], Secret[int]),
    *(IPv4Network, IPv6Network, Annotated[bytes, Field(min_length=1, max_length=2)], Pair),
    *(dict[Mood, int], tuple[dict[Level, int], Level], Literal[Level.LOW, b"a"], ExtraKeys),
    *(deque[int], OrderedDict[int, str], Annotated[Sequence[int], Field(min_length=2)]),
    Annotated[tuple[int, int], Field(max_length=3)],
    Annotated[str, STRIPPED, Field(min_length=1, max_length=2)],
    Annotated[str, STRIPPED, AfterValidator(unchanged), Field(min_length=1, max_length=2)],
    Annotated[str, AfterValidator(unchanged), Field(pattern="^a")],
    Annotated[str | dict[str, int], Field(min_length=1)],
    Annotated[int, Field(gt=5, lt=9), WithJsonSchema({"type": "integer"})],
    Annotated[int, Field(gt=5, lt=9), WithJsonSchema({"type": "string"})],
    Annotated[int, Field(strict=True), WithJsonSchema({"type": ["string", "number"]})],
    Annotated[str, Field(max_length=2), WithJsonSchema({"type": ["string", "number"]})],
    Annotated[Decimal, AfterValidator(unchanged), Field(ge=Decimal("0.5"), le=Decimal("0.6"))],
    Annotated[datetime.date, AfterValidator(unchanged), Field(gt=datetime.date(9990, 1, 1))],
    Annotated[datetime.datetime, AfterValidator(unchanged), Field(lt=NOON)],
    Annotated[datetime.datetime, Field(gt=NOON, lt=NOON + 50 * HOUR)],
    Annotated[datetime.time, Field(gt=NOON.timetz())],
    Annotated[datetime.timedelta, Field(gt=-HOUR, le=30 * HOUR)],
    from_core({"type": "datetime", "tz_constraint": -5400}),
    TypeAdapter(conbytes(min_length=2, max_length=4), config={"val_json_bytes": "base64"}),
    TypeAdapter(SecretBytes, config={"val_json_bytes": "hex"}),
]
REFUSED_EXPORTS = {
    *("FilePath", "DirectoryPath", "NewPath", "SocketPath", "ImportString", "PaymentCardNumber"),
}


def assert_walks_pass(python_type, count):
    guide, rng = json_guide(python_type, VOCABULARY), random.Random(0)
    adapter = python_type if isinstance(python_type, TypeAdapter) else TypeAdapter(python_type)
    for text in support.finished_walks(guide, rng, count * SCALE):
        adapter.validate_json(text)


@pytest.mark.parametrize("python_type", STRUCTURES + SCALARS + HIDDEN_CHECKS, ids=name_of)
def test_random_walks_pass_pydantic(python_type):
    assert_walks_pass(python_type, 20)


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
        (Annotated[Fraction, Field(ge=0, lt=1)], Fraction(22, 97)),
        (complex, -1.5 + 2j),
        (Base64Str, "Hello, world?"),
        (pydantic.Base64UrlBytes, bytes(range(256))),
        (pydantic.NameEmail, pydantic.NameEmail("Ada Lovelace", "ada@example.org")),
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
        Annotated[set[UUID], Field(min_length=2)],
        Annotated[set[Annotated[str, StringConstraints(to_lower=True)]], Field(min_length=2)],
        Annotated[HttpUrl, Field(max_length=20)],
        Annotated[Base64Str, Field(max_length=4)],
        Annotated[Fraction, Field(multiple_of=Fraction(1, 3))],
        Annotated[str, StringConstraints(to_lower=True), AfterValidator(str), Field(pattern="A")],
        Annotated[str, Field(pattern="[a-z&&[^b]]")],
        *(dict[tuple[int, int], str], dict[Literal[1, 2], str], set[Cat], set[tuple[list[int]]]),
        *(Literal[Mood.CALM], Literal[b"a"], random.Random, Skipped, SkipJsonSchema[int]),
        Annotated[Callable, WithJsonSchema({})],
        from_core({"type": "tuple", "items_schema": [ANY, ANY], "variadic_item_index": 0}),
        from_core({"type": "chain", "steps": [ANY, {"type": "int"}]}),
    ],
    ids=name_of,
)
def test_types_that_cannot_be_enforced_are_refused(python_type):
    with pytest.raises(UnsupportedError):
        Grammar.json(python_type)


@pytest.mark.parametrize("unknown", [{"type": "quaternion"}, {"type": "int", "is_prime": True}])
def test_what_a_later_pydantic_adds_is_refused(unknown):
    adapter = TypeAdapter(list[int])
    adapter.core_schema = {"type": "list", "items_schema": unknown}
    with pytest.raises(UnsupportedError, match=r"quaternion|is_prime"):
        Grammar.json(adapter)


def test_every_kind_of_core_schema_has_been_considered():
    known = {*core.OPTIONS, *core.STRUCTURES, *core.NEVER_JSON}
    assert set(get_args(core_schema.CoreSchemaType)) <= known


def exported_types():
    """Those that stand for a value, and not for an annotation or a tool."""
    for name in sorted({*pydantic.types.__all__, *pydantic.networks.__all__}):
        exported = getattr(pydantic, name, None)
        if isinstance(exported, type) and hasattr(exported, "__get_pydantic_core_schema__"):
            is_annotation = not inspect.ismethod(exported.__get_pydantic_core_schema__)
            if not is_annotation and name != "Secret":
                yield name
        elif hasattr(exported, "__metadata__") or name == "JsonValue":
            yield name


@pytest.mark.filterwarnings("ignore:the future", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", sorted(set(exported_types()) - {"OnErrorOmit"}))
def test_every_type_that_pydantic_exports_is_enforced_or_refused(name):
    if name in REFUSED_EXPORTS:
        with pytest.raises(UnsupportedError):
            Grammar.json(getattr(pydantic, name))
    else:
        assert_walks_pass(getattr(pydantic, name), 4)


def test_a_plain_key_is_preferred_to_a_path():
    class Model(BaseModel):
        a: int = Field(validation_alias=AliasChoices(AliasPath("b", 0), "c"))

    support.assert_language(Model, ['{"c":1}'], ['{"b":[1]}', '{"a":1}'])


def test_a_fraction_is_no_arbitrary_string():
    support.assert_language(Fraction, ['"-2/3"', "0.5"], ['"abc"', '"1/0"', '""'])


def test_the_future_comes_with_a_warning():
    with pytest.warns(UserWarning, match="until midnight"):
        guide = support.guide_for(pydantic.FutureDate)
    today, day = datetime.date.today(), datetime.timedelta(days=2)
    assert [guide.accepts(f'"{each}"') for each in (today - day, today + day)] == [False, True]


def verdicts(python_type, texts):
    """Ours, and pydantic's."""
    guide, adapter = support.guide_for(python_type), TypeAdapter(python_type)
    for text in map(json.dumps, texts):
        try:
            adapter.validate_json(text)
        except pydantic.ValidationError:
            yield text, guide.accepts(text), False
        else:
            yield text, guide.accepts(text), True


@pytest.mark.parametrize("kind", ["date", "time", "naive", "aware", "timedelta"])
def test_bounds_on_times_are_exact_for_what_pydantic_writes(kind):
    rng, counts = random.Random(0), Counter()
    zone = datetime.timezone(datetime.timedelta(minutes=-210))
    origin = datetime.datetime(2024, 2, 28, 12)
    convert = {
        "date": datetime.datetime.date,
        "time": datetime.datetime.time,
        "naive": lambda value: value,
        "aware": lambda value: value.replace(tzinfo=zone),
        "timedelta": lambda value: value - origin,
    }[kind]

    def near(value):
        unit = rng.choice([1e-6, 1e-3, 0.1, 1, 60, 3600, 86400, 86400 * 200])
        return value + datetime.timedelta(seconds=unit * rng.randint(-9, 9))

    for _ in range(12):
        edges = sorted([near(origin), near(near(origin))], key=convert)
        low, high = map(convert, edges)
        if low == high:
            continue
        names = rng.choice([("ge", "le"), ("ge", "lt"), ("gt", "le"), ("gt",), (None, "lt")])
        bounds = {name: edge for name, edge in zip(names, (low, high), strict=False) if name}
        values = [convert(each) for edge in edges for each in (edge, *map(near, [edge] * 20))]
        if kind == "aware":
            values += [value.astimezone(datetime.UTC) for value in values]
        texts = TypeAdapter(list[type(low)]).dump_python(values, mode="json")
        for text, ours, theirs in verdicts(Annotated[type(low), Field(**bounds)], texts):
            assert ours == theirs, (bounds, text)
            counts[ours] += 1
    assert min(counts[True], counts[False]) > 50


@pytest.mark.parametrize("network", [IPv4Network, IPv6Network])
def test_networks_have_no_host_bits(network):
    rng, bits = random.Random(0), network(0).max_prefixlen
    texts = []
    for prefix in range(bits + 1):
        address = rng.getrandbits(bits) >> bits - prefix << bits - prefix
        for value in (address, address | (1 << bits - prefix >> 1)):
            texts.append(f"{network(value).network_address}/{prefix}")
    results = [(text, ours) for text, ours, theirs in verdicts(network, texts) if ours != theirs]
    # Python writes a single group of zeros at the end as `:0`.
    assert all(":0/" in text and not ours for text, ours in results)
