"""Masks against independent references, bit for bit, under seeded property tests."""

import functools
import itertools
import json
import random
import re
import string

import numpy as np
import outlines_core
import pytest

from fastguide import GrammarError, allocate_bitmask, choice_guide, json_guide, regex_guide
from harness import inputs
from harness.baselines import outlines_vocabulary
from tests import support
from tests.generators import PLAIN_ATOMS, SMALL_ATOMS, random_regex
from tests.references import (
    BytePattern,
    Enumerated,
    Interegular,
    PartialMatching,
    assert_masks_agree,
)

ALPHABET = "ab \né"
SHORT_TEXTS = ["".join(text) for n in range(5) for text in itertools.product(ALPHABET, repeat=n)]


@pytest.mark.parametrize("reference", [PartialMatching, Interegular])
@pytest.mark.usefixtures("cache_setting")
def test_regular_expressions(reference):
    vocabulary = support.awkward_vocabulary()
    for seed in range(30):
        rng = random.Random(seed)
        pattern = random_regex(rng, PLAIN_ATOMS)
        assert_masks_agree(regex_guide(pattern, vocabulary), reference(pattern), rng, steps=5)


def gappy_vocabulary(rng):
    """Random pieces of short texts, cut anywhere, so that some bytes come only inside tokens."""
    texts = [text.encode() for text in rng.sample(SHORT_TEXTS[1:], 14)]
    starts = [rng.randrange(len(text)) for text in texts]
    pieces = (
        text[start : start + rng.randint(1, 3)] for text, start in zip(texts, starts, strict=True)
    )
    return support.vocabulary_of(pieces)


