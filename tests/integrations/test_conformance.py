"""The conformance suite on transformers' two loops. `make test-hosts` has the other hosts."""

import gc
import re

import pytest
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    ContinuousBatchingConfig,
    GenerationConfig,
)
from transformers.generation.continuous_batching import RequestState
from transformers.generation.continuous_batching.cb_logits_processors import (
    ContinuousBatchingLogitsProcessorList,
)

from fastguide import GuideProcessor, Vocabulary, regex_guide
from fastguide.integrations.transformers import GuidedBatchingManager, generate_batch
from tests.integrations.conformance import OTHER_STOP, STOP, TOKENS, Conformance, Reply

STOPS = [STOP, OTHER_STOP]
PROMPT = [504, 2988, 314]


@pytest.fixture(scope="module")
def loaded(model_folder):
    model = AutoModelForCausalLM.from_pretrained(model_folder)
    return model, AutoTokenizer.from_pretrained(model_folder)


def sampling(temperature):
    return {"do_sample": True, "temperature": temperature, "top_k": 5} if temperature else {}


def cache_of(blocks=64, **options):
    """By default, the cache would take most of the machine's memory."""
    return ContinuousBatchingConfig(num_blocks=blocks, page_size=8, max_batch_tokens=16, **options)


def results_of(manager, count):
    return {
        each.request_id: each for each in (manager.get_result(timeout=60) for _ in range(count))
    }


def reply_of(token_ids, tokenizer):
    end = next((n for n, token in enumerate(token_ids, 1) if token in STOPS), None)
    return Reply(token_ids[:end], tokenizer.decode(token_ids[:end], skip_special_tokens=True))


@pytest.mark.filterwarnings("ignore:the token limit cuts off")
class TestGenerate(Conformance):
    @pytest.fixture
    def host(self, loaded):
        model, tokenizer = loaded
        known = {}

        def generate(requests, temperature):
            guides = [
                known.setdefault(str(each.source), each.guide(tokenizer, eos_token_ids=STOPS))
                for each in requests
            ]
            prompts = {"input_ids": [list(each.prompt) for each in requests]}
            inputs = tokenizer.pad(prompts, padding_side="left", return_tensors="pt")
            # An unguided row never stops, so with one, no more tokens than the others need.
            limit = requests[0].max_tokens if all(guides) else 10
            output = model.generate(
                **inputs,
                logits_processor=[GuideProcessor(guides, max_new_tokens=requests[0].budget)],
                max_new_tokens=limit,
                min_new_tokens=limit if requests[0].bans_stop else None,
                **sampling(temperature),
            )[:, inputs.input_ids.shape[1] :]
            return [
                reply_of(row[: each.max_tokens], tokenizer)
                for row, each in zip(output.tolist(), requests, strict=True)
            ]

        return generate


