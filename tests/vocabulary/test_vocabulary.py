"""Each real tokenizer's own `decode` is the oracle."""

import copy
import gc
import pickle
import random
import shutil
import weakref

import pytest
import sentencepiece
import transformers
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

from fastguide import (
    GrammarError,
    UnsupportedError,
    Vocabulary,
    choice_guide,
    json_guide,
    regex_guide,
)
from harness import inputs
from tests import support

ADDED = ["<tool>", "two words", "naïve", "雪山", "a\tb"]


def mistral_in_transformers(folder, load):
    shutil.copy(support.mistral_file("tokenizer.model.v1"), folder / "tokenizer.model")
    return load(folder)


def with_added_tokens(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.add_tokens(ADDED)
    return tokenizer


def mistral_wrapper(name):
    return MistralTokenizer.from_file(support.mistral_file(name))


def mistral_backend(folder):
    shutil.copy(support.mistral_file("tekken_240911.json"), folder / "tekken.json")
    return transformers.MistralCommonBackend.from_pretrained(folder)


TOKENIZERS = {
    "gpt2": lambda _: with_added_tokens(support.GPT2),
    "smollm2": lambda _: support.hub_tokenizer(inputs.SMOLLM),
    "llama3": lambda _: inputs.llama3(),
    "llama3 tiktoken": lambda _: inputs.llama3_tiktoken(),
    "qwen": lambda _: inputs.qwen(),
    "qwen tiktoken": lambda _: inputs.qwen_tiktoken(),
    "t5": lambda _: with_added_tokens(support.T5),
    "tokenizers": lambda _: support.hub_tokenizer(support.GPT2).backend_tokenizer,
    "sentencepiece": lambda _: sentencepiece.SentencePieceProcessor(
        str(support.mistral_file("tokenizer.model.v1"))
    ),
    "mistral 7b": lambda folder: mistral_in_transformers(
        folder, transformers.LlamaTokenizer.from_pretrained
    ),
    "mistral 7b, slow": lambda folder: mistral_in_transformers(
        folder,
        lambda _: transformers.SentencePieceBackend(
            vocab_file=str(folder / "tokenizer.model"), eos_token="</s>"
        ),
    ),
    "mistral-common v1": lambda _: mistral_wrapper("tokenizer.model.v1"),
    "tekken": lambda _: mistral_wrapper("tekken_240911.json"),
    "tekken in transformers": mistral_backend,
}


@pytest.mark.parametrize("name", TOKENIZERS)
def test_tokens_spell_what_decode_gives(name, tmp_path):
    tokenizer = TOKENIZERS[name](tmp_path)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    ids = [token_id for token_id, token in enumerate(vocabulary.tokens) if token]
    assert len(ids) > 0.99 * len(vocabulary) > 30000
    options = {"clean_up_tokenization_spaces": False} if hasattr(tokenizer, "eos_token") else {}
    # A letter comes first, since SentencePiece decoders drop the first space of a text.
    letter = support.tokenize(vocabulary, "a")[0]
    whole = [
        i
        for i in ids
        if vocabulary.tokens[i].decode(errors="ignore").encode() == vocabulary.tokens[i]
    ]
    paths = [whole[start : start + 500] for start in range(0, len(whole), 500)]
    paths += [[token_id] for token_id in set(ids) - set(whole)]
    for seed in range(20):
        paths.append(support.tokenize(vocabulary, "é 雪\n🦊 ναι", random.Random(seed)) or [])
    for path in paths:
        expected = support.spell(vocabulary, [letter, *path]).decode(errors="replace")
        assert tokenizer.decode([letter, *path], **options) == expected


@pytest.mark.parametrize("name", [support.GPT2, inputs.SMOLLM, support.T5])
def test_special_tokens_are_never_text(name):
    tokenizer = support.hub_tokenizer(name)
    allowed = regex_guide("(?s).+", tokenizer).matcher().allowed_tokens()
    assert len(allowed) > 30000
    assert not set(allowed) & set(tokenizer.all_special_ids)
    assert (
        Vocabulary.from_tokenizer(tokenizer).special_tokens[tokenizer.eos_token]
        == tokenizer.eos_token_id
    )


def test_a_multimodal_processor_stands_for_its_tokenizer():
    processor = transformers.AutoProcessor.from_pretrained(support.SMOLVLM)
    assert Vocabulary.from_tokenizer(processor) is Vocabulary.from_tokenizer(processor.tokenizer)


def test_it_is_built_once_until_tokens_are_added_and_freed_with_the_tokenizer():
    tokenizer = transformers.AutoTokenizer.from_pretrained(support.GPT2)
    before = Vocabulary.from_tokenizer(tokenizer)
    assert Vocabulary.from_tokenizer(tokenizer) is before
    tokenizer.add_tokens(["<tool>"])
    assert len(before) in choice_guide(["<tool>"], tokenizer).matcher().allowed_tokens()
    after = weakref.ref(Vocabulary.from_tokenizer(tokenizer))
    del tokenizer
    gc.collect()
    assert after() is None


@pytest.mark.parametrize(
    "load",
    [lambda: support.hub_tokenizer("google-bert/bert-base-uncased"), transformers.CanineTokenizer],
    ids=["WordPiece", "Python code"],
)
def test_unfaithful_tokenizers_are_refused(load):
    with pytest.raises(UnsupportedError, match="cannot be read faithfully"):
        Vocabulary.from_tokenizer(load())


def test_twins_empty_tokens_and_several_stops():
    vocabulary = Vocabulary(
        [b"a", b"", b"a", None, b"</s>", b"a", None], [3, 4], special_tokens={"</s>": 4}
    )
    matcher = regex_guide(".+", vocabulary).matcher()
    assert matcher.allowed_tokens() == [0, 2, 5]
    assert not matcher.advance(1)
    assert matcher.advance(5)
    assert matcher.allowed_tokens() == [0, 2, 3, 4, 5]


def test_a_grammar_that_cannot_be_spelled():
    t5 = support.hub_tokenizer(support.T5)
    with pytest.raises(GrammarError, match="cannot spell"):
        json_guide({"type": "object"}, t5)
    with pytest.raises(GrammarError, match="cannot spell"):
        json_guide({"type": "array", "prefixItems": [{}, {"type": "object"}], "minItems": 2}, t5)
    with pytest.raises(GrammarError, match="cannot spell"):
        regex_guide(".*\x04", support.hub_tokenizer(inputs.SMOLLM))
    vocabulary = support.hub_vocabulary(support.T5)
    with pytest.warns(UserWarning, match="never chosen"):
        first = choice_guide(["a{", "bé"], t5, leading_space=False).matcher().allowed_tokens()
    assert {vocabulary.tokens[token][:1] for token in first} == {b"b"}


def test_copies_are_the_same_object():
    vocabulary = support.byte_vocabulary()
    assert copy.deepcopy(vocabulary) is pickle.loads(pickle.dumps(vocabulary)) is vocabulary


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Vocabulary(["a"], 0), TypeError, "bytes or None"),
        (lambda: Vocabulary([b"a"], 1), ValueError, "outside"),
        (lambda: Vocabulary([b"a", None], "1"), TypeError, "token id"),
        (lambda: Vocabulary([None], 0), ValueError, "at least one"),
        (lambda: Vocabulary.from_tokenizer("gpt2"), TypeError, "AutoTokenizer"),
        (lambda: Vocabulary.from_tokenizer(None), TypeError, "NoneType"),
        (lambda: regex_guide("a", Vocabulary([b"a"], [])), ValueError, "eos_token_ids"),
    ],
)
def test_bad_vocabularies(make, error, message):
    with pytest.raises(error, match=message):
        make()
