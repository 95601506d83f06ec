"""llguidance's dialect of Lark, with llguidance as the oracle."""

import itertools
import json
import pickle
import random
import re

import pytest
import regex

from fastguide import Grammar, GrammarError, Guide, LimitError, UnsupportedError, grammar_guide
from harness import samplers
from tests import support
from tests.grammar import peers

POINT = json.dumps(
    {
        "type": "object",
        "properties": {"x": {"type": "integer", "enum": [1, 20]}, "on": {"type": "boolean"}},
        "required": ["x"],
        "additionalProperties": False,
        "x-guidance": {"whitespace_flexible": False},
    }
)
JSON_PIECES = ["{", "}", '"x":', '"on":', "1", "20", ",", "true"]
BUNDLE = {
    "grammars": [
        {"lark_grammar": 'start: @word "=" @point'},
        {"name": "word", "lark_grammar": "start: /[ab]+/"},
        {"name": "point", "json_schema": json.loads(POINT)},
    ]
}

# A grammar for each kind in llguidance's syntax guide, and pieces to sample its texts from.
GRAMMARS = {
    "counts": ('start: one-digit{2,3} "-"{2} "x"{,2} "y"{1,} # c\none-digit: /[01]/', "01-xy"),
    "empty terminals": ('start: "<" /[ab]*/ ">" tail\ntail: "!" | ""', "<ab>!"),
    "whole language": ('start: M "." /[ab]+?/ "."\nM: /[1-9]|1[0-2]/', "0123.ab"),
    "pasted anchors": ("start: /^[ab]{2}-[01]$/", "ab-01"),
    "rust classes": (r"start: /[\p{Greek}&&\p{Lu}]/ /[[a-c]--b]+/ /\x{21}\d/", "Ωωabc!1"),
    "folded strings": ('start: "né"i "\\u0021\\x3f" "0".."2"', "nNéÉ!?023"),
    "json or text": (
        f"start: PROSE | call\nPROSE: /[^{{](.|\\n)*/\ncall: %json {POINT}",
        JSON_PIECES,
    ),
    "json in a row": (f'start: "(" %json {POINT} ")"', [*JSON_PIECES, "(", ")"]),
    "two schemas": (f'start: a | b\na: %json {POINT}\nb: %json {{"const": true}}', JSON_PIECES),
    "special tokens": (
        f"start: /[a-z ]*/ | <|call|> point <|end|>\npoint: %json {POINT}",
        [*JSON_PIECES, "a", "<|call|>", "<|end|>"],
    ),
    "thinking": (
        'start: <think> "\\n" /(.|\\n){2,5}/ </think> /[01]+/',
        ["<think>", "</think>", "\n", "a", "1"],
    ),
    "token ids": ('start: <[256]> "a" <[258]>', ["<|call|>", "<think>", "a"]),
    "token ranges": ('start: <[97-98,256-257]>+ "." <[258,259]>', ["a", "<|end|>", "<think>", "."]),
    "other tokens": ('start: <[^46,257,260]>* "." <|end|>', ["a", ".", "<think>", "<|end|>"]),
    "counted and ignored": ('start: "<" w ">"\nw[max_tokens=9]: /[ab]{1,3}/\n%ignore " "', "<a >"),
    "captures": ('start: a b\na[capture]: /[ab]+/\nb[capture="n"]: "!" a', "ab!"),
    "lazy": ("start: head /[01]+/\nhead[lazy]: /[ab1:]*b:/", ["a", "b:", ":", "1", "0"]),
    "suffix": ('start: line line\nline[suffix=";;"]: /[ab;]*/', ["a", "b", ";", ";;"]),
    "regex suffix": ('start: line "!"\nline[suffix=/[01]/, stop_capture="s"]: /.*/', "a01!"),
    "stop at the end": ('start: "a" rest\nrest[stop=""]: /[bc]*/', "abc"),
    "calls in text": (
        "start: (add | mul)* tail\ntail: ANY\nANY: /(.|\\n)*/\n"
        'add_head[lazy]: ANY "<op"\nadd: add_head "+>" /[01]+/ "</op>"\n'
        'mul_head[lazy]: ANY "<op"\nmul: mul_head "*>" /[ab]+/ "</op>"',
        ["<op", "+>", "*>", "</op>", "1", "a", "<"],
    ),
    "and, not": ("start: T\nT: /[ab\\n]*/ & ~/(?s:.*)\\n\\n(?s:.*)/ | /c+/", ["a", "c", "\n"]),
    "not a keyword": ('start: NAME "."\nNAME: /[a-z]+/ & ~("if" | "in")', ["i", "f", "n", "."]),
    "chunks": ('start: S "."\nS: %regex {"substring_chunks": ["ab", "c", "ab", "d"]}', "abcd."),
    "words": ('start: S\nS: %regex {"substring_words": "to be, or"}', ["to", " ", "be", ",", "or"]),
    "characters": ('start: S "."\nS: %regex {"substring_chars": "aéba"}', "aéb."),
    "ignore": ('start: "a" /[01]+/ ";"\n%ignore /[ \\n]+/', "a01; \n"),
    "ignore once": ('%llguidance {"ignore_once": true}\n%ignore / {1,2}/\nstart: "a" "b"', "ab "),
    "initial skip": (
        '%llguidance {"allow_initial_skip": true}\n%ignore " "\nstart: "a"+ ";"',
        "a; ",
    ),
    "ignore by tokens": ('start: "a" <|call|> "b"\n%ignore " "', ["a", "b", " ", "<|call|>"]),
    "common": (
        'start: ESCAPED_STRING "=" SIGNED_NUMBER\n%import common (ESCAPED_STRING, SIGNED_NUMBER)',
        ['"', "a", '\\"', "=", "-", "1", ".", "e"],
    ),
    "recursion": ('start: e\ne: e "+" t | t\nt: /[01]+/ | "(" e ")"', "01+()"),
    "nested": ('start: "[" %lark {\nstart: "a"+ ";"\n%ignore " "\n} "]"', "[a ;]"),
    "several grammars": (json.dumps(BUNDLE), [*JSON_PIECES, "a", "="]),
    "permutation": (
        'start: rest::0x0\nrest::_: "" %if is_ones([0:3])\n'
        + "".join(f'| "{c}" rest::set_bit({n}) %if bit_clear({n})\n' for n, c in enumerate("abc")),
        "abc",
    ),
    "counters": (
        'start: r::0\nr::_: "a" r::incr([0:2]) %if lt([0:2], 2)\n'
        '| "b" r::incr([2:4]) %if not(eq([2:4], 3))\n| "." %if and(ge([0:2], 1), true)',
        "ab.",
    ),
}


