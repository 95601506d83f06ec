"""Lark and GBNF. Lark's own Earley parser and `re` are the oracles."""

import codecs
import copy
import itertools
import pickle
import random
import re

import interegular
import lark
import pytest

from fastguide import Grammar, GrammarError, Guide, UnsupportedError, grammar_guide
from tests import support
from tests.generators import random_regex

STRINGS = ['"a"', '"b"', '"ab"', '"c"']
REGEXES = ["/a+/", "/ab|a/", "/[ab]+?c/", "/b+c?/", '"A"i', "/ ?a/", "/(ab|a)(bc|c)?/"]
COUNT = 100
IGNORED = ["", "", '%ignore " "', "%ignore / +/", '%ignore /c[^ ]*/\n%ignore " "', "%ignore / b?/"]


def guide_for(text, **options):
    return grammar_guide(text, support.byte_vocabulary(), **options)


def assert_language(text, accepted, rejected, **options):
    assert list(filter(guide_for(text, **options).accepts, [*accepted, *rejected])) == accepted


def texts_over(alphabet, longest):
    rows = (itertools.product(alphabet, repeat=length) for length in range(longest + 1))
    return ["".join(row) for each in rows for row in each]


def random_rules(rng, terminals):
    """Bodies that Lark and GBNF read alike. Most are left-recursive, ambiguous or nullable."""
    names = ["start", "x", "y"]

    def item(depth):
        roll = rng.random()
        atom = (
            f"({body(0)})" if roll < 0.1 * depth else rng.choice(names if roll < 0.5 else terminals)
        )
        return atom + rng.choice(["", "", "", "", "?", "*", "+"])

    def body(depth):
        lengths = [
            rng.choice([0, 1, 2, 2, 3] if depth else [1, 2]) for _ in range(rng.randint(2, 3))
        ]
        return " | ".join(" ".join(item(depth) for _ in range(length)) for length in lengths)

    return {name: body(1) for name in names}


def earley(text, lexer="dynamic_complete"):
    """It starts from a rule of its own, since Lark can fail on a start rule that recurses."""
    text = f"top: start\n{text}"
    parser = lark.Lark(text, start="top", lexer=lexer, ambiguity="forest")

    def accepts(sentence):
        try:
            parser.parse(sentence)
        except lark.UnexpectedInput:
            return False
        return True

    return accepts


@pytest.mark.filterwarnings("ignore:the terminal .* never matches")
@pytest.mark.parametrize("syntax", ["lark", "gbnf"])
@pytest.mark.skipped_on_floors
def test_generated_grammars_agree_with_earley(syntax):
    rng, vocabulary, checked = random.Random(0), support.awkward_vocabulary(), 0
    for _ in range(COUNT):
        rules = random_rules(rng, STRINGS + REGEXES if syntax == "lark" else STRINGS)
        ignored = rng.choice(IGNORED) if syntax == "lark" else ""
        text = in_lark = "".join(f"{name}: {body}\n" for name, body in rules.items()) + ignored
        if syntax == "gbnf":
            text = "".join(f"{name} ::= {body}\n" for name, body in rules.items())
        sentences = rng.sample(texts_over("abc " if ignored else "abc", 4), 30)
        try:
            accepts = earley(in_lark)
        except lark.GrammarError:  # It refuses an alternative that comes twice.
            continue
        try:
            guide = grammar_guide(text, vocabulary, start="start")
        except GrammarError:
            assert not any(map(accepts, sentences)), text
            continue
        for sentence in sentences:
            assert guide.accepts(sentence) == accepts(sentence), (text, sentence)
        if (sentence := support.random_walk(guide, rng, wander=2, limit=8)) is not None:
            assert accepts(sentence), (text, sentence)
        matcher = guide.matcher()
        for _ in range(3):
            allowed = matcher.allowed_tokens()
            assert allowed == support.allowed_one_by_one(guide, matcher), text
            matcher.advance(rng.choice(allowed))
        checked += 1
    assert checked >= COUNT // 2


@pytest.mark.filterwarnings("ignore:the terminal .* never matches")
def test_only_a_terminal_with_a_lazy_part_or_a_lookaround_stops_at_its_first_match():
    rng, texts = random.Random(0), texts_over("abé", 5)
    atoms = ["a", "b", "ab", "[ab]", "[^a]", ".", "(?:|a)", "a??", "b*?", ".+?", "(?:.(?<!b))"]
    for _ in range(COUNT):
        pattern = rng.choice("ab.") + random_regex(rng, atoms)
        find = re.match if re.search(r"[?*+]\?|<!", pattern) else re.fullmatch
        matches = ((text, find(pattern, text)) for text in texts)
        expected = [text for text, match in matches if match and match.end() == len(text)]
        assert list(filter(guide_for(f"start: /{pattern}/").accepts, texts)) == expected, pattern


