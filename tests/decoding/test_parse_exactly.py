"""What a guide accepts, `parse` reads exactly. `FASTGUIDE_FUZZ` multiplies the random cases."""

import collections
import datetime
import itertools
import json
import os
import pathlib
import random
import re
import typing
import uuid
import warnings
from decimal import Decimal
from typing import Annotated, Any, Literal

import pydantic.v1
import pytest
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, WithJsonSchema, create_model

from fastguide import GrammarError, UnsupportedError, regex_guide
from tests import generators, support
from tests.support import assert_language, guide_for

SCALE = int(os.environ.get("FASTGUIDE_FUZZ", "1"))


def groups_of(pattern, text, **options):
    return regex_guide(pattern, support.byte_vocabulary()).parse(text, **options)


@pytest.mark.parametrize(
    ("pattern", "text", "groups"),
    [
        (r"(?P<count>\w+) (?P<unit>\w+)", "½ cup", {"count": "½", "unit": "cup"}),
        (r"(?<year>[0-9]{4})", "2020", {"year": "2020"}),
        (r"/(?'kind'[a-z]+)/{id}", "/a/{id}", {"kind": "a"}),
        (r"(?P<y>[ab])\k<y>(?P<z>\x{41})?", "aa", {"y": "a", "z": None}),
        (r"(?P<w>(?:a|aa)+)!|(?P<o>.*)", "a" * 5000, {"w": None, "o": "a" * 5000}),
        (r"(?P<w>a{2,900000})(?<=a)(?=(?P<b>b))b", "aaab", {"w": "aaa", "b": "b"}),
        (r"\(?P<no>", "(P<no>", "(P<no>"),
    ],
    ids=range(7),
)
def test_named_groups(pattern, text, groups):
    assert groups_of(pattern, text) == groups


def test_groups_grow_while_they_stream():
    pattern, text = r"(?P<a>[a-z]+)-(?P<b>[0-9]{3})", "ab-123"
    values = [groups_of(pattern, text[:end], partial=True) for end in (1, 3, 5)]
    assert values == [{"a": "a", "b": None}, {"a": "ab", "b": None}, {"a": "ab", "b": "12"}]


def has_empty_rounds(parsed):
    """Whether a part that can match nothing is repeated, in a tree from `re`'s own parser."""
    if not isinstance(parsed, tuple | list | re._parser.SubPattern):
        return False
    match parsed:
        case (re._parser.MAX_REPEAT | re._parser.MIN_REPEAT, (_, _, body)):
            shortest, _ = body.getwidth()
            return shortest == 0 or has_empty_rounds(body)
    return any(map(has_empty_rounds, parsed))


def test_random_groups_are_those_of_re():
    rng, checked, other_rounds = random.Random(0), 0, 0
    for _ in range(100 * SCALE):
        names = (f"(?P<g{number}>" for number in itertools.count())
        pattern = generators.random_regex(rng, generators.SMALL_ATOMS, assertions=True)
        pattern = re.sub(r"\(\?:", lambda _, names=names: rng.choice(["(?:", next(names)]), pattern)
        pattern = f"(?P<all>{pattern})"
        try:
            guide = regex_guide(pattern, support.byte_vocabulary())
        except GrammarError:
            continue
        for text in filter(None, (support.random_walk(guide, rng, 5, 40) for _ in range(8))):
            theirs, ours = re.fullmatch(pattern, text).groupdict(), guide.parse(text)
            # Engines differ on whether a round that matches nothing counts.
            assert ours == theirs or has_empty_rounds(re._parser.parse(pattern)), (pattern, text)
            other_rounds += any(v and theirs[k] and v != theirs[k] for k, v in ours.items())
            assert ours["all"] == text
            checked += 1
    assert checked > 300 * SCALE
    assert other_rounds <= checked // 100


def test_a_decimal_keeps_all_its_digits():
    class Bill(BaseModel):
        rate: float
        note: Any
        amounts: list[Decimal]

    digits = "1.123456789012345678"
    bill = guide_for(Bill).parse(f'{{"rate": {digits}, "note": 1.50, "amounts": [{digits}, 1.50]}}')
    assert (bill.rate, bill.note) == (float(digits), 1.5)
    assert list(map(str, bill.amounts)) == [digits, "1.50"]


@pytest.mark.parametrize("schema", [{"type": "array"}, list[Any]], ids=str)
@pytest.mark.parametrize("partial", [False, True])
def test_deep_nesting_is_read(schema, partial):
    value, depth = (
        guide_for(schema).parse("[" * 3000 + "]" * (0 if partial else 3000), partial=partial),
        1,
    )
    while value:
        value, depth = value[0], depth + 1
    assert depth == 3000


