import codecs
import itertools
import json
import pickle
import re
from collections import OrderedDict
from decimal import Decimal

import numpy as np
import pytest

from fastguide import Grammar, GrammarError, LimitError, UnsupportedError, json_guide
from harness import inputs
from tests import support
from tests.support import assert_language, guide_for

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
TWO_KEYS = {"type": "object", "properties": {"a": {"type": "array"}, "b": {"type": "object"}}}


def test_whitespace():
    value = {"a": [1, [], {"c": None}], "b": {}}
    compact, spaced = json.dumps(value, separators=(",", ":")), json.dumps(value)
    indented = [json.dumps(value, indent=indent) for indent in (0, 2, 4, "\t")]
    loops = ['{"a":  []}', '{\n\n"a": []}', "{\n" + " " * 65 + "}", " {}", "{} ", "{}\n"]
    assert_language(TWO_KEYS, [compact, spaced, *indented, "{\n" + " " * 64 + "}"], loops)
    assert_language(TWO_KEYS, [compact], [spaced, *indented], whitespace="compact")
    assert_language(TWO_KEYS, [spaced], [compact, *indented], whitespace="spaced")
    assert_language({"const": value}, [compact, spaced, *indented], ["{}"])


def test_any_json():
    accepted = [
        "null",
        "-0.5e-3",
        '"\\ud83e\\udd8a"',
        '{"": [true, {"a": {}}]}',
        "[" * 3000 + "]" * 3000,
    ]
    rejected = [
        "",
        "01",
        "1.",
        "NaN",
        "1e999",
        "[1,]",
        "{1: 2}",
        '"\\ud83e"',
        '"\\udd8a"',
        "'a'",
        "[[]",
    ]
    for schema in (True, {}, "true", {"description": "anything"}):
        assert_language(schema, accepted, rejected)


def test_keys_come_in_order_of_first_appearance():
    schema = {"anyOf": [{"properties": {"z": {}}}], "properties": {"a": {}}, "required": ["r"]}
    accepted = ['{"z":1,"a":1,"r":1,"x":1}', '{"r":1}']
    rejected = ['{"x":1,"r":1}', '{"r":1,"r":1}']
    assert_language(schema, accepted, ['{"a":1,"z":1,"r":1}', *rejected], key_order="schema")


def test_extra_keys():
    assert_language(TWO_KEYS, ['{"x": 1}', '{"b": {"x": 1}}'], [])
    assert_language(TWO_KEYS, ['{"b": {"x": 1}}'], ['{"x": 1}'], extra_keys=False)
    assert_language(TWO_KEYS | {"additionalProperties": True}, ['{"x": 1}'], [], extra_keys=False)
    assert_language(
        TWO_KEYS | {"required": ["x"]}, ['{"x": 1}'], ['{"x": 1, "y": 1}'], extra_keys=False
    )
    assert_language(
        TWO_KEYS | {"additionalProperties": False}, ["{}"], ['{"x": 1}'], extra_keys=True
    )


def test_max_depth():
    assert_language(True, ["1", "[[1]]", '{"a": []}'], ["[[[]]]", '[{"a": {}}]'], max_depth=2)
    assert_language({"enum": [1, [1]]}, ["1"], ["[1]"], max_depth=0)
    assert_language(True, ["[" * 500 + "]" * 500], ["[" * 501 + "]" * 501], max_depth=500)


@pytest.mark.parametrize(
    ("schema", "accepted", "rejected"),
    [
        ({"type": "integer"}, ["1", "1.0", "-0"], ["1.5", "true"]),
        (DRAFT4 | {"type": "integer"}, ["1"], ["1.0"]),
        (DRAFT4 | {"minimum": 1, "exclusiveMinimum": True}, ["1.5"], ["1"]),
        (
            DRAFT7 | {"items": [{"const": 1}], "additionalItems": False},
            ["[]", "[1]"],
            ["[2]", "[1,1]"],
        ),
        (DRAFT7 | {"prefixItems": [{}], "items": {"const": 1}}, ["[1,1]"], ["[2]"]),
        (DRAFT7 | {"$ref": "#/definitions/a", "minimum": 5, "definitions": {"a": {}}}, ["1"], []),
        ({"$ref": "#/$defs/a", "minimum": 5, "$defs": {"a": {"maximum": 6}}}, ["5"], ["4", "7"]),
        ({"$ref": "#/$defs/a~1b%25", "$defs": {"a/b%": {"const": 1}}}, ["1"], ["2"]),
        ({"$ref": "#n", "$defs": {"a": {"$anchor": "n", "const": 1}}}, ["1"], ["2"]),
        (
            {"$id": "urn:a:b", "$ref": "urn:a:b#/$defs/a", "$defs": {"a": {"const": 1}}},
            ["1"],
            ["2"],
        ),
        (
            {"enum": [1, True, "a", "bb"], "type": ["string", "integer"], "minLength": 2},
            ["1", '"bb"'],
            ["true", '"a"'],
        ),
        ({"enum": [1, True], "const": True}, ["true"], ["1"]),
        ({"enum": ["é", "\ud800"]}, ['"é"'], ['"\\u00e9"', '"\\ud800"']),
        (
            {"properties": {"a": {"minimum": 2, "maximum": 1, "type": "number"}}},
            ["{}"],
            ['{"a":1}'],
        ),
        ({"format": "colour", "uniqueItems": False, "$defs": {"unused": {"not": {}}}}, ['"x"'], []),
    ],
)
def test_keywords(schema, accepted, rejected):
    assert_language(schema, accepted, rejected)


