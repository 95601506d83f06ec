import copy
import enum
import gc
import json
import pickle
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fastguide import Grammar, GrammarError, Guide, choice_guide, json_guide, regex_guide
from tests import support


class Colour(enum.Enum):
    RED = "red"
    TWO = 2


@pytest.mark.parametrize("choices", [Colour, iter(["red", "2", "red"]), [Colour.RED, "2"]])
def test_kinds_of_choices(choices):
    guide = choice_guide(choices, support.byte_vocabulary())
    assert list(filter(guide.accepts, ["red", "2", "RED", "re", ""])) == ["red", "2"]


def test_a_hundred_thousand_choices(llama3):
    rng = random.Random(0)
    words = [token.decode() for token in llama3.tokens if token and token.isalpha()]
    choices = [f"{rng.choice(words)} {rng.choice(words)}" for _ in range(100_000)]
    guide, known = choice_guide(choices, llama3), set(choices)
    assert all(support.random_walk(guide, rng) in known for _ in range(20))
    assert all(map(guide.accepts, choices[::100]))
    matcher = guide.matcher()
    assert matcher.allowed_tokens() == support.allowed_one_by_one(guide, matcher)


@pytest.mark.parametrize(
    ("choices", "error"),
    [
        ([], GrammarError),
        (["\ud800"], GrammarError),
        ("yes", TypeError),
        ([1], TypeError),
        (None, TypeError),
    ],
)
def test_bad_choices(choices, error):
    with pytest.raises(error):
        Grammar.choice(choices)


def test_grammars_join():
    grammar = (
        "n="
        + Grammar.regex(r"^\d+(?!x)$")
        + (Grammar.literal("x") | Grammar.json({"const": [1]}) | "")
    )
    guide = Guide(grammar, support.awkward_vocabulary())
    assert list(filter(guide.accepts, ["n=1x", "n=12[1]", "n=1", "n=", "1x"])) == [
        "n=1x",
        "n=12[1]",
        "n=1",
    ]
    matcher = guide.matcher()
    for token in b"n=1":
        assert matcher.allowed_tokens() == support.allowed_one_by_one(guide, matcher)
        matcher.advance(token)
    with pytest.raises(TypeError):
        grammar + 1


def test_a_first_space_is_allowed_where_decoding_drops_it():
    tokenizer = support.hub_tokenizer(support.T5)
    guide = pickle.loads(pickle.dumps(choice_guide(["yes"], tokenizer)))
    texts = {tokenizer.decode([token]) for token in guide.matcher().allowed_tokens()}
    assert guide.matcher().validate(tokenizer.encode("yes")) == 2
    assert all("yes".startswith(text) for text in texts)
    assert not guide.accepts(" yes")
    assert not guide.verbatim.matcher().validate(tokenizer.encode("yes"))
    assert (
        guide.matcher(prefix="y").allowed_tokens()
        == guide.verbatim.matcher(prefix="y").allowed_tokens()
    )
    assert not support.hub_vocabulary(support.GPT2).hides_first_space


def test_leading_space():
    guide = choice_guide(["Soup"], support.mistral_vocabulary(), leading_space=True)
    assert list(filter(guide.accepts, ["Soup", " Soup", "  Soup"])) == ["Soup", " Soup"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda guide: pickle.loads(pickle.dumps(guide))])
def test_guides_survive_copying(clone):
    grammar = (
        Grammar.json({"items": {"$ref": "#"}}, whitespace="compact") + Grammar.regex("a") | "b"
    )
    guide = clone(Guide(grammar, support.byte_vocabulary(), eos_token_ids=0, leading_space=True))
    assert list(filter(guide.accepts, ["[[]]a", " b", "[ ]a"])) == ["[[]]a", " b"]
    assert guide.eos_token_ids == (0,)


def test_a_deeply_nested_grammar_pickles():
    grammar = Grammar.literal("x")
    for _ in range(130):
        grammar = "(" + grammar + ")" | "y"
    guide = Guide(pickle.loads(pickle.dumps(grammar.repeat(2, 2))), support.byte_vocabulary())
    assert list(filter(guide.accepts, ["(y)y", "(y)", "(x)y"])) == ["(y)y"]


def test_a_pickled_guide_works_in_a_process_that_never_imports_torch():
    script = """
import pickle, sys
matcher = pickle.load(sys.stdin.buffer).matcher()
print(matcher.allowed_tokens(), "torch" in sys.modules, "transformers" in sys.modules)
"""
    data = pickle.dumps(regex_guide("[ab]", support.byte_vocabulary()))
    result = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
    assert result.stdout.decode().strip() == "[97, 98] False False", result.stderr


def test_a_guide_is_freed_without_the_garbage_collector():
    guide = regex_guide("a", support.byte_vocabulary())
    guide(torch.zeros(1, 1, dtype=torch.long), torch.zeros(1, 257))
    guide.matcher(max_tokens=9).advance(ord("a"))
    engine = weakref.ref(guide.compiler.default.engine)
    gc.disable()
    try:
        del guide
        assert engine() is None
    finally:
        gc.enable()


@pytest.mark.usefixtures("cache_setting")
def test_threads_share_guides_and_a_vocabulary():
    def walks(guides, seed):
        return [support.random_walk(guide, random.Random(seed), wander=15) for guide in guides]

    def new_guides():
        vocabulary = support.awkward_vocabulary()
        schemas = [
            True,
            {"type": "array", "items": {"maxLength": 9, "pattern": "a"}, "minItems": 3},
        ]
        return [json_guide(schema, vocabulary) for schema in schemas]

    alone, shared = new_guides(), new_guides()
    expected = [walks(alone, seed) for seed in range(24)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(lambda seed: walks(shared, seed), range(24))) == expected
    finally:
        sys.setswitchinterval(interval)
    assert all(len(json.loads(array)) >= 3 for _, array in expected)
