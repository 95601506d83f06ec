"""Fuzzing the parsers and the matcher. `FASTGUIDE_FUZZ=n` runs n times as many examples, unseeded.

Whatever a parser is given, it raises a `GrammarError`, or makes a guide whose masks agree with
`advance` and lead to texts that it accepts.
"""

import contextlib
import functools
import os
import random
import re
import warnings
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import fastguide
from fastguide import Grammar, GrammarError, Guide
from fastguide.grammar.json_schema.normalise.normaliser import SIGNIFICANT
from harness import samplers
from tests import support
from tests.generators import SMALL_ATOMS, random_regex, random_schema

SCALE = int(os.environ.get("FASTGUIDE_FUZZ", "1"))
FUZZING = settings(
    max_examples=200 * SCALE,
    derandomize=SCALE == 1,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
LEAST_SHARES = {"compiled": 0.25, "ran": 0.2, "finished": 0.04}
VOCABULARY = support.vocabulary_of(
    [*support.SINGLE_BYTES, "ab", '"}', '["', "]]", ', "', "é", "10"]
)
ODDITIES = [
    "\0",
    "\ud800",
    "\U0010ffff",
    "é",
    "\n",
    "\r",
    "\ufeff",
    "99999999999999999999",
    "-1",
    "0",
]


def one_of(words):
    return st.sampled_from(words.split())


def soup(pieces, prefix=""):
    parts = st.lists(st.sampled_from([*pieces.split(), " ", *ODDITIES]), max_size=12)
    return parts.map(lambda each: prefix + "".join(each))


def rule_bodies(atoms):
    """Well formed, so that they get past the parser."""
    forms = ["{} {}", "({} | {})", "({})* {}", "({})? {}", "({} {})+"]
    return st.recursive(
        one_of(atoms),
        lambda inner: st.builds(str.format, st.sampled_from(forms), inner, inner),
        max_leaves=5,
    )


REGEXES = soup(
    r"a b . ( ) (?: (?= (?! (?<= (?<! (?P<n> (?<n> (?i) (?s: (?> [ ] [^ - { } {2} {1,3} , * + ? |"
    r" ^ $ \ \b \B \d \W \Z \1 \x \x41 \u \u{ \p{L} \P{ \c \k<n> \N{ (a) (?=a) [ab]"
)
SEEDS = st.integers(0, 2**32).map(random.Random)
REGEXES |= SEEDS.map(lambda rng: random_regex(rng, SMALL_ATOMS[:-3], depth=2))
GBNF = soup(
    r'root x ::= | ( ) " "a" "" [ ] [^ - [a-c] . * + ? { } {2} {1,} , # < > <a> <[1]> ! \ \x \u',
    "root ::= ",
)
LARK = soup(
    r'start x X : | ( ) [ ] " "a" "b"i / /a+/ /(?=a)/ /a?/ .. ~ 2 * + ?'
    r" -> . _x { } %ignore %import common.INT %declare",
    "start: ",
)
GBNF |= rule_bodies('"a" "" "é" [ab] [^a] . x root').map('root ::= {}\nx ::= "[" root? "]"'.format)
LARK |= rule_bodies('"a" "b"i /a+/ "0".."9" x start').map('start: {}\nx: "[" start? "]"'.format)
SCALARS = st.sampled_from(
    [None, True, False, 0, 1, 2, -1, 2.5, 1e308, 5e-324, 10**30, float("nan"), float("inf")]
)
SCALARS |= st.sampled_from(
    ["", "a", "#", "#/$defs/a", "#/properties/a", "#a", "%", "date", "email", *ODDITIES]
)
TYPES = st.sampled_from(["object", "array", "string", "number", "integer", "null", "boolean"])
KEYWORDS = st.sampled_from(
    [*sorted(SIGNIFICANT), "a", "$defs", "$id", "$anchor", "$schema", "then", "else"]
)
SCHEMAS = st.dictionaries(
    KEYWORDS,
    st.recursive(
        SCALARS | TYPES | REGEXES,
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS | REGEXES, inner, max_size=3)
        ),
        max_leaves=8,
    ),
    max_size=4,
)
SCHEMAS |= SEEDS.map(lambda rng: random_schema(rng, depth=1))
FORMATS = one_of(
    "const_string token any_text json_schema regex grammar sequence or optional star plus repeat"
    " tag triggered_tags token_triggered_tags tags_with_separator dispatch token_dispatch"
)
FIELDS = one_of(
    "value token excludes max_chars json_schema pattern grammar elements content min max begin end"
    " tags triggers separator rules loop at_least_one structures schema format max_whitespace_cnt"
)
TAGS = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.builds(
            lambda kind, rest: rest | {"type": kind},
            FORMATS,
            st.dictionaries(FIELDS, inner, max_size=4),
        )
    ),
    max_leaves=10,
).filter(lambda each: isinstance(each, dict))
TAGS |= st.recursive(
    st.sampled_from(
        [
            {"type": "const_string", "value": "é"},
            {"type": "regex", "pattern": "a|b+"},
            {"type": "any_text", "excludes": ["ab"]},
            {"type": "json_schema", "json_schema": {"type": "boolean"}},
        ]
    ),
    lambda inner: st.one_of(
        st.fixed_dictionaries({"type": one_of("optional star plus"), "content": inner}),
        st.fixed_dictionaries(
            {"type": one_of("sequence or"), "elements": st.lists(inner, min_size=1, max_size=3)}
        ),
        st.fixed_dictionaries(
            {"type": st.just("tag"), "begin": one_of("[ a"), "content": inner, "end": one_of("] b")}
        ),
    ),
    max_leaves=4,
)


