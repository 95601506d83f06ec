"""What lets vLLM's model runner, which needs Triton, run on a CPU: Triton's own interpreter.

`make test-vllm` installs this as `sitecustomize` beside the newest vLLM, so that each of a server's
processes imports it. With `ASYNC_SCHEDULING=1` in the environment, the engine keeps the async
scheduler that it has on a GPU. With `STANDALONE_RUNNER=1` it uses the runner that vLLM has for CPUs
without Triton, which is quick, but takes no drafts and no logits processor.
"""

import dataclasses
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from typing import Any


def interpret_triton() -> None:
    os.environ.update(TRITON_INTERPRET="1", VLLM_USE_V2_MODEL_RUNNER="1")
    import triton.backends
    from triton.runtime.interpreter import InterpreterBuilder, interpreter_builder

    # vLLM takes Triton to work on a CPU if it has a backend of that name.
    driver = types.SimpleNamespace(is_active=lambda: False)
    triton.backends.backends["cpu"] = types.SimpleNamespace(driver=driver, compiler=None)

    # These checks take a fifth of the time, and the interpreter does nothing with their results.
    options = interpreter_builder.options
    interpreter_builder.options = dataclasses.replace(options, sanitize_overflow=False)

    # The interpreter gives a scalar condition `&` a vector an integer type, and then refuses it.
    load = InterpreterBuilder.create_masked_load
    store = InterpreterBuilder.create_masked_store

    def load_with_booleans(builder: Any, pointers: Any, mask: Any, *others: Any) -> Any:
        mask.data = mask.data.astype(bool)
        return load(builder, pointers, mask, *others)

    def store_with_booleans(builder: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        mask.data = mask.data.astype(bool)
        return store(builder, pointers, value, mask, *rest)

    InterpreterBuilder.create_masked_load = load_with_booleans
    InterpreterBuilder.create_masked_store = store_with_booleans


def _adapt_platform(module: Any) -> None:
    platform = module.CpuPlatform
    check = platform.check_and_update_config

    def check_and_update_config(config: Any) -> None:
        check(config)
        config.scheduler_config.async_scheduling = os.environ.get("ASYNC_SCHEDULING") == "1"

    platform.check_and_update_config = staticmethod(check_and_update_config)
    is_standalone = os.environ.get("STANDALONE_RUNNER") == "1"
    platform.uses_standalone_cpu_model_runner = staticmethod(lambda: is_standalone)


def _mask_with_torch(module: Any) -> None:
    """Use vLLM's own CPU version of its grammar kernel. Interpreted, a step takes seconds."""
    from vllm.v1.worker.cpu.structured_outputs import CPUStructuredOutputsWorker

    apply = CPUStructuredOutputsWorker.apply_grammar_bitmask
    module.StructuredOutputsWorker.apply_grammar_bitmask = apply


def _sample_with_torch(module: Any) -> None:
    """Stand in for its sampling kernel: Triton's is as slow, and the older build lacks the CPU's.

    Drafts are verified by vLLM's own kernels.
    """
    import torch

    def gumbel_sample(logits: Any, slots: Any, temperatures: Any, *_: Any, **__: Any) -> Any:
        samples = temperatures[slots.long(), None] > 0
        if samples.any():
            logits = logits.where(~samples, logits - torch.empty_like(logits).exponential_().log())
        return logits.argmax(-1)

    module.gumbel_sample = gumbel_sample


class _AfterImport:
    """Changes modules as they are imported, since importing vLLM takes long."""

    def __init__(self, changes: dict[str, Callable[[Any], None]]) -> None:
        self._changes = changes

    def find_spec(self, name: str, *_: Any) -> Any:
        if not (change := self._changes.pop(name, None)):
            return None
        spec: Any = importlib.util.find_spec(name)
        run = spec.loader.exec_module

        def run_and_change(module: Any) -> None:
            run(module)
            change(module)

        spec.loader.exec_module = run_and_change
        return spec


if __name__ == "sitecustomize":
    interpret_triton()
    _CHANGES = {
        "vllm.platforms.cpu": _adapt_platform,
        "vllm.v1.worker.gpu.structured_outputs": _mask_with_torch,
        "vllm.v1.worker.gpu.sample.sampler": _sample_with_torch,
        "vllm.v1.worker.cpu.sampler": _sample_with_torch,
    }
    sys.meta_path.insert(0, _AfterImport(_CHANGES))
