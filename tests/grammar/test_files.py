"""Schemas and structural tags, as files and as text."""

import json

import pytest

from fastguide import Grammar, GrammarError, Guide, LimitError, limits
from tests import support

pytestmark = pytest.mark.parametrize(
    ("read", "document"),
    [
        (Grammar.json, {"const": "é"}),
        (Grammar.structural_tag, {"type": "const_string", "value": '"é"'}),
    ],
)


def saved(document, encoding, folder):
    text = json.dumps(document, ensure_ascii=False, indent=2).replace("\n", "\r\n")
    (path := folder / "file.json").write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_files_load(read, document, encoding, tmp_path):
    assert Guide(read(saved(document, encoding, tmp_path)), support.byte_vocabulary()).accepts(
        '"é"'
    )


def test_text_may_keep_its_byte_order_mark(read, document):
    assert Guide(read("\ufeff" + json.dumps(document)), support.byte_vocabulary()).accepts('"é"')


def test_another_encoding_is_named_as_the_cause(read, document, tmp_path):
    with pytest.raises(GrammarError, match=r"byte \d+ is not utf-8; save it as UTF-8"):
        read(saved(document, "cp1252", tmp_path))


def test_the_nesting_of_a_file_is_limited(read, document, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NESTING", 2)
    with pytest.raises(LimitError, match="nested too deeply"):
        read(saved(document | {"default": [[[]]]}, "utf-16", tmp_path))


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("", "it is empty"),
        ("\ufeff \r\n", "it is empty"),
        ("schemas/person.json", r"pass Path\('schemas/person.json'\)"),
        ("https://example.com/a.json", "nothing is fetched"),
        ("```json\n%s\n```", "line 1, column 1; remove the code fence"),
        ("// A person\n%s", "no comments"),
        ("%s /* A person */", "no comments"),
        ("# A person\ntype: object\n", "looks like YAML"),
        ("\u200b%s", r"U\+200B \(ZERO WIDTH SPACE\)"),
        ('{"a":\n\xa01}', r"line 2, column 1; .* U\+00A0"),
        ('{"a": 1,\n}', "remove the comma"),
        ("{'a': 1}", "double quotes"),
        ("{“a”: 1}", "curly quotes"),
        ('{"a": True}', "lower case"),
        (r'{"a": "\d"}', "written twice"),
        ('{"a": [', "ends too early"),
    ],
)
def test_text_that_is_not_json_has_its_cause_named(read, document, template, cause, tmp_path):
    text = template.replace("%s", json.dumps(document))
    (path := tmp_path / "file.json").write_text(text, "utf-8")
    for source in (text, path):
        with pytest.raises(GrammarError, match=cause):
            read(source)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_files_load(read, document, encoding, tmp_path):
    text = "# A comment\r\n" + "".join(f"{key}: '{value}'\r\n" for key, value in document.items())
    (path := tmp_path / "file.YML").write_bytes(text.encode(encoding))
    assert Guide(read(path), support.byte_vocabulary()).accepts('"é"')