@pytest.mark.parametrize(
    ("pattern", "accepted", "rejected"),
    [
        (r"^\d\w$", ["1_"], ["٣a", "1é", "1a\n"]),
        (r"^\p{Greek}\P{L}$", ["α1"], ["a1", "αβ"]),
        (r"^\u{1F98A}\uD83E\uDD8A\x41\cJ\0$", ["🦊🦊A\n\0"], ["🦊"]),
        (r"^[\w-.\b]+[^]$", ["a-.\b\n"], ["a,b"]),
        (r"\bcat\b", ["a cat.", "cat"], ["cats", "bobcat"]),
        (r"(^|,)a(,|$)", ["a", "b,a", "a,b"], ["ba", "ab"]),
        (r"(?<![a-z])(?<n>x)(?=y)", ["xy", "1xy"], ["axy", "x"]),
        (r"^a{,x}]$", ["a{,x}]"], ["a"]),
        (r"^.\s$", ["a\ufeff"], ["\u2028 ", "a\x1c"]),
    ],
)
def test_patterns_are_ecma(pattern, accepted, rejected):
    assert_language(
        {"pattern": pattern}, [*map(json.dumps, accepted)], [*map(json.dumps, rejected)]
    )


def test_large_schemas():
    wide = {"properties": {f"k{n}": {"type": "string"} for n in range(3000)}, "required": ["k2999"]}
    chain = {f"d{n}": {"items": {"$ref": f"#/$defs/d{n + 1}"}} for n in range(1000)} | {
        "d1000": False
    }
    twice = {
        f"d{n}": {"prefixItems": [{"$ref": f"#/$defs/d{n + 1}"}] * 2, "minItems": 2}
        for n in range(60)
    }
    for schema, text in [
        (wide, '{"k7": "", "k2999": ""}'),
        ({"$ref": "#/$defs/d0", "$defs": chain}, "[" * 1000 + "]" * 1000),
        ({"$ref": "#/$defs/d0", "$defs": twice | {"d60": {}}}, "[[1, 2], 3]"),
        ({"minLength": 20000, "maxLength": 10**12}, json.dumps("a" * 20000)),
    ]:
        guide = json_guide(schema, support.hub_vocabulary(inputs.SMOLLM))
        matcher = guide.matcher()
        for token in support.tokenize(guide.vocabulary, text)[:10]:
            assert token in matcher.allowed_tokens()
            matcher.advance(token)
        assert guide.accepts(text)


def test_branches_that_share_many_optional_keys_stay_small():
    schema = {
        "properties": {f"key{n}": {"type": "string"} for n in range(80)},
        "anyOf": [{"required": ["key70"]}, {"required": ["key79"]}],
    }
    assert_language(schema, ['{"key1": "", "key79": ""}'], ['{"key1": "", "key78": ""}'])


def test_conditions_on_a_string_are_not_multiplied_out():
    pairs = ["ab", "cd", "ef", "gh", "ij", "kl", "mn", "op", "qr", "st", "uv", "wx", "yz", "AB"]
    denials = [{"not": {"allOf": [{"pattern": letter} for letter in pair]}} for pair in pairs]
    schema = {"type": "string", "allOf": [*denials, {"not": {"const": "a"}}], "maxLength": 5}
    assert_language(schema, ['"acey"', '""'], ['"a"', '"zay"', '"aaaaaa"'])


