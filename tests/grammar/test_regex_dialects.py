"""Spellings from other ecosystems. `re`, `regex` and pydantic's Rust engine are the oracles."""

import itertools
import random
import re
import warnings

import pydantic
import pytest
import regex

from fastguide import Grammar, GrammarError, Guide, UnsupportedError
from tests import support

TEXTS = [
    *("".join(text) for n in range(4) for text in itertools.product("abA1-\n", repeat=n)),
    *("".join(text) for n in (4, 5) for text in itertools.product("ab", repeat=n)),
    *" ]{},.^$[:\\_!\téÉΩω雪٣😀",
    "d]",
]
FRAGMENTS = [
    *"aab-^$.|(())[]*+?{},1 #A\\",
    *(r"\b", r"\B", r"\w", r"\d", r"\1", r"\1", r"\2", r"\x61", r"\141", r"\A", r"\Z"),
    *("[^", "[ab]", "{2}", "{,2}", "{1,}", "(a|b)", "(a?)", "(?#a)", "(?P<n>", "(?P=n)"),
    *("(?:", "(?=", "(?!", "(?<=", "(?<!", "(?<=ab)", "(?<!ba)"),
    *("(?i)", "(?x)", "(?s:", "(?-i:", "(?m:"),
]


def accepted(grammar, texts=TEXTS):
    return list(filter(Guide(grammar, support.byte_vocabulary()).accepts, texts))


def accepted_strings(schema):
    guide = support.guide_for(schema)
    return [
        text for text in TEXTS if guide.accepts(pydantic.TypeAdapter(str).dump_json(text).decode())
    ]


@pytest.mark.filterwarnings("ignore")
def test_whatever_re_reads_means_the_same_or_is_refused_by_name():
    rng, compared = random.Random(0), 0
    for _ in range(1000):
        pattern = "".join(rng.choices(FRAGMENTS, k=rng.randint(1, 6)))
        try:
            expected = list(filter(re.compile(pattern).fullmatch, TEXTS))
            found = accepted(Grammar.regex(pattern))
        except (re.error, UnsupportedError):
            continue
        except GrammarError:
            found = []
        assert found == expected, pattern
        compared += 1
    assert compared > 150


@pytest.mark.parametrize(
    ("pattern", "for_regex"),
    [
        (r"\p{Lu}\P{Lu}?|\p{Greek}|\pN", None),
        (r"[\p{L}\d][^\p{Ll}]?", None),
        (r"(?<first>a)(?'second'b)?", "ab?"),
        (r"\Aa+\z", "a+"),
        (r"\x{41}|\u{1F600}|\U0001F600a|\ud83d\ude00b", "A|😀[ab]?"),
        (r"[\w-.]+", r"[\w.-]+"),
        ("[[:digit:]][[:alpha:]_]?", "[0-9][A-Za-z_]?"),
        ("[^[:space:][:punct:]]|[[:^ascii:]]", r"[^\t-\r -/:-@\[-`{-~]"),
        ("(?i)[[:upper:]]b", "(?i)[a-z]b"),
        ("a(?i)a|1", "a[aA]|1"),
        (r"\Q.\E|\Q1-\E+", r"\.|1-+"),
        (r"[ab]+(?<!ab)", None),
        (r"[ab]{3,}(?<=aab|bb)", None),
        (r"(a|bb?)-?\1", None),
        (r"(?<q>[ab]{2})1?\k<q>", r"([ab]{2})1?\1"),
        (r"(?:([ab])\1)+", None),
        (r"(?i)(a)\1", None),
    ],
)
def test_a_spelling_works_in_regexes_terminals_and_patterns(pattern, for_regex):
    expected = list(filter(regex.compile(for_regex or pattern).fullmatch, TEXTS))
    assert expected
    assert accepted(Grammar.regex(pattern)) == expected
    if r"\w" not in pattern and r"\d" not in pattern:  # Those are ASCII in a pattern.
        assert accepted_strings({"type": "string", "pattern": f"^(?:{pattern})$"}) == expected
    if r"\w" not in pattern:
        assert accepted(Grammar.lark(f"start: /{pattern}/", syntax="llguidance")) == expected


@pytest.mark.parametrize(
    "pattern",
    [r"^\w\z", r"(?i)^é|^AB$", "^[[:alnum:]_]{1,2}$", r"^[\U0001F600-\U0001F64F]", r"\A\x{41}\d"],
)
def test_a_models_pattern_means_what_pydantic_checks(pattern):
    class Text(pydantic.RootModel):
        root: str = pydantic.Field(pattern=pattern)

    def is_valid(text):
        try:
            return Text(text).root == text
        except pydantic.ValidationError:
            return False

    assert accepted_strings(Text) == list(filter(is_valid, TEXTS))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("[:digit:]+", r"a class of letters; write \[\[:digit:\]\]"),
        ("[a-z&&[^b]]", "not as an operation"),
        ("```regex\n[a-z]+\n```", "code fence"),
        ("patterns/date.regex", "a file's name"),
        ("/[a-z]+/gi", "between slashes"),
        ("yes|\u200bno", "U.200B ZERO WIDTH SPACE at line 1, column 5"),
    ],
)
def test_a_likely_slip_gets_a_warning_at_the_callers_line(pattern, message):
    with pytest.warns(UserWarning, match=message) as caught:
        Grammar.regex(pattern)
    assert caught[0].filename == __file__


def test_ordinary_regexes_get_no_warning():
    with warnings.catch_warnings(action="error"):
        for pattern in ["/[a-z]+/", r"\w+\.lark", "[[:digit:]]", "```python\n.*\n```", "a.b"]:
            Grammar.regex(pattern)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"\p{Letterr}", "unknown Unicode property"),
        ("[[:digits:]]", r"column 2: unknown POSIX class \[:digits:\]"),
        (r"\x{110000}", "is not a character"),
        (r"\h", r"the escape \\h"),
        ("(?U)a", "the inline flag U"),
        (r"(\w)\1", "its group has more than 256 texts"),
        (r"(a|b)*\1", "its group is in a repeat"),
    ],
)
def test_what_has_no_one_meaning_is_refused(pattern, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.regex(pattern)
