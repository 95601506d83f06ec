"""Precomputed FSMs, with the matcher as the oracle. `test_cases.py` runs its table on them too."""

import random

import pytest
import torch

from fastguide import (
    FSMArena,
    Grammar,
    GrammarError,
    Guide,
    LimitError,
    Vocabulary,
    json_guide,
    regex_guide,
)
from fastguide.device import kernels
from fastguide.fsm import builder
from harness import inputs
from tests import generators, support
from tests.support import finite

PIECES = [*'[]{}",:a1 \\n', '"]', "]]", '"}]', '],["', '":', "[[", "aaa", 'a","a', "]]]]", "é"]
VOCABULARY = support.vocabulary_of([*PIECES, *support.SINGLE_BYTES])
STOP = len(VOCABULARY) - 1
LONG = {"type": "array", "maxItems": 90, "items": {"type": "string", "maxLength": 100}}


@pytest.fixture(params=["numba", "triton"])
def device(request, monkeypatch):
    """The device on which the kernel under test runs."""
    module, device = support.load_version("fsm", request.param)
    monkeypatch.setattr(kernels, "version_for", lambda job, device: module)
    return device


def ids(text):
    return support.tokenize(VOCABULARY, text)


def masks(runner, states, *tokens, **options):
    logits = torch.zeros(len(states), len(VOCABULARY), device=runner.device, **options)
    runner.step(logits, states, torch.tensor(tokens, device=runner.device))
    return list(map(finite, logits))


def allowed_after(guide, tokens):
    matcher = guide.matcher()
    return matcher.allowed_tokens() if all(map(matcher.advance, tokens)) else [STOP]


def test_every_kernel_on_a_stack(device):
    guide = json_guide(True, VOCABULARY, max_depth=4, whitespace="compact")
    fsm = guide.precompute(device)
    for prefix in ("", '[[{"a":["', '[["a"'):
        support.assert_fsm_follows(fsm, guide, random.Random(0), 3, 8, ids(prefix))


def test_every_kernel_on_counters(device):
    guide = json_guide(LONG, VOCABULARY, whitespace="compact")
    fsm = guide.precompute(device)
    for prefix in ('["' + "a" * 96, "[" + '"",' * 88 + '"' + "a" * 28):
        support.assert_fsm_follows(fsm, guide, random.Random(0), 2, 8, ids(prefix))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_stop_padding_illegal_tokens_and_placeholders(device, dtype):
    guide = regex_guide("a1?", VOCABULARY)
    fsm, (a, one), n = guide.precompute(device), ids("a1"), ids("n")[0]
    states = fsm.start(6)
    assert masks(fsm, states, a, a, -1, n, STOP, 10**6, dtype=dtype) == [
        *[allowed_after(guide, [a])] * 2,
        allowed_after(guide, []),
        *[[STOP]] * 3,
    ]
    after = masks(fsm, states, STOP, -5, a, a, a, one, dtype=dtype)
    assert after == [[STOP], *[allowed_after(guide, [a])] * 2, *[[STOP]] * 3]
    assert masks(fsm, states[:1], one, dtype=dtype) == [[STOP]]
    fsm.reset(states, [0, 3])
    fsm.reset(states, torch.arange(6, device=device) == 4)
    restarted = [row == allowed_after(guide, []) for row in masks(fsm, states, *[-1] * 6)]
    assert restarted == [True, False, False, True, True, False]


def test_an_arena_with_drafts_and_unguided_rows(device):
    guides = [json_guide(True, VOCABULARY, max_depth=3), None, regex_guide("a+1", VOCABULARY)]
    arena = FSMArena(VOCABULARY, device, max_bytes=4 << 20, max_depth=3)
    states = arena.start([guide and guide.precompute() for guide in guides])
    taken, drafts = [*ids("[["), 0, *ids("a")], [[*ids('"'), *ids('"]')], [0, 0], [*ids("1"), 0]]
    logits = torch.zeros(3, 3, len(VOCABULARY), device=device)
    arena.step(logits, states, *(torch.tensor(each, device=device) for each in (taken, drafts)))
    for guide, token, drafted, rows in zip(guides, taken, drafts, logits, strict=True):
        for count, row in enumerate(rows):
            everything = list(range(len(VOCABULARY)))
            assert finite(row) == (
                allowed_after(guide, [token, *drafted[:count]]) if guide else everything
            )
    assert masks(arena, states, -1, -1, -1) == list(map(finite, logits[:, 0]))


