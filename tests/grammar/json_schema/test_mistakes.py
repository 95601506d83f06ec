"""Schemas that constrain less than they seem to, and schemas in the dialects of SDKs."""

import copy
import json
import re
import warnings

import pytest

from fastguide import Grammar, GrammarError
from fastguide.grammar.input.hints import NearNames
from tests.support import assert_language

pytestmark = pytest.mark.filterwarnings("error")

STRING = {"type": "string"}
PET = {"type": "object", "properties": {"tag": {"$ref": "#/components/schemas/Tag"}}}
API = {"openapi": "3.1.0", "paths": {}, "components": {"schemas": {"Pet": PET, "Tag": STRING}}}


def with_field(schema):
    return {"type": "object", "properties": {"a": schema}}


def warning_of(make, *arguments, **options):
    with pytest.warns(UserWarning, match="schema|document") as caught:
        make(*arguments, **options)
    assert [each.filename for each in caught] == [__file__]
    return str(caught[0].message)


@pytest.mark.parametrize(
    ("schema", "advice"),
    [
        ({"name": "string"}, "'name' is no keyword; write a field as"),
        ({"title": "str", "description": "str"}, "'title' is no keyword"),
        ({"name": STRING, "age": {"type": "integer"}}, "'name' is no keyword; write a field as"),
        ({"name": "Ada", "age": 36}, "not an example"),
        (API, "#/components/schemas/Name"),
        ({"swagger": "2.0", "definitions": {}}, "#/definitions/Name"),
        ({"$defs": {"a": STRING}}, "#/$defs/Name"),
    ],
)
def test_a_document_that_allows_anything(schema, advice):
    message = warning_of(Grammar.json, schema)
    assert "allows any JSON value" in message
    assert advice in message


@pytest.mark.parametrize(
    ("part", "meant"),
    [
        (STRING | {"maxLenght": 3}, "maxLength"),
        (STRING | {"max\u200bLength": 3}, "maxLength"),
        (STRING | {"max": 3}, "maxLength"),
        (STRING | {"maxItems": 3}, "maxLength"),
        (STRING | {"regex": "a"}, "pattern"),
        (STRING | {"choices": ["a"]}, "enum"),
        (STRING | {"format": "datetime"}, "date-time"),
        (STRING | {"format": "URL"}, "uri"),
        ({"type": "object", "propertes": {}}, "properties"),
        ({"anyOff": [STRING]}, "anyOf"),
        ({"ref": "#"}, "$ref"),
        ({"type ": "string"}, "type"),
        ({"type": "array", "max_item": 3}, "maxItems"),
        ({"type": "array", "max_length": 3}, "maxItems"),
        ({"type": ["array", "null"], "minLength": 3}, "minItems"),
        ({"type": "array", "item": STRING}, "items"),
        ({"type": "INTEGER", "ge": 3}, "minimum"),
        ({"properties": {"first_name": STRING}, "required": ["firstName"]}, "first_name"),
        ({"properties": {"address": STRING}, "required": ["adress"]}, "address"),
    ],
)
def test_a_likely_slip_is_named_with_its_place(part, meant):
    for schema, place in [
        (part, "#"),
        (json.dumps(with_field(part)), "#/properties/a"),
        ({"anyOf": [{"items": part}]}, "#/anyOf/0/items"),
        ({"$ref": "#/$defs/a", "$defs": {"a": part}}, "#/$defs/a"),
        ({"$ref": "#/components/a", "components": {"a": part}}, "#/components/a"),
    ]:
        message = warning_of(Grammar.json, schema)
        assert re.search(
            f"at {re.escape(place)}: .* did you mean {re.escape(repr(meant))}", message
        )


def test_fields_and_keywords_at_the_wrong_level():
    message = warning_of(Grammar.json, with_field({"type": "object", "street": STRING}))
    assert "#/properties/a: 'street' is no keyword, and is ignored; move it into" in message
    message = warning_of(Grammar.json, {"properties": {"additionalProperties": False}})
    assert "move it out of" in message


def test_tools_tags_and_documents_are_reviewed_too():
    schema = with_field(STRING | {"maxLenght": 3})
    for message in (
        warning_of(Grammar.tools, [{"name": "f", "parameters": schema}]),
        warning_of(Grammar.structural_tag, {"type": "json_schema", "json_schema": schema}),
        warning_of(Grammar.json, {"$ref": "a.json"}, documents={"a.json": schema}),
    ):
        assert "#/properties/a: 'maxLenght'" in message


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"description": "Anything", "title": "Object"},
        STRING | {"x-maxLength": 1, "_format": "uri", "format": "colour", "javaType": "String"},
        STRING | {"maxLength": 3, "max_length": 3, "options": {"hidden": True}, "min": "low"},
        {"type": "object", "properties": {"maxlength": STRING, "any_of": STRING}},
        {"const": {"maxlength": 3}, "default": {"propertes": {}}, "examples": [{"any_of": []}]},
        {"properties": {"line1": STRING, "names": STRING}, "required": ["line2", "name", "names"]},
        API | {"$ref": "#/components/schemas/Pet"},
        {"type": "object", "shared": STRING, "additionalProperties": {"$ref": "#/shared"}},
    ],
)
def test_annotations_and_data_stay_quiet(schema):
    with warnings.catch_warnings(record=True, action="always") as caught:
        Grammar.json(schema)
    assert caught == []