def test_a_streamed_value_never_loses_a_field():
    text, guide = '{"a": -12.5e-3, "b": [true, "\\ud83d\\ude00", 1.0], "c": 2}', guide_for(True)
    values = [guide.parse(text[:end], partial=True) for end in range(1, len(text) + 1)]
    for before, after in itertools.pairwise(values):
        assert before.keys() <= after.keys()
        assert len(before.get("b", ())) <= len(after.get("b", ()))
    assert values[-1] == json.loads(text)


# Each differs between `re`, pydantic's engine and the newest Unicode.
DISPUTED = ["हिंदी", "cafe\u0301", "²", "\u0558", "\u088f", "\x1c", "٣", "_", "\u200d", "a\n"]
PATTERNS = [r"^\w+$", r"^\W$", r"^[^\w\s]$", r"^\d$", r"^\S+$", r"\bx?$", r"^.$"]


@pytest.mark.parametrize("engine", ["rust-regex", "python-re", "compiled"])
def test_a_patterns_classes_are_those_of_its_engine(engine):
    config = ConfigDict(regex_engine="python-re" if engine == "python-re" else "rust-regex")
    for pattern in PATTERNS + [r"^\p{L}+$", r"^\P{L}$"] * (engine == "rust-regex"):
        given = re.compile(pattern) if engine == "compiled" else pattern
        adapter = TypeAdapter(Annotated[str, Field(pattern=given)], config=config)
        guide = guide_for(adapter)
        for text in DISPUTED:
            is_valid = adapter.validator.isinstance_python(text)
            is_accepted = guide.accepts(json.dumps(text, ensure_ascii=False))
            assert is_accepted == is_valid or (is_valid and "\n" in text), (pattern, text)


class Old(pydantic.v1.BaseModel):
    age: int


def test_what_cannot_be_enforced_says_why():
    with pytest.raises(UnsupportedError, match="v1"):
        guide_for(list[Old])
    with pytest.raises(UnsupportedError, match="Invalid pattern"):
        guide_for(Annotated[str, Field(pattern=re.compile(b"a"))])


LOOSE = WithJsonSchema({"type": ["number", "string", "array", "object", "null"]})
LEAVES = [
    *(bool, datetime.date, Literal["a", 1], Annotated[int, Field(gt=-3, le=40, multiple_of=3)]),
    Annotated[float, Field(ge=-90, le=90)] | Annotated[Decimal, Field(ge=-90, le=90)],
    Annotated[Decimal, Field(gt=0, max_digits=20, decimal_places=18)],
    Annotated[bytes, Field(max_length=3)],
    Annotated[bytes, Field(pattern="^a+$")],
    Annotated[str, Field(pattern=r"^\w\W$")],
    Annotated[str, Field(pattern=re.compile(r"^(?!\d)\w{1,3}$"))],
    Annotated[int, pydantic.AfterValidator(int), Field(le=7)],
    *(pathlib.PurePosixPath, uuid.UUID, collections.deque[bool], typing.Sequence[bool]),
    Annotated[int, Field(le=5, json_schema_extra={"maximum": 500})],
]


def random_type(rng, depth):
    if not depth:
        return rng.choice(LEAVES)
    first, second = random_type(rng, depth - 1), random_type(rng, rng.randrange(depth))
    return rng.choice(
        [
            lambda: Annotated[list[first], Field(min_length=1, max_length=2)],
            lambda: Annotated[first, LOOSE],
            lambda: typing.Union[first, second, None],  # noqa: UP007
            lambda: tuple[first, second],
            lambda: Annotated[dict[str, first], Field(max_length=2)],
            lambda: create_model("Pair", a=(first, ...), b=(second, None)),
        ]
    )()


def test_pydantic_accepts_random_walks_through_random_types():
    rng, checked = random.Random(0), 0
    for _ in range(60 * SCALE):
        python_type = random_type(rng, rng.randrange(4))
        try:
            with warnings.catch_warnings(action="ignore"):
                guide = guide_for(python_type)
        except GrammarError:
            continue
        adapter = TypeAdapter(python_type)
        for text in filter(None, (support.random_walk(guide, rng, 15, 300) for _ in range(6))):
            adapter.validate_json(text)
            guide.parse(text)
            checked += 1
    assert checked > 150 * SCALE


@pytest.mark.parametrize(
    ("schema", "accepted", "rejected"),
    [
        ({"type": "string", "maxlength": 2}, ['"ab"'], ['"abc"']),
        ({"Items": {"max-length": 1}, "min_items": 1}, ['["a"]'], ["[]", '["ab"]']),
        ({"properties": {"a": {}}, "additional_properties": False}, ['{"a":1}'], ['{"b":1}']),
        ({"not": {"type": "string", "max_length": 2}}, ["1"], ['"abc"', '"a"']),
        ({"oneOf": [{"max_length": 1}, {"type": "string"}]}, ["1"], ['"abc"']),
    ],
)
def test_a_keyword_in_another_spelling_only_narrows(schema, accepted, rejected):
    assert_language(schema, accepted, rejected)
