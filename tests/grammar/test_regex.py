import itertools
import random
import re

import pytest

from fastguide import Grammar, GrammarError, LimitError, UnsupportedError, regex_guide
from harness import inputs
from tests import support
from tests.generators import PLAIN_ATOMS, SMALL_ATOMS, random_regex

TEXTS = ["".join(text) for n in range(5) for text in itertools.product("ab \n", repeat=n)]


def guide_for(pattern):
    return regex_guide(pattern, support.byte_vocabulary())


@pytest.mark.parametrize("seed", range(3))
def test_the_language_is_that_of_re(seed):
    rng = random.Random(seed)
    for _ in range(80):
        pattern = random_regex(rng, SMALL_ATOMS, assertions=True)
        expected = [text for text in TEXTS if re.fullmatch(pattern, text)]
        try:
            found = list(filter(guide_for(pattern).accepts, TEXTS))
        except GrammarError as error:
            found = [] if "matches no text" in str(error) else error
        assert found == expected, pattern


@pytest.mark.parametrize("name", [support.GPT2, inputs.SMOLLM, support.T5])
def test_random_walks_end_in_matches(name):
    rng, finished = random.Random(0), 0
    for _ in range(25):
        pattern = random_regex(rng, [*PLAIN_ATOMS, r"\d", r"\w"], assertions=True)
        try:
            guide = regex_guide(pattern, support.hub_vocabulary(name), leading_space=False)
        except GrammarError:
            continue
        if (text := support.random_walk(guide, rng, wander=4, limit=60)) is not None:
            assert re.fullmatch(pattern, text), (pattern, text)
            finished += 1
    assert finished >= 10


@pytest.mark.parametrize(
    "pattern",
    [
        r"\w",
        r"\W",
        r"\d",
        r"\s",
        r"(?a)\w",
        r"(?a)\S",
        ".",
        "(?s).",
        r"[^\W\d]",
        "(?i)k",
        "(?i)[r-t]",
        "(?i)[^ß]",
        "(?i)İ",
        "(?ai)k",
        "(?i)[σǆ𐐀]",
        r"(?i)[^\W]",
        r"[\ud7ff-\ue000]",
        r"\N{SNOWMAN}",
    ],
)
def test_classes_match_the_same_characters(pattern):
    points = [
        *range(0x600),
        0x1E9E,
        0x2028,
        0x212A,
        0x2603,
        0xD7FF,
        0xE000,
        0x10400,
        0x10428,
        0x10FFFF,
    ]
    characters = [chr(point) for point in points]
    expected = [character for character in characters if re.fullmatch(pattern, character)]
    assert list(filter(guide_for(pattern).accepts, characters)) == expected


def test_a_compiled_pattern_keeps_its_flags():
    guide = guide_for(re.compile("a . b  # three characters", re.I | re.S | re.X))
    assert guide.accepts("A\nb")
    assert not guide.accepts("a . b")


def test_the_empty_pattern_allows_only_stopping():
    assert guide_for("").matcher().allowed_tokens() == [256]


@pytest.mark.parametrize(
    ("pattern", "accepted", "rejected"),
    [
        ("a{100000}", "a" * 100000, "a" * 99999),
        ("(a*)*b", "a" * 5000 + "b", "a" * 5000),
        ("[xy]*x[xy]{40}", "yx" + "y" * 40, "xy" + "y" * 40),
        ("(a|aa){1,200}", "a" * 400, "a" * 401),
        ("".join(f"(?=.*{c})" for c in "abcdefghijklmnop") + ".+", "ponmlkjihgfedcba", "a" * 16),
        ("|".join(f"w{n}" for n in range(20000)), "w19999", "w20000"),
        ("ab" * 20000, "ab" * 20000, "ab" * 19999),
    ],
    ids=range(7),
)
def test_patterns_that_explode_when_built_whole(pattern, accepted, rejected):
    guide = guide_for(pattern)
    assert guide.accepts(accepted)
    assert not guide.accepts(rejected)
    assert guide.matcher().allowed_tokens()


@pytest.mark.parametrize(
    ("pattern", "error", "message"),
    [
        ("a(b", GrammarError, "line 1, column 2: missing \\)"),
        ("a\n[z-a]", GrammarError, "line 2, column 2: bad character range"),
        ("a{99999999999}", GrammarError, "too large"),
        ("(?=a)b", GrammarError, "matches no text"),
        (r"[^\s\S]", GrammarError, "matches no text"),
        ("\ud800", GrammarError, "matches no text"),
        (r"[\\1](a+)\1", UnsupportedError, "back-reference at line 1, column 10"),
        ("(a)?(?(1)b|c)", UnsupportedError, "conditional group at line 1, column 5"),
        ("(?>a|ab)c", UnsupportedError, "atomic group"),
        ("(?:ab)++", UnsupportedError, "possessive group"),
        ("a(?<=a)b(?<=a+b)", UnsupportedError, "lookbehind .* column 9"),
        ("(" * 3000 + ")" * 3000, LimitError, "nested too deeply"),
        ("(?=[xy]*x[xy]{30}$)[xy]*y[xy]{30}", LimitError, "than limits.WORK_PER_LOAD allows"),
        (b"a", TypeError, "got bytes"),
        (None, TypeError, "got NoneType"),
    ],
    ids=range(15),
)
def test_bad_patterns(pattern, error, message):
    with pytest.raises(error, match=message):
        Grammar.regex(pattern)
