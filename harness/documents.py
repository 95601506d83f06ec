"""Short made-up documents with dates, times, numbers and amounts as people write them.

A model wrote the sentences, and a seeded generator fills them in, so the right values are known.
"""

import datetime as dt
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel, create_model

ABSENT = ("not stated", "unknown", "N/A", "to be confirmed")
_WORDS = {3: "three", 7: "seven", 12: "twelve", 21: "twenty-one", 40: "forty", 65: "sixty-five"}


class Fact(NamedTuple):
    spelling: str
    value: Any  # None if the document lacks it.
    is_ambiguous: bool = False  # Then an error is right too.


class Document(NamedTuple):
    prompt: str
    typed: type[BaseModel]
    as_strings: type[BaseModel]
    facts: dict[str, Fact]


def _date(rng: random.Random) -> Fact:
    day = dt.date(2019, 1, 1) + dt.timedelta(rng.randrange(2500))
    ordinal = "th" if 3 < day.day < 21 else {1: "st", 2: "nd", 3: "rd"}.get(day.day % 10, "th")
    in_words = (
        f"{day.day} {day:%B %Y}",
        f"{day:%B} {day.day}, {day.year}",
        f"{day:%b} {day.day}{ordinal}, {day.year}",
        f"{day:%A}, {day.day} {day:%B %Y}",
        f"{day:%d-%b-%Y}",
        day.isoformat(),
    )
    in_digits = f"{day:%d/%m/%Y}", f"{day:%m/%d/%Y}", f"{day:%d.%m.%Y}"
    spelling = rng.choice(in_words + in_digits)
    return Fact(spelling, day, spelling in in_digits and day.month != day.day <= 12)


def _time(rng: random.Random) -> Fact:
    time = dt.time(rng.randrange(6, 23), rng.choice((0, 15, 30, 45)))
    clock = f"{time.hour % 12 or 12}:{time:%M}"
    half = "am" if time.hour < 12 else "pm"
    spellings = f"{time:%H:%M}", f"{clock} {half}", f"{clock} {half.upper()}", f"{clock}{half}"
    return Fact(rng.choice(spellings), time)


def _count(rng: random.Random) -> Fact:
    small, large = rng.choice(list(_WORDS)), rng.randrange(1_000, 10 ** rng.randrange(4, 8))
    tenths = rng.randrange(11, 99)
    facts = (
        *(Fact(str(small), small), Fact(_WORDS[small], small), Fact(str(large), large)),
        *(Fact(f"{large:,}", large), Fact(f"{large:,}", large)),
        Fact(f"{tenths / 10} million", tenths * 100_000),
    )
    return rng.choice(facts)


def _amount(rng: random.Random) -> Fact:
    value = rng.randrange(500, 10 ** rng.randrange(4, 8)) / 100
    whole = rng.randrange(2, 900)
    continental = f"{value:,.2f}".translate(str.maketrans(",.", ".,"))
    facts = (
        *(
            Fact(f"${value:,.2f}", value),
            Fact(f"£{value:,.2f}", value),
            Fact(f"{value:.2f}", value),
        ),
        *(Fact(f"{value:,.2f} USD", value), Fact(f"{continental} €", value)),
        *(Fact(f"${whole},000", whole * 1000), Fact(f"${whole}k", whole * 1000)),
    )
    return rng.choice(facts)


_MAKERS: dict[type, Callable[[random.Random], Fact]] = {
    dt.date: _date,
    dt.time: _time,
    int: _count,
    float: _amount,
}
_NAMES = ("Northwind", "Bluebird", "Harbour Lane", "Kestrel", "Old Mill", "Sunrise", "Maple Hill")
# Each has a sentence, and the types of its fields beside the name.
_KINDS: list[tuple[str, dict[str, type]]] = [
    (
        "Invoice from {name}. Date of issue: {issued}. Units shipped: {units}. Total due: {total}.",
        {"issued": dt.date, "units": int, "total": float},
    ),
    (
        "The {name} festival opens on {date} at {time}. Expected visitors: {visitors}.",
        {"date": dt.date, "time": dt.time, "visitors": int},
    ),
    (
        "At the census of {census_date}, the population of {name} was {population}.",
        {"census_date": dt.date, "population": int},
    ),
    (
        "{name} signed the lease on {signed}. The deposit is {deposit}, and the rent is {rent}.",
        {"signed": dt.date, "deposit": float, "rent": float},
    ),
    (
        "Hi team, {name} wants to meet at {time} on {date}. Their budget is {budget}.",
        {"time": dt.time, "date": dt.date, "budget": float},
    ),
    (
        "Company: {name}\nEmployees: {employees}\nRevenue: {revenue}\nFounded: {founded}",
        {"employees": int, "revenue": float, "founded": dt.date},
    ),
]


def documents(count: int, seed: int = 0) -> Iterator[Document]:
    """One in four lacks a value. Half of those have a type that admits None for it."""
    rng = random.Random(seed)
    for number in range(count):
        kind = number % len(_KINDS)
        sentence, types = _KINDS[kind]
        facts = {key: _MAKERS[each](rng) for key, each in types.items()}
        nullable = None
        if rng.random() < 0.25:
            lacking = rng.choice(list(facts))
            facts[lacking] = Fact(rng.choice(ABSENT), None)
            nullable = rng.choice((lacking, None))
        spellings = {key: each.spelling for key, each in facts.items()}
        text = sentence.format(name=rng.choice(_NAMES), **spellings)
        prompt = f"{text}\n\nExtract name, {', '.join(types)} as JSON."
        yield Document(prompt, *_models(kind, nullable), facts)


@functools.cache
def _models(kind: int, nullable: str | None) -> tuple[type[BaseModel], type[BaseModel]]:
    types = _KINDS[kind][1]
    typed: Any = {
        key: (each | None if key == nullable else each, ...) for key, each in types.items()
    }
    strings: Any = dict.fromkeys(types, (str, ...))
    return tuple(create_model("Record", name=(str, ...), **each) for each in (typed, strings))
