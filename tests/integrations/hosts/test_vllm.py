"""The conformance suite on a real vLLM engine in this process, in both of fastguide's modes."""

import json
import os

import pytest

from harness.vllm_server import CPU_OPTIONS, ENVIRONMENT, PROCESSOR

os.environ.update(ENVIRONMENT, VLLM_ENABLE_V1_MULTIPROCESSING="0", ASYNC_SCHEDULING="1")
os.environ.setdefault("VLLM_USE_V2_MODEL_RUNNER", "0")  # The newest vLLM has set it already.
os.environ["FASTGUIDE_VLLM_BACKEND"] = "1"

from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams

from fastguide.integrations.vllm import guided_args
from tests.integrations.conformance import Conformance, Reply


@pytest.fixture(scope="module")
def llm(model_folder):
    return LLM(str(model_folder), logits_processors=[PROCESSOR], max_num_seqs=8, **CPU_OPTIONS)


class Mode(Conformance):
    refusal = ValueError, VLLMValidationError
    lacks = {  # noqa: RUF012
        "test_a_limit_in_the_middle_of_a_text_is_an_error": "vLLM can only be told to log it"
    }

    @pytest.fixture
    def host(self, llm):
        def generate(requests, temperature):
            params = [
                SamplingParams(
                    temperature=temperature,
                    max_tokens=each.max_tokens,
                    min_tokens=each.max_tokens if each.bans_stop else 0,
                    **self.fields(each) if each.kind else {},
                )
                for each in requests
            ]
            prompts = [{"prompt_token_ids": list(each.prompt)} for each in requests]
            outputs = [each.outputs[0] for each in llm.generate(prompts, params, use_tqdm=False)]
            return [Reply(list(each.token_ids), each.text) for each in outputs]

        return generate


class TestProcessor(Mode):
    def fields(self, request):
        return {"extra_args": guided_args(**{request.kind: request.source}, finish=request.finish)}


class TestBackend(Mode):
    def fields(self, request):
        source = json.dumps(request.source) if isinstance(request.source, dict) else request.source
        return {
            "structured_outputs": StructuredOutputsParams(**{request.kind: source}),
            "extra_args": {"guided_finish": True} if request.finish else None,
        }
