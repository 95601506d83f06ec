import json
import math
import operator
import random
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
    accepted = ["9" * 24, "0." + "1" * 24, "1.7976931348623157e+308", "-12.5E3", "0e0", "5e-324"]
    rejected = ["9" * 25, "0." + "1" * 25, "1.8e308", "1e309", "100e307", "1e1000", "-", "+1"]
    assert list(filter(guide.accepts, accepted + rejected)) == accepted
