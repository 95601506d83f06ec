import json

import pytest

from fastguide import Grammar, GrammarError, LimitError
from tests.support import assert_language


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "schema.yaml").write_text(text, "utf-8")
        return path

    return save


def test_scalars_are_read_as_in_yaml_1_2(saved):
    path = saved("enum: [yes, NO, on, 2024-01-01, 1:30, 010, 0x1F, 1e3, '1', !!str 2, ~, true]")
    values = ["yes", "NO", "on", "2024-01-01", "1:30", 10, 31, 1e3, "1", "2", None, True]
    assert_language(path, [*map(json.dumps, values)], ["false", "8", "90", "1", "2", '"1e3"'])


def test_keys_are_strings_and_anchors_merge(saved):
    path = saved(
        """
        properties:
          200: &short {type: string, maxLength: 1}
          null: *short
          on:
            <<: *short
            maxLength: 2
        """
    )
    rejected = ['{"200":"ab"}', '{"null":1}', '{"on":1}', '{"on":"abc"}']
    assert_language(path, ['{"200":"a","null":"b","on":"ab"}'], rejected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Nothing\n", "not valid YAML: it is empty"),
        ("type: string\n---\ntype: integer", "several documents"),
        ("type: string\ntype: integer", "'type' comes twice"),
        ("items: &a {items: *a}", r"use \$ref for recursion at line 1, column 19"),
        ("const: !!python/tuple [1]", "has no meaning in JSON"),
        ("properties:\n\ta: {}", "line 2, column 1"),
        ("```yaml\ntype: string\n```", "code fence"),
        ("type: \0", "not allowed"),
    ],
)
def test_faults(saved, text, cause):
    with pytest.raises(GrammarError, match=cause):
        Grammar.json(saved(text))


def test_aliases_and_nesting_are_bounded(saved):
    doubling = [f"a{n + 1}: &a{n + 1} {{anyOf: [*a{n}, *a{n}]}}" for n in range(60)]
    with pytest.raises(LimitError, match="GRAMMAR_BYTES"):
        Grammar.json(saved("\n".join(["a0: &a0 {}", *doubling])))
    with pytest.raises(LimitError, match="NESTING"):
        Grammar.json(saved("const: " + "[" * 500 + "]" * 500))