@pytest.mark.parametrize("key", [None, "kind"])
def test_a_wide_one_of_is_told_apart_by_its_constants(key):
    tags = [{"const": n} for n in range(2000)] + [{"enum": [7, "x"]}]
    texts = [json.dumps({key: tag} if key else tag) for tag in (1999, "x", 7, 2000)]
    schema = {"oneOf": [{"properties": {key: tag}} for tag in tags] if key else tags}
    schema |= {"type": "object", "required": [key]} if key else {}
    assert_language(schema, texts[:2], texts[2:])


def test_ambiguous_recursion_stays_small():
    branches = [{"properties": {"next": {"$ref": "#"}, key: {}}, "required": [key]} for key in "ab"]
    text = '{"next":' * 200 + "1" + ',"b":1}' * 200
    assert_language({"anyOf": branches}, [text], [text.replace("b", "c", 1)])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_schema_files(encoding, tmp_path):
    path = tmp_path / "schema.json"
    path.write_bytes(codecs.encode('{\r\n  "const": "é"\r\n}\r\n', encoding))
    assert_language(path, ['"é"'], ['"e"'])


def test_a_schema_may_hold_other_types_that_stand_for_json():
    schema = OrderedDict(enum=np.arange(4), minimum=np.float64(1), maximum=Decimal("2.5"))
    assert_language(schema, ["1", "2"], ["0", "3"])
    assert_language({"minimum": np.float64(1)}, ["1"], ["0"])


def test_later_changes_to_a_schema_do_not_reach_the_grammar():
    schema = {"enum": [1]}
    guide = guide_for(schema)
    schema["enum"].append(2)
    assert not pickle.loads(pickle.dumps(guide)).accepts("2")


UNSUPPORTED = [
    ("$ref", {"$ref": "other.json"}),
    ("pattern", {"pattern": r"(a+)\1"}),
    ("patternProperties/(?U)a", {"patternProperties": {"(?U)a": {}}}),
    ("multipleOf", {"multipleOf": 1 / 3}),
    ("uniqueItems", {"uniqueItems": True, "prefixItems": [{}], "items": {}}),
    ("not/uniqueItems", {"not": {"uniqueItems": True}}),
    ("not/pattern", {"not": {"pattern": r"(a+)\1"}}),
]


@pytest.mark.parametrize(("keyword", "part"), UNSUPPORTED)
def test_what_cannot_be_enforced_is_refused_or_waived(keyword, part):
    schema = {"properties": {"a/b": part | {"type": "array"}}}
    pointer = f"#/properties/a~1b/{keyword}"
    with pytest.raises(UnsupportedError, match=re.escape(pointer)):
        Grammar.json(schema)
    with pytest.warns(UserWarning, match=re.escape(pointer)) as warnings:
        guide = guide_for(schema, strict=False)
    assert (guide.unenforced, len(warnings)) == ((pointer,), 1)
    assert guide.accepts('{"a/b": [{}, {}]}')
    assert not guide.accepts('{"a/b": 1}')


EXPLOSION = {
    f"d{n}": {"anyOf": [{"required": [f"{k}{n}"]} for k in "abc"], "$ref": f"#/$defs/d{n + 1}"}
    for n in range(30)
}


