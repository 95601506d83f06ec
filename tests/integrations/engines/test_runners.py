"""vLLM's own batch and context classes, driven through what a CPU engine does rarely or never."""

import logging
import random
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from vllm import SamplingParams
from vllm.config import ModelConfig
from vllm.v1.sample.logits_processor import BatchUpdate, MoveDirectionality
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcRequestState

from fastguide import Guide, LimitError, Matcher
from fastguide.integrations.vllm import VLLMGuideProcessor, guided_args
from fastguide.integrations.vllm.arguments import read_constraint
from tests.integrations.engines.cases import CASES, MODEL
from tests.syncs import NoReadingBack

WIDTH, STOP, SLOTS, LENGTH = 49152, 2, 6, 200


@pytest.fixture(scope="module")
def config():
    return SimpleNamespace(
        model_config=ModelConfig(MODEL, dtype="float32"), num_speculative_tokens=2
    )


class Request:
    """Its masks come from a new matcher each time, which knows nothing of rows or slots."""

    def __init__(self, rng, config):
        from vllm.tokenizers import cached_tokenizer_from_config

        kind, source, _ = rng.choice([*CASES, ("json_object", True, None), (None, None, None)])
        self.params = SamplingParams(extra_args=kind and guided_args(**{kind: source}))
        self.params.update_from_generation_config({}, STOP)
        self.prompt, self.output, self.guide = [5] * rng.randrange(1, 9), [], None
        if kind:
            tokenizer = cached_tokenizer_from_config(config.model_config)
            self.guide = Guide(read_constraint(self.params.extra_args).grammar(), tokenizer)

    def allowed(self, drafts=()):
        if not self.guide:
            return list(range(WIDTH))
        matcher = self.guide.matcher()
        is_legal = all(map(matcher.advance, [*self.output, *drafts]))
        return matcher.allowed_tokens() if is_legal else [STOP]


def finite(row):
    return row.isfinite().nonzero().flatten().tolist()


def test_rows_that_move_leave_return_and_shrink(config):
    rng, batch, waiting = random.Random(0), [], []
    processor = VLLMGuideProcessor(config, torch.device("cpu"), False)
    for _ in range(150):
        removed, added, moved = [], [], []
        if batch and rng.random() < 0.3:
            waiting.append(batch[row := rng.randrange(len(batch))])
            if rng.random() < 0.5:
                batch[row] = new = Request(rng, config)
                added.append((row, new.params, new.prompt, new.output))
            else:
                removed.append(row)
                batch[row] = batch[-1]
                batch.pop()
                moved += [(len(batch), row, MoveDirectionality.UNIDIRECTIONAL)] * (row < len(batch))
        elif len(batch) < SLOTS:
            batch.append(new := waiting.pop() if waiting else Request(rng, config))
            new.output = list(new.output)
            added.append((len(batch) - 1, new.params, new.prompt, new.output))
        if len(batch) > 1 and rng.random() < 0.3:
            first, second = rng.sample(range(len(batch)), 2)
            batch[first], batch[second] = batch[second], batch[first]
            moved.append((first, second, MoveDirectionality.SWAP))
        for request in batch:  # Async scheduling shows a placeholder until just before `apply`.
            request.output.append(-1)
        processor.update_state(BatchUpdate(len(batch), removed, added, moved))
        for request in batch:
            request.output.pop()
        for request, row in zip(
            batch, processor.apply(torch.zeros(len(batch), WIDTH)), strict=True
        ):
            allowed = request.allowed()
            assert finite(row) == allowed
            if rng.random() < 0.05:
                del request.output[-2:]
            elif rng.random() < 0.9:
                request.output.append(rng.choice(allowed))


class SlotRunner:
    def __init__(self, config):
        self.tokens = torch.zeros(SLOTS, LENGTH, dtype=torch.int32)
        self.prompt_len, self.prefill_len = np.zeros((2, SLOTS), np.int32)
        buffers = (
            SimpleNamespace(gpu=self.tokens),
            SimpleNamespace(np=self.prompt_len),
            SimpleNamespace(np=self.prefill_len),
        )
        states = LogitsProcRequestState(torch.device("cpu"), SLOTS, WIDTH, *buffers, None)
        self.processor, self.requests = VLLMGuideProcessor(config, states), {}

    def add(self, slot, request):
        self.requests[slot] = request
        self.prompt_len[slot] = len(request.prompt)
        self.prefill_len[slot] = len(request.prompt) + len(request.output)
        assert self.processor.add_request(slot, request.params) is (request.guide is not None)

    def apply(self, drafts_by_slot, unfinished=()):
        rows = []
        for slot, drafts in drafts_by_slot.items():
            ids = self.requests[slot].prompt + self.requests[slot].output
            self.tokens[slot, : len(ids)] = torch.tensor(ids)
            ids = ids[:-1] if slot in unfinished else ids
            rows += [(slot, n, t, len(ids) - 1 + n) for n, t in enumerate([ids[-1], *drafts])]
        slots, offsets, ids, positions = torch.tensor(rows).T
        order = np.array(list(drafts_by_slot))
        context = LogitsContext(slots.int(), None, order, offsets.int(), ids.int(), positions, None)
        self.processor.apply_staged_writes()
        return iter(self.processor.apply(torch.zeros(len(rows), WIDTH), context))


