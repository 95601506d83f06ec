"""The time that a real vLLM engine spends on guidance in each step of a large batch.

One engine in this process serves every mode in turn, with timers around its guidance calls. Every
request is guided: a third each a choice, `json_object` and a schema. A request that ends is
replaced, and only steps with a nearly full batch count.
"""

import argparse
import collections
import functools
import itertools
import os
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.tasks import MAX_TOKENS, STOCK_MODES, tasks
from fastguide.integrations.vllm import guided_args, plugin
from harness import inputs, vllm_server

FULL = 0.95
spent: collections.Counter[str] = collections.Counter()


def time_calls(owner: Any, name: str, part: str) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def timed(*arguments: Any, **named: Any) -> Any:
        began = perf_counter()
        result = function(*arguments, **named)
        spent[part] += perf_counter() - began
        return result

    setattr(owner, name, timed)


def start_engine(model: str, batch: int) -> Any:
    os.environ.update(vllm_server.ENVIRONMENT, VLLM_CPU_KVCACHE_SPACE="4")
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_USE_V2_MODEL_RUNNER="0")
    from vllm import LLM
    from vllm.v1.structured_output import StructuredOutputManager
    from vllm.v1.worker import gpu_model_runner

    from fastguide.integrations.vllm import VLLMGuideProcessor

    time_calls(StructuredOutputManager, "grammar_bitmask", "scheduler")
    time_calls(StructuredOutputManager, "accept_tokens", "scheduler")
    time_calls(gpu_model_runner, "apply_grammar_bitmask", "sampler")
    time_calls(VLLMGuideProcessor, "update_state", "sampler")
    time_calls(VLLMGuideProcessor, "apply", "sampler")
    options = {**vllm_server.CPU_OPTIONS, "block_size": 32} if vllm_server.is_cpu_only() else {}
    return LLM(model, logits_processors=[VLLMGuideProcessor], max_num_seqs=batch, **options)


def choose_backend(engine: Any, mode: str) -> None:
    """An engine keeps its first backend, so that is dropped. The plugin cannot be undone."""
    engine.engine_core.engine_core.structured_output_manager.backend = None
    name = mode if mode in STOCK_MODES else "xgrammar"
    engine.vllm_config.structured_outputs_config.backend = name
    if mode == "fastguide-backend":
        os.environ[plugin.SWITCH] = "1"
        plugin.register()


def params_for(task: Any, mode: str) -> Any:
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    source = {task.kind: task.source}
    if mode == "fastguide-processor":
        return SamplingParams(
            max_tokens=MAX_TOKENS, temperature=0, extra_args=guided_args(**source)
        )
    if mode == "outlines" and task.kind == "json_object":  # It cannot compile that in time.
        source = {"json": tasks(0)[-1].source}
    outputs = StructuredOutputsParams(**source)
    return SamplingParams(max_tokens=MAX_TOKENS, temperature=0, structured_outputs=outputs)


def measure(llm: Any, mode: str, batch: int, steps: int) -> list[float]:
    """The mean milliseconds of a step in the scheduler and in the sampler."""
    engine, names, times = llm.llm_engine, [], []
    choose_backend(engine, mode)
    scheduler = engine.engine_core.engine_core.scheduler
    waiting = (task for user in itertools.count() for task in tasks(user % 16)[1:])
    while len(times) < steps and len(names) < 10 * batch:  # A broken backend fails them all.
        while engine.get_num_unfinished_requests() < batch:
            task = next(waiting)
            chat = [{"role": "user", "content": task.prompt}]
            prompt = llm.get_tokenizer().apply_chat_template(
                chat, add_generation_prompt=True, tokenize=False
            )
            names.append(f"{mode}-{len(names)}")
            engine.add_request(names[-1], prompt, params_for(task, mode))
        spent.clear()
        if len(engine.step()) >= FULL * batch:
            times.append((spent["scheduler"], spent["sampler"]))
    engine.abort_request(names)
    while scheduler.has_requests():
        engine.step()
    return list(1000 * np.mean(times, axis=0)) if len(times) == steps else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=inputs.SMOLLM)
    parser.add_argument("--stock", nargs="+", choices=STOCK_MODES, default=STOCK_MODES[:3])
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    llm = start_engine(arguments.model, arguments.batch)
    modes = (*arguments.stock, "fastguide-processor", "fastguide-backend")
    results = {mode: measure(llm, mode, arguments.batch, arguments.steps) for mode in modes}
    best = min(sum(results[mode]) for mode in arguments.stock if results[mode])
    report.print_setting("vllm", "xgrammar", "llguidance")
    report.print_table(
        ["Milliseconds a step", "scheduler", "sampler", "total", "of the best stock backend's"],
        (
            [mode, *map(report.figure, (*parts, sum(parts))), f"{sum(parts) / best:.2g}"]
            for mode, parts in results.items()
            if parts
        ),
    )


if __name__ == "__main__":
    main()