@pytest.mark.parametrize(
    ("schema", "error", "message"),
    [
        (None, TypeError, "pass True"),
        (5, TypeError, "instance of int"),
        ('{"type": }', GrammarError, "line 1, column 10"),
        ("schema.json", GrammarError, "needs a Path"),
        ("[]", GrammarError, "at #: a schema is an object"),
        ({"enum": [object()]}, GrammarError, "not JSON data"),
        ({"enum": [float("nan")]}, GrammarError, "#/enum"),
        ({"type": "text"}, GrammarError, "#/type: 'text' is not one of"),
        ({"properties": {"a": "string"}}, GrammarError, "#/properties/a: a schema is"),
        ({"items": {"minLength": -1}}, GrammarError, "#/items/minLength"),
        ({"minimum": "1"}, GrammarError, "#/minimum"),
        ({"required": True}, GrammarError, "#/required"),
        ({"anyOf": []}, GrammarError, "#/anyOf"),
        ({"oneOf": {}}, GrammarError, "#/oneOf"),
        ({"not": 1}, GrammarError, "#/not"),
        ({"multipleOf": 0}, GrammarError, "#/multipleOf"),
        ({"uniqueItems": "yes"}, GrammarError, "#/uniqueItems"),
        ({"patternProperties": {"(": {}}}, GrammarError, r"#/patternProperties/\("),
        ({"dependentRequired": {"a": "b"}}, GrammarError, "#/dependentRequired/a"),
        ({"contains": {}, "minContains": -1}, GrammarError, "#/minContains"),
        ({"not": {"$ref": "#"}}, GrammarError, "refers to itself"),
        ({"if": {"$ref": "#"}, "then": {}}, GrammarError, "refers to itself"),
        ({"oneOf": [{}, {"description": "also anything"}]}, GrammarError, "no JSON value"),
        (
            {"type": "object", "propertyNames": {"const": "a"}, "minProperties": 2},
            GrammarError,
            "no JSON",
        ),
        (
            {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3},
            GrammarError,
            "no JSON",
        ),
        (
            {"patternProperties": {key: {"minimum": 1} for key in "abcdefghijklmnop"}},
            LimitError,
            "at #",
        ),
        ({"pattern": "a(b"}, GrammarError, "#/pattern.*missing"),
        ({"pattern": "(?U)a"}, UnsupportedError, "#/pattern.*inline flag"),
        ({"$ref": "#/$defs/a"}, GrammarError, r"#/\$ref.*points to nothing"),
        ({"$ref": "#"}, GrammarError, "refers to itself"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, UnsupportedError, "before 4"),
        (False, GrammarError, "no JSON value"),
        ({"enum": []}, GrammarError, "no JSON value"),
        ({"type": "array", "items": {"$ref": "#"}, "minItems": 1}, GrammarError, "no JSON value"),
        (
            {
                "type": "object",
                "required": ["a"],
                "properties": {
                    "a": {"type": "string", "pattern": "^(ab)*$", "minLength": 3, "maxLength": 3}
                },
            },
            GrammarError,
            "no JSON value satisfies the schema at #/properties/a",
        ),
        ({"type": "json_schema", "json_schema": {"schema": {}}}, GrammarError, "wrapper"),
        ({"name": "tool", "parameters": {}}, GrammarError, r'pass its \["parameters"\]'),
        ({"$ref": "#/$defs/d0", "$defs": EXPLOSION | {"d30": {}}}, LimitError, "combinations"),
        ({"minItems": 2**40}, LimitError, "at #: a minimum count"),
        ('{"items":' * 5000 + "{}" + "}" * 5000, LimitError, "nested too deeply"),
    ],
    ids=itertools.count(),
)
def test_bad_schemas(schema, error, message):
    with pytest.raises(error, match=message):
        Grammar.json(schema)


@pytest.mark.parametrize(
    "options",
    [
        {"whitespace": "none"},
        {"extra_keys": "no"},
        {"key_order": "sorted"},
        {"documents": ["a.json"]},
        {"documents": {"a.json": 1}},
        {"max_depth": -1},
        {"max_depth": 10**6},
    ],
)
def test_bad_options(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        Grammar.json(True, **options)


@pytest.mark.parametrize("more", [{}, {"allOf": [{"type": "object"}]}])
def test_a_document_may_start_with_its_metadata(more):
    schema = {"properties": {"a": {"type": "integer"}}, **more}
    text = '{"$schema": "x", "$id": "y", "a": 1}'
    rejected = ['{"$schema": "x", "a": ""}', '{"$schema": "x", }', '{"x": 1, "a": 1}']
    assert_language(schema, [text, '{"a": 1, "$schema": 1}'], rejected, key_order="schema")
    assert_language(schema, [text, '{"x": 1, "a": 1}'], rejected[:2])
    assert_language(schema, [], [text], extra_keys=False)
    assert_language(schema | {"additionalProperties": {"type": "integer"}}, [], [text])


def test_branches_that_refine_later_properties_admit_both_orders():
    branches = [{"properties": {"kind": {"const": name}}, "required": ["kind"]} for name in "xy"]
    schema = {"oneOf": branches, "properties": {"id": {"type": "integer"}, "kind": {}}}
    accepted = ['{"kind": "x", "id": 1}', '{"id": 1, "kind": "y"}']
    assert_language(schema, accepted, ['{"id": 1, "kind": "z"}', '{"id": 1}'])


def test_a_whole_constant_may_have_a_point_where_an_integer_may():
    assert_language({"enum": [1, [2.0]]}, ["1", "1.0", "[2]", "[2.0]"], ["1.00", "1.5"])
    assert_language({"enum": [1], "format": "int32"}, ["1"], ["1.0"])
    assert_language(
        {"enum": [1], "$schema": "http://json-schema.org/draft-04/schema#"}, [], ["1.0"]
    )
