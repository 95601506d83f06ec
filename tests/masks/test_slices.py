"""Texts that admit whole slices of the vocabulary, or nearly do, against an independent oracle."""

import random

import pytest

from fastguide import json_guide, regex_guide
from fastguide.masks import vocabulary_cache
from tests import support
from tests.masks.test_exact_masks import CHARACTER, LETTER, array_of
from tests.references import BytePattern, PartialMatching, assert_masks_agree

LEADS = ["", " ", "_", '"', "\t", "\\", "1"]
BODIES = [
    "",
    "n",
    "ab",
    "the",
    "q" * 15,
    "z" * 16,
    "z" * 17,
    "Ab",
    "aB",
    "N" * 16,
    "é",
    "a雪",
    "雪" * 16,
]
NUMBERS = [str(number) for number in range(10, 300)]  # So many that an entry needs a row.
STRAYS = ["a\xa0", "\u3000雪", "a\u2028", "a\ufffd", "a_", "a b", "a\x7f", 'ab"', 'ab",', "a\n"]


def sliced_vocabulary(without=b""):
    """Every lead and alphabet has a slice, with tokens at each of its edges."""
    texts = {lead + rest for lead in LEADS for rest in (*BODIES, *STRAYS)} - {""}
    longer = sorted(text.encode() for text in texts if len(text.encode()) > 1)
    singles = [byte for byte in support.SINGLE_BYTES if byte != without]
    return support.vocabulary_of([*singles, *longer, b"ab\xe9", b" \xe9\x9b", b"\xa9a"])


@pytest.mark.parametrize(
    "pattern",
    [
        "[a-z]*",
        "[a-y]*z?;",
        "[A-Za-z_]+ [a-z]+",
        "[a-z]{0,15}_",
        "[a-z]{0,16}_",
        "(?:_[a-z]{0,16})+",
        "(?:[a-z][a-z])*[A-Z]*",
        "[^ \xa0]+(?: [^ \xa0]+){0,2}",
        "[^\u3000]*",
        "[^\u2028_]*_",
        "[^\x7f]*",
        "[^雪]*",
        ".*the",
        '(?:"[A-Za-z]*)+',
        "(?:\t[a-z]*)*",
        ".{0,17}",
        "[a-z]{2,16}",
    ],
)
@pytest.mark.parametrize("without", [b"", b"\x00"], ids=["complete", "with a gap"])
@pytest.mark.usefixtures("cache_setting")
def test_regexes(pattern, without):
    guide = regex_guide(pattern, sliced_vocabulary(without))
    for seed in range(3):
        assert_masks_agree(guide, PartialMatching(pattern), random.Random(seed), steps=4)


@pytest.mark.parametrize(
    ("keywords", "contents"),
    [
        ({"maxLength": 16}, CHARACTER + b"{0,16}"),
        ({"minLength": 1, "maxLength": 2}, CHARACTER + b"{1,2}"),
        ({"pattern": "^[a-z]*$", "maxLength": 16}, LETTER + b"{0,16}"),
        ({"pattern": "^([a-z]{4})*$", "maxLength": 15}, b"(?:%s{4}){0,3}" % LETTER),
        ({"pattern": "[a-z]{2}$", "maxLength": 18}, b"%s{0,16}%s{2}" % (CHARACTER, LETTER)),
    ],
)
@pytest.mark.usefixtures("cache_setting")
def test_bounded_strings(keywords, contents):
    schema = {"type": "array", "items": {"type": "string", **keywords}}
    guide, reference = json_guide(schema, sliced_vocabulary()), array_of(b'"%s"' % contents)
    for seed in range(6):
        assert_masks_agree(guide, BytePattern(reference), random.Random(seed), steps=8)


@pytest.mark.parametrize("limit", range(5))
def test_an_escape_is_one_character(limit):
    escapes = [r"\n", r"a\n", r"\n\t", r"\u00e9", r"\ud83e\udd8a", r"\nab\u0", "ab\\"]
    vocabulary = support.vocabulary_of([*support.SINGLE_BYTES, *escapes, *NUMBERS])
    matcher = json_guide({"type": "string", "maxLength": limit}, vocabulary).matcher()
    assert matcher.advance(ord('"'))
    reference = BytePattern(b'"%s{0,%d}"' % (CHARACTER, limit))
    assert matcher.allowed_tokens() == reference.mask(vocabulary, b'"')


@pytest.mark.parametrize("pattern", ["[a-z]+", "[^/]*", r"\S+( \S+){0,9}"])
def test_most_of_a_real_vocabulary_needs_no_sweep(pattern, llama3):
    matcher = regex_guide(f"{pattern}/slices", llama3).matcher()
    assert len(matcher.allowed_tokens()) > 15_000
    assert vocabulary_cache.cache_of(llama3.tables).lexemes.links["sweep"].visited < len(llama3) / 3


def test_too_many_doubtful_tokens_fall_back_on_a_sweep(llama3):
    guide = json_guide({"type": "string", "pattern": "[a-z]{3}$", "maxLength": 7}, llama3)
    matcher, reference = guide.matcher(), BytePattern(b'"%s{0,4}%s{3}"' % (CHARACTER, LETTER))
    assert matcher.advance(llama3.tokens.index(b'"'))
    assert matcher.allowed_tokens() == reference.mask(llama3, b'"')