@pytest.mark.parametrize(
    ("text", "accepted", "rejected"),
    [
        (
            "start: ESCAPED_STRING\n%import common.ESCAPED_STRING",
            ['""', r'"a\"b"', r'"a\\"'],
            ['"a"b"', r'"a\"', '"a\nb"'],
        ),
        (
            'start: "a"+\n%import common (WS, CPP_COMMENT, C_COMMENT)\n'
            "%ignore WS\n%ignore CPP_COMMENT\n%ignore C_COMMENT",
            ["a // b\n a", "/* b */a/**/ // b"],
            ["// a", "a /* */ b */"],
        ),
        ('start: list{"a", ","}\nlist{x, s}: x (s x)*', ["a", "a,a"], ["a,", ""]),
        ('start: "a"~2..3 b~60\n?b.2: "b" -> bee', ["aaa" + "b" * 60], ["a" + "b" * 60, "aab"]),
        ('start: "0".."3" /a(?!b)./ /x..(?<!yy)z/', ["3acxyxz"], ["4acxyxz", "3abxyxz", "3acxyyz"]),
        (r"start: /a.\bb/", ["a b"], ["aab"]),
        (r'root ::= [^a-c\]-] "\x41\u00e9\n" . [+-]{2} "x"{,1}', ["dAé\n🦊+-"], ["]Aé\n🦊+-"]),
        (
            'root ::= (\n  a_b # "c"\n  | "#"\n) (=[a])\na_b ::=\n  "a" |\n  ""',
            ["a", "#", ""],
            ["c"],
        ),
        ('root ::= a "!"\na ::= n b "x" | "y"\nb ::= a | n\nn ::= "-"?', ["-yxx!", "x!"], ["xy!"]),
    ],
)
def test_syntax(text, accepted, rejected):
    assert_language(text, accepted, rejected)


def test_long_and_deep_texts():
    assert_language('start: e\ne: e "-" e | "n"', ["-".join("n" * 200)], ["n-" * 200])
    deep = "(" * 3000 + "n" + ")" * 3000
    assert_language('start: start "+" a | a\na: "n" | "(" start ")"', [deep], [deep + ")"])
    chain = "".join(f'r{n} ::= "a" r{n + 1} | "b"\n' for n in range(3000)) + 'r3000 ::= "c"'
    assert_language(chain, ["a" * 3000 + "c", "aab"], ["aac"], start="r0")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ['// a\nstart: a\na: "é"\n', '# a\nroot ::= a\na ::= "é"\n'])
def test_files_as_windows_saves_them(text, encoding, tmp_path):
    (path := tmp_path / "grammar").write_bytes(codecs.encode(text.replace("\n", "\r\n"), encoding))
    assert_language(path, ["é"], ["e"])


def test_an_import_that_cannot_be_decoded_is_named(tmp_path):
    (tmp_path / "units.lark").write_bytes('UNIT: "µm"'.encode("cp1252"))
    with pytest.raises(GrammarError, match=r"units\.lark: byte 7 is not utf-8; save it as UTF-8"):
        Grammar.lark("start: UNIT\n%import units.UNIT", import_paths=[tmp_path])


def test_imports_come_only_from_named_folders_and_are_kept(tmp_path, monkeypatch):
    (path := tmp_path / "units.lark").write_text('UNIT: "kg" | "m"')
    monkeypatch.chdir(tmp_path)
    for line in ("%import units.UNIT", "%import .units.UNIT"):
        with pytest.raises(GrammarError, match=r"line 2, column \d+: .*import_paths"):
            Grammar.lark(f"start: UNIT\n{line}")
    guide = guide_for("start: UNIT\n%import .units.UNIT", import_paths=[tmp_path])
    path.unlink()
    assert pickle.loads(pickle.dumps(guide)).accepts("kg")


@pytest.mark.parametrize("pattern", ["(a|é)*b?", "[^a]{2}|a+", "(ab|c){1,2}.", "(?i)a[^b]*", ""])
def test_an_interegular_fsm(pattern):
    fsm, texts = interegular.parse_pattern(pattern).to_fsm(), texts_over("aAbcé", 4)
    guide = pickle.loads(pickle.dumps(Guide(Grammar.from_fsm(fsm), support.awkward_vocabulary())))
    assert list(filter(guide.accepts, texts)) == [text for text in texts if fsm.accepts(text)]
    assert fsm.accepts(support.random_walk(guide, random.Random(0)))


def test_optional_and_repeat():
    item = Grammar.regex("a*") + Grammar.gbnf('root ::= "b" root? "c"').optional()
    guide = Guide(item.repeat(2, 3) + Grammar.literal("d").repeat(1), support.byte_vocabulary())
    expected = re.compile("(a*(bc|bbcc)?){2,3}d+").fullmatch
    for text in texts_over("abcd", 6):
        assert guide.accepts(text) == bool(expected(text)), text
    with pytest.raises(ValueError, match="from 2 to 1"):
        item.repeat(2, 1)