def assert_finite_language(make_guide, texts, vocabulary, rng):
    reference = Enumerated(texts, vocabulary)
    if b"" not in reference.finishable:
        with pytest.raises(GrammarError, match=r"cannot spell|matches no text|no JSON value"):
            make_guide(vocabulary)
        return
    guide = make_guide(vocabulary)
    for _ in range(3):
        assert_masks_agree(guide, reference, rng, steps=12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("cache_setting")
def test_assertions_leave_no_dead_end(seed):
    """A lookahead makes the language finite, so `re` can list it."""
    rng = random.Random(seed)
    complete = support.vocabulary_of(
        [*support.SINGLE_BYTES, "ab", "a ", "é", b"\xa9a", "\n\n", "ba"]
    )
    for _ in range(60):
        body = random_regex(rng, SMALL_ATOMS, assertions=True)
        pattern = re.compile(f"(?=[{ALPHABET}]{{0,4}}\\Z)(?:{body})")
        texts = list(filter(pattern.fullmatch, SHORT_TEXTS))
        for vocabulary in (complete, gappy_vocabulary(rng)):
            assert_finite_language(functools.partial(regex_guide, pattern), texts, vocabulary, rng)


@pytest.mark.usefixtures("cache_setting")
def test_choices_on_vocabularies_with_gaps():
    rng = random.Random(0)
    for _ in range(200):
        choices = rng.sample(SHORT_TEXTS, 40)
        make_guide = functools.partial(choice_guide, choices)
        assert_finite_language(make_guide, choices, gappy_vocabulary(rng), rng)


@pytest.mark.usefixtures("cache_setting")
def test_json_on_vocabularies_with_gaps():
    """No token has a backslash, so each string has one spelling."""
    pieces = [
        "[",
        "]",
        '"',
        "a",
        "b",
        ",",
        '["',
        '"]',
        '","',
        'a"',
        '"b',
        "ab",
        "[]",
        "é",
        'b",',
        b"\xc3",
    ]
    rng = random.Random(0)
    for _ in range(120):
        low, high = sorted([rng.randint(0, 3), rng.randint(0, 3)])
        pattern = rng.choice(["^[abé]*$", "^(ab|é)*$", "^(?!a)[ab]*$", "^[ab]*é$"])
        item = {"type": "string", "pattern": pattern, "minLength": low, "maxLength": high}
        schema = {"type": "array", "items": item, "maxItems": 2}
        strings = [s for s in SHORT_TEXTS if low <= len(s) <= high and re.fullmatch(pattern, s)]
        arrays = (array for n in range(3) for array in itertools.product(strings, repeat=n))
        texts = [json.dumps(array, separators=(",", ":"), ensure_ascii=False) for array in arrays]
        make_guide = functools.partial(json_guide, schema, whitespace="compact")
        assert_finite_language(
            make_guide, texts, support.vocabulary_of(rng.sample(pieces, 10)), rng
        )


HEX, TAIL = rb"[0-9a-fA-F]", rb"[\x80-\xbf]"
CHARACTER = (
    rb'(?:[ !#-\[\]-\x7f]|\\["\\/bfnrt]|\\u(?:[0-9a-cefA-CEF]%(h)s|[dD][0-7])%(h)s{2}'
    rb"|\\u[dD][89abAB]%(h)s{2}\\u[dD][c-fC-F]%(h)s{2}|[\xc2-\xdf]%(t)s"
    rb"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef]%(t)s)%(t)s"
    rb"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3]%(t)s|\xf4[\x80-\x8f])%(t)s{2})"
) % {b"h": HEX, b"t": TAIL}
LETTER = rb"(?:[a-z]|\\u00(?:6[1-9a-fA-F]|7[0-9aA]))"
GAP = rb" ?(?:\n[ \t]{0,64})?"


def array_of(item):
    return rb"\[%s(?:%s(?:,%s%s)*%s)?\]" % (GAP, item, GAP, item, GAP)


STRINGS = [
    ({}, CHARACTER + b"*"),
    ({"maxLength": 3}, CHARACTER + b"{0,3}"),
    ({"minLength": 2, "maxLength": 7}, CHARACTER + b"{2,7}"),
    ({"minLength": 3}, CHARACTER + b"{3,}"),
    ({"minLength": 500, "maxLength": 900}, CHARACTER + b"{500,900}"),
    ({"pattern": "^[a-z]*$", "maxLength": 5}, LETTER + b"{0,5}"),
    ({"pattern": "^([a-z]{2})*$", "minLength": 1, "maxLength": 5}, b"(?:%s{2}){1,2}" % LETTER),
    ({"pattern": "[a-z]{2}$", "maxLength": 6}, b"%s{0,4}%s{2}" % (CHARACTER, LETTER)),
    ({"pattern": "[a-z]{2}$"}, b"%s*%s{2}" % (CHARACTER, LETTER)),
    ({"pattern": "[a-z]"}, b"%s*%s%s*" % (CHARACTER, LETTER, CHARACTER)),
]


@pytest.mark.parametrize(("keywords", "contents"), STRINGS, ids=[str(each[0]) for each in STRINGS])
@pytest.mark.usefixtures("cache_setting")
def test_json_strings(keywords, contents):
    schema = {"type": "array", "items": {"type": "string", **keywords}}
    guide = json_guide(schema, support.awkward_vocabulary())
    reference = BytePattern(array_of(b'"%s"' % contents))
    for seed in range(5):
        assert_masks_agree(guide, reference, random.Random(seed), steps=14)


def test_json_strings_on_llama3(llama3):
    guide = json_guide({"type": "array", "items": {"type": "string", "maxLength": 9}}, llama3)
    reference = BytePattern(array_of(b'"%s{0,9}"' % CHARACTER))
    assert_masks_agree(guide, reference, random.Random(1), steps=6)


@pytest.mark.parametrize(
    "prefix", ["{", '{"', '{"a', '{"ab', '{"por', '{"\\u0061', '{"a": 1, "', '{"\\']
)
@pytest.mark.parametrize("name", ["awkward", inputs.SMOLLM])
def test_extra_keys_exclude_declared_ones(prefix, name):
    """The mask borrows from a plain string's, while `advance` does not."""
    vocabulary = support.awkward_vocabulary() if name == "awkward" else support.hub_vocabulary(name)
    properties = {"a": {"const": 1}, "ab": False, "": False, "port": False, ".": False}
    guide = json_guide({"type": "object", "properties": properties}, vocabulary)
    matcher = guide.matcher()
    assert all(map(matcher.advance, support.tokenize(vocabulary, prefix)))
    assert matcher.allowed_tokens() == support.allowed_one_by_one(guide, matcher)


@pytest.mark.parametrize(
    "pattern", ["", "ab", "ab$", "a$|b.$", "^b|a", "(?<!b)a$", "a(?!b)", "^$|ab$"]
)
@pytest.mark.parametrize(
    "bounds", [{}, {"minLength": 3}, {"maxLength": 4}, {"maxLength": 30}], ids=str
)
def test_strings_that_borrow_from_any_string(pattern, bounds):
    """Tokens open and close the string at every distance. `re` judges those that close it."""
    values = ["".join(each) for n in range(4) for each in itertools.product("abé", repeat=n)]
    around = itertools.product(["", '"', '["'], values, ["", '"', '"]', '",', '"x'])
    spanning = filter(None, map("".join, around))
    vocabulary = support.vocabulary_of([*support.SINGLE_BYTES, *spanning])
    item = {"type": "string", "pattern": pattern, **bounds}
    guide = json_guide({"type": "array", "items": item}, vocabulary)
    lengths = range(bounds.get("minLength", 0), bounds.get("maxLength", 99) + 1)
    for prefix in ["", "[", '["', '["a', '["b', '["ab', '["éa', '["' + "b" * 25]:
        matcher = guide.matcher()
        if all(map(matcher.advance, prefix.encode())):
            allowed = matcher.allowed_tokens()
            assert allowed == support.allowed_one_by_one(guide, matcher)
            for token, spelling in enumerate(vocabulary.tokens[:-1]):
                text = prefix + spelling.decode(errors="replace")
                if whole := re.fullmatch(r'\["([abé]*)"[],]?', text):
                    is_valid = len(whole[1]) in lengths and bool(re.search(pattern, whole[1]))
                    assert (token in allowed) == is_valid, text


@pytest.mark.parametrize("pattern", ["[^x]{3,300}x", "(?:[a-z]+ ){200,}", ".{200}", "é{0,900}.?"])
def test_large_counts_share_masks_exactly(pattern):
    rng = random.Random(0)
    guide = regex_guide(pattern, support.awkward_vocabulary())
    assert_masks_agree(guide, PartialMatching(pattern), rng, steps=60)


@pytest.mark.parametrize("key_order", ["required", "schema", "any"])
def test_a_token_leads_to_the_same_state_as_its_bytes(key_order):
    """A budget keeps its completions by state, so an equal language would not be enough."""
    rng, count = random.Random(0), 0
    for _ in range(60):
        names = ["".join(rng.choices("abé", k=rng.randint(1, 5))) for _ in range(6)]
        values = [{"enum": names}, {"type": "string"}, {"type": "array", "maxItems": 2}]
        objects = [{"properties": {n: rng.choice(values) for n in names[k:]}} for k in (0, 3)]
        text = json.dumps(
            {names[-1]: names[0], names[0] + "x": [names]}, ensure_ascii=False
        ).encode()
        cuts = sorted({0, len(text), *rng.sample(range(len(text)), len(text) // 4)})
        pieces = [text[start:end] for start, end in itertools.pairwise(cuts)]
        vocabulary = support.vocabulary_of([*support.SINGLE_BYTES, *pieces])
        guide = json_guide({"anyOf": objects}, vocabulary, key_order=key_order)
        whole, by_bytes = guide.matcher(), guide.matcher()
        for piece in pieces:
            is_taken = whole.advance(vocabulary.tokens.index(piece))
            assert is_taken == all(map(by_bytes.advance, piece))
            if not is_taken:
                break
            assert whole.row.state == by_bytes.row.state
            count += 1
    assert count > 400


def test_outlines_core_agrees():
    """Each pattern ends at a semicolon. outlines-core loses tokens that go on after a match."""
    tokenizer = support.hub_tokenizer(support.GPT2)
    theirs = outlines_vocabulary(tokenizer)
    expected, found = (allocate_bitmask(1, len(tokenizer)) for _ in range(2))
    rng = random.Random(0)
    atoms = ["[^\n;]" if atom == "." else atom.replace("[^", "[^;") for atom in PLAIN_ATOMS]
    bodies = [r"[a-z]+@[a-z]+\.(com|org)", r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", "[α-ω雪]{2,4}"]
    for body in bodies + [random_regex(rng, atoms, depth=2) for _ in range(25)]:
        pattern = f"(?:{body});"
        index = outlines_core.Guide(outlines_core.Index(pattern, theirs))
        matcher = regex_guide(pattern, tokenizer).matcher()
        for _ in range(6):
            index.write_mask_into(expected.ctypes.data, expected.size, 4)
            matcher.fill_bitmask(found)
            assert np.array_equal(found, expected), pattern
            if (token := rng.choice(matcher.allowed_tokens())) == tokenizer.eos_token_id:
                break
            matcher.advance(token)
            index.advance(token, return_tokens=False)


@pytest.mark.parametrize("before", ["", "{", "{ ", "{\n\t", '{"b": 1,', '{"b": 1, '])
def test_a_token_that_spans_a_whole_forbidden_key(before):
    quoted = [f'{lead}"{rest}' for lead in ("", " ", "{", ",") for rest in string.ascii_letters]
    whole = [
        f'{lead}"{key}"{end}' for lead in ("", " ", "{", ",") for key in "ac" for end in ("", ":")
    ]
    vocabulary = support.vocabulary_of([*support.SINGLE_BYTES, *quoted, *whole])
    guide = json_guide({"type": "object", "properties": {"a": False}}, vocabulary)
    matcher = guide.matcher()
    assert all(map(matcher.advance, before.encode()))
    spelled = [vocabulary.tokens[token] for token in matcher.allowed_tokens()]
    assert any(b'"c"' in token for token in spelled)
    assert not any(b'"a"' in token for token in spelled)


def test_a_string_that_admits_all_ordinary_tokens_still_judges_the_others():
    tokens = [*support.SINGLE_BYTES, "word", "a\u2028", "\\n", '\\"', 'x"', 'y"', "\x7fé", b"a\xc3"]
    guide = json_guide({"type": "string", "pattern": "^.*x$"}, support.vocabulary_of(tokens))
    matcher = guide.matcher()
    assert matcher.advance(ord('"'))
    longer = [tokens[token] for token in matcher.allowed_tokens() if token >= 256]
    assert longer == ["word", '\\"', 'x"', "\x7fé", b"a\xc3"]
