"""Passes that are replayed: on the stand-in from recordings, and on a GPU from CUDA graphs."""

import copy
import logging
import re

import numpy as np
import pytest
import torch

from fastguide import Generator
from fastguide.device import graphs, transfers
from fastguide.generation import model_probe, workspaces
from fastguide.generation.loop import DecodingLoop
from fastguide.generation.slot_passes import SlotPasses
from tests.generation import models
from tests.stand_in import DEVICE, StandIn

pytest.importorskip("triton")

PATTERN = re.compile('{"a": "[a-z]{5}", "b": [0-9]{2}}')
on_the_stand_in = pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the interpreter")


@pytest.fixture
def device(monkeypatch):
    """The trial is cut to one pass, since Triton's interpreter is slow."""
    monkeypatch.setattr(model_probe, "_UNEVEN_DRAFTS", model_probe._UNEVEN_DRAFTS[:1])
    return StandIn(monkeypatch)


def new_model(name="llama"):
    return copy.deepcopy(models.model(name)).float()


def lora():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    return models.with_adapter(config).float()


def graph_count(model):
    return len(workspaces._idle[model].replayer._graphs)


@on_the_stand_in
@pytest.mark.parametrize("name", ["llama", "gpt2", "gemma2", "lora"])
@torch.no_grad()
def test_one_recording_gives_the_eager_logits_for_other_rows_and_lengths(name, device):
    model = lora().get_base_model() if name == "lora" else new_model(name)
    rng, texts = np.random.default_rng(0), {}

    def run(drafts):
        plan = passes.plan(list(drafts), list(drafts.values()))
        logits = passes.run(*transfers.to_device(DEVICE, plan)).cpu()
        for slot, own in zip(
            drafts, logits.split([len(each) + 1 for each in drafts.values()]), strict=True
        ):
            expected = model(input_ids=torch.tensor([texts[slot] + drafts[slot]])).logits[
                0, -len(own) :
            ]
            torch.testing.assert_close(own, expected, rtol=1e-3, atol=1e-3)
            texts[slot] += (accepted := [*drafts[slot][:1], 77])
            passes.accept(slot, accepted)

    def admit(slot, length):
        texts[slot] = rng.integers(999, size=length).tolist()
        passes.admit(slot, texts[slot].copy(), 0)

    there = device.put_model(model)
    with device:
        passes = SlotPasses(there, model_probe.slot_route(there), 3, 20, 20)
        admit(1, 14)
        run({1: [5, 6]})
        admit(0, 6)
        admit(2, 3)
        with device.counting() as counts:
            run({0: [], 1: [7, 8, 9], 2: [4]})
            run({1: list(range(12)), 2: []})
    assert counts["replays"] == 2
    assert counts["launches"] == 2  # Each copies its plan to the graph's own.


@on_the_stand_in
@pytest.mark.parametrize("options", [{}, {"temperature": 0.7, "top_p": 0.01}], ids=str)
def test_a_pass_is_one_upload_one_replay_and_one_read(options, device, monkeypatch):
    def counted(*given):
        with device.counting() as counts:
            result = verify(*given)
        passes.append(counts)
        return result

    model, prompts, passes, verify = new_model(), ["No", "Yes"], [], DecodingLoop._verify
    expected = Generator(model, models.tokenizer())(prompts, PATTERN)
    generator = Generator(device.put_model(model), models.tokenizer())
    monkeypatch.setattr(DecodingLoop, "_verify", counted)
    with device, device.counting() as others:
        assert generator(prompts, PATTERN, **options) == expected
    replayed = [each for each in passes if each["launches"] < 9]  # The others captured a graph.
    assert len(replayed) == len(passes) - graph_count(generator.model) > 2
    for counts in replayed:
        assert (counts["uploads"], counts["replays"], counts["reads"]) == (1, 1, 1)
        assert not counts["blocking copies"]
    assert others["replays"] == 1  # The trial's.


def reading_the_host(model, device):
    def forward(self, states):
        return usual(self, states) * (states.abs().max().item() > 0)

    usual = type(model.model.norm).forward
    model.model.norm.__class__ = type("Reading", (type(model.model.norm),), {"forward": forward})


def replaying_wrongly(model, device):
    capture = device.capture
    device.capture = lambda work: (lambda: None, capture(work)[1])


def hooked(model, device):
    model.model.norm.register_forward_hook(lambda *_: None)


@on_the_stand_in
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (reading_the_host, "a capture failed: .* moves a value between the host and the device"),
        (replaying_wrongly, "a replay differed from an eager pass"),
        (hooked, "a replay would not call its hooks"),
    ],
)
def test_what_no_graph_can_hold_runs_eagerly(spoil, reason, device, caplog):
    model, pattern = new_model(), re.compile("[a-z]{3}")
    expected = Generator(model, models.tokenizer())("No", pattern)
    generator = Generator(device.put_model(model), models.tokenizer())
    spoil(generator.model, device)
    with device, caplog.at_level(logging.INFO, "fastguide"):
        assert generator("No", pattern) == expected
    assert re.search(f"runs without CUDA graphs, since {reason}", caplog.text)
    assert not graph_count(generator.model)


@pytest.mark.parametrize(
    "work",
    [
        lambda there: there.sum().item(),
        lambda there: there.cpu(),
        lambda there: there.nonzero(),
        lambda there: there[there > 0],
        lambda there: there[torch.tensor([0])],
        lambda there: torch.ones(2).to(DEVICE),
        lambda there: torch.ones(()).to(DEVICE),
    ],
)
def test_each_use_of_the_host_is_refused(work, device):
    there = device.put([1.0, 2.0])
    with device, graphs.RefusingHost(DEVICE):
        (there[there.long() - 1] * torch.tensor(2.0)).to(DEVICE, torch.float16)
        with pytest.raises(graphs.NeedsHostError):
            work(there)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["llama", "gpt2", "mistral", "gemma2", "qwen3", "phi3", "lora"])
def test_graphs_on_a_gpu_give_the_output_of_the_cpu(name):
    model, prompts = lora() if name == "lora" else new_model(name), [f"No {n}" for n in range(20)]
    expected = Generator(model, models.tokenizer())(prompts, PATTERN)
    generator = Generator(model.cuda(), models.tokenizer())
    for size in (1, 16, 1):
        assert generator(prompts, PATTERN, batch_size=size) == expected
    assert graph_count(model.get_base_model() if name == "lora" else model)
    before = torch.cuda.memory_allocated()
    generator.release()
    assert torch.cuda.memory_allocated() < before
