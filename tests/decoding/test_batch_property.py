"""Any series of calls gives the masks of independent matchers, on every back end."""

import contextlib
import random
import warnings

import numpy as np
import pytest
import torch

import fastguide
from fastguide import Batch, Grammar, Guide, allocate_bitmask
from fastguide.decoding import fsm_rows
from tests import support
from tests.stand_in import StandIn

WITH_FSMS = [
    Grammar.regex(r"[a-z]{2,30}(@[0-9]+)?"),
    Grammar.choice(["yes", "no", "é"]),
    Grammar.json({"type": "array", "minItems": 2}, max_depth=3, whitespace="compact"),
]
WITHOUT = [Grammar.json({"type": "array", "items": {"type": "string"}, "uniqueItems": True})]

# The logits' type, the kernel of a stand-in device if there is one, and whether FSMs are used.
BACK_ENDS = {
    "numba": (torch.float32, None, False),
    "torch": (torch.float64, None, False),
    "numba FSM": (torch.bfloat16, None, True),
    "device": (torch.float16, "numba", False),
    "device FSM": (torch.float32, "numba", True),
    "triton": (torch.bfloat16, "triton", False),
    "triton FSM": (torch.float32, "triton", True),
    "cuda": (torch.bfloat16, "cuda", False),
    "cuda FSM": (torch.bfloat16, "cuda", True),
}


class Model:
    """What a row should be: its tokens, which a new matcher reads whenever it is asked anything."""

    def __init__(self, guide, options, tokens=()):
        self.guide, self.options, self.tokens = guide, options, list(tokens)

    def replay(self, drafts=()):
        matcher = self.guide.matcher(**self.options)
        for token in (*self.tokens, *(each for each in drafts if each >= 0)):
            if matcher.is_finished:
                break
            if not matcher.advance(token):
                return matcher, "illegal token"
        return matcher, "stopped" if matcher.is_finished else "running"

    def allowed(self, width, drafts=()):
        if not self.guide:
            return list(range(width))
        matcher, status = self.replay(drafts)
        return matcher.allowed_tokens() if status == "running" else sorted(matcher.eos_token_ids)

    def state(self):
        if not self.guide:
            return "unguided", False, True, False
        matcher, status = self.replay()
        is_accepting = matcher.is_accepting and status != "illegal token"
        return status, status != "running", is_accepting, matcher.was_limited


