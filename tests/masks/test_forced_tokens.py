"""Forced tokens, with each tokenizer's own encoding of the whole text as the oracle."""

import json
import pickle

import pytest
import sentencepiece
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from fastguide import Grammar, Guide, Vocabulary, choice_guide, json_guide, regex_guide
from harness import inputs
from tests import support

VALUE = {"first_name": "Ada", "_id": 7, "größe in 雪": True, "field": "mathematics"}
SCHEMA = {
    "type": "object",
    "properties": {
        "first_name": {"type": "string"},
        "_id": {"type": "integer"},
        "größe in 雪": {"type": "boolean"},
        "field": {"enum": ["mathematics", "physics"]},
    },
    "required": list(VALUE),
    "additionalProperties": False,
}


def tokenizers():
    yield inputs.llama3_tiktoken(), inputs.llama3_tiktoken().encode
    for name in (inputs.SMOLLM, support.GPT2):
        yield support.hub_tokenizer(name), support.hub_tokenizer(name).encode
    tekken = Tekkenizer.from_file(support.mistral_file("tekken_240911.json"))
    yield tekken, lambda text: tekken.encode(text, bos=False, eos=False)
    model = sentencepiece.SentencePieceProcessor(str(support.mistral_file("tokenizer.model.v1")))
    yield model, lambda text: model.encode("\n" + text)[2:]


def test_runs_are_split_as_the_whole_text_is():
    text = json.dumps(VALUE, separators=(",", ":"), ensure_ascii=False)
    for tokenizer, encode in tokenizers():
        matcher, tokens = (
            json_guide(SCHEMA, tokenizer, whitespace="compact").matcher(),
            encode(text),
        )
        forced = set()
        for position, token in enumerate(tokens):
            run = matcher.forced_tokens()
            assert run == tokens[position : position + len(run)]
            forced.update(range(position, position + len(run)))
            assert matcher.advance(token)
        assert len(forced) > len(tokens) / 2
        assert matcher.forced_tokens() == []


def test_a_tail_that_could_merge_is_held_back(llama3):
    def forced(pattern):
        return support.spell(llama3, regex_guide(pattern, llama3).matcher().forced_tokens())

    assert forced("the order(s|ed)") == b"the"
    assert forced("the order[0-9]") == b"the order"
    assert forced("the order(?:s)?") == b"the"
    assert forced("(?:the order)?") == b""
    assert forced("[éè]") == b""


def test_without_an_encoder_the_longest_tokens_serve(llama3):
    vocabulary = support.vocabulary_of(["a", "b", "ab", "abb", "c"])
    assert choice_guide(["abbabc"], vocabulary).matcher().forced_tokens() == [3, 2, 4]
    matcher = pickle.loads(pickle.dumps(choice_guide(["x" * 3000], llama3))).matcher()
    while run := matcher.forced_tokens():
        assert all(map(matcher.advance, run))
    assert matcher.is_accepting


@pytest.mark.parametrize(("grammar", "forced"), [(Grammar.token, [1]), (Grammar.marker, [])])
def test_a_special_token_is_forced_unless_it_can_be_spelled(grammar, forced):
    vocabulary = Vocabulary([None, None, *support.SINGLE_BYTES], 0, special_tokens={"<a>": 1})
    assert Guide(grammar("<a>"), vocabulary).matcher().forced_tokens() == forced


def test_a_budget_drops_a_split_that_does_not_fit():
    vocabulary = Vocabulary([b"a", b"aa", None], 2, encode=lambda text: [0] * text.count("a"))
    guide = choice_guide(["aaaa"], vocabulary)
    assert guide.matcher().forced_tokens() == [0] * 4
    assert guide.matcher(max_tokens=3).forced_tokens() == []
