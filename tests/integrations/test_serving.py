"""The parts of serving that need no engine. `tests/integrations/engines` has the rest."""

import enum
import json
import re
import subprocess
import sys

import pytest
from pydantic import BaseModel

from fastguide import GrammarError, Guide, limits, regex_guide
from fastguide.decoding.guide_cache import GuideCache
from fastguide.integrations.request_grammar import Constraint, served_guide
from fastguide.integrations.vllm import guided_args
from fastguide.integrations.vllm.arguments import read_constraint
from tests import support

OPEN = {"type": "object", "properties": {"a": {"type": "integer"}}}


class Pet(BaseModel):
    legs: int


@pytest.mark.parametrize(
    ("fields", "accepted", "rejected"),
    [
        ({"json": Pet}, '{"legs": 4}', '{"legs": 4, "name": 1}'),
        ({"json": OPEN}, '{"a": 1}', '{"a": 1, "b": 2}'),
        ({"json": OPEN | {"additionalProperties": True}}, '{"a": 1, "b": 2}', '{"a": ""}'),
        ({"json": OPEN | {"minProperties": 2}}, '{"a": 1, "b": 2}', '{"a": 1}'),
        ({"json": Pet, "extra_keys": True}, '{"legs": 4, "name": 1}', '{"legs": 4.0}'),
        ({"json": True, "max_depth": 1, "whitespace": "compact"}, "[1,2]", "[[1]]"),
        ({"json": {"type": "null"}, "after": "</t>"}, "hm</t>\nnull", "null"),
        ({"json_object": True}, '{"a": []}', "[]"),
        ({"regex": re.compile("a.b", re.I | re.S)}, "A\nB", "ab"),
        ({"regex": ""}, "", "a"),
        ({"choice": enum.Enum("Size", {"S": "small"})}, "small", "S"),
        ({"grammar": 'root ::= "a"+'}, "aa", ""),
        ({"structural_tag": {"type": "const_string", "value": "x"}}, "x", "y"),
    ],
)
def test_fields_keep_their_meaning_over_http(fields, accepted, rejected):
    sent = json.loads(json.dumps(guided_args(**fields)))
    assert all(isinstance(value, str | int | list) for value in sent.values())
    received = {key: int(value) if type(value) is bool else value for key, value in sent.items()}
    guide = Guide(read_constraint(received).grammar(), support.byte_vocabulary())
    assert guide.accepts(accepted)
    assert not guide.accepts(rejected)


@pytest.mark.parametrize("fields", [None, {}, {"other": 1}, {"guided_json_object": 0}])
def test_unguided_requests(fields):
    assert read_constraint(fields) is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"guided_regex": "a", "guided_choice": ["a"]}, "exactly one"),
        ({"guided_whitespace": "compact"}, "exactly one"),
        ({"guided_decoding_backend": "outlines"}, "not known"),
        ({"guided_regex": 5}, "must be a str"),
        ({"guided_json": Pet}, "must be a str or dict"),
        ({"guided_choice": [1]}, "list of strings"),
        ({"guided_choice": "foo"}, "list of strings"),
        ({"guided_json": "schema.json"}, "not valid JSON"),
        ({"guided_json": "{}", "guided_whitespace": "none"}, "whitespace must be"),
    ],
)
def test_bad_fields(fields, message):
    with pytest.raises(ValueError, match=message):
        read_constraint(fields).grammar()


def test_an_idle_plugin_imports_nothing_heavy():
    program = (
        "import sys; from importlib.metadata import entry_points;"
        "entry_points(group='vllm.general_plugins')['fastguide'].load()();"
        "assert not {'numba', 'numpy', 'torch', 'vllm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_cache_tells_grammars_options_and_vocabularies_apart():
    vocabulary, any_json = support.byte_vocabulary(), Constraint("json", "{}")
    guide = served_guide(any_json, vocabulary, (256,))
    assert served_guide(Constraint("json", "{}"), vocabulary, (256,)) is guide
    assert served_guide(any_json._replace(whitespace="compact"), vocabulary, (256,)) is not guide
    assert served_guide(any_json._replace(kind="regex"), vocabulary, (256,)) is not guide
    assert served_guide(any_json, support.vocabulary_of(support.SINGLE_BYTES), (256,)) is not guide
    with pytest.raises(GrammarError):
        served_guide(Constraint("regex", "("), vocabulary, (256,))


def test_the_cache_stays_within_its_bytes_as_guides_come_and_grow(monkeypatch):
    monkeypatch.setattr(limits, "GUIDE_CACHE_BYTES", 4 << 20)
    cache, vocabulary = GuideCache(), support.byte_vocabulary()

    def get(pattern):
        return cache.get(pattern, lambda: regex_guide(pattern, vocabulary), len(pattern))

    busy, idle = get("a{0,100000}"), get("b")
    for number in range(30):
        get(str(number))
        assert get("a{0,100000}") is busy
        assert 0 < cache.nbytes <= 4 << 20
    assert get("b") is not idle
    assert busy.accepts("a" * 100_000)
    for _ in range(64):
        get("b")
    assert cache.nbytes <= 4 << 20
    assert get("a{0,100000}") is not busy
