"""What users get wrong, and what they are told. The model is tiny, random and reads bytes."""

import enum
import functools
import warnings
from typing import Annotated, Literal

import pytest
import torch
import transformers

from fastguide import (
    Batch,
    Grammar,
    GrammarError,
    Guide,
    GuideProcessor,
    choice_guide,
    grammar_guide,
    json_guide,
    regex_guide,
)
from harness import inputs
from tests import support

STOP = 256


@functools.cache
def tiny_model(width=257):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=width, n_embd=8, n_layer=1, n_head=1, eos_token_id=STOP, bos_token_id=STOP
    )
    return transformers.GPT2LMHeadModel(config).eval()


def guide_to(pattern, **options):
    return regex_guide(pattern, support.byte_vocabulary(), **options)


def complaints(processors, prompts=((1,),), width=257, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        options = {"max_new_tokens": 9, "pad_token_id": STOP} | options
        tiny_model(width).generate(torch.tensor(prompts), logits_processor=processors, **options)
    assert {each.filename for each in caught} <= {__file__}
    return " ".join(str(each.message) for each in caught)


def test_two_guides_in_one_list():
    first, second = guide_to("a"), guide_to("b")
    assert "several guides" in complaints([first, second], [[1], [2]])
    assert "several guides" in complaints(
        [first.processor(), GuideProcessor([None, second])], [[1], [2]]
    )
    assert not complaints(
        [GuideProcessor([first, None]), GuideProcessor([None, second])], [[1], [2]]
    )


def test_two_guides_for_four_prompts():
    processors = [GuideProcessor([guide_to("a"), guide_to("b")])]
    assert "2 guides for 4 prompts" in complaints(processors, [[1], [2], [3], [4]])
    assert not complaints(processors, [[1], [1], [3], [3]])
    assert not complaints(processors, [[1], [3]], num_beams=2)


@pytest.mark.parametrize(("width", "is_other"), [(257, False), (320, False), (999, True)])
def test_a_guide_for_a_smaller_tokenizer(width, is_other):
    assert ("another model's tokenizer" in complaints([guide_to("a")], width=width)) == is_other


@pytest.mark.parametrize("names", [(support.GPT2, inputs.SMOLLM), (inputs.SMOLLM, support.GPT2)])
def test_a_guide_for_a_tokenizer_of_nearly_the_same_size(names):
    ours, theirs = map(support.hub_tokenizer, names)
    guide = regex_guide("a", ours, eos_token_ids=STOP)
    assert "another model's tokenizer" in complaints([guide], width=len(theirs))


def test_stop_ids_that_differ_from_those_of_generate():
    assert "generate goes on" in complaints([guide_to("a", eos_token_ids=0)])
    assert "stops at the token 10" in complaints(
        [guide_to("a", eos_token_ids=STOP)], eos_token_id=[10, STOP]
    )
    assert not complaints([guide_to("a", eos_token_ids=[0, STOP])], suppress_tokens=[0])


@pytest.mark.parametrize(
    ("pattern", "budget", "is_cut_off", "warns"),
    [
        ("a{3}", None, False, False),
        ("a{8}", None, False, False),
        ("a{20}", None, True, True),
        ("a{8}[ab]*", None, True, False),
        ("a{7}[ab]*c", 9, False, False),
    ],
)
def test_a_row_that_the_limit_cuts_off(pattern, budget, is_cut_off, warns):
    processor = GuideProcessor([guide_to("a"), guide_to(pattern), None], max_new_tokens=budget)
    assert ("cuts off rows [1]" in complaints([processor], [[1], [2], [3]])) == warns
    assert processor.was_cut_off == [False, is_cut_off, False]


def test_a_closed_thought_is_told_from_a_cut_answer():
    grammar = Grammar.text(until="!", reserve=6) + Grammar.regex("[0-9]+;")
    guide = Guide(grammar, support.byte_vocabulary())
    matcher, batch = guide.matcher(max_tokens=10), Batch([guide], max_tokens=10)
    seen = []
    for byte in b"hmm!1234":
        assert matcher.advance(byte)
        batch.advance([byte])
        assert (batch.limited_at, batch.cut_at) == ([matcher.limited_at], [matcher.cut_at])
        seen.append((matcher.limited_at, matcher.cut_at))
    closed_at = seen[-1][0]
    assert closed_at <= 3
    assert seen[3] == (closed_at, None)
    assert seen[-1][1] == 8


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_float_ids(dtype):
    with pytest.raises(TypeError, match="must be integers"):
        guide_to("a")(torch.ones(1, 2, dtype=dtype), torch.zeros(1, 257))
    with pytest.raises(TypeError, match="must be integers"):
        Batch([guide_to("a")]).advance(torch.ones(1, dtype=dtype))


def test_a_guide_outside_a_list():
    for processor in (guide_to("a"), guide_to("a").processor()):
        with pytest.raises(TypeError, match=r"logits_processor=\[guide\]"):
            complaints(processor)
    with pytest.raises(TypeError, match=r"Batch\(\[guide\]\)"):
        Batch(guide_to("a"))


@pytest.mark.parametrize(
    ("make", "first"),
    [
        (json_guide, {}),
        (json_guide, int),
        (regex_guide, "a"),
        (choice_guide, ["a"]),
        (grammar_guide, 'start: "a"'),
        (Guide, Grammar.literal("a")),
    ],
)
def test_arguments_in_the_wrong_places(make, first):
    with pytest.raises(TypeError, match="swapped"):
        make(support.hub_tokenizer(support.GPT2), first)
    with pytest.raises(TypeError, match="that is the model"):
        make(first, tiny_model())


def test_characters_that_a_vocabulary_lacks_are_named():
    tokenizer = support.hub_tokenizer(support.T5)
    with pytest.raises(
        GrammarError, match=r"no token for '{', which the grammar needs at its start"
    ):
        json_guide({"type": "object"}, tokenizer)
    with pytest.raises(GrammarError, match="no token for '雪', which the grammar needs after 'aé'"):
        regex_guide("[a-z]é雪", tokenizer, leading_space=False)
    with pytest.warns(UserWarning, match=r"never chosen: 'é雪' \(no token for '雪'\)$"):
        Guide("a" + Grammar.choice(["café", "é雪"]), tokenizer)


def test_choices_from_a_literal():
    class Colour(enum.Enum):
        RED = "red"

    kind = Annotated[Literal["a", 7, Colour.RED], "note"] | Literal["b"]
    guide = choice_guide(kind, support.byte_vocabulary())
    assert list(filter(guide.accepts, ["a", "7", "red", "b", '"a"'])) == ["a", "7", "red", "b"]
    with pytest.raises(TypeError, match=r"a Literal or an Enum, got list\[str\]"):
        choice_guide(list[str], support.byte_vocabulary())


def test_objects_say_what_they_are():
    guide = guide_to("abc", prefix="a")
    matcher = guide.matcher(max_tokens=5)
    matcher.advance(ord("b"))
    assert "'abc'" in repr(guide)
    assert "after 'a' on 257 tokens" in repr(guide)
    assert repr(guide) in repr(guide.processor())
    assert repr(matcher) == "<Matcher running after 1 tokens, 4 left: 'b'>"
    assert repr(Batch([guide, guide, None])) == "<Batch of 3 rows, 2 running, 1 unguided>"
