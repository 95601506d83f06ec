"""Reading a regex or grammar takes work in proportion to its text, or stops at the limit."""

import threading

import pytest

from fastguide import Grammar, Guide, LimitError, limits
from tests import support

DOUBLING = "start: T30\n" + "".join(f"T{n + 1}: T{n} T{n}\n" for n in range(30)) + 'T0: "a"'
OPTIONAL = "start: " + " ".join(f'"k{n};"?' for n in range(20))


def chain(line, count=2000):
    return "".join(line.format(n, n + 1) + "\n" for n in range(count))


@pytest.mark.parametrize(
    ("text", "accepted", "rejected"),
    [
        (r"start: /[^\n]{1,1000}/", "a" * 1000, "a" * 1001),
        (r'start: /[^\n]{1,800000}/ "\n"', "a\n", "\n"),
        ('start: T\nT: "a"~1..5000', "a" * 5000, "a" * 5001),
        ('start: /".{0,5000}?"/', '"a"', '"a"b"'),
        ("start: /.*a.{20}/", "a" * 21, "b" * 21),
        (OPTIONAL, "k0;k7;k19;", "k7;k0;"),
        ('start: ("a" | "b" "c")~1..5000', "abc" * 2500, "abc" * 2500 + "a"),
    ],
    ids=range(7),
)
def test_counts_and_optional_items_are_not_multiplied_out(text, accepted, rejected, monkeypatch):
    monkeypatch.setattr(limits, "READING_WORK", 3_000)
    guide = Guide(Grammar.lark(text), support.byte_vocabulary())
    assert guide.accepts(accepted)
    assert not guide.accepts(rejected)


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (Grammar.regex, "(?i)" + "".join(f"[{chr(0x100 + n)}-\U0010ffff]" for n in range(3000))),
        (Grammar.regex, "([a-z])" * 9 + "".join(f"\\{n}" for n in range(1, 10))),
        (Grammar.regex, ".*a.{20}(?<!ab)"),
        (Grammar.lark, 'start: t{"a"}\nt{x}: x | t{t{x}}'),
        (Grammar.lark, DOUBLING),
        (Grammar.lark, 'start: r::0\nr::_: "a" r::incr(_) | "b"'),
        (Grammar.lark, 'start: %int_ranges {"min": 0, "max": 4000000000}'),
        (Grammar.lark, "start:" + ' %json {"type": "integer"}' * 1000),
        (Grammar.gbnf, "root ::=" + ' "a"' * 100_000),
        (Grammar.json, {"pattern": "a?" * 10_000}),
    ],
    ids=range(10),
)
def test_what_grows_without_end_reaches_the_limit(read, text, monkeypatch):
    monkeypatch.setattr(limits, "READING_WORK", 30_000)
    with pytest.raises(LimitError, match=r"raise fastguide\.limits\.READING_WORK"):
        read(text)


def test_a_cached_terminal_counts_as_much_as_a_new_one(monkeypatch):
    text = r"start: /[a-z]{1,200}\b/"
    Grammar.lark(text)
    monkeypatch.setattr(limits, "READING_WORK", 3_000)
    with pytest.raises(LimitError, match="READING_WORK"):
        Grammar.lark(text)


def test_an_automaton_with_too_many_states_names_its_terminal(monkeypatch):
    monkeypatch.setattr(limits, "TERMINAL_STATES", 100)
    with pytest.raises(
        LimitError, match=r"line 1, column 8: .* fastguide\.limits\.TERMINAL_STATES"
    ):
        Grammar.lark(r"start: /.*a.{20}\b/")


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (Grammar.gbnf, chain('r{} ::= "a" r{} | "b"') + 'r2000 ::= "c"'),
        (Grammar.lark, chain('r{}: "a" r{} | "b"') + 'r2000: "c"'),
    ],
    ids=["gbnf", "lark"],
)
def test_a_long_chain_of_rules_works_on_a_small_stack(read, text):
    def use():
        guide = Guide(read(text, start="r0"), support.byte_vocabulary())
        results.append(guide.accepts("a" * 2000 + "c"))
        results.append(guide.matcher(max_tokens=9).allowed_tokens())

    results, usual = [], threading.stack_size(512 << 10)
    try:
        thread = threading.Thread(target=use)
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert results == [True, [*b"ab"]]
