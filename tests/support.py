"""Vocabularies and ways to drive a matcher, shared by the tests."""

import bisect
import functools
import importlib
import json
import random
import re
import threading

import pytest
import torch
from transformers import AutoTokenizer

from fastguide import Vocabulary, json_guide, mask_logits
from harness import inputs, samplers

GPT2 = "openai-community/gpt2"
T5 = "google-t5/t5-small"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"

KERNELS = ["numba", "torch", "triton"]
SINGLE_BYTES = [bytes([byte]) for byte in range(256)]

hub_tokenizer = functools.cache(AutoTokenizer.from_pretrained)


def hub_vocabulary(name):
    return Vocabulary.from_tokenizer(hub_tokenizer(name))


def mistral_file(name):
    return inputs.packaged_file("mistral-common", f"mistral_common/data/{name}")


@functools.cache
def mistral_vocabulary():
    import sentencepiece  # The GPU tests must run without it.

    model = sentencepiece.SentencePieceProcessor(str(mistral_file("tokenizer.model.v1")))
    return Vocabulary.from_tokenizer(model)


def load_kernel(name):
    """The module, and the device to run it on. Without a GPU, Triton runs in its interpreter."""
    if name == "triton":
        pytest.importorskip("triton")
    device = "cuda" if name != "numba" and torch.cuda.is_available() else "cpu"
    return importlib.import_module(f"fastguide.device.kernels.mask_{name}"), device


def load_version(job, name):
    """As `load_kernel`, for the kernel of another job."""
    device = load_kernel(name)[1]
    return importlib.import_module(f"fastguide.device.kernels.{job}_{name}"), device


def vocabulary_of(tokens):
    """These tokens, and then a stop token."""
    tokens = [token.encode() if isinstance(token, str) else token for token in tokens]
    return Vocabulary([*tokens, None], len(tokens))


@functools.cache
def byte_vocabulary():
    return vocabulary_of(SINGLE_BYTES)


@functools.cache
def _awkward_tokens():
    llama = [token for token in Vocabulary.from_tokenizer(inputs.llama3_tiktoken()).tokens if token]
    chosen = random.Random(0).sample(llama, 700)
    chosen += [token for token in llama if len(token) < 4 and (b'"' in token or b"\\" in token)]
    made_up = r'"a" a" ab" b": "b": port" \u00 \u0061" \ud83 e\udd8a \n" \"" 0. .5 e+ 1} 1, ]] }}'
    pieces = [
        b"\xa9\xc3",
        b'\xa9"',
        b"\xe9\x9b",
        b"\x9b\xaa",
        b"\xf0\x9f",
        b"a\xe9",
        b"\n  ",
        b"ab",
    ]
    return [*SINGLE_BYTES, *chosen, *made_up.encode().split(), *pieces, b"ab"]


def awkward_vocabulary():
    """A small one with empty caches. Its tokens split characters and escapes, and span lexemes."""
    return vocabulary_of(_awkward_tokens())


def spell(vocabulary, token_ids):
    return b"".join(vocabulary.tokens[token_id] or b"" for token_id in token_ids)


@functools.lru_cache(maxsize=8)
def _ids_by_spelling(vocabulary):
    return {token: token_id for token_id, token in enumerate(vocabulary.tokens) if token}


def tokenize(vocabulary, text, rng=None):
    """Longest match first, or with `rng` any match. None where a byte has no token."""
    ids, data, token_ids = _ids_by_spelling(vocabulary), text.encode(), []
    position = 0
    while position < len(data):
        pieces = [data[position : position + length] for length in range(1, 17)]
        pieces = [piece for piece in pieces if piece in ids]
        if not pieces:
            return None
        piece = rng.choice(pieces) if rng else pieces[-1]
        token_ids.append(ids[piece])
        position += len(piece)
    return token_ids


