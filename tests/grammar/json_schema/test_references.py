"""Drafts, other documents, and dynamic references."""

import json
import pickle

import pytest

from fastguide import Grammar, GrammarError, UnsupportedError
from tests.support import assert_language, guide_for

DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}


def test_supplied_documents(tmp_path):
    (path := tmp_path / "unit.json").write_text('{"enum": ["m", "s"]}')
    documents = {
        "shared/size.json": {"$defs": {"size": {"prefixItems": [{}, {"$ref": "unit.json"}]}}},
        "shared/unit.json": path,
    }
    guide = guide_for({"$ref": "shared/size.json#/$defs/size"}, documents=documents)
    path.unlink()
    for each in (guide, pickle.loads(pickle.dumps(guide))):
        assert each.accepts('[1, "m"]')
        assert not each.accepts('[1, "kg"]')


def test_each_document_has_its_own_draft():
    old = DRAFT7 | {"$ref": "#/definitions/a", "maximum": 0, "definitions": {"a": {"minimum": 1}}}
    schema = {"$ref": "https://example.com/old", "maximum": 5}
    assert_language(schema, ["1", "5"], ["0", "6"], documents={"https://example.com/old#": old})


def test_errors_name_the_other_document():
    with pytest.raises(GrammarError, match=r"at b\.json#/minimum"):
        Grammar.json({"$ref": "b.json"}, documents={"b.json": {"minimum": "1"}})


def test_a_file_that_exists_is_not_read(tmp_path):
    (path := tmp_path / "a.json").write_text("true")
    with pytest.raises(UnsupportedError, match="documents="):
        Grammar.json({"$ref": path.as_uri()})


@pytest.mark.parametrize(
    ("draft", "anchor", "reference"),
    [
        ({}, {"$dynamicAnchor": "node"}, {"$dynamicRef": "#node"}),
        (DRAFT2019, {"$recursiveAnchor": True}, {"$recursiveRef": "#"}),
    ],
)
def test_a_dynamic_reference_goes_to_the_outermost_anchor(draft, anchor, reference):
    tree = {"$id": "urn:tree", **anchor, "items": reference}
    short_tree = {"$id": "urn:short", **anchor, "$ref": "urn:tree", "maxItems": 1}
    schema = draft | {
        "properties": {"any": {"$ref": "urn:tree"}, "short": {"$ref": "urn:short"}},
        "$defs": {"tree": tree, "short": short_tree},
    }
    assert_language(schema, ['{"any": [[1, 2]], "short": [[1]]}'], ['{"short": [[1, 2]]}'])


@pytest.mark.parametrize(
    ("schema", "accepted", "rejected"),
    [
        ({"type": "string", "nullable": True}, ["null", '"a"'], ["1"]),
        ({"type": "string", "nullable": True, "enum": ["a"]}, ['"a"'], ["null"]),
        (DRAFT7 | {"type": "string", "nullable": True}, ['"a"'], ["null"]),
        (
            {"dependencies": {"a": ["b"], "b": {"required": ["c"]}}},
            ['{"c":1}'],
            ['{"a":1}', '{"b":1}'],
        ),
        ({"$ref": "urn:a", "definitions": {"a": {"id": "urn:a", "const": 1}}}, ["1"], ["2"]),
        # A keyword from a later draft is enforced, but cannot make a value fail a schema.
        (DRAFT4 | {"const": 1}, ["1"], ["2"]),
        (DRAFT4 | {"not": {"type": "integer", "const": 1}}, ['"a"'], ["1", "2"]),
        (DRAFT4 | {"if": {"const": 1}, "then": False}, ["2"], ["1"]),
        (DRAFT7 | {"contains": {"const": 1}, "minContains": 0}, ["[1]"], ["[]"]),
        (DRAFT2019 | {"items": [{}], "unevaluatedItems": False}, ["[1]"], ["[1, 2]"]),
        (DRAFT2019 | {"contains": {}, "unevaluatedItems": {"const": 1}}, ["[1]"], ["[2]"]),
    ],
)
def test_dialects(schema, accepted, rejected):
    assert_language(schema, accepted, rejected)


METASCHEMAS = [
    *(f"http://json-schema.org/draft-0{draft}/schema#" for draft in (4, 6, 7)),
    *(f"https://json-schema.org/draft/{draft}/schema" for draft in ("2019-09", "2020-12")),
]


@pytest.mark.parametrize("address", METASCHEMAS)
def test_a_metaschema_needs_no_document_and_has_no_order(address):
    schema = {"properties": {"shape": {"$ref": address}}, "required": ["shape"], "type": "object"}
    inner = {"type": "object", "properties": {"a": {"enum": [1, [2]]}}, "required": ["a"]}
    valid = [{}, inner, dict(reversed(inner.items())), {"items": inner, "title": "list"}]
    invalid = [3, {"type": "text"}, {"items": {"not": {"minLength": -1}}}, {"required": ["a", "a"]}]
    texts = ([json.dumps({"shape": each}) for each in shapes] for shapes in (valid, invalid))
    assert_language(schema, *texts)


def test_a_part_of_a_metaschema_and_a_document_in_its_place():
    schema = {"$ref": "https://json-schema.org/draft-07/schema#/definitions/simpleTypes"}
    assert_language(schema, ['"array"'], ['"list"'])
    own = {
        "https://json-schema.org/draft-07/schema": {"definitions": {"simpleTypes": {"const": 1}}}
    }
    assert_language(schema, ["1"], ['"array"'], documents=own)
