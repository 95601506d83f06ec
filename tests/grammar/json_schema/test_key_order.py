"""The default order of keys, and the escapes in formatted strings."""

import datetime
import itertools
import json
import random
import uuid

import pytest

from fastguide import Grammar, Guide
from tests.support import assert_language, byte_vocabulary, guide_for


def object_of(keys):
    return json.dumps(dict.fromkeys(keys, 1))


@pytest.mark.parametrize("seed", range(12))
def test_required_keys_keep_their_order_and_optional_ones_stand_anywhere(seed):
    rng = random.Random(seed)
    keys = rng.sample(["why", "w", "answer", "note", "é"], 4)
    required = [key for key in keys if rng.random() < 0.5]
    schema = {"type": "object", "properties": dict.fromkeys(keys, True), "required": required}
    guide = guide_for(schema, extra_keys=False)
    orders = [each for size in range(5) for each in itertools.product(keys, repeat=size)]
    for order in orders:
        text = "{" + ", ".join(f'"{key}": 1' for key in order) + "}"
        is_in_order = [key for key in order if key in required] == required
        assert guide.accepts(text) == (is_in_order and len({*order}) == len(order)), text


def test_an_extra_key_waits_for_the_required_ones():
    schema = {"properties": {"b": {}, "a": {}, "o": {}}, "required": ["b", "a"]}
    accepted, rejected = ["baxo", "obax", "boax"], ["xba", "bxa", "abo"]
    assert_language(schema, [*map(object_of, accepted)], [*map(object_of, rejected)])


def test_a_schema_whose_keys_were_sorted_also_admits_the_order_of_required():
    schema = {"properties": {"answer": {}, "why": {}}, "required": ["why", "answer"]}
    first, second = object_of(["answer", "why"]), object_of(["why", "answer"])
    assert_language(schema | {"type": "object"}, [first, second], [])
    assert_language({"type": "object"} | schema, [first], [second])


def test_tools_and_embedded_schemas_have_the_same_default():
    def book(place: int, guests: int = 1, hour: int = 1): ...

    schema = {"properties": {"place": {}, "guests": {}, "hour": {}}, "required": ["place"]}
    arguments = object_of(["hour", "place", "guests"])
    call = f'<tool_call>\n{{"name": "book", "arguments": {arguments}}}\n</tool_call>'
    tag = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": schema}}

    def embedded(**options):
        given = json.dumps(schema | {"x-guidance": options})
        return Grammar.lark(f"start: %json {given}", syntax="llguidance")

    for make, text in [
        (lambda **options: Grammar.tools([book], choice="required", **options), call),
        (lambda **options: Grammar.structural_tag(tag, **options), arguments),
        (embedded, arguments),
    ]:
        assert Guide(make(), byte_vocabulary()).accepts(text)
        assert not Guide(make(key_order="schema"), byte_vocabulary()).accepts(text)


@pytest.mark.parametrize(
    ("schema", "accepted", "escaped"),
    [
        ({"format": "date"}, '"2024-09-03"', '"2024\\u002d09-03"'),
        ({"format": "uri"}, '"http://a/b"', '"http:\\/\\/a/b"'),
        ({"format": "email"}, '"a@b.c"', '"\\u0061@b.c"'),
        ({"format": "json-pointer"}, '"/a\\"\\n"', '"/a\\u0022"'),
        (datetime.datetime, '"2024-09-03T01:02:03"', '"2024-09-03\\u005401:02:03"'),
        (uuid.UUID, f'"{uuid.UUID(int=0)}"', f'"\\u0030{str(uuid.UUID(int=0))[1:]}"'),
    ],
)
def test_a_formatted_string_takes_no_needless_escape(schema, accepted, escaped):
    assert_language(schema, [accepted], [escaped])