def ours(text):
    text = text.replace('"x-guidance": {', '"x-guidance": {"key_order": "schema", ')  # As it has.
    return peers.Ours(Grammar.lark(text, syntax="llguidance"))


@pytest.mark.parametrize("name", GRAMMARS)
def test_verdicts_are_llguidances(name):
    text, pieces = GRAMMARS[name]
    peers.assert_same_verdicts(ours(text), peers.Llguidance(text), random.Random(0), pieces)


def test_a_grammar_that_lark_can_read_keeps_its_meaning():
    def months(text, **options):
        guide = pickle.loads(
            pickle.dumps(grammar_guide(text, support.byte_vocabulary(), **options))
        )
        return list(filter(guide.accepts, ["1", "12"]))

    assert months("start: MONTH\nMONTH: /[1-9]|1[0-2]/") == ["1", "12"]
    with pytest.warns(UserWarning, match="never matches"):
        assert months("start: /[0-9]+?/") == ["1"]
    assert months("start: /[0-9]+?/", syntax="llguidance") == ["1", "12"]
    assert months("start: MONTH{1}\nMONTH: /[1-9]|1[0-2]/") == ["1", "12"]
    with pytest.warns(UserWarning, match="has a lazy repeat, which does not end it early"):
        assert months("start: /[0-9]*?/") == ["1", "12"]