@pytest.mark.parametrize(("arena_bytes", "most_drafts"), [(0, 2), (12 << 20, 2), (12 << 20, 0)])
def test_slots_with_drafts_reuse_and_resumption(config, arena_bytes, most_drafts, monkeypatch):
    """With an arena, requests move to the device whenever their FSMs are ready."""
    monkeypatch.setenv("FASTGUIDE_VLLM_FSM_BYTES", str(arena_bytes))
    monkeypatch.setattr(config, "num_speculative_tokens", most_drafts)
    rng, runner, steps_on_device = random.Random(1), SlotRunner(config), 0
    for _ in range(100):
        slot, unfinished = rng.randrange(SLOTS), []
        if rng.random() < 0.4 or not runner.requests:
            is_resumed = runner.requests and rng.random() < 0.4
            other = rng.choice(list(runner.requests)) if is_resumed else None
            request = runner.requests.pop(other) if is_resumed else Request(rng, config)
            runner.add(slot, request)
            unfinished = [slot] * (len(request.prompt) > 1 and rng.random() < 0.5)
        drafts = {slot: [] for slot in rng.sample(list(runner.requests), len(runner.requests))}
        for slot, drafted in drafts.items():
            for _ in range(0 if slot in unfinished else rng.randrange(most_drafts + 1)):
                legal = rng.choice(runner.requests[slot].allowed(drafted))
                drafted.append(rng.choice([legal, legal, legal, -1, 300]))
        rows = runner.apply(drafts, unfinished)
        steps_on_device += bool(arena_bytes and runner.processor._slots._device.fsms)
        for slot, drafted in drafts.items():
            request = runner.requests[slot]
            masks = [finite(next(rows)) for _ in range(len(drafted) + 1)]
            if slot in unfinished:
                continue
            taken = next((n for n, t in enumerate(drafted) if t not in masks[n]), len(drafted))
            assert masks[: taken + 1] == [request.allowed(drafted[:n]) for n in range(taken + 1)]
            assert all(masks)
            taken = rng.randrange(taken + 1)
            request.output += [*drafted[:taken], rng.choice(masks[taken])]
    assert steps_on_device > 20 or not arena_bytes


def test_a_step_on_the_device_reads_nothing_back(config):
    runner, request = SlotRunner(config), Request(random.Random(1), config)
    runner.add(0, request)
    while not runner.processor._slots._device.fsms:
        runner.apply({0: []})
        time.sleep(0.01)
    request.output.append(request.allowed()[0])
    with NoReadingBack():
        rows = runner.apply({0: [-1]})
    assert finite(next(rows)) == request.allowed()


def test_a_fault_in_one_request_stops_only_that_one(config, monkeypatch, caplog):
    params = [SamplingParams(extra_args=guided_args(regex=each)) for each in ("q{5}", "7", "8")]
    processor = VLLMGuideProcessor(config, torch.device("cpu"), False)
    outputs = [[], [], [300]]
    added = [(row, each, [5], outputs[row]) for row, each in enumerate(params)]
    processor.update_state(BatchUpdate(3, [], added, []))
    doomed, fill = processor._batch._guided[0][0].matcher, Matcher.fill_bitmask

    def fill_or_raise(matcher, *arguments):
        if matcher is doomed:
            raise LimitError("too much work")
        fill(matcher, *arguments)

    monkeypatch.setattr(Matcher, "fill_bitmask", fill_or_raise)
    monkeypatch.setattr(logging.getLogger("vllm"), "propagate", True)
    first, second, third = map(finite, processor.apply(torch.zeros(3, WIDTH)))
    assert first == third == [STOP] != second
    assert "too much work" in caplog.text
    assert "300, which was masked" in caplog.text
