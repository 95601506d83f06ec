import json
import math
import operator
import random
from decimal import Decimal
from fractions import Fraction

import pytest

from fastguide import GrammarError, json_guide
from tests import support

COMPARISONS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
BOUNDS = [0, 1, -1, 7, 10, 99, 100, -128, 0.1, -0.25, 12.345, 1e-7, 1e23, 2**53, 2**63 - 1, 10**30]
BOUNDS += [5e-324, -1e308, 1.7976931348623157e308]


def meets_bounds(text, schema):
    """Exactly, and as Python's parser reads it. An exclusive bound must also survive rounding."""
    exact, parsed = Fraction(text), json.loads(text)
    if not math.isfinite(float(text)) or (schema["type"] == "integer" and exact.denominator != 1):
        return False
    return all(
        compare(exact, Fraction(repr(schema[name])))
        and compare(parsed, schema[name])
        and (not name.startswith("exclusive") or compare(float(text), schema[name]))
        for name, compare in COMPARISONS.items()
        if name in schema
    )


def spellings_near(bound, is_integer):
    whole = [str(int(bound) + step) for step in (-11, -1, 0, 1, 10) if abs(bound) < 1e22]
    if is_integer:
        return whole + [text + ".00" for text in whole]
    doubles = [math.nextafter(bound, -math.inf), float(bound), math.nextafter(bound, math.inf)]
    doubles += [bound / 10, bound * 1.5, -float(bound)]
    finite = list(filter(math.isfinite, doubles))
    return whole + [repr(x) for x in finite] + [f"{x:.17E}" for x in finite]


@pytest.mark.parametrize("seed", range(3))
def test_bounds_hold_exactly_and_after_rounding(seed):
    rng = random.Random(seed)
    for _ in range(50):
        bounds = {
            name: rng.choice(BOUNDS) for name in rng.sample(list(COMPARISONS), rng.randint(1, 2))
        }
        schema = {"type": rng.choice(["integer", "number"]), **bounds}
        texts = [
            t
            for bound in bounds.values()
            for t in spellings_near(bound, schema["type"] == "integer")
        ]
        expected = [text for text in texts if meets_bounds(text, schema)]
        try:
            guide = json_guide(schema, support.byte_vocabulary())
        except GrammarError:
            assert not expected, schema
            continue
        assert list(filter(guide.accepts, texts)) == expected, schema
        for _ in range(12):
            text = support.random_walk(guide, rng)
            assert meets_bounds(text, schema), (schema, text)


def test_bounds_of_hundreds_of_digits():
    schema = {"type": "integer", "exclusiveMinimum": 10**300 // 7, "maximum": 1.7e308}
    guide = json_guide(schema, support.byte_vocabulary())
    assert guide.accepts(str(10**300 // 6))
    assert not guide.accepts(str(10**300 // 7))


def test_digits_are_bounded_and_numbers_finite():
    guide = json_guide({"type": "number"}, support.byte_vocabulary())
    accepted = ["9" * 64, "0." + "1" * 24, "1.7976931348623157e+308", "-12.5E3", "0e0", "5e-324"]
    rejected = [
        "9" * 65,
        "9" * 25 + ".5",
        "0." + "1" * 25,
        "1.8e308",
        "1e309",
        "100e307",
        "1e1000",
        "-",
        "+1",
    ]
    assert list(filter(guide.accepts, accepted + rejected)) == accepted


STEPS = [2, 3, 7, 15, 1000, 86400, 2**30, 3 * 10**12, 0.5, 0.01, 0.3, 2.5, 1e-8, 0.123456789]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("is_negated", [False, True])
def test_multiples_are_exact(step, is_negated):
    rng, exact = random.Random(0), Decimal(repr(step))
    low, high = sorted(float(exact * rng.randint(-900, 900)) for _ in range(2))
    for bounds in ({}, {"exclusiveMinimum": low, "maximum": high}):
        keyword = {"not": {"multipleOf": step}} if is_negated else {"multipleOf": step}
        schema = {"type": "number", **bounds}
        guide = json_guide(schema | keyword, support.byte_vocabulary())

        def is_valid(text, schema=schema):
            is_multiple = Fraction(text) % Fraction(exact) == 0
            return is_multiple != is_negated and meets_bounds(text, schema)

        near = [
            exact * rng.randint(-300, 300) + rng.choice([0, 0, 1, exact / 2]) for _ in range(60)
        ]
        texts = [f"{value:f}" for value in near if abs(value) < 10**14]
        assert list(filter(guide.accepts, texts)) == list(filter(is_valid, texts))
        for text in support.finished_walks(guide, rng, 10):
            assert is_valid(text), text
            assert is_valid(repr(json.loads(text))), text


def test_the_only_multiple_in_a_range_is_forced():
    schema = {"type": "integer", "multipleOf": 999983, "minimum": 10**9, "maximum": 10**9 + 999983}
    guide = json_guide(
        schema | {"$schema": "http://json-schema.org/draft-04/schema#"}, support.byte_vocabulary()
    )
    assert support.random_walk(guide, random.Random(0)) == str(999983 * 1001)


def test_a_number_that_is_no_integer_stays_so_as_a_double():
    schema = {"oneOf": [{"type": "number"}, {"type": "integer"}]}
    support.assert_language(schema, ["1.5", "-0.250"], ["1", "1.0", "15e1", "1." + "0" * 20 + "1"])
