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
