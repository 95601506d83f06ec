"""The drafter on vLLM's own request states, with a script in place of a model."""

import gc
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import vllm.v1.worker.cpu.shm  # noqa: F401  It lets the worker's classes run on a CPU.
from transformers import AutoTokenizer
from vllm.reasoning import ReasoningParserManager
from vllm.reasoning.basic_parsers import BaseThinkingReasoningParser
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.worker.gpu.spec_decode.adaptive_verification import assign_draft_token_budget
from vllm.v1.worker.gpu.states import RequestState

from fastguide import Drafter
from fastguide.integrations.vllm.speculator import Speculator
from tests.integrations.engines.cases import MODEL, TRIP, TRIPS
from tests.integrations.engines.requests import STOP, WIDTH, new_config

DRAFTS = 8
THOUGHT_END = "<file_sep>"
ANSWER = '{"traveller": "Marta Kowalczyk", "destination": "Buenos Aires", "number_of_nights": 12}'
tokenizer = AutoTokenizer.from_pretrained(MODEL)
encode = tokenizer.encode


@ReasoningParserManager.register_module("by_searching")
class BySearching(BaseThinkingReasoningParser):
    start_token, end_token = "<|im_start|>", THOUGHT_END


@ReasoningParserManager.register_module("by_token")
class ByToken(BySearching):
    def find_reasoning_end(self, ids):
        offset = [*ids, self.end_token_id].index(self.end_token_id)
        return SimpleNamespace(offset=offset, implicit=False)


class Worker:
    def __init__(self, **structured):
        config = new_config(DRAFTS, **structured)
        config.parallel_config = SimpleNamespace(tensor_parallel_size=1)
        config.speculative_config = SimpleNamespace(enable_adaptive_verification=True)
        self.states = RequestState(4, 512, 512, DRAFTS, WIDTH, torch.device("cpu"))
        self.speculator = Speculator(config, torch.device("cpu"), self.states)

    def add(self, name, prompt, output=(), **outputs):
        params = SamplingParams(
            structured_outputs=StructuredOutputsParams(**outputs) if outputs else None
        )
        params.update_from_generation_config({}, STOP)
        tokens = [*prompt, *output]
        self.states.add_request(name, len(prompt), tokens, 0, 99)
        self.states.apply_staged_writes()
        data = SimpleNamespace(
            sampling_params=params, prefill_token_ids=tokens, prompt_len=len(prompt)
        )
        self.speculator.add_request(self.states.req_id_to_index[name], data)

    def step(self, width=DRAFTS, **gained):
        slots = np.array([self.states.req_id_to_index[name] for name in gained], np.int32)
        for slot, tokens in zip(slots, gained.values(), strict=True):
            start = int(self.states.total_len.gpu[slot])
            self.states.all_token_ids.gpu[slot, start : start + len(tokens)] = torch.tensor(tokens)
            self.states.total_len.gpu[slot] += len(tokens)
        batch = SimpleNamespace(
            num_reqs=len(slots), idx_mapping_np=slots, idx_mapping=torch.tensor(slots)
        )
        drafts = self.speculator.propose(batch, None, num_speculative_tokens=width)
        assert drafts.shape == (len(slots), DRAFTS)
        assert 0 <= drafts.min() <= drafts.max() < WIDTH
        return drafts.tolist()

    def finish(self, name):
        self.speculator.on_requests_finished({name, "one that never ran"})
        self.states.remove_request(name)

    def write(self, prompt, text, **outputs):
        """Return the drafts of each pass, as a model that writes this text would meet them."""
        self.add("one", encode(prompt), **outputs)
        tokens, taken, seen = encode(text), 1, []
        while tokens:
            (drafts,) = self.step(one=tokens[:taken])
            seen.append(drafts)
            tokens = tokens[taken:]
            taken = 1 + next(
                (n for n, each in enumerate(drafts) if [each] != tokens[n : n + 1]), DRAFTS
            )
        self.finish("one")
        return seen


