"""lmdeploy's own functions for gathering, merging and processing rows. Its engines need a GPU."""

import copy
import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lmdeploy.messages import GenerationConfig
from lmdeploy.pytorch.engine.logits_process import (
    SamplingInputsDelta,
    _apply_custom_logits_processors,
)
from lmdeploy.pytorch.strategies.ar.sampling import _gather_all_ids
from lmdeploy.pytorch.strategies.ar.step_inputs import merge_sampling_delta, step_sampling_delta

from fastguide import Vocabulary, regex_guide
from fastguide.integrations.lmdeploy import LMDeployGuideProcessor

TOKENS = [b"!", b"a", b"b", b"ab", b"c", None, None]
BOS, STOP = 5, 6
GUIDE = regex_guide("(?:a!{1,2}b|!c){3}", Vocabulary(TOKENS, STOP))


class Sequence:
    def __init__(self, config, prompt):
        self.processors = copy.deepcopy(config).logits_processors
        self.ids, self.matcher = list(prompt), GUIDE.matcher()

    num_valid_ids = property(lambda self: len(self.ids))
    valid_ids = property(lambda self: np.array(self.ids))


def prefill(sequences, pad):
    inputs = SimpleNamespace(logits_processors=[each.processors for each in sequences])
    zeros = torch.zeros(len(sequences), dtype=torch.int64)
    return SamplingInputsDelta(zeros, zeros.clone(), _gather_all_ids(pad, sequences, inputs))


def sample(sequences, delta, send, rng):
    processors = send([each.processors for each in sequences])
    logits = torch.zeros(len(sequences), len(TOKENS))
    tokens = []
    for sequence, row in zip(
        sequences, _apply_custom_logits_processors(processors, delta.all_ids, logits), strict=True
    ):
        allowed = row.isfinite().nonzero().flatten().tolist()
        assert allowed == sequence.matcher.allowed_tokens()
        tokens.append(rng.choice(allowed))
        sequence.matcher.advance(tokens[-1])
        sequence.ids.append(tokens[-1])
    return step_sampling_delta(delta, torch.tensor(tokens))


@pytest.mark.parametrize("send", [list, lambda each: pickle.loads(pickle.dumps(each))])
@pytest.mark.parametrize("pad", [BOS, STOP, 0])
def test_changing_padding_and_copies(pad, send):
    rng, running, delta = random.Random(pad), [], None
    config = GenerationConfig(logits_processors=[LMDeployGuideProcessor(GUIDE)])
    for _ in range(40):
        prompts = ([BOS, *rng.choices(range(5), k=rng.randrange(9))] for _ in range(2))
        arrivals = [Sequence(config, prompt) for prompt in prompts]
        first = sample(arrivals, prefill(arrivals, pad), send, rng)
        delta = merge_sampling_delta(delta, first, pad) if running else first
        running += arrivals
        for _ in range(rng.randrange(1, 4)):
            delta = sample(running, delta, send, rng)
        if rng.random() < 0.3:  # An evicted sequence is prefilled again, with its output.
            running = [each for each in running if not each.matcher.is_finished]
            delta = prefill(running, pad) if running else None


def test_one_processor_without_copies_follows_each_prompt():
    processor = LMDeployGuideProcessor(GUIDE)

    def allowed(*ids):
        logits = processor(torch.tensor(ids), torch.zeros(len(TOKENS)))
        return logits.isfinite().nonzero().flatten().tolist()

    assert allowed(2, 2) == allowed(4, 4) == allowed(BOS, 2, 2) == [0, 1]
    assert (allowed(2, 2, 1), allowed(4, 4, 0), allowed(2, 2, 4)) == ([0], [4], [STOP])
