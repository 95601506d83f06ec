"""The older vLLM's own batch classes, driven through what a CPU engine does rarely or never."""

import logging
import random

import pytest
import torch
from vllm import SamplingParams

from fastguide import LimitError
from fastguide.integrations.vllm import VLLMGuideProcessor, guided_args
from tests.integrations.engines.requests import SLOTS, STOP, WIDTH, Request, finite, new_config

interface = pytest.importorskip("vllm.v1.sample.logits_processor", reason="only in an older vLLM")
BatchUpdate, MoveDirectionality = interface.BatchUpdate, interface.MoveDirectionality


@pytest.fixture(scope="module")
def config():
    return new_config()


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


def test_a_fault_in_one_request_stops_only_that_one(config, monkeypatch, caplog):
    params = [SamplingParams(extra_args=guided_args(regex=each)) for each in ("q{5}", "7", "8")]
    processor = VLLMGuideProcessor(config, torch.device("cpu"), False)
    outputs = [[], [], [300]]
    added = [(row, each, [5], outputs[row]) for row, each in enumerate(params)]
    processor.update_state(BatchUpdate(3, [], added, []))
    doomed = processor._requests.batch.rows.list[processor._batch._guided[0].row]
    doomed.compiled.engine.masks.is_busy = True  # So that its mask is left to Python.

    def reach_limit(*arguments):
        raise LimitError("too much work")

    monkeypatch.setattr(doomed, "with_lock", reach_limit)
    monkeypatch.setattr(logging.getLogger("vllm"), "propagate", True)
    first, second, third = map(finite, processor.apply(torch.zeros(3, WIDTH)))
    assert first == third == [STOP] != second
    assert "too much work" in caplog.text
    assert "a token that was masked" in caplog.text
