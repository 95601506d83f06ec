import calendar
import json
import random

import jsonschema
import pytest

from tests import support
from tests.support import assert_language, guide_for

CHECKER = jsonschema.Draft202012Validator.FORMAT_CHECKER
spell = json.JSONEncoder(ensure_ascii=False).encode
EXAMPLES = {
    "date": (["2024-02-29", "0001-01-01"], ["2100-02-29", "2024-04-31", "2024-1-01"]),
    "time": (["23:59:59.5+01:00", "00:00:00z"], ["24:00:00Z", "12:00:00", "12:00:60Z"]),
    "date-time": (["2024-02-29T10:00:00Z"], ["2024-02-29 10:00:00Z", "2024-02-29T10:00:00"]),
    "duration": (["P1Y2M3DT4H5M6S", "PT36H", "P2W"], ["P", "P1YT", "P1W1D", "PT1D"]),
    "email": (["a.b+c@example.com", '"a b"@[127.0.0.1]'], ["a..b@c", "a@", "a@-b", "é@a"]),
    "idn-email": (["é@예.kr"], ["é", "a b@c"]),
    "hostname": (["a-b.c", "a--b", "x" * 63], ["-a", "a_b", "x" * 64, "a." * 127 + "a", "xn--a"]),
    "idn-hostname": (["bücher.example", "例子.测试"], ["-é", "a b"]),
    "ipv4": (["0.0.0.0", "255.1.10.199"], ["256.1.1.1", "01.1.1.1", "1.1.1"]),
    "ipv6": (["::", "1::8", "::ffff:1.2.3.4", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2:3", "::12345"]),
    "uri": (["https://u@[::1]:80/a?b#c", "urn:a:b"], ["/a", "http://a b", "a:%zz", "a:é"]),
    "uri-reference": (["", "../a?b", "//a"], ["a b", "1:a", "#a#"]),
    "iri": (["http://é.fr/雪"], ["/é"]),
    "iri-reference": (["/é"], ["é é"]),
    "uri-template": (["/a/{b}{?c,d*}"], ["{a", "{}"]),
    "uuid": (["3F2B8C1E-7a44-4d0b-9c55-0e1f2a3b4c5d"], ["3f2b8c1e7a444d0b9c550e1f2a3b4c5d"]),
    "json-pointer": (["", "/a~1b/0"], ["a", "/~2"]),
    "relative-json-pointer": (["0#", "12/a"], ["01", "/a"]),
    "regex": ([r"^(?:[a-f0-9]{2,4}|\d+?)\.x$"], ["(", "[z-a]", "a**", "a{3,1}", "*"]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_under_an_old_draft(name):
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", "format": name}
    accepted, rejected = ([*map(spell, texts)] for texts in EXAMPLES[name])
    assert_language(schema, [*accepted, "1"], rejected)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.filterwarnings("ignore::FutureWarning")  # `re` has plans for `||` in a class.
def test_random_walks_pass_the_format_checkers(name):
    assert name in CHECKER.checkers
    guide = guide_for({"type": "string", "format": name}, whitespace="compact")
    for text in support.finished_walks(guide, random.Random(0), 30):
        assert CHECKER.conforms(json.loads(text), name), text


def test_every_day_of_some_years():
    guide = guide_for({"format": "date"})
    for year in (1, 4, 100, 400, 1900, 2000, 2023, 2024, 9999):
        for month in range(1, 13):
            days = [day for day in range(33) if guide.accepts(f'"{year:04}-{month:02}-{day:02}"')]
            assert days == list(range(1, calendar.monthrange(year, month)[1] + 1))


def test_a_format_combines_with_patterns_and_lengths():
    schema = {"format": "email", "pattern": r"\.org$", "maxLength": 9}
    assert_language(schema, ['"a@bc.org"', '"\\u0061@bcd.org"'], ['"a@b.com"', '"abc@de.org"'])


def test_what_a_format_leaves_out_does_not_count_as_failing_it():
    assert_language({"not": {"format": "time"}}, ['"noon"'], ['"23:59:60Z"', '"10:00:00Z"'])