def test_a_schema_helps_and_what_it_teaches_lasts_until_a_reset():
    worker = Worker()
    free = worker.write(TRIPS[0], ANSWER)
    worker.speculator.reset_state()
    first, _, later = (worker.write(TRIPS[0], ANSWER, json=TRIP) for _ in range(3))
    assert len(later) < len(first) < len(free) / 2
    worker.speculator.reset_state()
    assert worker.write(TRIPS[0], ANSWER, json=TRIP) == first


def test_the_same_calls_give_the_same_drafts_whatever_is_collected():
    def run():
        worker = Worker()
        return [worker.write(each, ANSWER, json=TRIP) for each in TRIPS if gc.collect() >= 0]

    assert run() == run()


@pytest.mark.parametrize("parser", ["by_searching", "by_token"])
@pytest.mark.parametrize("is_resumed", [False, True])
def test_the_grammar_applies_after_a_thought(parser, is_resumed):
    worker, sentence = Worker(reasoning_parser=parser), encode(" one two three four five six")
    regex = ": only this very text will do here"
    thought, answer = encode(f"Hm.{THOUGHT_END}"), encode(regex)
    worker.add("one", sentence * 2, thought[:1] * is_resumed, regex=regex)
    assert worker.step(one=sentence[:3])[0][:3] == sentence[3:]
    assert worker.step(one=[*thought, answer[0]])[0][:4] == answer[1:5]


def test_a_tool_call_is_drafted():
    call = {"type": "json_schema", "json_schema": {"const": "Valparaiso"}}
    tag = {
        "type": "tag",
        "begin": '<call>{"name": "forecast", "place": ',
        "content": call,
        "end": "}",
    }
    spec = {"type": "triggered_tags", "triggers": ["<call>"], "tags": [tag]}
    text = 'Well. <call>{"name": "forecast", "place": "Valparaiso"}'
    drafts = Worker().write("", text, structural_tag=json.dumps({"format": spec}))
    assert len(drafts) <= len(encode("Well. <call>")) + 3


def test_an_unguided_request_copies_whatever_tokens_it_has_written():
    worker, sentence = Worker(), encode(" one two three four five six")
    worker.add("one", sentence * 2)
    half_a_character = tokenizer.convert_tokens_to_ids("Ã")
    for odd in [STOP], [half_a_character, half_a_character]:
        worker.step(one=odd)
        assert worker.step(one=sentence[:3])[0][:3] == sentence[3:]


def test_it_catches_up_after_steps_without_drafts():
    worker, tokens = Worker(), encode(ANSWER)
    worker.add("one", [5], choice=[ANSWER])
    for token in tokens[:20]:
        assert worker.step(0, one=[token]) == [[STOP] * DRAFTS]
    assert worker.step(2, one=tokens[20:21]) == [tokens[21:23] + [STOP] * (DRAFTS - 2)]


def test_nothing_raises(monkeypatch):
    worker, sentence = Worker(), encode(" one two three four five six")
    worker.add("refused", sentence * 2, json={"type": "nonsense"})
    worker.add("illegal", sentence * 2, regex="[0-9]+")
    for drafts in worker.step(refused=sentence[:3], illegal=sentence[:3]):
        assert drafts[:3] == sentence[3:]
    for method in "start", "propose":
        monkeypatch.setattr(Drafter, method, lambda *_, **__: 1 / 0)
    worker.add("late", sentence)
    assert worker.step(late=[5], refused=[5]) == [[STOP] * DRAFTS] * 2


def test_vllm_spends_its_budget_of_drafts_by_our_chances():
    worker = Worker()
    worker.add("sure", [5], choice=[ANSWER])
    worker.add("unsure", encode("Say anything at all."))
    worker.step(unsure=encode("The"), sure=encode(ANSWER)[:1])
    chances = worker.speculator.draft_token_confidence_probs
    assert 0 <= chances.min() <= chances.max() <= 1
    kept, scratch = torch.full((2,), DRAFTS).int(), torch.zeros(2 * DRAFTS).int()
    assign_draft_token_budget(chances, torch.arange(2).int(), kept, 4, scratch)
    assert kept.tolist() == [0, 4]
