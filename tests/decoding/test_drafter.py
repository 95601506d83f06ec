"""The `Drafter`. A matcher is the oracle of what it may draft."""

import itertools
import json
import random

import numpy as np
import pytest
import torch

from fastguide import Batch, Drafter, Vocabulary, clear_caches, json_guide, limits, regex_guide
from harness import samplers
from tests import support

SCHEMA = {
    "type": "object",
    "properties": {
        "harbour": {"type": "string"},
        "cargo": {"type": "array", "items": {"enum": ["timber", "salt"]}, "maxItems": 3},
        "tonnage": {"type": "integer"},
    },
    "required": ["harbour", "tonnage"],
    "additionalProperties": False,
}


@pytest.fixture
def tokenizer():
    return support.hub_tokenizer(support.GPT2)


def listed(drafts):
    return [
        row[:count] for row, count in zip(drafts.token_ids.tolist(), drafts.counts, strict=True)
    ]


def passes_for(drafter, batch, guide, prompt, answer):
    """As a model would that writes this answer."""
    batch.reset(0, guide)
    drafter.start(0, prompt)
    passes = 0
    while answer:
        (drafts,) = listed(drafter.propose(32))
        right = next(
            (n for n, each in enumerate(drafts) if [each] != answer[n : n + 1]), len(drafts)
        )
        batch.advance([answer[: right + 1]])
        answer, passes = answer[right + 1 :], passes + 1
    drafter.propose(0)
    assert batch.is_accepting == [True]
    return passes


def test_values_are_copied_from_the_prompt_and_structure_needs_no_example(tokenizer):
    batch, guide = Batch([None]), json_guide(SCHEMA, tokenizer)
    prompt = tokenizer.encode("She sailed into Saint Pierre and Miquelon with 41250 tons aboard.")
    answer = tokenizer.encode(
        json.dumps({"harbour": "Saint Pierre and Miquelon", "tonnage": 41250})
    )
    with_prompt = passes_for(Drafter(batch, tokenizer), batch, guide, prompt, answer)
    without = passes_for(Drafter(batch, tokenizer), batch, guide, [], answer)
    assert with_prompt < without < len(answer) - 5


@pytest.mark.parametrize("shared", [False, True])
def test_it_learns_and_shares_that_only_when_asked(tokenizer, shared):
    clear_caches()
    batch, guide = Batch([None]), json_guide(SCHEMA, tokenizer)
    answer = tokenizer.encode('{"harbour":"not known so far, or else withheld","tonnage":707}')
    drafter = Drafter(batch, tokenizer, shared=shared)
    first, _, _, last = (passes_for(drafter, batch, guide, [], answer) for _ in range(4))
    assert 3 * last <= first
    other = passes_for(Drafter(batch, tokenizer, shared=shared), batch, guide, [], answer)
    assert 3 * other <= first if shared else other == first


def drafts_after(secret, tokenizer, learns_values):
    """All the drafts for a probing row, after other rows have written a secret in each place."""
    batch, guide = Batch([None]), json_guide(SCHEMA | {"additionalProperties": True}, tokenizer)
    drafter = Drafter(batch, tokenizer, learns_values=learns_values)

    def answer(word, digits):
        return tokenizer.encode(f'{{"harbour": "my {word} is", "tonnage": {digits}, "{word}": 1}}')

    for _ in range(4):
        passes_for(drafter, batch, guide, tokenizer.encode(f"my {secret[0]} is"), answer(*secret))
    batch.reset(0, guide)
    drafter.start(0, [])
    history = []
    for token in answer("check", 56):
        drafts = drafter.propose(8, min_chance=0, tree=True)
        history.append((drafts.token_ids.tolist(), drafts.chances.tolist()))
        batch.advance([token])
    return history


@pytest.mark.parametrize("learns_values", [False, True])
def test_drafts_give_away_another_rows_values_only_if_it_learns_them(learns_values, tokenizer):
    """The probe guesses one of two secrets, which have the same shape."""
    right, wrong = (
        drafts_after(secret, tokenizer, learns_values) for secret in (("check", 56), ("click", 78))
    )
    assert (right != wrong) == learns_values


def test_each_path_of_a_tree_is_allowed_and_a_fork_has_both_branches(tokenizer):
    batch, guide = Batch([None]), regex_guide("It is (red|blue) all over", tokenizer)
    drafter = Drafter(batch, tokenizer)
    texts = {f"It is {colour} all over" for colour in ("red", "blue")}
    for text in sorted(texts) * 3:
        passes_for(drafter, batch, guide, [], tokenizer.encode(text))
    batch.reset(0, guide)
    drafter.start(0, [])
    drafts, paths = drafter.propose(12, tree=True), []
    for token, parent in zip(listed(drafts)[0], drafts.parents[0], strict=False):
        paths.append([*(paths[parent] if parent >= 0 else ()), token])
    assert all(guide.matcher().validate(path) == len(path) for path in paths)
    assert texts <= set(map(tokenizer.decode, paths))