def test_grammars_join_pickle_and_copy():
    grammar = Grammar.gbnf('root ::= root "a" | "b"') + Grammar.lark('start: "(" start? ")"')
    guide = Guide(grammar, support.byte_vocabulary())
    for each in (pickle.loads(pickle.dumps(guide)), copy.deepcopy(guide)):
        assert each.accepts("baa(())")
        assert not each.accepts("baa(()")


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ('start: "a"\nb: ("c"', GrammarError, "line 2, column"),
        ('// b\nstart: "b" b', GrammarError, "line 2, column 12.*'b'"),
        ("start: WORD", GrammarError, "line 1, column 8.*WORD"),
        ('a: "a"', GrammarError, "line 1, column 1.*no rule 'start'"),
        ('a: start\nstart: a "b"', GrammarError, "line 2, column 1 has no finite"),
        ('start: "a" /(b+)\\1/', UnsupportedError, "line 1, column 12: it has a back-reference"),
        ("start: A\nA: /.+(?=;)/", UnsupportedError, "line 2, column 1: it can run on over"),
        (
            "start: /(?<!bc)a/",
            UnsupportedError,
            "column 8: it looks at more than one character before",
        ),
        (
            "start: /a*\\b/",
            UnsupportedError,
            "column 8: it has an assertion, and can match the empty",
        ),
        ("start: /a(/", GrammarError, "line 1, column"),
        ("start: _INDENT\n%declare _INDENT", UnsupportedError, "line 1, column 8.*post-lexer"),
        ("root ::= a\na ::= b", GrammarError, "line 2, column 7: the rule 'b' is not"),
        ('root ::= "a', GrammarError, "line 1, column 10: this string"),
        ('root ::= ("a"', GrammarError, "line 1, column 10: this parenthesis"),
        ('root ::= "a")', GrammarError, "line 1, column 13"),
        ('root ::= "a"{3,2}', GrammarError, "line 1, column 13"),
        ("root ::= [\\d]", GrammarError, "line 1, column 10: unknown escape"),
        ('root ::= "a"\nroot ::= "b"', GrammarError, "line 2, column 1: .* twice"),
        ('a ::= "a"', GrammarError, "no rule 'root'"),
        ('\nroot ::= "a" root', GrammarError, "line 2, column 1 has no finite"),
        ("root ::= <[9-3]>", GrammarError, "line 1, column 10"),
        ("", GrammarError, "no rule 'start'"),
        (" \n", GrammarError, "the grammar is empty"),
        ("grammars/sql.lark", GrammarError, r"a file's name.*Path\('grammars/sql.lark'\)"),
        ("C:\\work\\json.gbnf", GrammarError, "a file's name"),
        (r'start: "\ud800"', GrammarError, "line 1, column 8: it has a surrogate"),
        ('```lark\nstart: "a"\n```', GrammarError, "inside a Markdown code fence"),
        ('```\nroot ::= "a"\n```', GrammarError, "inside a Markdown code fence"),
        ('{"type": "string"}', GrammarError, "looks like JSON"),
        ('start:\u200b "a"', GrammarError, "column 7: unexpected invisible character U.200B"),
        ('root\xa0::= "a"', GrammarError, "GBNF at line 1, column 5: .* U.00A0 NO-BREAK SPACE"),
        ("start: \u201ca\u201d", GrammarError, 'U.201C .* between two plain " marks'),
        ("start: 'a'", GrammarError, 'between two plain " marks'),
        ("start: NUMBER", GrammarError, "add the line %import common.NUMBER"),
        ('start: A\nA: "a" A?', GrammarError, "A at line 2, column 1 holds itself"),
        ('start: myRule\nmyRule: "a"', GrammarError, "line 2, column 1: .* lower case"),
        (None, TypeError, "text or a Path"),
    ],
)
def test_bad_grammars(text, error, message):
    with pytest.raises(error, match=message):
        guide_for(text)


def test_ignored_text_can_be_bounded():
    text = 'start: "a" "b" ";"\n%ignore / +/\n%ignore /#[^\\n]*\\n/'
    accepted, rejected = ["ab;", "   a b   ;", "a#x\nb;"], ["a    b;", "a#xy\nb;", "ab; ", "ab;#\n"]
    assert_language(text, accepted, rejected, max_ignored=3)
    assert_language(text, accepted + rejected, [])
    guide = guide_for('start: "a" ";"\n%ignore " "', max_ignored=0)
    assert list(filter(pickle.loads(pickle.dumps(guide)).accepts, ["a;", "a ;", "a; "])) == ["a;"]
    with pytest.raises(ValueError, match="max_ignored must be"):
        guide_for(text, max_ignored=-1)


def test_a_grammar_shows_what_it_was_made_from():
    number = Grammar.regex("[0-9]+") | Grammar.choice(["one", "two"])
    assert repr(Grammar.text(until=":") + " " + number.repeat(1, 2)) == (
        "(Grammar.text(until=[':']) + Grammar.literal(' ') + "
        "(Grammar.regex('[0-9]+') | Grammar.choice(['one', 'two'])).repeat(1, 2))"
    )
    assert repr(Grammar.json({"type": "string"})) == "Grammar.json({'type': 'string'})"
    assert repr(Grammar.lark('start: "a"')) == """Grammar.lark('start: "a"')"""
    assert len(repr(Grammar.choice(map(str, range(10_000))))) < 100
    for _ in range(2000):
        number = number.optional()
    assert len(repr(number)) < 100