def random_walk(guide, rng, wander=30, limit=3000, keys=()):
    """A text from the masks alone, or None if it is not over within `limit` tokens.

    After `wander` tokens it leans towards the ones that close things, and towards `keys`.
    """
    vocabulary, matcher, taken = guide.vocabulary, guide.matcher(), []
    ids = _ids_by_spelling(vocabulary)
    closers = [ids[byte] for byte in (b'"', b"}", b"]", b")", b",", b"@") if byte in ids]
    short = [ids[byte] for byte in SINGLE_BYTES[32:127] if byte in ids]
    while not matcher.is_finished:
        if len(taken) >= limit:
            return None
        if keys and len(taken) > wander and vocabulary.tokens[taken[-1]].endswith(b'"'):
            spellings = (tokenize(vocabulary, f'{key}":') for key in rng.sample(keys, len(keys)))
            ahead = next((each for each in spellings if matcher.validate(each) == len(each)), [])
            taken += filter(matcher.advance, ahead)
        allowed = matcher.allowed_tokens()
        assert allowed, f"stuck after {spell(vocabulary, taken)!r}"
        lookup = set(allowed) if len(allowed) < 3000 else _Sorted(allowed)
        closing = [token for token in (*guide.eos_token_ids, *closers) if token in lookup]
        if closing and rng.random() < (0.8 if len(taken) > wander else 0.1):
            token = closing[0] if rng.random() < 0.8 else rng.choice(closing)
        elif rng.random() < 0.5:
            token = rng.choice([token for token in short if token in lookup] or allowed)
        else:
            token = rng.choice(allowed)
        assert matcher.advance(token)
        taken.append(token)
    return spell(vocabulary, taken).decode()


def required_keys(schema):
    """Chance alone would never spell these where other keys are allowed too."""
    lists = re.findall(r'"required": (\[[^][{}]*\])', json.dumps(schema))
    return sorted({key for keys in lists for key in json.loads(keys)})


def finished_walks(guide, rng, count, **options):
    """The texts of `count` walks, of which at least half must finish."""
    texts = [random_walk(guide, rng, **options) for _ in range(count)]
    assert 2 * texts.count(None) <= count
    return [text for text in texts if text is not None]


class _Sorted:
    def __init__(self, items):
        self.items = items

    def __contains__(self, item):
        position = bisect.bisect_left(self.items, item)
        return self.items[position : position + 1] == [item]


def allowed_one_by_one(guide, matcher):
    """The mask according to `advance`, which uses none of the mask caches."""
    return [token for token in range(len(guide.vocabulary)) if matcher.validate([token])]


def finite(row):
    return row.isfinite().nonzero().flatten().tolist()


def assert_fsm_follows(fsm, guide, rng, rows=4, steps=80, prefix=()):
    """Along random walks, the masks are the matcher's, bit for bit."""
    matchers = [guide.matcher() for _ in range(rows)]
    for matcher in matchers:
        assert all(map(matcher.advance, prefix))
    walks = [samplers.sample(guide, each, rng, goes_on=n == 1) for n, each in enumerate(matchers)]
    states, taken = fsm.start(rows), torch.tensor([prefix] * rows, dtype=torch.int64)
    for _ in range(steps):
        logits, expected = torch.zeros(2, rows, len(guide.vocabulary) + 3, device=fsm.device)
        fsm.step(logits, states, taken.to(fsm.device))
        taken = torch.tensor([next(walk, -1) for walk in walks])
        mask_logits(expected, matchers)
        assert logits.equal(expected), [spell(guide.vocabulary, m.row.tokens()) for m in matchers]
        if taken.max() < 0:
            return


def wait_for_fsms():
    for thread in threading.enumerate():
        if thread.name == "fastguide-fsm":
            thread.join()


def guide_for(schema, **options):
    return json_guide(schema, byte_vocabulary(), **options)


def assert_language(schema, accepted, rejected, **options):
    guide = guide_for(schema, **options)
    assert list(filter(guide.accepts, [*accepted, *rejected])) == accepted