def walk(vocabulary, seed):
    """Rows come, go, fork and roll back. Returns all the drafts."""
    rng, history = random.Random(seed), []
    guides = [json_guide(SCHEMA, vocabulary), regex_guide("(ab|é){3,400}c", vocabulary)]
    batch = Batch([*guides, None], max_tokens=[40, None, None])
    matchers = [guides[0].matcher(max_tokens=40), guides[1].matcher(), None]
    drafter = Drafter(batch, vocabulary)
    for _ in range(150):
        row, action = rng.randrange(2), rng.random()
        if matchers[row].is_finished or action < 0.03:
            batch.reset(row, guides[row], max_tokens=60)
            matchers[row] = guides[row].matcher(max_tokens=60)
            drafter.start(
                row, [rng.randrange(-2, len(vocabulary) + 2) for _ in range(rng.randrange(50))]
            )
        elif action < 0.15:
            count = rng.randint(0, matchers[row].row.length)
            batch.rollback([count * (each == row) for each in range(3)])
            matchers[row].rollback(count)
        elif action < 0.2:
            batch.select([row, row, 2])
            matchers[1 - row] = matchers[row].fork()
        else:
            walked = samplers.sample(guides[row], matchers[row].fork(), rng, goes_on=False)
            tokens = list(itertools.islice(walked, 3))
            assert all(map(matchers[row].advance, tokens))
            batch.advance([tokens], rows=[row])
        drafts = drafter.propose([9, 4, 9], min_chance=0.001)
        history.append(listed(drafts))
        for matcher, own, chances in zip(
            matchers, listed(drafts), drafts.chances.tolist(), strict=True
        ):
            assert matcher.validate(own) == len(own) if matcher else not own
            assert vocabulary.eos_token_ids[0] not in own
            assert chances == sorted(chances, reverse=True)
            assert [0 < each <= 1 for each in chances] == [n < len(own) for n in range(9)]
        assert drafts.counts[1] <= 4
        assert batch.is_accepting[:2] == [each.is_accepting for each in matchers[:2]]
    return history


def test_drafts_are_allowed_and_repeatable(cache_setting):
    history = walk(support.awkward_vocabulary(), 0)
    assert sum(len(own) for drafts in history for own in drafts) > 300
    assert history == walk(support.awkward_vocabulary(), 0)


def test_a_long_output_and_many_rows(tokenizer):
    guide, words = regex_guide("(?s).*", tokenizer), tokenizer.encode("one two three four, ")[:-1]
    batch = Batch([guide] * 1100)
    drafter = Drafter(batch, tokenizer)
    batch.advance([words * 400], rows=[1099])
    assert listed(drafter.propose(2 * len(words)))[1099] == 2 * words


def test_costs_keep_the_likeliest_drafts(tokenizer):
    batch = Batch(
        [regex_guide(each, tokenizer) for each in ("[a-z ]*", "the same old story again")]
    )
    drafter = Drafter(batch, tokenizer)
    drafter.start(0, tokenizer.encode("any words at all will do"))
    every = drafter.propose(8, min_chance=0)
    assert listed(drafter.propose(8, min_chance=0, costs=[1] * 17)) == listed(every)
    assert not drafter.propose(8, costs=[1, 2, 3]).counts.any()
    some = drafter.propose(8, min_chance=0, costs=[1, 1, 1, 1, 9, 9])
    assert sorted(some.chances[some.token_ids >= 0]) == sorted(every.chances.ravel())[-3:]
    assert listed(drafter.propose(8, rows=[1], min_chance=0)) == listed(every)[1:]


@pytest.mark.parametrize("precompute", [False, True])
def test_drafts_go_into_a_step(tokenizer, precompute):
    batch = Batch([regex_guide("one two three", tokenizer)], precompute=precompute, device="cpu")
    drafter, tokens = Drafter(batch, tokenizer), tokenizer.encode("one two three")
    batch.advance(tokens[:1])
    drafts = drafter.propose(2)
    logits = batch.step(torch.zeros(1, 3, len(tokenizer)), None, drafts.token_ids)
    assert listed(drafts) == [tokens[1:]]
    assert support.finite(logits[0, 2]) == [tokenizer.eos_token_id]


def test_a_limit_ends_the_drafts_and_not_the_row(monkeypatch):
    vocabulary = support.vocabulary_of(support.SINGLE_BYTES)
    batch = Batch([regex_guide("abc(?=.*x)(?=.*y)(?=.*z).{30}", vocabulary)])
    drafter = Drafter(batch, vocabulary)
    drafter.start(0, list(b"abc" + b"xyz" * 10))
    batch.advance([list(b"ab")])
    batch.rollback(2)
    monkeypatch.setattr(limits, "WORK_PER_CALL", 3)
    batch.rows.list[0].compiled.engine.automaton.arena.work_limit = 3
    assert drafter.propose(20, min_chance=0).counts[0] < 4
    assert batch.status == ["running"]


def test_a_vocabulary_that_cannot_spell_json():
    vocabulary = Vocabulary([b"a", b"b", None], [])
    batch = Batch([regex_guide("abba", vocabulary, eos_token_ids=2)])
    assert listed(Drafter(batch, vocabulary).propose(9, min_chance=0)) == [[0, 1, 1, 0]]


@pytest.mark.parametrize(
    "call",
    [
        lambda drafter: Drafter(support.byte_vocabulary(), Batch()),
        lambda drafter: drafter.start(1, [1]),
        lambda drafter: drafter.start(0, "text"),
        lambda drafter: drafter.start(0, [[1]]),
        lambda drafter: drafter.propose(-1),
        lambda drafter: drafter.propose(None),
        lambda drafter: drafter.propose([1, 1]),
        lambda drafter: drafter.propose(1, rows=[-1]),
        lambda drafter: drafter.propose(1, min_chance=np.nan),
        lambda drafter: drafter.propose(1, costs=[]),
        lambda drafter: drafter.propose(1, costs=[1, 0]),
    ],
)
def test_bad_arguments(call):
    drafter = Drafter(Batch([None]), support.byte_vocabulary())
    with pytest.raises((TypeError, ValueError, IndexError)):
        call(drafter)
