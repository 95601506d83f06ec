"""Drive a vLLM's own loader and structured-output manager, for `test_plugin`."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import vllm
from vllm.config import StructuredOutputsConfig
from vllm.plugins import load_general_plugins
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.worker.gpu.sample.logits_processor import loader

from harness.vllm_server import PROCESSOR
from tests.integrations.engines.cases import MODEL

WIDTH, STOP = 49152, 2


def check_loader():
    (loaded,) = loader._load_v2_logitsprocs([PROCESSOR])
    assert not loaded.__abstractmethods__
    validate = loader.build_custom_logits_processors_params_validator([PROCESSOR])
    validate(SamplingParams(extra_args={"guided_regex": "a"}))
    try:
        validate(SamplingParams(extra_args={"guided_regex": "("}))
    except vllm.exceptions.VLLMValidationError:
        return
    raise AssertionError("a bad regex was admitted")


def new_manager():
    from transformers import AutoTokenizer

    model = SimpleNamespace(
        get_vocab_size=lambda: WIDTH,
        skip_tokenizer_init=False,
        is_diffusion=False,
        max_model_len=512,
        hf_config=SimpleNamespace(model_type="llama"),
    )
    config = SimpleNamespace(
        model_config=model,
        parallel_config=SimpleNamespace(distributed_executor_backend="external_launcher"),
        scheduler_config=SimpleNamespace(max_num_seqs=4),
        structured_outputs_config=StructuredOutputsConfig(
            backend="guidance", disable_additional_properties=True
        ),
        speculative_config=None,
        num_speculative_tokens=2,
    )
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    vllm.v1.structured_output.cached_tokenizer_from_config = lambda **_: tokenizer
    return StructuredOutputManager(config)


def check_manager():
    load_general_plugins()
    manager = new_manager()
    encode = manager.tokenizer.encode
    schema = {"type": "object", "properties": {"a": {"enum": [1]}}, "required": ["a"]}
    params = SamplingParams(structured_outputs=StructuredOutputsParams(json=json.dumps(schema)))
    params.structured_outputs._backend = "guidance"
    params.update_from_generation_config({}, STOP)
    request = Request("one", [5], params, None)
    manager.grammar_init(request)
    grammar = request.structured_output_request.grammar
    assert type(grammar).__module__.startswith("fastguide"), grammar

    assert not grammar.accept_tokens("one", encode('{"a":2'))
    assert grammar.accept_tokens("one", encode('{"a":1'))
    assert grammar.validate_tokens(encode(",")) == []
    drafts = [*encode("}"), STOP]
    assert grammar.validate_tokens([*drafts, STOP]) == drafts
    bitmask = manager.grammar_bitmask({"one": request}, ["one"], {"one": drafts})
    rows = np.unpackbits(bitmask.view(np.uint8), axis=1, bitorder="little")
    assert rows[0, drafts[0]]
    assert not rows[0, STOP]
    assert np.flatnonzero(rows[1]).tolist() == [STOP]
    assert not grammar.is_terminated()
    assert grammar.accept_tokens("one", drafts)
    assert grammar.is_terminated()


if __name__ == "__main__":
    assert vllm.__version__ == sys.argv[1], vllm.__version__
    check_loader()
    check_manager()