def test_named_tokens_and_a_text_token_that_stops(device):
    vocabulary = Vocabulary(
        [None, b"<b>", b".", *support.SINGLE_BYTES[32:127]], 2, special_tokens={"<a>": 0}
    )
    inner = Grammar.json({"type": "string"})
    guide = Guide(Grammar.token("<a>") + inner + Grammar.token("<b>").repeat(1, 2), vocabulary)
    prefix = [0, *support.tokenize(vocabulary, '"<b>')]
    support.assert_fsm_follows(guide.precompute(device), guide, random.Random(0), 3, 12, prefix)


def test_a_device_without_a_compiled_kernel_is_named():
    fsm = json_guide(LONG, VOCABULARY).precompute("meta")
    with pytest.raises(RuntimeError, match="not on meta; use a Batch"):
        fsm.mask(torch.zeros(2, 9, device="meta"), fsm.start(2))


@pytest.mark.gpu
def test_a_step_has_no_sync_and_replays_from_a_graph():
    guide = json_guide(LONG, VOCABULARY)
    fsm, path = guide.precompute("cuda"), ids('["a"]')
    states, token = fsm.start(1), torch.full((1,), -1, device="cuda")
    logits = torch.zeros(1, len(VOCABULARY), device="cuda")
    fsm.step(logits, states, token)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # A sync would fail the capture.
        fsm.step(logits.zero_(), states, token)
    for count, each in enumerate(path, 1):
        token.fill_(each)
        graph.replay()
        assert finite(logits[0]) == allowed_after(guide, path[:count])


def test_generated_schemas_and_regexes():
    rng, count = random.Random(0), 0
    vocabularies = [support.awkward_vocabulary(), support.vocabulary_of([*PIECES, "b", "0", "ul"])]
    for number in range(240):
        vocabulary = vocabularies[number % 4 == 3]
        try:
            if number % 3:
                order = rng.choice(["required", "schema", "any"])
                options = {"max_depth": 2, "key_order": order, "whitespace": "spaced"}
                guide = json_guide(generators.random_schema(rng), vocabulary, **options)
            else:
                pattern = generators.random_regex(rng, generators.SMALL_ATOMS, assertions=True)
                guide = regex_guide(pattern, vocabulary)
            fsm = guide.precompute(max_bytes=1 << 20)
        except GrammarError:
            continue
        support.assert_fsm_follows(fsm, guide, rng, steps=20)
        count += 1
    assert count > 100


@pytest.mark.parametrize(
    ("grammar", "unit"),
    [
        (lambda n: Grammar.json({"type": "string", "maxLength": n}), '"'),
        (lambda n: Grammar.json({"type": "string", "pattern": "^a+1?$", "maxLength": n}), '"'),
        (lambda n: Grammar.json({"type": "array", "items": {"const": 1}, "maxItems": n}), "["),
        (lambda n: Grammar.regex(f"1(?:a|é1){{2,{n}}}n?"), "1"),
        (lambda n: Grammar.text(until="]]", max_length=n) + "1", ""),
    ],
)
def test_a_large_count_is_not_unrolled(grammar, unit):
    sizes = [Guide(grammar(n), VOCABULARY).precompute().state_count for n in (300, 10**9)]
    assert sizes[0] == sizes[1]
    guide, rng = Guide(grammar(150), VOCABULARY), random.Random(0)
    matcher, fsm = guide.matcher(), guide.precompute()
    states, path = fsm.start(1), ids(unit)
    fsm.advance(states, torch.tensor([path], dtype=torch.int64))
    assert all(map(matcher.advance, path))
    while not matcher.is_finished:
        allowed = matcher.allowed_tokens()
        path.append(rng.choice([t for t in ids("a1,") + ids("aaa") if t in allowed][:1] or allowed))
        assert matcher.advance(path[-1])
        assert masks(fsm, states, path[-1]) == [matcher.allowed_tokens()]
    assert len(path) > 150