def exercise(counts, make, source, is_valid=None):
    counts["tried"] += 1
    with contextlib.suppress(GrammarError), warnings.catch_warnings(action="ignore"):
        guide, rng = Guide(make(source), VOCABULARY), random.Random(0)
        counts["compiled"] += 1
        matcher, taken = guide.matcher(), []
        for token, _ in zip(samplers.sample(guide, matcher, rng, False), range(12), strict=False):
            assert matcher.allowed_tokens() == support.allowed_one_by_one(guide, matcher)
            taken.append(token)
        counts["ran"] += len(taken) > 1
        if matcher.is_finished and not guide.grammar.language.named:
            assert (is_valid or guide.accepts)(support.spell(VOCABULARY, taken).decode())
            counts["finished"] += 1


def is_python_match(pattern, text):
    """Where `re` reads the pattern as it is written. Other ecosystems' spellings have own tests."""
    try:
        with warnings.catch_warnings(action="error"):
            return re.fullmatch(pattern, text) is not None
    except (re.error, FutureWarning, OverflowError):
        return True


def exercise_regex(counts, pattern):
    exercise(counts, Grammar.regex, pattern, functools.partial(is_python_match, pattern))


def exercise_pattern(counts, pattern):
    exercise(counts, Grammar.json, {"type": "string", "pattern": pattern, "maxLength": 4})


def exercising(make):
    return lambda counts, source: exercise(counts, make, source)


FRONT_ENDS = {
    "regex": (REGEXES, exercise_regex, 200),
    "pattern": (REGEXES, exercise_pattern, 200),
    "gbnf": (GBNF, exercising(Grammar.gbnf), 200),
    "lark": (LARK, exercising(Grammar.lark), 60),
    "schema": (SCHEMAS, exercising(Grammar.json), 200),
    "structural tag": (TAGS, exercising(Grammar.structural_tag), 200),
}


def fuzz(sources, run, examples):
    """A parser that refuses everything raises nothing else, so enough examples must get through."""
    counts = Counter()

    @settings(FUZZING, max_examples=examples * SCALE)
    @given(sources)
    def run_one(source):
        run(counts, source)

    run_one()
    for stage, share in LEAST_SHARES.items():
        assert counts[stage] >= share * examples * SCALE, f"too few {stage}: {counts}"


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_front_ends(name):
    fuzz(*FRONT_ENDS[name])


def test_refusing_every_grammar_fails():
    def refuse(source):
        raise GrammarError("refused")

    with pytest.raises(AssertionError, match="too few compiled"):
        fuzz(REGEXES, exercising(refuse), 5)


GUIDES = [
    fastguide.json_guide(True, VOCABULARY, key_order="any"),
    fastguide.regex_guide("(ab|é){0,3}", VOCABULARY),
    fastguide.grammar_guide('start: start start | "a" | "[" start "]"', VOCABULARY),
]


class Calls(RuleBasedStateMachine):
    """After any calls, a matcher is like a new one that has taken the same tokens."""

    @initialize(guide=st.sampled_from(GUIDES), budget=st.sampled_from([None, 3, 9]))
    def start(self, guide, budget):
        self.new = lambda: guide.matcher(max_tokens=budget)
        self.matcher, self.taken = self.new(), []

    @rule(token=st.integers(-3, len(VOCABULARY) + 3) | st.sampled_from([2**31, 2**70, -(2**63)]))
    def advance_anything(self, token):
        is_allowed = token in self.matcher.allowed_tokens()
        assert self.matcher.validate([token]) == self.matcher.advance(token) == is_allowed
        self.taken += [token] * is_allowed

    @rule(index=st.integers(0, 300))
    def advance_legally(self, index):
        allowed = self.matcher.allowed_tokens()
        for token in self.matcher.forced_tokens() or [allowed[index % len(allowed)]]:
            assert self.matcher.advance(token)
            self.taken.append(token)

    @rule(count=st.integers(-1, 4))
    def roll_back(self, count):
        with contextlib.suppress(ValueError):
            self.matcher.rollback(count)
            assert 0 <= count <= len(self.taken)
            del self.taken[len(self.taken) - count :]

    @rule()
    def fork(self):
        earlier, self.matcher = self.matcher, self.matcher.fork()
        earlier.reset()

    @rule(number=st.integers(0, len(GUIDES) - 1))
    def start_an_arena_afresh(self, number):
        GUIDES[number].compiler.default.engine.clear_cache()

    @invariant()
    def is_like_a_new_one(self):
        twin = self.new()
        assert all(map(twin.advance, self.taken))
        assert twin.allowed_tokens() == self.matcher.allowed_tokens() != []
        assert (twin.is_accepting, twin.is_finished) == (
            self.matcher.is_accepting,
            self.matcher.is_finished,
        )


TestCalls = Calls.TestCase
TestCalls.settings = settings(FUZZING, max_examples=40 * SCALE, stateful_step_count=25)
