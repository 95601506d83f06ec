"""`guide.parse`."""

import datetime
import enum
import json
import pickle
import re
from typing import Literal

import pytest
from pydantic import BaseModel

from fastguide import Grammar, Guide, choice_guide, json_guide
from tests import support


class Event(BaseModel):
    name: str
    day: datetime.date


class Size(enum.Enum):
    SMALL = "s"
    LARGE = 2


EVENT = Event(name="é", day=datetime.date(2020, 1, 2))
TEXT = EVENT.model_dump_json()
NUMBER, THOUGHT = Grammar.json(int), Grammar.marker("<t>") + Grammar.text(until="</t>")


def guide_to(grammar):
    return Guide(grammar, support.byte_vocabulary())


@pytest.mark.parametrize(
    ("grammar", "text", "value"),
    [
        (Grammar.json(Event), TEXT, EVENT),
        (Grammar.json(Event.model_json_schema()), TEXT, json.loads(TEXT)),
        (Grammar.json({}), "[1e2, 12345678901234567890123]", [100.0, 12345678901234567890123]),
        (Grammar.choice(Size), "2", Size.LARGE),
        (Grammar.choice([Size.SMALL, "x"]), "s", Size.SMALL),
        (Grammar.choice(Literal["a", 7]), "7", 7),
        (Grammar.choice(["a", "b"]), "b", "b"),
        (Grammar.regex("[0-9]+"), "12", "12"),
        (Grammar.regex(re.compile(r"(?P<a>\w+)(?P<b>é)?", re.ASCII)), "xé", {"a": "x", "b": "é"}),
        (Grammar.lark('start: "a"+'), "aa", "aa"),
        (THOUGHT + Grammar.regex(r"\s*") + Grammar.json(Event), f"<t>{{}}</t>\n{TEXT}", EVENT),
        (THOUGHT.optional() + Grammar.choice(Size), "s", Size.SMALL),
        (NUMBER + "1," + NUMBER, "11,2", (1, 2)),
        ((NUMBER + ";").repeat(), "1;" * 1100, [1] * 1100),
        (NUMBER.optional() + "!", "!", None),
        (NUMBER | "none", "none", "none"),
        (Grammar.token(ord("a")) + NUMBER, "a5", 5),
        (Grammar.literal("a") + "b", "ab", "ab"),
    ],
    ids=lambda each: repr(each)[:30],
)
def test_values(grammar, text, value):
    for guide in (guide_to(grammar), pickle.loads(pickle.dumps(guide_to(grammar)))):
        assert repr(guide.parse(text)) == repr(value)
    for end in range(min(len(text), 60)):
        guide.parse(text[:end], partial=True)


@pytest.mark.parametrize(
    ("grammar", "text", "value"),
    [
        (Grammar.json(Event), "", None),
        (Grammar.json(Event), '{"name": "Ad', {"name": "Ad"}),
        (Grammar.json(Event), '{"name": "A\\u00', {"name": "A"}),
        (THOUGHT + Grammar.json(Event), "<t>so", None),
        (THOUGHT + Grammar.json(Event), '<t></t>{"na', {}),
        (NUMBER + "," + NUMBER, "12", (12, None)),
        (Grammar.regex("(?P<a>x+)-(?P<b>y)"), "xx-", {"a": "xx", "b": None}),
    ],
)
def test_values_so_far(grammar, text, value):
    assert guide_to(grammar).parse(text, partial=True) == value


@pytest.mark.parametrize("grammar", [Grammar.json(Event), Grammar.json(Event) + "!"])
def test_a_text_outside_the_grammar_is_refused_with_its_place(grammar):
    with pytest.raises(ValueError, match="column 10: found the end of the text"):
        guide_to(grammar).parse('{"name": ')
    with pytest.raises(ValueError, match="column 10: found '1'"):
        guide_to(grammar).parse('{"name": 1', partial=True)


def test_a_prefix_and_a_first_space():
    guide = json_guide(Event, support.byte_vocabulary(), prefix=TEXT[:9])
    assert guide.parse(TEXT[9:]) == EVENT
    assert (
        choice_guide(Size, support.byte_vocabulary(), leading_space=True).parse(" s") is Size.SMALL
    )


def test_a_local_type_does_not_stop_a_pickle_but_is_missed_afterwards():
    class Local(BaseModel):
        pass

    guide = pickle.loads(pickle.dumps(json_guide(Local, support.byte_vocabulary())))
    assert guide.accepts("{}")
    with pytest.raises(TypeError, match="without its Python type"):
        guide.parse("{}")