def test_two_counts_at_once_are_unrolled():
    guide = regex_guide("(?:a{0,100}1|a{0,120}n)a{0,90}", VOCABULARY)
    ambiguous = regex_guide("(?:a|aa){0,100}1", VOCABULARY)
    for each, length in ((guide, 96), (ambiguous, 194)):
        support.assert_fsm_follows(
            each.precompute(), each, random.Random(0), 4, 40, ids("a") * length
        )


def test_the_stack_keeps_any_json_linear_in_its_depth():
    shallow, deep = (json_guide(True, VOCABULARY, max_depth=n).precompute() for n in (4, 16))
    assert deep.state_count < 5 * shallow.state_count
    assert len(deep.masks) == len(deep.masks.unique(dim=0))


def test_real_vocabularies(llama3):
    schema = {"type": "object", "properties": {"tags": LONG, "at": {"format": "date"}}}
    for vocabulary in (llama3, support.hub_vocabulary(inputs.SMOLLM)):
        guide = json_guide(schema, vocabulary, max_depth=3, whitespace="spaced")
        support.assert_fsm_follows(guide.precompute(), guide, random.Random(0), 8, 40)


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        (Grammar.json(True), "max_depth"),
        (Grammar.json({"type": "object", "properties": {}}), "extra_keys=False"),
        (Grammar.gbnf('root ::= "(" root? ")"'), "nest without limit"),
        (Grammar.json(LONG | {"uniqueItems": True}), "uniqueItems"),
        (Grammar.regex("[an]*a[an]{40}"), "max_bytes"),
    ],
)
def test_what_does_not_fit(grammar, message):
    with pytest.raises(LimitError, match=message):
        Guide(grammar, VOCABULARY).precompute(max_bytes=1 << 18)


def test_rules_that_recur_only_at_their_end_fit():
    guide = Guide(Grammar.gbnf('root ::= "a" more\nmore ::= "," root | "1"'), VOCABULARY)
    support.assert_fsm_follows(guide.precompute(), guide, random.Random(0))


def test_adding_and_dropping_leave_rows_in_flight_alone():
    guides = [regex_guide(f"{letter}{{3}}1", VOCABULARY) for letter in "anb"]
    first, second, third = (guide.precompute() for guide in guides)
    arena = FSMArena(VOCABULARY, "cpu", max_bytes=5 * first.nbytes // 2)
    states, (a, n) = arena.start([first, second]), ids("an")
    arena.advance(states, torch.tensor([a, n]))
    arena.drop(first)
    with pytest.raises(LimitError, match="drop an FSM"):
        arena.add(third)
    assert masks(arena, states, a, n) == [
        allowed_after(guides[0], [a, a]),
        allowed_after(guides[1], [n, n]),
    ]
    arena.reset(states, 0, None)
    arena.reset(states, 0, third)
    assert masks(arena, states, -1, n) == [
        allowed_after(guides[2], []),
        allowed_after(guides[1], [n] * 3),
    ]


def test_progress_is_shown_only_when_asked(capsys, monkeypatch):
    monkeypatch.setattr(builder, "_QUIET_SECONDS", 0)
    guide = json_guide(LONG, VOCABULARY)
    guide.precompute()
    assert not capsys.readouterr().err
    guide.precompute(progress=True)
    assert "states" in capsys.readouterr().err


def test_bad_arguments():
    fsm = regex_guide("a", VOCABULARY).precompute()
    states, logits, tokens = fsm.start(2), torch.zeros(2, 300), torch.zeros(2, dtype=torch.int64)
    for call in (
        lambda: fsm.mask(logits[:1], states),
        lambda: fsm.mask(logits, states.long()),
        lambda: fsm.mask(logits, states[:, :5]),
        lambda: fsm.advance(states, tokens[:1]),
        lambda: fsm.advance(states, [0, 0]),
        lambda: fsm.step(logits, states, tokens, tokens),
        lambda: fsm.start(-1),
        lambda: FSMArena(support.byte_vocabulary(), "cpu", max_bytes=1 << 20).add(fsm),
    ):
        with pytest.raises((TypeError, ValueError)):
            call()
