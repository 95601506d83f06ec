"""vLLM's own context classes, driven through what a CPU engine does rarely or never."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from vllm.v1.worker.gpu.sample.logits_processor import LogitsContext, LogitsProcRequestState

from fastguide.device import transfers
from fastguide.integrations.vllm import VLLMGuideProcessor, requests
from tests.integrations.engines.cases import CASES
from tests.integrations.engines.requests import SLOTS, WIDTH, Request, finite, new_config
from tests.stand_in import DEVICE, StandIn

LENGTH = 200


@pytest.fixture(scope="module")
def config():
    return new_config()


class SlotRunner:
    def __init__(self, config, device):
        self.device, self.tokens = device, device.put(torch.zeros(SLOTS, LENGTH, dtype=torch.int32))
        self.prompt_len, self.prefill_len = np.zeros((2, SLOTS), np.int32)
        self.total_len = device.put(torch.zeros(SLOTS, dtype=torch.int32))
        buffers = (
            SimpleNamespace(gpu=self.tokens),
            SimpleNamespace(np=self.prompt_len),
            SimpleNamespace(np=self.prefill_len),
            SimpleNamespace(gpu=self.total_len),
        )
        states = LogitsProcRequestState(DEVICE, SLOTS, WIDTH, *buffers)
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
            self.device.get(self.tokens)[slot, : len(ids)] = torch.tensor(ids)
            self.device.get(self.total_len)[slot] = len(ids)
            ids = ids[:-1] if slot in unfinished else ids
            rows += [(slot, n, t, len(ids) - 1 + n) for n, t in enumerate([ids[-1], *drafts])]
        slots, offsets, ids, positions = torch.tensor(rows).T
        order, put = np.array(list(drafts_by_slot)), self.device.put
        lengths = np.array([max(positions[slots == slot].tolist()) + 1 for slot in order])
        columns = map(put, (offsets.int(), ids.int(), positions))
        context = LogitsContext(
            put(slots.int()), put(torch.tensor(order).int()), order, *columns, lengths
        )
        with self.device.counting() as self.counts:
            self.processor.apply_staged_writes()
            logits = self.processor.apply(put(torch.zeros(len(rows), WIDTH)), context)
        return iter(self.device.get(logits))

    @property
    def is_precomputed(self):
        return self.processor._requests.batch.is_precomputed


@pytest.fixture
def device(monkeypatch):
    """The processor warms up on a thread of its own, which has to see the stand-in too."""

    class Thread(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            def run():
                with device:
                    return function(*arguments)

            return super().submit(run)

    monkeypatch.setattr(requests, "ThreadPoolExecutor", Thread)
    with StandIn(monkeypatch) as device:
        yield device


@pytest.mark.parametrize(("arena_bytes", "most_drafts"), [(0, 0), (12 << 20, 2), (12 << 20, 0)])
def test_slots_with_drafts_reuse_and_resumption(
    config, arena_bytes, most_drafts, device, monkeypatch
):
    """With an arena and no drafts, steps move to FSMs whenever all their requests have one."""
    monkeypatch.setenv("FASTGUIDE_VLLM_FSM_BYTES", str(arena_bytes))
    monkeypatch.setattr(config, "num_speculative_tokens", most_drafts)
    rng, runner, steps_on_device = random.Random(1), SlotRunner(config, device), 0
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
        steps_on_device += runner.is_precomputed
        assert not runner.counts["blocking copies"]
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
    assert (steps_on_device > 10) == bool(arena_bytes and not most_drafts)


@pytest.mark.parametrize(
    ("arena_bytes", "drafts", "cost"),
    [
        (0, [], {"reads": 1, "uploads": 1, "launches": 1}),
        # The rows' numbers are uploaded, into a small tensor from torch's cache.
        (12 << 20, [], {"uploads": 1, "launches": 2, "allocations": 2}),
        # Each request's last tokens are gathered and joined to the drafts, for a single read.
        (12 << 20, [-1], {"reads": 1, "uploads": 1, "launches": 7, "allocations": 5}),
    ],
    ids=["host", "FSM", "drafts"],
)
def test_what_a_step_costs(config, arena_bytes, drafts, cost, device, monkeypatch):
    monkeypatch.setenv("FASTGUIDE_VLLM_FSM_BYTES", str(arena_bytes))
    monkeypatch.setattr(config, "num_speculative_tokens", len(drafts))
    runner, rng = SlotRunner(config, device), random.Random(1)
    for slot, case in enumerate([CASES[0], CASES[1], (None, None, None)]):
        runner.add(slot, Request(rng, config, [case]))
    runner.apply(dict.fromkeys(range(3), drafts))
    while "reads" not in cost and not runner.is_precomputed:
        time.sleep(0.01)
        runner.apply(dict.fromkeys(range(3), drafts))
    for _ in range(5):
        for request in runner.requests.values():
            request.output.append(rng.choice(request.allowed()))
        rows = list(runner.apply(dict.fromkeys(range(3), drafts)))[:: len(drafts) + 1]
        assert runner.counts == cost
        assert list(map(finite, rows)) == [each.allowed() for each in runner.requests.values()]


def test_nothing_is_allocated_on_the_thread_whose_memory_sleep_discards(
    config, device, monkeypatch
):
    threads, allocate = set(), transfers.allocate
    monkeypatch.setattr(
        transfers, "allocate", lambda *a: threads.add(threading.get_ident()) or allocate(*a)
    )
    monkeypatch.setattr(config, "num_speculative_tokens", 0)
    SlotRunner(config, device)
    assert threads
    assert threading.get_ident() not in threads


def test_a_rank_that_misses_steps_among_drafts_still_masks_rightly(config, device):
    """With batch-sharded sampling, a request's rank changes with its place in the batch."""
    request = Request(random.Random(0), config, [("regex", "0(1[0-9]A|2[0-9]B)", None)])
    zero, one, two, five, seven, b = (32 + each for each in (0, 1, 2, 5, 7, 18))
    runner = SlotRunner(config, device)
    runner.add(0, request)
    request.output = [zero]
    runner.apply({0: [one, seven]})
    request.output += [two, five]  # The second was sampled by another rank.
    assert finite(next(runner.apply({0: []}))) == request.allowed() == [b]