@pytest.mark.parametrize("most", [None, 2])
def test_integer_ranges(most):
    """This is in llguidance's guide, and not yet in its release."""

    def is_valid(text):
        if not re.fullmatch(r"\d(-\d)?(,\d(-\d)?)*", text):
            return False
        ends = [(int(each[0]), int(each[-1])) for each in text.split(",")]
        are_apart = all(a[1] < b[0] for a, b in itertools.pairwise(ends))
        return are_apart and all(1 <= a <= b <= 3 for a, b in ends) and len(ends) <= (most or 9)

    settings = {"min": 1, "max": 3, "min_ranges": 1} | ({"max_ranges": most} if most else {})
    guide = grammar_guide(f"start: %int_ranges {json.dumps(settings)}", support.byte_vocabulary())
    texts = ["".join(each) for n in range(6) for each in itertools.product("1234-,", repeat=n)]
    assert list(filter(guide.accepts, texts)) == list(filter(is_valid, texts))


@pytest.mark.parametrize(
    ("options", "body", "whole"),
    [
        ("", "[a-z ]+", "[a-z ]+"),
        ("", r"\w*", r"\w*"),
        ("", "[0-9]+-é[0-9]", "[0-9]+-é[0-9]"),
        (', suffix="</a>"', ".*", "(?:(?!</a>).)*</a>"),
    ],
)
def test_max_tokens_counts_a_real_vocabularys_tokens(options, body, whole, llama3):
    grammar = Grammar.lark(f"start: text <|begin_of_text|>\ntext[max_tokens=5{options}]: /{body}/")
    guide, rng, lengths = Guide(grammar, llama3), random.Random(0), set()
    for turn in range(8):
        tokens = list(samplers.sample(guide, guide.matcher(), rng, goes_on=turn % 2))[:-2]
        text = b"".join(llama3.tokens[token] for token in tokens).decode()
        assert regex.fullmatch(whole, text)
        assert guide.parse(text + "<|begin_of_text|>") == text + "<|begin_of_text|>"
        lengths.add(len(tokens))
    assert max(lengths) == 5


def test_a_text_is_accepted_if_so_few_tokens_can_spell_it(llama3):
    guide = grammar_guide('start: words "."\nwords[max_tokens=3]: /[a-z ]+/', llama3)
    assert guide.accepts("three little words.")
    assert not guide.accepts("four very little words.")
    assert guide.parse("three lit", partial=True) == "three lit"
    with pytest.raises(ValueError, match="not in the grammar"):
        guide.parse("four very little words.")


def test_any_token_is_never_the_stop_token():
    engine = ours("start: <[*]>")
    assert engine.allowed() == list(range(peers.STOP))


def test_a_stop_text_is_written_once():
    for rest in ('";" "!"', '";!"'):
        engine = ours(f'start: line {rest}\nline[stop=";"]: /.*/')
        texts = ["ab;!", ";!", "ab;;!", "ab!"]
        assert [t for t in texts if peers.accepts(engine, t.encode())] == ["ab;!", ";!"]


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("start[temperature=0.7]: /a+/", UnsupportedError, "temperature= at line 1.*sampling"),
        ("start[lazi]: /a+/", GrammarError, "unknown option 'lazi'"),
        ('start[stop="a", suffix="b"]: /c+/', GrammarError, "not both"),
        ('start: %json {"type": "text"}', GrammarError, "the schema at line 1, column 8"),
        ('start: %json {"type": "string"', GrammarError, "column 14: this JSON object is not"),
        ('start: T\nT: %regex {"words": "a"}', GrammarError, "line 2.*substring_chunks"),
        ('start: %int_ranges {"min": 3, "max": 1}', GrammarError, "min and max, in order"),
        ("start: T\nT: <think>", GrammarError, "line 2, column 4: this cannot stand in a terminal"),
        ("start: <[9-3]>", GrammarError, "column 8: it needs an id or a rising range"),
        ("start[max_tokens=-1]: /a+/", GrammarError, "max_tokens is a count"),
        ("start[max_tokens=9]: /a{1,99}/", LimitError, "line 1.*remove its counts"),
        ("start: @other", GrammarError, "@other is not in a list"),
        ('start: a::0\na::_: "a" %if odd(_)', GrammarError, "odd is no function"),
        ('%llguidance {"allow_invalid_utf8": true}\nstart: "a"', UnsupportedError, "utf8"),
    ],
)
def test_bad_grammars(text, error, message):
    with pytest.raises(error, match=message):
        Grammar.lark(text)