def test_a_warning_is_short_and_cannot_forge_a_line():
    slip = STRING | {"maxLenght": 1}
    schema = {"properties": {f"{n}\nERROR" + "x" * 9000: dict(slip) for n in range(50)}}
    lines = warning_of(Grammar.json, schema).splitlines()
    assert len(lines) == 7
    assert max(map(len, lines)) < 700


def test_near_names():
    near = NearNames(["colour", "item1", "id"])
    slips = ["color", "colours", "coluor", "colaur", "COLOUR", "co_lour"]
    assert {near.find(slip) for slip in slips} == {"colour"}
    assert {near.find(other) for other in ("collar", "item2", "if", "", "dolour")} == {None}


@pytest.mark.parametrize(
    ("schema", "accepted", "rejected"),
    [
        (with_field(STRING | {"enum": None}) | {"required": None}, ["{}", '{"a":""}'], ['{"a":1}']),
        (
            {"type": "array", **dict.fromkeys(("items", "anyOf", "$ref", "max_items"))},
            ["[1]"],
            ["1"],
        ),
        ({"type": None, "anyOf": [STRING]}, ['""'], ["null"]),
        ({"const": None, "format": None}, ["null"], ["1"]),
        ({"type": ["string", None]}, ['""', "null"], ["1"]),
        (
            {"type": "ARRAY", "items": {"type": "BOOLEAN"}, "minItems": "1"},
            ["[true]"],
            ["[]", "[1]"],
        ),
        (with_field({"type": "float"}) | {"type": "dict"}, ['{"a":1.5}'], ['{"a":""}', "1"]),
        ({"type": ["int", "Str"]}, ["1", '""'], ["1.5"]),
        (with_field({"type": "any"}), ['{"a":[]}'], ["1"]),
        ({"type": "object", "properties": []}, ["{}"], ["[]"]),
        (with_field(STRING | {"required": True}), ['{"a":""}'], ["{}"]),
        (with_field(STRING | {"required": False}), ['{"a":""}', "{}"], ['{"a":1}']),
        (
            with_field(with_field({"required": True}) | {"required": True}),
            ['{"a":{"a":1}}'],
            ["{}", '{"a":{}}'],
        ),
        (
            {"properties": {"a": {"required": True}, "b": {}}, "required": ["b"]},
            ['{"a":1,"b":1}'],
            ['{"a":1}', '{"b":1}'],
        ),
        ({"const": {"type": "OBJECT", "enum": None}}, ['{"type":"OBJECT","enum":null}'], ["{}"]),
    ],
)
def test_dialects(schema, accepted, rejected):
    before = copy.deepcopy(schema)
    assert_language(schema, accepted, rejected)
    assert schema == before


def test_one_flagged_dict_in_two_objects():
    shared = STRING | {"required": True}
    schema = {"prefixItems": [with_field(shared), with_field(shared)]}
    assert_language(schema, ['[{"a":""},{"a":""}]'], ['[{"a":""},{}]', "[{}]"])


def test_a_tool_may_be_in_a_dialect():
    parameters = with_field({"type": "STRING"}) | {"type": "OBJECT", "required": None}
    standard = Grammar.tools([{"name": "f", "parameters": with_field(STRING)}])
    assert Grammar.tools([{"name": "f", "parameters": parameters}]).source == standard.source


@pytest.mark.parametrize("bits", [8, 16, 32, 64, 128])
def test_integer_formats(bits):
    for name, low, high in [
        ("int", -(2 ** (bits - 1)), 2 ** (bits - 1) - 1),
        ("uint", 0, 2**bits - 1),
    ]:
        schema = {"type": "integer", "format": f"{name}{bits}"}
        rejected = [str(low - 1), str(high + 1), "1.0", "-0", "1e1"]
        assert_language(schema, [str(low), str(high), "0", "7"], rejected)


def test_integer_formats_among_other_keywords():
    byte = {"format": "uint8"}
    assert_language(byte | {"minimum": 1, "maximum": 999}, ["1", "255", '"a"'], ["0", "256", "1.5"])
    assert_language(byte | {"multipleOf": 100}, ["0", "200"], ["300", "100.0", "-0"])
    unique = {"items": byte | {"type": "integer"}, "uniqueItems": True}
    assert_language(unique, ["[1,255]"], ["[1,1]", "[256]", "[1.0]"])
    # Validators ignore these formats, so 256 does not fail one.
    assert_language({"not": byte | {"maximum": 999}}, ["1000"], ["256"])


@pytest.mark.parametrize(
    ("schema", "advice"),
    [
        (PET, 'pass schema | {"components": document["components"]}'),
        (API | {"$ref": "#/components/schemas/pet"}, "did you mean '#/components/schemas/Pet'?"),
        ({"$ref": "#/definitions/a", "$defs": {"a": {}}}, "did you mean '#/$defs/a'?"),
        ({"type": STRING, "enum": [1]}, 'belongs in "properties"'),
        ({"type": None}, 'write "null" in quotes'),
        ({"type": "date"}, '"format": "date"'),
    ],
)
def test_an_error_gives_the_way_out(schema, advice):
    with pytest.raises(GrammarError, match=re.escape(advice)):
        Grammar.json(schema)


def test_the_way_out_for_an_openapi_reference_works():
    assert_language(PET | {"components": API["components"]}, ['{"tag":""}'], ['{"tag":1}'])
