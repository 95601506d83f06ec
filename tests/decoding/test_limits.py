"""Limits, and memory that is bounded under live matchers."""

import gc
import json
import random
import sys

import pytest
import torch

import fastguide
from fastguide import Grammar, GuideProcessor, LimitError, json_guide, limits, regex_guide
from harness import hard_cases, inputs
from tests import support

COSTLY = "a+|b(?=[xy]*x[xy]{30}$)[xy]*y[xy]{30}"
REFUSED = {
    "a schema nested 10,000 deep",
    "an enum of a million",
    "start: start start, on 2,000 letters",
    "a template that expands without end",
    "terminals that double 30 times",
    "anyOf of one dict twice, 60 deep",
}


@pytest.mark.skipif(sys.platform != "linux", reason="it caps memory through /proc")
@pytest.mark.parametrize("name", hard_cases.CASES)
def test_hard_cases_under_a_memory_cap(name):
    outcome, _, _ = hard_cases.attempt(hard_cases.CASES[name])
    assert outcome == ("LimitError" if name in REFUSED else "works")


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        ("GRAMMAR_BYTES", lambda: Grammar.regex("a" * 50)),
        ("GRAMMAR_BYTES", lambda: Grammar.json({"const": "a" * 50})),
        ("GRAMMAR_BYTES", lambda: Grammar.json(json.dumps({"const": "a" * 50}))),
        ("GRAMMAR_BYTES", lambda: Grammar.gbnf(f'root ::= "{"a" * 50}"')),
        ("GRAMMAR_BYTES", lambda: Grammar.lark(f'start: "{"a" * 50}"')),
        ("CHOICE_BYTES", lambda: Grammar.choice(["a" * 50])),
        ("NESTING", lambda: Grammar.json(hard_cases.nested(30))),
        ("NESTING", lambda: Grammar.json(json.dumps(hard_cases.nested(30)))),
        (
            "NESTING",
            lambda: Grammar.structural_tag({"type": "any_text", "x": hard_cases.nested(30)}),
        ),
    ],
)
def test_a_limit_can_be_set_and_is_named(limit, make, monkeypatch):
    make()
    monkeypatch.setattr(limits, limit, 20)
    with pytest.raises(LimitError, match=f"limits.{limit}"):
        make()


def test_brackets_in_strings_are_no_nesting():
    assert support.guide_for(json.dumps({"const": '\\"' + "[" * 1000})).accepts(
        json.dumps('\\"' + "[" * 1000)
    )


def test_no_maskbench_schema_is_near_a_size_limit(data_folder, monkeypatch):
    from fastguide.grammar.json_schema import read_schema

    monkeypatch.setattr(limits, "GRAMMAR_BYTES", limits.GRAMMAR_BYTES // 2)
    monkeypatch.setattr(limits, "NESTING", limits.NESTING // 2)
    for case in inputs.maskbench_cases(data_folder):
        assert read_schema(json.dumps({"allOf": [case.schema]}))[0].keys() == {"allOf"}


def test_a_limit_stops_one_row_of_a_batch_with_a_warning(monkeypatch):
    monkeypatch.setattr(limits, "WORK_PER_CALL", 50_000)
    vocabulary = support.vocabulary_of(["a", "c", *support.SINGLE_BYTES[32:]])
    costly, plain = regex_guide(f"c(?:{COSTLY})|ca", vocabulary), regex_guide("c+", vocabulary)
    processor, scores, ids = (
        GuideProcessor([costly, plain]),
        torch.zeros(2, len(vocabulary)),
        torch.tensor([[0, 1]] * 2),
    )
    processor(ids[:, :1], scores)
    with pytest.warns(RuntimeWarning, match=r"rows \[0\] are stopped"):
        stopped, going = map(support.finite, processor(ids, scores))
    assert stopped == [len(vocabulary) - 1] != going
    assert [type(each) for each in processor.errors] == [LimitError, type(None)]
    costly(ids[:1, :1], scores[:1])
    with pytest.raises(LimitError):
        costly(ids[:1], scores[:1])
    assert costly.accepts("caa")


def test_an_arena_starts_afresh_under_live_matchers(monkeypatch):
    monkeypatch.setattr(limits, "GUIDE_BYTES", 1 << 20)
    rng, vocabulary = random.Random(0), support.awkward_vocabulary()
    guide, path = json_guide(True, vocabulary), support.tokenize(vocabulary, '[{"a": [[1, "b')
    idle, budgeted, finished = (
        guide.matcher(),
        guide.matcher(max_tokens=len(path) + 6),
        guide.matcher(),
    )
    assert all(map(finished.advance, [*support.tokenize(vocabulary, "1"), *guide.eos_token_ids]))
    masks = []
    for token in path:
        masks.append((idle.allowed_tokens(), budgeted.allowed_tokens()))
        assert idle.advance(token)
        assert budgeted.advance(token)
    engine, sizes = guide.compiler.default.engine, []
    while masks:
        generation = engine.masks.dfa_version
        while engine.masks.dfa_version == generation:
            matcher = guide.matcher()
            assert all(
                map(
                    matcher.advance,
                    support.tokenize(vocabulary, json.dumps(hard_cases.tangle(rng, 40))),
                )
            )
            sizes.append(engine.nbytes)
        assert idle.validate(support.tokenize(vocabulary, "\x01")) == 0
        idle.rollback(1)
        budgeted.rollback(1)
        assert (idle.fork().allowed_tokens(), budgeted.allowed_tokens()) == masks.pop()
    finished.rollback(1)
    assert finished.is_accepting
    assert finished.advance(support.tokenize(vocabulary, "2")[0])
    assert max(sizes) < 16 << 20


def test_a_sequence_that_needs_too_much_memory_fails_alone(monkeypatch):
    monkeypatch.setattr(limits, "AUTOMATON_BYTES", 4 << 20)
    guide = json_guide(True, support.byte_vocabulary())
    greedy, modest = guide.matcher(), guide.matcher()
    assert modest.advance(ord("["))
    with pytest.raises(LimitError, match="memory"):
        all(map(greedy.advance, b"[" * 100_000))
    with pytest.raises(LimitError, match="memory"):
        guide.accepts("[" * 100_000)
    assert modest.advance(ord("]"))
    assert guide.accepts("[[]]")


def test_caches_are_reported_and_cleared():
    vocabulary, rng = support.awkward_vocabulary(), random.Random(0)
    guide = json_guide(True, vocabulary)
    tokens = support.tokenize(vocabulary, json.dumps(hard_cases.tangle(rng, 200))[:900])
    gc.collect()  # Or the vocabularies of other tests could go meanwhile, with their counts.
    matcher, before = guide.matcher(), fastguide.cache_info()
    for token in tokens:
        assert matcher.advance(token)
        for _ in range(2):
            fastguide.mask_logits(logits := torch.zeros(1, len(vocabulary)), [matcher])
    used = fastguide.cache_info()
    for name in ("states", "lexemes", "device_masks"):
        assert used[name].entries > before[name].entries
        assert used[name].misses > before[name].misses
        assert 0 < used[name].hit_rate < 1
    fastguide.clear_caches()
    cleared = fastguide.cache_info()
    assert cleared["states"].nbytes < used["states"].nbytes
    assert cleared["lexemes"].entries == cleared["device_masks"].nbytes == 0
    assert matcher.allowed_tokens() == support.finite(logits[0])
