"""The conformance suite on lmdeploy's own functions, around a model. Its engines need a GPU."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lmdeploy.pytorch.engine.logits_process import _apply_custom_logits_processors
from lmdeploy.pytorch.strategies.ar.sampling import _gather_all_ids
from transformers import AutoModelForCausalLM, AutoTokenizer

from fastguide.integrations.lmdeploy import LMDeployGuideProcessor
from tests.integrations.conformance import OTHER_STOP, STOP, Conformance, Reply

STOPS, BOS = [STOP, OTHER_STOP], 1


def ban_stop(input_ids, logits):
    return logits.index_fill(0, torch.tensor(STOPS), -torch.inf)


class TestConformance(Conformance):
    @pytest.fixture
    def host(self, model_folder):
        model = AutoModelForCausalLM.from_pretrained(model_folder).requires_grad_(False)
        tokenizer, known = AutoTokenizer.from_pretrained(model_folder), {}

        def admit(request):
            processors = [ban_stop] if request.bans_stop else []
            if guide := request.guide(tokenizer, eos_token_ids=STOPS):
                new = LMDeployGuideProcessor(guide, max_new_tokens=request.budget)
                processors.append(known.setdefault((str(request.source), request.budget), new))
            return SimpleNamespace(request=request, processors=copy.deepcopy(processors), output=[])

        def step(running, temperature):
            rows = [np.array([*each.request.prompt, *each.output]) for each in running]
            logits = torch.cat([model(torch.tensor(row)[None]).logits[:, -1] for row in rows])
            inputs = SimpleNamespace(logits_processors=[each.processors for each in running])
            sequences = [SimpleNamespace(valid_ids=row, num_valid_ids=len(row)) for row in rows]
            if any(inputs.logits_processors):
                ids = _gather_all_ids(BOS, sequences, inputs)
                logits = _apply_custom_logits_processors(inputs.logits_processors, ids, logits)
            tokens = logits.softmax(-1).multinomial(1) if temperature else logits.argmax(-1)
            for each, token in zip(running, tokens.flatten().tolist(), strict=True):
                each.output.append(token)

        def generate(requests, temperature):
            running = admitted = list(map(admit, requests))
            while running:
                step(running, temperature)
                running = [
                    each
                    for each in running
                    if each.output[-1] not in STOPS and len(each.output) < each.request.max_tokens
                ]
            return [
                Reply(each.output, tokenizer.decode(each.output, skip_special_tokens=True))
                for each in admitted
            ]

        return generate
