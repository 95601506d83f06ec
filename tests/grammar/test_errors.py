"""The fields of a `GrammarError`."""

import pickle

import pytest

from fastguide import Grammar, GrammarError, UnsupportedError
from fastguide.cli.messages import with_flags
from fastguide.grammar.json_schema.lower import one_line

BACK_REFERENCE = r"(.+)\1"


def error_of(make, *arguments):
    with pytest.raises(GrammarError) as caught:
        make(*arguments)
    return caught.value


@pytest.mark.parametrize(
    ("make", "given", "place", "cause", "hint"),
    [
        (Grammar.choice, [], None, "no choices", "give at least one"),
        (Grammar.regex, "a(", "line 1, column 2", "missing )", None),
        (Grammar.json, {"items": {"minimum": "1"}}, "#/items/minimum", "expected a number", None),
        (Grammar.json, {"pattern": BACK_REFERENCE}, "#/pattern", "back-reference", "strict=False"),
        (Grammar.json, '{"a": 1,}', "line 1, column 9", "Expecting", "remove the comma"),
        (Grammar.lark, "start: A\nA: /(?>a)/", "line 2, column 1", "atomic group", "plain group"),
        (Grammar.gbnf, 'rule ::= "a"', "line 1, column 1", "no rule 'root'", "pass start="),
        (
            Grammar.tools,
            [{"name": "f", "parameters": {"required": 1}}],
            "#/required",
            "expected an array",
            None,
        ),
    ],
)
def test_an_error_has_its_place_cause_and_hint(make, given, place, cause, hint):
    error = error_of(make, given)
    for each in (error, pickle.loads(pickle.dumps(error))):
        assert each.place == place
        assert cause in each.cause
        assert hint in each.hint if hint else each.hint is None
        assert all(part in str(each) for part in (place, each.cause, each.hint) if part)
        assert each.args == (str(error),)


def test_the_command_rewords_only_the_hint():
    error = error_of(Grammar.json, {"properties": {"strict=False": {"pattern": BACK_REFERENCE}}})
    assert "#/properties/strict=False/pattern" in with_flags(error)
    assert "pass --no-strict" in with_flags(error)


def test_a_constraint_that_distinct_items_do_not_know_is_refused(monkeypatch):
    schema = {"uniqueItems": True, "items": {"type": "array", "minItems": 2}}
    Grammar.json(schema)
    monkeypatch.setattr(one_line, "_KNOWN_FIELDS", one_line._KNOWN_FIELDS - {"min_items"})
    with pytest.raises(UnsupportedError, match="uniqueItems"):
        Grammar.json(schema)