class Trial:
    def __init__(self, seed, dtype, put, get, precomputes):
        self.rng, self.dtype, self.put, self.get = random.Random(seed), dtype, put, get
        vocabulary = support.awkward_vocabulary()
        self.width, self.precomputes = len(vocabulary) + 5, precomputes
        self.guides = [Guide(each, vocabulary) for each in (*WITH_FSMS, *WITHOUT)]
        self.models = [self.new_model(False) for _ in range(4)]
        self.batch = Batch(
            [each.guide for each in self.models],
            max_tokens=[each.options["max_tokens"] for each in self.models],
            precompute=precomputes,
        )
        self.steps_on_fsms = 0

    def new_model(self, has_stops=True):
        rng, is_odd = self.rng, self.rng.random() < (0.1 if self.precomputes else 0.6)
        guide = rng.choice([None, *(self.guides if is_odd else self.guides[: len(WITH_FSMS)])])
        stops = (
            rng.choice([None, [ord("q"), len(self.guides[0].vocabulary) - 1]])
            if has_stops
            else None
        )
        budget = rng.randrange(7, 14) if guide and is_odd else None
        return Model(guide, {"max_tokens": budget, "eos_token_ids": stops})

    def some_rows(self):
        count = len(self.models)
        if self.rng.random() < 0.6:
            return None, self.models
        rows = self.rng.sample(range(-1, count), self.rng.randrange(count + 1))
        return rows, [self.models[row] if row >= 0 else Model(None, {}) for row in rows]

    def tokens_after(self, model, count):
        tokens = []
        for _ in range(count):
            allowed = model.allowed(self.width, tokens)
            wild = [-1, -1, 0, self.width, 2**40]
            choices = wild if self.rng.random() < 0.08 else self.rng.choice([allowed, allowed[:70]])
            tokens.append(self.rng.choice(choices))
        return tokens

    def in_some_form(self, ids):
        form = self.rng.choice([list, np.array, torch.tensor, self.put, self.put]) if ids else list
        given = form(ids)
        if self.rng.random() < 0.5:
            self.batch.prefetch(given)
        return given

    def take(self, models):
        count = self.rng.choice([1, 1, 1, 3])
        ids = [self.tokens_after(model, count) for model in models]
        for model, tokens in zip(models, ids, strict=True):
            model.tokens += [token for token in tokens if token >= 0]
        return self.in_some_form([each[0] for each in ids] if count == 1 else ids)

    def check_masking(self, call, expected):
        rng = self.rng
        scores = torch.rand(len(expected), self.width).to(self.dtype)
        scores[[row for row in range(len(expected)) if rng.random() < 0.15]] = -torch.inf
        overrides, out = (
            rng.random() < 0.5,
            rng.choice([None, "new", self.put(torch.zeros_like(scores))]),
        )
        result = call(logits := self.put(scores), out=out, override_bans=overrides)
        assert isinstance(out, str) or result is (logits if out is None else out)
        wanted = torch.full_like(scores, -torch.inf)
        for row, allowed in enumerate(expected):
            is_restored = overrides and scores[row, 0].isinf() and len(allowed) < self.width
            wanted[row, allowed] = 0 if is_restored else scores[row, allowed]
        assert self.get(result).equal(wanted)
        assert out is None or self.get(logits).equal(scores)
        self.steps_on_fsms += self.batch.is_precomputed

    def advance(self):
        rows, models = self.some_rows()
        self.batch.advance(self.take(models), rows=rows)

    def mask(self):
        rows = self.rng.choices(range(len(self.models)), k=3)
        self.check_masking(
            lambda logits, **options: self.batch.mask(logits, rows=rows, **options),
            [self.models[row].allowed(self.width) for row in rows],
        )

    def step(self):
        rows, models = self.some_rows()
        ids, kind = self.take(models), self.rng.choice(["none", "none", "even", "ragged"])
        counts = [{"none": 0, "even": 2}.get(kind, self.rng.randrange(3)) for _ in models]
        drafts = list(map(self.tokens_after, models, counts))
        expected = [
            model.allowed(self.width, own[:count])
            for model, own in zip(models, drafts, strict=True)
            for count in range(len(own) + 1)
        ]
        given = None if kind == "none" else self.in_some_form(drafts) if kind == "even" else drafts
        self.check_masking(
            lambda logits, **options: self.batch.step(logits, ids, given, rows=rows, **options),
            expected,
        )

    def fill_bitmask(self):
        self.batch.fill_bitmask(bitmask := allocate_bitmask(len(self.models), self.width))
        bits = np.unpackbits(bitmask.view(np.uint8), axis=1, bitorder="little")[:, : self.width]
        found = [np.flatnonzero(row).tolist() for row in bits]
        assert found == [model.allowed(self.width) for model in self.models]

    def select(self):
        rows = self.rng.choices(range(len(self.models)), k=self.rng.randrange(2, 7))
        self.batch.select(rows)
        self.models = [Model(**vars(self.models[row])) for row in rows]

    def rollback(self):
        rows, models = self.some_rows()
        counts = [self.rng.randrange(min(len(each.tokens), 3) + 1) for each in models]
        self.batch.rollback(counts, rows=rows)
        for model, count in zip(models, counts, strict=True):
            del model.tokens[len(model.tokens) - count :]

    def sync(self):
        model = self.models[row := self.rng.randrange(len(self.models))]
        del model.tokens[self.rng.randrange(len(model.tokens) + 1) :]
        given = model.tokens + self.tokens_after(model, self.rng.randrange(4))
        model.tokens = [token for token in given if token >= 0]
        self.batch.sync(row, self.in_some_form(given))

    def append(self):
        self.models.append(model := self.new_model())
        assert self.batch.append(model.guide, **model.options) == len(self.models) - 1

    def reset(self):
        row = self.rng.randrange(len(self.models))
        self.models[row] = model = self.new_model()
        self.batch.reset(row, model.guide, **model.options)

    def ask(self):
        batch = self.batch
        found = zip(
            batch.status, batch.is_finished, batch.is_accepting, batch.was_limited, strict=True
        )
        assert list(found) == [model.state() for model in self.models]
        assert batch.errors == [None] * len(batch)

    def run(self, calls):
        usual = (
            [self.step] * 6 + [self.advance, self.reset] * 2 + [self.mask, self.select, self.sync]
        )
        rare = [self.fill_bitmask, self.rollback, self.append, self.ask, fastguide.clear_caches]
        for _ in range(calls):
            self.rng.choice(usual + rare)()
        self.ask()


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.gpu] * n.startswith("cuda")) for n in BACK_ENDS],
)
@pytest.mark.usefixtures("cache_setting")
def test_a_batch_is_its_matchers(name, monkeypatch):
    dtype, kernel, precomputes = BACK_ENDS[name]
    if kernel == "triton":
        pytest.importorskip("triton")
        if torch.cuda.is_available():
            pytest.skip("Triton's interpreter is off where there is a GPU")
    monkeypatch.setattr(fsm_rows, "LOG_LENGTH", 8)  # So that logs fill up.
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "a row is stepped on the host")
        place = "cuda" if kernel == "cuda" else "cpu"
        put, get = lambda values: torch.as_tensor(values).to(place, copy=True), torch.Tensor.cpu
        if kernel in ("numba", "triton"):
            device = stack.enter_context(StandIn(monkeypatch, kernel))
            put, get = device.put, device.get
        steps_on_fsms = 0
        for seed in [1] if kernel == "triton" else range(3):  # The interpreter is slow.
            trial = Trial(seed, dtype, put, get, precomputes)
            trial.run(35 if kernel == "triton" else 70)
            steps_on_fsms += trial.steps_on_fsms
    assert (steps_on_fsms > 5) == precomputes