class TestContinuousBatching(Conformance):
    @pytest.fixture(autouse=True)
    def without_collections(self, monkeypatch):
        """transformers collects garbage at each stop, which takes longer than these tests."""
        monkeypatch.setattr(gc, "collect", int)

    @pytest.fixture
    def host(self, loaded):
        model, tokenizer = loaded
        known = {}

        def generate(requests, temperature):
            bans = STOPS if requests[0].bans_stop else None
            config = GenerationConfig(suppress_tokens=bans, **sampling(temperature))
            with GuidedBatchingManager(model, config, cache_of()) as manager:
                names = [
                    manager.add_request(
                        list(each.prompt),
                        max_new_tokens=each.max_tokens,
                        guide=known.setdefault(str(each.source), each.guide(tokenizer)),
                        finish=each.finish,
                    )
                    for each in requests
                ]
                outputs = results_of(manager, len(names))
            if error := next((each.error for each in outputs.values() if each.error), None):
                raise RuntimeError(error)
            return [reply_of(outputs[name].generated_tokens, tokenizer) for name in names]

        return generate

    def test_forked_and_evicted_requests_go_on_where_they_were(self, loaded, monkeypatch):
        model, tokenizer = loaded
        evicted, evict = [], RequestState.create_equivalent_initial_request

        def watch(state):
            evicted.append(len(state.generated_tokens))
            return evict(state)

        monkeypatch.setattr(RequestState, "create_equivalent_initial_request", watch)
        patterns = [f"{letter}[0-9]{{12}}-[0-9]{{12}}{letter}" for letter in "abc"]
        outputs = generate_batch(
            model,
            [PROMPT * 7, PROMPT, PROMPT * 2],
            [regex_guide(each, tokenizer) for each in patterns],
            max_new_tokens=30,
            generation_config=GenerationConfig(do_sample=True, num_return_sequences=2),
            continuous_batching_config=cache_of(12),
        )
        texts = [reply_of(each.generated_tokens, tokenizer).text for each in outputs.values()]
        assert any(evicted)
        assert len(set(texts)) == 6
        assert all(map(re.fullmatch, sorted(patterns * 2), texts))

    def test_rows_are_used_again_and_a_request_has_its_own_stop_ids(self, loaded):
        model, tokenizer = loaded
        guide, period = regex_guide("[0-9]", tokenizer), tokenizer.convert_tokens_to_ids(".")
        with GuidedBatchingManager(model, None, cache_of()) as manager:
            for stop in (period, STOP) * 4:
                manager.add_request(PROMPT, max_new_tokens=5, eos_token_id=stop, guide=guide)
                assert manager.get_result(timeout=60).generated_tokens[1:] == [stop]
            assert len(manager.logit_processor.logits_processor[0]._batch) <= 2

    def test_padded_rows_of_a_compiled_step(self, loaded):
        model, tokenizer = loaded
        manager = GuidedBatchingManager(model, None, cache_of())
        manager.warmup()
        manager.batch_processor.model_runner.pad_inputs = True
        with manager:
            for guide in regex_guide("[0-9]{3}", tokenizer), None, regex_guide("abc", tokenizer):
                manager.add_request(PROMPT, max_new_tokens=4, guide=guide)
            outputs = results_of(manager, 3)
        first, free, last = (outputs[f"req_{n}"].generated_tokens for n in range(3))
        assert re.fullmatch("[0-9]{3}abc", tokenizer.decode(first + last, skip_special_tokens=True))
        assert min(free) >= TOKENS

    def test_mistakes_raise_in_the_caller(self, loaded):
        model, tokenizer = loaded
        guide = regex_guide("[0-9]{9}", tokenizer)
        foreign = regex_guide("a", Vocabulary([None, b"a", None], 2))
        for options, error, message in [
            ({"guides": [guide, None]}, ValueError, "2 guides for 3 prompts"),
            ({"guides": [guide, "a+", None]}, TypeError, "expected a Guide"),
            ({"guides": [guide, foreign, None]}, ValueError, "same tokenizer"),
            ({"finish": True, "max_new_tokens": 5}, ValueError, "10"),
            (
                {"continuous_batching_config": cache_of(use_async_batching=True)},
                ValueError,
                "async",
            ),
            ({"continuous_batching_config": cache_of(use_cuda_graph=True)}, ValueError, "graph"),
        ]:
            usual = {"guides": guide, "max_new_tokens": 2, "continuous_batching_config": cache_of()}
            with pytest.raises(error, match=message):
                generate_batch(model, [PROMPT] * 3, **usual | options)

    def test_a_changed_hook_fails_at_the_start(self, loaded, monkeypatch):
        processors = ContinuousBatchingLogitsProcessorList
        monkeypatch.setattr(processors, "_retrieve_processors_kwargs", lambda self: None)
        with pytest.raises(RuntimeError, match=r"does not fit.*supported_keys"):
            GuidedBatchingManager(loaded[0], None, cache_of())
